"""The files that Spark's readers see. They pass over names that start with `.` or `_`."""

import re

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession


def literal(path: str) -> str:
    """A pattern that matches only this path."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def whole_files(spark: SparkSession, pattern: str) -> DataFrame:
    return spark.read.load(pattern, "binaryFile", recursiveFileLookup=True)


def list_files(spark: SparkSession, pattern: str) -> list[str] | None:
    """The URI of every file at or below what `pattern` matches. None if it matches nothing."""
    try:
        return whole_files(spark, pattern).inputFiles()
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            return None
        raise
