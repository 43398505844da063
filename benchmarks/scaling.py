"""How time grows with rows and columns, and what `transform()` itself costs."""

import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.contenders import AUTO, PARQUET, Contender, Race
from benchmarks.mlp import Mlp
from benchmarks.session import CORES
from benchmarks.speed import in_turns
from benchmarks.trees import Trees
from benchmarks.workloads import Workload, write_data

GROWTH = 10
DRIVER_ROUNDS = 20
TREES = Trees("trees", 100_000)
MLP = Mlp("arrays", 100_000, width_in=384, width_out=10, kept=("id",))


def report_growth(spark: SparkSession, rounds: int) -> None:
    print(f"\nSeconds before and after a growth of {GROWTH} times, median of {rounds}")
    trees, mlp = median_seconds(spark, TREES, rounds), median_seconds(spark, MLP, rounds)
    for what, before, grown in [
        ("rows of 30 columns", trees, replace(TREES, rows=TREES.rows * GROWTH)),
        ("columns", trees, replace(TREES, width=TREES.width * GROWTH)),
        ("rows of arrays", mlp, replace(MLP, rows=MLP.rows * GROWTH)),
    ]:
        for name, after in median_seconds(spark, grown, rounds).items():
            ratio = after / before[name]
            print(f"  {what:<20}{name:<20}{before[name]:6.2f}{after:7.2f}  {ratio:5.1f}x")


def median_seconds(spark: SparkSession, workload: Workload, rounds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        data = write_data(workload, Path(folder), CORES)
        ours = Race(spark, workload, workload.write_model(Path(folder))).ours()
        timers = {each.name: partial(each.time_once, data) for each in ours}
        return {name: statistics.median(s[1:]) for name, s in in_turns(timers, rounds + 1).items()}


def report_driver_time(spark: SparkSession) -> None:
    print(f"\nSeconds from a path to a DataFrame, warm, median of {DRIVER_ROUNDS}")
    for workload in (replace(each, rows=1000) for each in (TREES, MLP)):
        with tempfile.TemporaryDirectory() as folder:
            data = write_data(workload, Path(folder), CORES)
            everyone = Race(spark, workload, workload.write_model(Path(folder))).everyone()
            names = [next(iter(everyone)), AUTO, PARQUET]
            timers = {name: partial(time_planning, everyone[name], data) for name in names}
            for name, seconds in in_turns(timers, DRIVER_ROUNDS).items():
                print(f"  {workload.name:<20}{name:<20}{statistics.median(seconds):6.3f}")


def time_planning(contender: Contender, data: Path) -> float:
    start = time.perf_counter()
    contender.score(str(data))
    return time.perf_counter() - start
