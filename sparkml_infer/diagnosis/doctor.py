"""Checking the driver and real executors."""

import os
import re
import sys
from collections.abc import Iterator

import pyspark
from pyspark.sql import SparkSession

from sparkml_infer.diagnosis import gpu_checks, package_checks
from sparkml_infer.diagnosis.machine import Machine, inspect_machine
from sparkml_infer.diagnosis.report import Diagnosis, Finding
from sparkml_infer.diagnosis.survey import survey
from sparkml_infer.errors import listing
from sparkml_infer.spark import gpus, java
from sparkml_infer.spark.failures import shortened
from sparkml_infer.spark.sessions import is_connect, running_session, setting

_DRIVER = "The driver"


def doctor(
    spark: SparkSession | None = None,
    *,
    staging_dir: str | os.PathLike[str] | None = None,
    timeout: float = 300,
) -> Diagnosis:
    """Check this machine and the executors of `spark`, or else of the running session.

    `staging_dir` is as a stage's `stagingDir`. Executors get `timeout` seconds to answer.
    """
    spark, driver = spark or running_session(), inspect_machine()
    facts = [_facts(_DRIVER, driver)]
    findings = list(package_checks.check_packages(_DRIVER, driver, is_driver=True))
    if spark is None:
        findings += [*gpu_checks.check_cuda(_DRIVER, driver), _without_session()]
        return Diagnosis(findings, facts)

    kind = "Connect" if is_connect(spark) else "classic"
    facts.insert(0, f"Spark {spark.version} ({kind}), PySpark {pyspark.__version__}")
    settings = _gpu_settings(spark)
    findings += gpu_checks.check_settings(settings)
    try:
        workers = survey(spark, os.fspath(staging_dir) if staging_dir else None, timeout)
    except Exception as failure:  # Whatever stops this job would stop scoring too.
        return Diagnosis([*findings, _failed_survey(failure, timeout)], facts)
    for who, worker in _grouped(workers):
        facts.append(_facts(who, worker))
        findings += package_checks.check_packages(who, worker, is_driver=False)
        findings += package_checks.check_against_driver(who, worker, driver, spark.version)
        findings += gpu_checks.check_cuda(who, worker)
        findings += gpu_checks.check_assignment(who, worker, settings)
    return Diagnosis(findings, facts)


def _gpu_settings(spark: SparkSession) -> gpu_checks.GpuSettings:
    return gpu_checks.GpuSettings(
        executor_amount=float(setting(spark, gpus.EXECUTOR_AMOUNT) or 0),
        task_amount=float(setting(spark, gpus.TASK_AMOUNT) or 0),
        is_local=re.match(r"local(\[|$)", setting(spark, "spark.master") or "") is not None,
    )


def _grouped(workers: list[Machine]) -> Iterator[tuple[str, Machine]]:
    """Machines that are alike get one entry."""
    while workers:
        hosts = sorted({worker.host for worker in workers if worker == workers[0]})
        yield f"The worker on {listing(hosts)}", workers[0]
        workers = [worker for worker in workers if worker != workers[0]]


def _facts(who: str, machine: Machine) -> str:
    parts = [f"Python {machine.python} ({machine.executable})"]
    parts += [f"Java {machine.java}"] if machine.java else []
    parts += [f"{name} {version}" for name, version in machine.packages.items()]
    sizes = ", ".join(f"{size / 2**30:.0f} GiB" for size in machine.gpus)
    parts.append(f"GPUs of {sizes} with CUDA up to {machine.newest_cuda}" if sizes else "no GPU")
    return f"{who}: {', '.join(parts)}"


def _without_session() -> Finding:
    if fault := java.fault():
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
