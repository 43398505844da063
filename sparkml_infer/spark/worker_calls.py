"""Running a small function on workers, for what only they can reach or tell."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TypeVar

import pyarrow as pa
from pyspark.sql import SparkSession

from sparkml_infer.errors import FastPathClosed, raising_worker_errors
from sparkml_infer.spark.shipping import ship

Result = TypeVar("Result")


def run_in_tasks(
    spark: SparkSession, call: Callable[[], Result], tasks: int, staging_dir: str | None
) -> list[Result]:
    """Run a function in some tasks, and return each one's result.

    An OSError or FastPathClosed is raised here, with no retry.
    """
    carried = ship([], spark, staging_dir).carry(partial(_run, call))

    def run_call(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        answers: Iterator[pa.RecordBatch] = carried(batches)
        return answers

    marks = spark.range(tasks, numPartitions=tasks)
    with raising_worker_errors():
        rows = marks.mapInArrow(run_call, "answer binary").collect()
    answers = [pickle.loads(row.answer) for row in rows]
    for answer in answers:
        if isinstance(answer, Exception):
            raise answer
    return answers


def _run(
    call: Callable[[], object], _: Path, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for _batch in batches:
        try:
            answer = call()
        except (OSError, FastPathClosed) as error:
            answer = error
        yield pa.RecordBatch.from_pydict({"answer": [pickle.dumps(answer)]})
