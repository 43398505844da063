"""The columns that a UDF is sent, in the form that the JVM sends fastest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.spark.names import column, quoted

# The JVM measures every column again for every row, so many numbers go faster as one array.
_FEWEST_PACKED = 4
_PACKABLE = (T.IntegralType, T.FloatType, T.DoubleType)


@dataclass(frozen=True)
class Packing:
    #: For each column that is sent, the positions of the plan's columns in it.
    groups: Sequence[Sequence[int]]

    def unpack(self, received: Sequence[pa.Array]) -> list[pa.Array]:
        columns: dict[int, pa.Array] = {}
        for group, array in zip(self.groups, received, strict=True):
            columns.update(zip(group, _unpacked(array, len(group)), strict=True))
        return [columns[position] for position in range(len(columns))]


def _unpacked(array: pa.Array, count: int) -> list[pa.Array]:
    if count == 1:
        return [array]
    values = array.flatten()
    if values.null_count:
        return [values.take(np.arange(first, len(values), count)) for first in range(count)]
    return [pa.array(line) for line in values.to_numpy().reshape(-1, count).T.copy()]


def pack(frame: DataFrame, names: Sequence[str]) -> tuple[list[tuple[Column, T.DataType]], Packing]:
    """The columns to send, with their types."""
    fields = {field.name: field for field in frame.schema.fields}
    by_type: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_type.setdefault(fields[name].dataType.simpleString(), []).append(position)
    sent: list[tuple[Column, T.DataType]] = []
    groups: list[list[int]] = []
    for positions in by_type.values():
        alike = [fields[names[position]] for position in positions]
        if isinstance(alike[0].dataType, _PACKABLE) and len(alike) >= _FEWEST_PACKED:
            array_type = T.ArrayType(alike[0].dataType, any(field.nullable for field in alike))
            sent.append((F.array(*(quoted(field.name) for field in alike)), array_type))
            groups.append(positions)
        else:
            sent += map(_alone, alike)
            groups += [[position] for position in positions]
    return sent, Packing(groups)


def _alone(field: T.StructField) -> tuple[Column, T.DataType]:
    if not isinstance(field.dataType, T.UserDefinedType):
        return column(field.name), field.dataType
    parts = F.unwrap_udt(column(field.name))
    # A dense Vector's indices are null, and Spark 4 takes quadratic time over null arrays.
    indices = F.coalesce(parts["indices"], F.array().cast("array<int>"))
    vector = F.struct(
        parts["type"].alias("type"),
        parts["size"].alias("size"),
        indices.alias("indices"),
        parts["values"].alias("values"),
    )
    return vector, field.dataType.sqlType()
