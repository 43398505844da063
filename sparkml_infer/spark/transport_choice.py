"""Choosing the transport that carries rows to the scorer."""

from collections.abc import Callable
from typing import TypeAlias

import pyspark
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkml_infer.errors import ParamError
from sparkml_infer.scoring.model import TransportName
from sparkml_infer.sessions import is_at_least
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.pandas_transport import by_pandas_udf
from sparkml_infer.spark.transports import by_arrow_udf, by_map_in_arrow

Transport: TypeAlias = Callable[[DataFrame, Job, StructType, str], DataFrame]

HAS_ARROW_UDF = hasattr(F, "arrow_udf")
_TRANSPORTS = {"arrow": by_arrow_udf, "pandas": by_pandas_udf, "map": by_map_in_arrow}


def settle_transport(name: TransportName, spark: SparkSession) -> TransportName:
    has_arrow_udf = HAS_ARROW_UDF and is_at_least(spark, 4, 1)
    if name == "auto":  # Never map, which stops column pruning and filter pushdown.
        name = "arrow" if has_arrow_udf else "pandas"
    if name == "arrow" and not has_arrow_udf:
        raise ParamError(
            f"transport='arrow' needs Spark 4.1 or later, and this is {spark.version} with "
            f"PySpark {pyspark.__version__}. Use 'auto'."
        )
    return name


def choose_transport(name: TransportName, spark: SparkSession) -> Transport:
    return _TRANSPORTS[settle_transport(name, spark)]
