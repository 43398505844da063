"""The session's settings that bear on reading Parquet."""

import re

from pyspark.sql import SparkSession

from sparkml_infer.spark.parquet.layout import Obstacle
from sparkml_infer.spark.sessions import is_at_least, setting

_CHANGE_WHAT_IS_READ = [
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    "spark.sql.parquet.fieldId.read.enabled",
    "spark.sql.parquet.int96TimestampConversion",
]
#: Uncompressed, so about Spark's own 128 MiB of files.
_TASK_BYTES = 256 << 20


def check_settings(spark: SparkSession) -> None:
    for key in _CHANGE_WHAT_IS_READ:
        if str(setting(spark, key)).lower() == "true":
            raise Obstacle(f"{key} is set")


def trusts_other_writers(spark: SparkSession, kind: str) -> bool:
    """Whether Spark reads their old values as they are. `kind` is "datetime" or "int96"."""
    mode = setting(spark, f"spark.sql.parquet.{kind}RebaseModeInRead")
    return is_at_least(spark, 4, 0) if mode is None else mode.upper() == "CORRECTED"


def task_bytes(spark: SparkSession) -> int:
    chosen = setting(spark, "spark.sql.files.maxPartitionBytes") or ""
    found = re.fullmatch(r"([1-9]\d*)([kmgtp]?)b?", chosen.strip().lower())
    return int(found[1]) << 10 * " kmgtp".index(found[2] or " ") if found else _TASK_BYTES
