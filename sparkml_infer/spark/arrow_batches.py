"""The size of the batches that Spark sends to Python."""

import functools
import logging

from pyspark.sql import SparkSession

from sparkml_infer.spark.sessions import is_at_least, setting

logger = logging.getLogger(__name__)

MAX_RECORDS = "spark.sql.execution.arrow.maxRecordsPerBatch"
MAX_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"

_USUAL_RECORDS = 10_000
_ARROW_BYTES = 2 << 30
_LARGE_PHOTO_BYTES = 8 << 20


def warn_of_unbounded_batches(spark: SparkSession) -> None:
    """Spark 3.5 counts only rows. Past 2 GiB its JVM fails, with no word of the cause."""
    rows = int(setting(spark, MAX_RECORDS) or _USUAL_RECORDS)
    if not (_counts_bytes(spark) or 0 < rows <= _ARROW_BYTES // _LARGE_PHOTO_BYTES):
        _warn_once(rows)


def bound_batches(spark: SparkSession) -> None:
    """Follow that warning, in a session that is a command's own."""
    if not _counts_bytes(spark) and setting(spark, MAX_RECORDS) is None:
        spark.conf.set(MAX_RECORDS, "100")


def _counts_bytes(spark: SparkSession) -> bool:
    return is_at_least(spark, 4, 0) or spark.conf.isModifiable(MAX_BYTES)


@functools.cache
def _warn_once(rows: int) -> None:
    logger.warning(
        "This Spark does not limit the bytes that it sends to Python at once. With large texts or "
        "images, lower %s from %d to about 100, or the job may run out of memory.",
        MAX_RECORDS,
        rows,
    )
