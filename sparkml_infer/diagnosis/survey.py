"""Asking real executors what they have."""

import contextlib
import json
import re
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.diagnosis.machine import Machine, Runtime, inspect_machine
from sparkml_infer.spark.sessions import is_connect
from sparkml_infer.spark.shipping import ship

# Connect does not tell how many tasks can run at once.
_CONNECT_TASKS = 32
# Or the first executor to answer would take every task.
_TASK_SECONDS = 0.1


def survey(spark: SparkSession, staging_dir: str | None, timeout: float) -> list[Machine]:
    """A machine for each task. Raises what the job raises, or TimeoutError."""
    inspect = ship([], spark, staging_dir).carry(inspect_machine)

    def describe(_: int) -> str:
        time.sleep(_TASK_SECONDS)
        return json.dumps(asdict(inspect()))

    # Without Arrow, which a worker may lack.
    udf = F.udf(describe, "string", useArrow=False)
    tasks = _CONNECT_TASKS if is_connect(spark) else 2 * spark.sparkContext.defaultParallelism
    with _cancelled_after(spark, timeout):
        rows = spark.range(0, tasks, 1, tasks).select(udf("id")).collect()
        java = _java_version(spark)
    return [_machine(json.loads(row[0]) | {"java": java}) for row in rows]


def _machine(fields: dict[str, Any]) -> Machine:
    if isinstance(fields["runtime"], dict):
        fields["runtime"] = Runtime(**fields["runtime"])
    return Machine(**fields)


def _java_version(spark: SparkSession) -> int | None:
    call = "reflect('java.lang.System', 'getProperty', 'java.specification.version')"
    try:
        (row,) = spark.range(0, 1, 1, 1).selectExpr(call).collect()
    except PySparkException:  # Shared clusters forbid the call.
        return None
    return int(re.sub(r"^1\.", "", row[0]))


@contextlib.contextmanager
def _cancelled_after(spark: SparkSession, seconds: float) -> Iterator[None]:
    """Spark waits for ever for resources that no executor has."""
    tag, expired = uuid.uuid4().hex, threading.Event()
    if is_connect(spark):
        add, remove, cancel = spark.addTag, spark.removeTag, spark.interruptTag
    else:
        context = spark.sparkContext
        add, remove, cancel = context.addJobTag, context.removeJobTag, context.cancelJobsWithTag  # type: ignore[assignment]
    finished = threading.Event()

    def watch() -> None:
        wait = seconds
        while not finished.wait(wait):  # Again and again, since the job may not have started yet.
            expired.set()
            cancel(tag)
            wait = 1

    add(tag)
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        if expired.is_set():
            raise TimeoutError from None
        raise
    finally:
        finished.set()
        remove(tag)
