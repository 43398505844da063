"""From a Delta table to a Delta table. It runs in a process of its own, on a Spark with Delta."""

import itertools
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from benchmarks.files import scratch
from benchmarks.memory import peak_worker_bytes
from benchmarks.session import CORES, start_spark, with_jars
from benchmarks.speed import in_turns
from benchmarks.text import Text
from benchmarks.trees import Trees
from benchmarks.workloads import Workload, write_data
from sparkml_infer.spark.transports import COLUMNAR_INPUT

SPARK_FOR_DELTA = Path(sys.prefix, "spark-for-delta")
SETTINGS = {
    "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
    # Delta's guide advises these for a small machine.
    "spark.databricks.delta.snapshotPartitions": str(CORES),
    "spark.sql.shuffle.partitions": str(CORES),
    COLUMNAR_INPUT: "false",  # It speeds the peer up.
}
LIGHT = Trees("trees", rows=6_000_000, kept=("id",))
HEAVY = Trees("trees-500", rows=2_000_000, kept=("id",), trees=500, leaves=127)
TEXTS = Text(rows=50_000)
#: The JVM takes several jobs to compile Delta's code, which both sides then run.
WARM_UPS = 3
_numbers = itertools.count()


def report_in_own_process(part: str, rounds: int) -> None:
    environment = {key: value for key, value in os.environ.items() if key != "SPARK_HOME"}
    command = [sys.executable, "-m", "benchmarks.tables", part, str(rounds)]
    subprocess.run(command, env=environment | {"PYTHONPATH": str(SPARK_FOR_DELTA)}, check=True)


def delta_spark(**options: bool) -> SparkSession:
    jars = with_jars(SPARK_FOR_DELTA / "connectors" / "jars")
    return start_spark(CORES, settings=SETTINGS | jars, **options)


def delta_table(spark: SparkSession, workload: Workload, folder: Path) -> str:
    folder = folder / str(workload.rows)
    folder.mkdir()
    data = write_data(workload, folder, CORES)
    spark.sql(f"CONVERT TO DELTA parquet.`{data}` NO STATISTICS")
    return str(data)


def timed(job: Callable[[str, str], object], source: str) -> float:
    """Each run writes a new table beside its source."""
    start = time.perf_counter()
    job(source, f"{source}-{next(_numbers)}")
    return time.perf_counter() - start


def report_trees(workload: Trees, rounds: int) -> None:
    with scratch() as folder:
        model = workload.write_model(folder)
        stage = workload.stage(model)
        with delta_spark() as spark:
            print(f"\n{workload.name}, Delta to Delta on Spark {spark.version}: median of {rounds}")
            whole = delta_table(spark, workload, folder)
            tenth = delta_table(spark, replace(workload, rows=workload.rows // 10), folder)
            ours = partial(stage.scoreTable, spark, keepCols=["id"])

            def peer(batch_size: int, source: str, target: str) -> None:
                scored = workload.peer(model, batch_size, "cpu")(spark.read.load(source, "delta"))
                scored.select("id", "probability", "prediction").write.save(target, "delta")

            check_alike(spark, [ours, partial(peer, 4096)], tenth)
            for _ in range(WARM_UPS):
                timed(ours, tenth)
            peers = [partial(peer, size) for size in workload.peer_batch_sizes[-2:]]
            timers = {
                "predict_batch_udf": partial(
                    timed, min(peers, key=partial(timed, source=tenth)), whole
                ),
                "scoreTable": partial(timed, ours, whole),
                "a tenth of the rows": partial(timed, ours, tenth),
            }
            peer_time, our_time, tenth_time = map(
                statistics.median, in_turns(timers, rounds).values()
            )
        print(f"  predict_batch_udf {workload.rows / peer_time:>10,.0f} rows/s")
        ratio = peer_time / our_time
        growth = our_time / tenth_time
        print(f"  scoreTable        {workload.rows / our_time:>10,.0f} rows/s  {ratio:.1f}x")
        print(f"  {our_time:.1f} s, and {tenth_time:.1f} s for a tenth: {growth:.1f}x")
        with delta_spark(reuse_workers=False) as spark:
            ours = partial(stage.scoreTable, spark, keepCols=["id"])
            peaks = [peak_worker_bytes(partial(timed, ours, rows)) >> 20 for rows in (tenth, whole)]
        print(f"  A fresh worker's MiB, on a tenth and on all: {peaks}")


def check_alike(spark: SparkSession, jobs: list[Callable[[str, str], object]], source: str) -> None:
    results = []
    for job in jobs:
        job(source, target := f"{source}-{next(_numbers)}")
        rows = spark.read.load(target, "delta").where("id < 2000").orderBy("id").collect()
        results.append([row.probability[1] for row in rows])
    np.testing.assert_allclose(*results, atol=1e-5)


def report_changes(rounds: int) -> None:
    """The full run takes so long that it is made only once."""
    with scratch() as folder, delta_spark() as spark:
        print(f"\nMiniLM, {TEXTS.rows:,} texts, Delta to Delta on Spark {spark.version}")
        stage = TEXTS.stage(TEXTS.write_model(folder), device="cpu")
        source, target = str(folder / "documents"), str(folder / "embeddings")
        texts = spark.read.parquet(str(write_data(TEXTS, folder, CORES)))
        # The files hold the same texts, and equal ones in a piece would be scored only once.
        texts.withColumn("text", F.concat_ws(" ", "text", "id")).write.save(source, "delta")
        update = partial(stage.scoreTable, spark, source, target, ["id"], keyCols="id")
        full = update().seconds
        times = []
        for turn in range(rounds):
            spark.sql(f"UPDATE delta.`{source}` SET text = text || '!' WHERE id % 100 = {turn}")
            summary = update()
            assert summary.rows_scored == TEXTS.rows // 100
            times.append(summary.seconds)
        changed = statistics.median(times)
        print(f"  All: {full:.1f} s. 1%: {changed:.1f} s, {full / changed:.1f}x")
        print(f"  None: {update().seconds:.1f} s")


PARTS = {
    "delta-trees": partial(report_trees, LIGHT),
    "delta-trees-500": partial(report_trees, HEAVY),
    "delta-changes": report_changes,
}

if __name__ == "__main__":
    PARTS[sys.argv[1]](int(sys.argv[2]))
