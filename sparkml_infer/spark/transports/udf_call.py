"""What the two UDF transports share."""

from typing import TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import DataType, UserDefinedType

from sparkml_infer.spark.names import column

Part = TypeVar("Part")


def plain_columns(frame: DataFrame, names: list[str]) -> list[tuple[Column, DataType]]:
    """The named columns and their types, with each Vector as the struct that it is stored as."""
    types = {field.name: field.dataType for field in frame.schema.fields}
    return [
        (F.unwrap_udt(column(name)), data_type.sqlType())
        if isinstance(data_type := types[name], UserDefinedType)
        else (column(name), data_type)
        for name in names
    ]


def arguments(received: Part | tuple[Part, ...]) -> list[Part]:
    """Spark passes a UDF's only argument bare, and several as a tuple."""
    return list(received) if isinstance(received, tuple) else [received]


def append_once(frame: DataFrame, call: Column, name: str) -> DataFrame:
    """Append a UDF's result so that each row is scored once.

    Spark would copy a plain UDF into every filter on its result. Marking it nondeterministic stops
    that, but also keeps filters on the inputs from being applied first. A generator allows those.
    """
    return frame.select("*", F.explode(F.array(call)).alias(name))
