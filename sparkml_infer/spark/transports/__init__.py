"""Ways to carry rows to the scorer and back. Each appends the results as one struct column."""

import importlib
from collections.abc import Callable
from typing import TypeAlias

import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkml_infer.errors import ParamError
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.sessions import is_at_least

Transport: TypeAlias = Callable[[DataFrame, Job, StructType, str], DataFrame]

TRANSPORT_MODULES = {"arrow": "arrow_udf", "pandas": "pandas_udf", "map": "map_in_arrow"}
HAS_ARROW_UDF = hasattr(F, "arrow_udf")


def choose_transport(name: str, spark: SparkSession) -> Transport:
    has_arrow_udf = HAS_ARROW_UDF and is_at_least(spark, 4, 1)
    if name == "auto":  # Never map, which stops column pruning and filter pushdown.
        name = "arrow" if has_arrow_udf else "pandas"
    if name == "arrow" and not has_arrow_udf:
        raise ParamError(
            f"transport='arrow' needs Spark 4.1 or later, and this is {spark.version} with "
            f"PySpark {pyspark.__version__}. Use 'auto'."
        )
    module = importlib.import_module(f"{__name__}.{TRANSPORT_MODULES[name]}")
    transport: Transport = module.append_results
    return transport
