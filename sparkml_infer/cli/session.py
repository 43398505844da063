"""The SparkSession of a command."""

import os
import sys
import warnings

from pyspark.sql import SparkSession

from sparkml_infer.spark.java import require_java


def start_spark() -> SparkSession:
    """That of spark-submit or SPARK_REMOTE. Otherwise a local one on loopback."""
    # We hand Spark Arrow-backed columns only, and test with pandas 3.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    builder = SparkSession.builder.appName("sparkml-infer")
    if {"PYSPARK_GATEWAY_PORT", "SPARK_REMOTE"} & set(os.environ):
        return builder.getOrCreate()
    require_java()
    os.environ["PYSPARK_PYTHON"] = sys.executable
    os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    spark = (
        builder.master("local[*]")
        .config("spark.ui.enabled", "false")
        .config("spark.ui.showConsoleProgress", "false")
        .getOrCreate()
    )
    # A failure reaches us as an exception. Logged as well, it would print pages of Java traces.
    spark.sparkContext.setLogLevel("OFF")
    return spark
