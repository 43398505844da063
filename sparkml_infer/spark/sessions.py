"""What differs between a classic session and one of Spark Connect."""

from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def running_session() -> SparkSession | None:
    """This thread's session, or else the process's. None is started."""
    try:
        return SparkSession.active()
    except PySparkException:
        return None


def setting(spark: SparkSession, key: str) -> str | None:
    """None if it is not set, or if the server keeps it to itself, as serverless ones do."""
    try:
        return spark.conf.get(key, None)
    except PySparkException:
        return None


def is_at_least(spark: SparkSession, major: int, minor: int) -> bool:
    """Of the server, which under Connect need not match the client."""
    return tuple(map(int, spark.version.split(".")[:2])) >= (major, minor)
