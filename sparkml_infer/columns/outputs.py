"""Tensors as Arrow columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.columns.ragged import bounds_of, within
from sparkml_infer.model.dtypes import BY_DTYPE, DType
from sparkml_infer.model.variables import Label

_UINT64_DIGITS = 20


@dataclass(frozen=True)
class Field:
    """The type of one result."""

    dtype: DType
    #: Levels of arrays.
    depth: int
    #: Given these, the one level is a map from them.
    keys: tuple[Label, ...] | None = None


@dataclass(frozen=True)
class Nested:
    """The results of some rows: all the values, and the lengths of the arrays at each level."""

    values: Array
    lengths: Sequence[Indices] = ()

    @classmethod
    def of_tensor(cls, tensor: Array) -> "Nested":
        """One row for each entry of the first axis."""
        shape = tensor.shape
        lengths = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
        return cls(tensor.reshape(-1), lengths)

    @classmethod
    def of_padded(cls, tensor: Array, shapes: Indices) -> "Nested":
        """The same, with each row cut back to its own shape."""
        return cls(tensor[within(shapes, tensor.shape[1:])], _level_lengths(shapes))

    @classmethod
    def of_items(cls, items: Sequence[Array], rank: int, dtype: DType) -> "Nested":
        """One row for each of `items`, whose shapes may differ."""
        shapes = np.array([item.shape for item in items], np.int64).reshape(len(items), rank)
        values = np.concatenate([np.empty(0, dtype), *(item.reshape(-1) for item in items)])
        return cls(values, _level_lengths(shapes))

    def flattened(self) -> "Nested":
        """One flat array a row."""
        bounds = np.arange(len(self.lengths[0] if self.lengths else self.values) + 1)
        for lengths in self.lengths:
            bounds = bounds_of(lengths)[bounds]
        return Nested(self.values, [np.diff(bounds)])


def element_type(dtype: DType) -> pa.DataType:
    """The Arrow type that carries every value of `dtype` into Spark."""
    name = BY_DTYPE[dtype].column_type
    return pa.decimal128(_UINT64_DIGITS, 0) if name == "decimal" else pa.type_for_alias(name)


def to_column(pieces: Sequence[Nested], field: Field) -> pa.Array:
    """The rows of several runs, end to end."""
    column = _elements(_joined([piece.values for piece in pieces], field.dtype), field.dtype)
    for level in reversed(range(field.depth)):
        lengths = _joined([piece.lengths[level] for piece in pieces], np.dtype(np.int64))
        offsets = pa.array(bounds_of(lengths), pa.int32())
        if field.keys is None:
            list_type = pa.list_(pa.field("element", column.type, nullable=False))
            column = pa.ListArray.from_arrays(offsets, column, list_type)
        else:
            keys = pa.array(field.keys).take(np.arange(len(column)) % len(field.keys))
            column = pa.MapArray.from_arrays(offsets, keys, column)
    return column


def _level_lengths(shapes: Indices) -> list[Indices]:
    levels = range(shapes.shape[1])
    return [np.repeat(shapes[:, level], shapes[:, :level].prod(axis=1)) for level in levels]


def _joined(arrays: Sequence[Array], dtype: DType) -> Array:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays or [np.empty(0, dtype)])


def _elements(values: Array, dtype: DType) -> pa.Array:
    target = element_type(dtype)
    if pa.types.is_decimal(target):
        return pa.array(values).cast(target)
    return pa.array(values.astype(target.to_pandas_dtype(), copy=False), target)
