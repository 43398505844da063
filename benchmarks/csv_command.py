"""The `score` command on CSV, against the same job written with Spark's own reader."""

import contextlib
import io
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks.speed import in_turns
from benchmarks.trees import Trees
from sparkml_infer.cli.main import main

LONG = Trees("long", 300_000, width=20)
NARROW, WIDE = (Trees("wide", 100, width=width) for width in (10, 1000))
COMMAND = "score"


class CsvJob:
    def __init__(self, spark: SparkSession, workload: Trees, folder: Path) -> None:
        self.spark, self.workload, self.folder = spark, workload, folder
        folder.mkdir()
        self.model, self.data = workload.write_model(folder), folder / "in.csv"
        values = np.random.default_rng(0).standard_normal((workload.width, workload.rows)).round(6)
        pyarrow.csv.write_csv(pa.table(list(values), workload.columns), self.data)

    def command(self, output: Path) -> None:
        flags = ["--model", self.model, "--task", "classify", "--device", "cpu", "--log-every", 0]
        flags += ["--input-cols", ",".join(self.workload.columns)]
        flags += ["--raw-prediction-col", "", "--predicted-label-col", ""]
        # As under spark-submit, it takes the session that is running.
        with (
            mock.patch.dict(os.environ, PYSPARK_GATEWAY_PORT="0"),
            contextlib.redirect_stdout(io.StringIO()),
        ):
            arguments = ["score", *flags, "--input", self.data, "--output", output]
            main(list(map(str, arguments)), standalone_mode=False)

    def by_hand(self, output: Path, *, infers: bool) -> None:
        schema = None if infers else ", ".join(f"{name} double" for name in self.workload.columns)
        rows = self.spark.read.csv(str(self.data), schema, header=True, inferSchema=infers)
        stage = self.workload.stage(self.model, device="cpu").setLogEvery(0)
        stage.transform(rows).write.parquet(str(output))

    def keeping_text(self, output: Path) -> None:
        """Writes what the command does: every column as it was written, and the results."""
        rows, columns = self.spark.read.csv(str(self.data), header=True), self.workload.columns
        numbers = [f"double({name}) as {name}_read" for name in columns]
        stage = self.workload.stage(self.model, device="cpu").setLogEvery(0)
        stage.setInputCols([f"{name}_read" for name in columns])
        scored = stage.transform(rows.selectExpr("*", *numbers))
        scored.drop(*stage.getInputCols()).write.parquet(str(output))

    def timer(self, run: Callable[[Path], None], results: list[np.ndarray]) -> Callable[[], float]:
        def time_once() -> float:
            output, start = self.folder / "out", time.perf_counter()
            run(output)
            seconds = time.perf_counter() - start
            results.append(pq.read_table(output, columns=["prediction"])[0].to_numpy())
            assert np.array_equal(results[0], results[-1])
            shutil.rmtree(output)
            return seconds

        return time_once


def report_csv(spark: SparkSession, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        job, results = CsvJob(spark, LONG, Path(scratch, "long")), []
        runs = {
            COMMAND: job.command,
            "read.csv, keeping the text": job.keeping_text,
            "read.csv, inferSchema": partial(job.by_hand, infers=True),
            "read.csv, given a schema": partial(job.by_hand, infers=False),
        }
        print(f"\nSeconds for {LONG.rows:,} rows of {LONG.width} columns, median of {rounds}")
        _report({name: job.timer(run, results) for name, run in runs.items()}, rounds)

        jobs = [CsvJob(spark, each, Path(scratch, str(each.width))) for each in (NARROW, WIDE)]
        print(f"\nSeconds of {COMMAND} for {WIDE.rows} rows, median of {rounds}")
        _report({f"{j.workload.width} columns": j.timer(j.command, []) for j in jobs}, rounds)


def _report(timers: dict[str, Callable[[], float]], rounds: int) -> None:
    """The first round warms up. Ratios are to the first line."""
    medians = {n: statistics.median(s[1:]) for n, s in in_turns(timers, rounds + 1).items()}
    for name, seconds in medians.items():
        print(f"  {name:<28}{seconds:6.2f}  {seconds / next(iter(medians.values())):5.2f}x")
