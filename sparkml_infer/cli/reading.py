"""Reading a command's input."""

from pyspark.sql import DataFrame, SparkSession


def read_whole(spark: SparkSession, source: str) -> DataFrame:
    """Without merging, Spark takes one file's schema and drops columns that only others have."""
    return spark.read.option("mergeSchema", "true").parquet(source)
