"""What differs between a classic session and one of Spark Connect."""

import re
from typing import TYPE_CHECKING, Any

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.pyspark_internals import hadoop_settings, is_connect

if TYPE_CHECKING:
    from pyspark.sql.streaming.query import StreamingQuery

_MOST_CORES = 100_000


def running_session() -> SparkSession | None:
    """Return this thread's session, or else the process's. No session is started."""
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def setting(spark: SparkSession, key: str) -> str | None:
    """Return a setting, or None if it is unset or the server hides it, as serverless ones do."""
    try:
        return spark.conf.get(key, None)
    except PySparkException:
        return None


def matching_settings(spark: SparkSession, pattern: str) -> dict[str, str]:
    """Return the matching settings of Spark SQL and Hadoop.

    Connect does not show Hadoop's files.
    """
    whole = rf"^(spark\.hadoop\.)?({pattern})$"
    if is_connect(spark):
        return {key: value for key, value in spark.sql("SET").collect() if re.match(whole, key)}
    settings = hadoop_settings(spark).getValByRegex(whole)
    return {key: settings[key] for key in settings.keySet().toArray()}


def is_local(spark: SparkSession) -> bool:
    """Return whether tasks are known to run on the driver's machine."""
    return not is_connect(spark) and str(spark.sparkContext.master).partition("[")[0] == "local"


def is_at_least(spark: SparkSession, major: int, minor: int) -> bool:
    """Compare the version of the server, which under Connect need not match the client's."""
    return tuple(map(int, spark.version.split(".")[:2])) >= (major, minor)


def slots(spark: SparkSession) -> int:
    """Return the fewest tasks that Spark's own reader would aim for."""
    if chosen := setting(spark, "spark.sql.files.minPartitionNum"):
        return int(chosen)
    if not is_connect(spark):
        return spark.sparkContext.defaultParallelism
    last = spark.range(_MOST_CORES).select(F.spark_partition_id()).tail(1)
    return int(last[0][0]) + 1


def executor_cores(spark: SparkSession) -> int | None:
    """Return an executor's cores, or None if they are not limited or the server does not tell."""
    local = re.match(r"local\[(\d+)", setting(spark, "spark.master") or "")
    if local:
        cores = local[1]
    else:
        cores = setting(spark, "spark.executor.cores")
    if not cores:
        return None
    return int(cores)


def observed(query: "StreamingQuery", name: str) -> dict[int, dict[str, Any]]:
    """Return the metrics of a stream's latest batches, by their numbers."""
    by_batch = {}
    for progress in query.recentProgress:
        if row := (progress.get("observedMetrics") or {}).get(name):
            if isinstance(row, dict):
                metrics = row
            else:
                metrics = row.asDict()
            if "schema" in metrics:  # Connect sends the values apart from their names.
                names = (field["name"] for field in metrics["schema"]["fields"])
                metrics = dict(zip(names, metrics["values"], strict=True))
            by_batch[progress["batchId"]] = metrics
    return by_batch
