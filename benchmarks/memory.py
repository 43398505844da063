"""Peak worker memory as the rows grow."""

import contextlib
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.speed import drain
from benchmarks.tabular import Mlp

ROWS, GROWTH = 100_000, 10


def report_memory(spark: SparkSession, workload: Mlp, folder: Path, transport: str) -> None:
    """Needs a session that does not reuse workers, so that each run starts from nothing."""
    score = workload.ours(workload.write_model(folder), transport=transport, device="cpu")
    features = F.array_repeat(F.rand(0).cast("float"), workload.width_in).alias("x")
    partitions = spark.sparkContext.defaultParallelism
    small, large = (
        peak_worker_bytes(score(spark.range(rows, numPartitions=partitions).select(features)))
        for rows in (ROWS, ROWS * GROWTH)
    )
    print(
        f"  {workload.name}, transport={transport}: {small / 2**20:.0f} MiB at {ROWS:,} rows, "
        f"{large / 2**20:.0f} MiB at {GROWTH} times the rows ({large / small - 1:+.0%})"
    )


def peak_worker_bytes(frame: DataFrame) -> int:
    peak = 0
    with ThreadPoolExecutor(1) as background:
        job = background.submit(drain, frame)
        while not wait([job], timeout=0.02).done:
            for process in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.NoSuchProcess):
                    if "pyspark.daemon" in process.cmdline():
                        peak = max(peak, process.memory_info().rss)
        job.result()
    return peak
