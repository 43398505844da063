"""The `where` of the Parquet routes. Spark evaluates it, for each file or for each row."""

from pyspark.errors import PySparkException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkml_infer.errors import FastPathClosed, ParamError, shortened
from sparkml_infer.inputs.columns import column
from sparkml_infer.pyspark_internals import unlogged_errors


def filtered(frame: DataFrame, where: str | Column | None) -> DataFrame:
    if where is None:
        return frame
    try:
        with unlogged_errors():
            remaining = frame.where(where)
            _ = remaining.selectExpr("1").schema  # Connect asks its server only for a new schema.
    except PySparkException as error:
        raise ParamError(f"where is no condition on the input: {shortened(error)}") from None
    return remaining


def check_decides_by_file(frame: DataFrame, where: str | Column, partitions: StructType) -> None:
    """Raise FastPathClosed unless the condition has one value for all the rows of a file.

    Spark's analyser tells, on a join that never runs. There each stored column exists twice, so
    its name is ambiguous, and a random or otherwise changing value is not allowed. Leaving those
    columns out would not do: `user` would then mean the function of that name.
    """
    # A partition that has another name or type in the listing counts as stored.
    stored = [column(field.name) for field in frame.schema if field not in partitions.fields]
    twice = frame.select(*stored, F.lit(0).alias("_metadata")).alias("again")
    once = frame.select("*", F.lit(0).alias("_metadata")).alias("once")
    try:
        with unlogged_errors():
            _ = once.join(twice, F.expr(where) if isinstance(where, str) else where).schema
    except PySparkException:
        raise FastPathClosed("where depends on more than the partition columns") from None
