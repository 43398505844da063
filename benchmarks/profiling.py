"""What a profile costs, beside only scoring the same rows."""

import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.session import CORES
from benchmarks.speed import in_turns
from benchmarks.workloads import Workload, write_data


def report_profiling(spark: SparkSession, workload: Workload, rounds: int) -> None:
    print(f"\nProfiling {workload.name}: {workload.rows:,} rows, warm, median of {rounds}")
    with tempfile.TemporaryDirectory() as folder:
        stage = workload.stage(workload.write_model(Path(folder)), device="cpu")
        frame = spark.read.parquet(str(write_data(workload, Path(folder), CORES)))
        baseline = stage.profile(frame)
        jobs = {
            "transform": lambda: stage.transform(frame).write.save(format="noop", mode="append"),
            "profile": lambda: stage.profile(frame),
            "with a baseline": lambda: stage.profile(frame, baseline),
        }
        timers = {name: partial(seconds_of, job) for name, job in jobs.items()}
        in_turns(timers, 1)
        medians = {name: statistics.median(each) for name, each in in_turns(timers, rounds).items()}
    for name, median in medians.items():
        print(f"  {name:<20}{median:>8.2f} s  {median / medians['transform']:5.2f}x transform")


def seconds_of(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return time.perf_counter() - start
