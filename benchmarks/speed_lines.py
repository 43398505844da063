"""What the default `logEvery` costs. A job's noise would hide it, so the scorer runs alone."""

import logging
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema

from benchmarks.speed import in_turns
from benchmarks.workloads import Workload
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.scoring.planner import make_plan
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.spark.job import SpeedLog

ROUNDS = 40
#: Rows in a run, in one of Spark's batches, and those batches in a timing.
CASES = [(None, 10_000, 50), (1, 1000, 1)]


def report_speed_lines(workloads: list[Workload]) -> None:
    print(f"\nTime that speed lines add to the scorer alone, median of {ROUNDS} pairs")
    logger = logging.getLogger("sparkml_infer.monitoring")
    with tempfile.TemporaryDirectory() as folder:
        logger.addHandler(logging.FileHandler(Path(folder, "log")))
        logger.setLevel(logging.INFO)
        logger.propagate = False
        for workload in workloads:
            model = workload.write_model(Path(folder))
            for size, rows, repeats in CASES:
                table = workload.table(np.arange(rows), np.random.default_rng(0))
                stage = workload.stage(model, device="cpu").setParams(batchSize=size, numThreads=1)
                plan = make_plan(stage._request(), Columns(from_arrow_schema(table.schema)))
                quiet, logged = Scorer(plan), Scorer(plan)
                logged.observers.append(SpeedLog(plan.log_every, 0, logged.device))
                share = added_share(quiet, logged, table.to_batches() * repeats)
                print(f"  {workload.name:<20}batchSize={size!s:<10}{share:+7.2%}")


def added_share(quiet: Scorer, logged: Scorer, batches: list[pa.RecordBatch]) -> float:
    def time_once(scorer: Scorer) -> float:
        start = time.perf_counter()
        for batch in batches:
            list(scorer.score(batch))
        return time.perf_counter() - start

    timers = {"quiet": partial(time_once, quiet), "logged": partial(time_once, logged)}
    pairs = zip(*in_turns(timers, ROUNDS).values(), strict=True)
    return statistics.median(after / before for before, after in pairs) - 1
