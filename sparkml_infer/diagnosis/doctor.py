"""Checking the driver and real executors."""

import contextlib
import json
import os
import re
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import pyspark
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.diagnosis.checks import (
    Diagnosis,
    Finding,
    GpuSettings,
    check_against_driver,
    check_assignment,
    check_cuda,
    check_packages,
    check_settings,
    check_spark_packages,
)
from sparkml_infer.diagnosis.machine import (
    Machine,
    Runtime,
    inspect_machine,
    local_spark_fault,
    spark_packages,
)
from sparkml_infer.errors import format_names, shortened
from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.sessions import running_session, setting
from sparkml_infer.spark import gpus
from sparkml_infer.spark.shipping import ship

_DRIVER = "The driver"

# Connect does not tell how many tasks can run at once.
_CONNECT_TASKS = 32
# Or the first executor to answer would take every task.
_TASK_SECONDS = 0.1


def doctor(
    spark: SparkSession | None = None,
    *,
    staging_dir: str | os.PathLike[str] | None = None,
    timeout: float = 300,
) -> Diagnosis:
    """Check Java, the packages and the GPUs of this machine and of the executors.

    Parameters
    ----------
    spark : SparkSession, optional
        The session whose executors are checked. By default it is the running one.
    staging_dir : str or path, optional
        A folder that the driver and the workers share, as with a stage's `stagingDir`.
    timeout : float, default 300
        The seconds that the executors have to answer.

    Returns
    -------
    Diagnosis
        It prints itself. `ok` tells whether it found no error, and each of its `findings` has a
        `level`, a `problem` and a `fix`.

    Examples
    --------
    >>> from sparkml_infer import doctor
    >>> doctor(spark).ok
    True
    """
    spark = spark or running_session()
    driver = inspect_machine()
    facts = [_facts(_DRIVER, driver)]
    findings = [
        *check_spark_packages(spark_packages(), driver.executable),
        *check_packages(_DRIVER, driver, is_driver=True),
    ]
    if spark is None:
        findings += [*check_cuda(_DRIVER, driver), _without_session()]
        return Diagnosis(findings, facts)

    kind = "Connect" if is_connect(spark) else "classic"
    facts.insert(0, f"Spark {spark.version} ({kind}), PySpark {pyspark.__version__}")
    settings = _gpu_settings(spark)
    findings += check_settings(settings)
    try:
        workers = _survey(spark, os.fspath(staging_dir) if staging_dir else None, timeout)
    except Exception as failure:  # Whatever stops this job would stop scoring too.
        return Diagnosis([*findings, _failed_survey(failure, timeout)], facts)
    for who, worker in _grouped(workers):
        facts.append(_facts(who, worker))
        findings += check_packages(who, worker, is_driver=False)
        findings += check_against_driver(who, worker, driver, spark.version)
        findings += check_cuda(who, worker)
        findings += check_assignment(who, worker, settings)
    return Diagnosis(findings, facts)


def _gpu_settings(spark: SparkSession) -> GpuSettings:
    master = setting(spark, "spark.master") or ""
    return GpuSettings(
        executor_amount=float(setting(spark, gpus.EXECUTOR_AMOUNT) or 0),
        task_amount=float(setting(spark, gpus.TASK_AMOUNT) or 0),
        is_local=re.match(r"local(\[|$)", master) is not None,
        is_yarn=master == "yarn",
    )


def _grouped(workers: list[Machine]) -> Iterator[tuple[str, Machine]]:
    """Group the machines that are alike."""
    while workers:
        hosts = sorted({worker.host for worker in workers if worker == workers[0]})
        yield f"The worker on {format_names(hosts)}", workers[0]
        workers = [worker for worker in workers if worker != workers[0]]


def _facts(who: str, machine: Machine) -> str:
    parts = [f"Python {machine.python} ({machine.executable})"]
    if machine.java:
        parts += [f"Java {machine.java}"]
    parts += [f"{name} {version}" for name, version in machine.packages.items()]
    sizes = ", ".join(f"{size / 2**30:.0f} GiB" for size in machine.gpus)
    parts.append(f"GPUs of {sizes} with CUDA up to {machine.newest_cuda}" if sizes else "no GPU")
    return f"{who}: {', '.join(parts)}"


def _without_session() -> Finding:
    if fault := local_spark_fault():
        return Finding("error", *fault)
    return Finding(
        "warning",
        "No SparkSession is running, so no executor was checked.",
        "Start one, and call doctor() again.",
    )


def _failed_survey(failure: Exception, timeout: float) -> Finding:
    if isinstance(failure, TimeoutError):
        return Finding(
            "error",
            f"No executor answered within {timeout:g} seconds.",
            "Check that the cluster is free, and that its machines have the cores, memory and GPUs "
            "that an executor asks for.",
        )
    version = ".".join(map(str, sys.version_info[:2]))
    return Finding(
        "error",
        f"The executors cannot run Python code. {shortened(failure)}",
        f"Unless that names another fix, set PYSPARK_PYTHON to a Python {version} that is at the "
        "same path on every worker, and read the executors' logs.",
    )


def _survey(spark: SparkSession, staging_dir: str | None, timeout: float) -> list[Machine]:
    """Return the machine of each task, or raise the job's error or a TimeoutError."""
    inspect = ship([], spark, staging_dir).carry(inspect_machine)

    def describe(_: int) -> str:
        time.sleep(_TASK_SECONDS)
        return json.dumps(asdict(inspect()))

    # Without Arrow, which a worker may lack.
    udf = F.udf(describe, "string", useArrow=False)
    if is_connect(spark):
        tasks = _CONNECT_TASKS
    else:
        tasks = 2 * spark.sparkContext.defaultParallelism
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
    """Cancel jobs after a time, since Spark waits for ever for resources that no executor has."""
    tag = uuid.uuid4().hex
    expired = threading.Event()
    if is_connect(spark):
        add = spark.addTag
        remove = spark.removeTag
        cancel = spark.interruptTag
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
