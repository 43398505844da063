"""The local Spark that contenders run in."""

import os
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

from pyspark.sql import SparkSession

CORES = os.cpu_count() or 1


def start_spark(
    tasks: int, *, reuse_workers: bool = True, settings: Mapping[str, str] | None = None
) -> SparkSession:
    """`tasks` run at once, and share the cores."""
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    os.environ.update(PYSPARK_PYTHON=sys.executable, SPARK_LOCAL_IP="127.0.0.1")
    task_cpus = max(CORES // tasks, 1)
    spark = (
        SparkSession.builder.master(f"local[{tasks * task_cpus}]")
        .config("spark.task.cpus", task_cpus)
        .config("spark.default.parallelism", tasks)
        .config("spark.driver.memory", "4g")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .config("spark.python.worker.reuse", reuse_workers)
        .config(map=dict(settings or {}))
        .getOrCreate()
    )
    spark.sparkContext.setLogLevel("ERROR")
    return spark


def with_jars(folder: Path) -> dict[str, str]:
    return {"spark.driver.extraClassPath": os.pathsep.join(map(str, folder.glob("*.jar")))}
