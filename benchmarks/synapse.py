"""SynapseML's scorers in the JVM. It runs in a process of its own, on the Spark that they support.

Their Scala classes are called directly. Those report usage only on Microsoft Fabric.
"""

import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.contenders import Contender
from benchmarks.files import fastest, once, our_job, scratch, with_sparks_writer
from benchmarks.mlp import Mlp
from benchmarks.session import CORES, start_spark, with_jars
from benchmarks.speed import in_turns
from benchmarks.trees import OWN_FILE, Trees
from benchmarks.workloads import Score, Workload, write_data

FLOOR = Path(__file__).parents[1] / ".venv-floor"
WORKLOADS = {
    "trees": Trees("trees", rows=1_000_000, kept=("id",)),
    "wide-out": Mlp("wide-out", rows=400_000, width_in=32, width_out=128, kept=("id",)),
    "wide-in": Mlp("wide-in", rows=400_000, width_in=384, width_out=10, kept=("id",)),
}
BATCH_SIZES = (100, 1000)
#: The newest that its ONNX Runtime 1.8 reads.
IR_VERSION, OPSET = 7, 14


def report_in_own_process(rounds: int) -> None:
    for name, workload in WORKLOADS.items():
        with scratch() as folder:
            model = workload.write_model(folder)  # The other environment lacks the exporters.
            command = [FLOOR / "bin" / "python", "-m", __name__, name, model, str(rounds)]
            subprocess.run(command, env=os.environ | {"DO_NOT_TRACK": "true"}, check=True)


def transformed(model: object, frame: DataFrame) -> DataFrame:
    return DataFrame(model.transform(frame._jdf), frame.sparkSession)


def with_lightgbm(spark: SparkSession, workload: Trees, model: Path) -> Score:
    kind = spark._jvm.com.microsoft.azure.synapse.ml.lightgbm.LightGBMClassificationModel
    booster = kind.loadNativeModelFromString(model.with_name(OWN_FILE).read_text())
    booster.setRawPredictionCol("")
    assembler = VectorAssembler(inputCols=workload.columns, outputCol="features")
    return lambda frame: transformed(booster, assembler.transform(frame)).select(
        "id", "probability", "prediction"
    )


def with_onnx(spark: SparkSession, workload: Workload, model: Path, batch_size: int) -> Score:
    graph = onnx.load(model)
    graph.ir_version = IR_VERSION
    for entry in graph.opset_import:
        entry.version = min(entry.version, OPSET)
    onnx.save(graph, older := model.with_name("older.onnx"))
    scorer = spark._jvm.com.microsoft.azure.synapse.ml.onnx.ONNXModel()
    scorer.setModelLocation(str(older)).setDeviceType("CPU").setMiniBatchSize(batch_size)
    is_trees = isinstance(workload, Trees)
    scorer.setFeedDict({"x": "x"})
    outputs = {"prediction": "label", "probability": "probabilities"} if is_trees else {"y": "y"}
    scorer.setFetchDict(outputs)
    features = F.array(*workload.columns).cast("array<float>") if is_trees else F.col("x")
    return lambda frame: transformed(scorer, frame.select("id", features.alias("x"))).drop("x")


def first_results(job: Callable[[Path, Path], float], data: Path, output: Path) -> np.ndarray:
    job(data, output)
    table = pq.read_table(output, filters=[("id", "<", 2000)]).sort_by("id")
    values = table["y" if "y" in table.column_names else "probability"]
    if values.type.num_fields > 1:
        values = pc.struct_field(values, "values")
    return np.array(values.to_pylist())


def race(spark: SparkSession, workload: Workload, model: Path, rounds: int) -> None:
    print(f"\n{workload.name}, files to files on Spark {spark.version}: median of {rounds}")
    folder = model.parent
    data = write_data(workload, folder, CORES)
    output = folder / "output"

    def job_of(score: Score) -> Callable[[Path, Path], float]:
        contender = Contender("", spark, lambda: lambda path: score(spark.read.parquet(path)))
        return partial(with_sparks_writer, contender, False)

    stage = workload.stage(model, device="cpu")
    by_size = {size: job_of(with_onnx(spark, workload, model, size)) for size in BATCH_SIZES}
    jobs = {
        "scoreParquet": our_job(spark, workload, model),
        "transform": job_of(lambda frame: stage.transform(frame).drop(*frame.columns[1:])),
        "ONNXModel": fastest(by_size, min(data.iterdir()), output),
    }
    if isinstance(workload, Trees):
        jobs["LightGBM model"] = job_of(with_lightgbm(spark, workload, model))
    ours, *others = (first_results(job, data, folder / name) for name, job in jobs.items())
    for other in others:
        np.testing.assert_allclose(other, ours, atol=1e-4)
    seconds = in_turns(
        {name: partial(once, job, data, output) for name, job in jobs.items()}, rounds
    )
    for name, times in seconds.items():
        print(f"  {name:<20}{workload.rows / statistics.median(times):>10,.0f} rows/s")


if __name__ == "__main__":
    with start_spark(CORES, settings=with_jars(FLOOR / "synapse" / "jars")) as session:
        race(session, WORKLOADS[sys.argv[1]], Path(sys.argv[2]), int(sys.argv[3]))
