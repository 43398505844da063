"""Tensors as Arrow columns."""

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.columns.ragged import bounds_of, within
from sparkml_infer.model.dtypes import BY_DTYPE, DType

_UINT64_DIGITS = 20


def element_type(dtype: DType) -> pa.DataType:
    """The Arrow type that carries every value of `dtype` into Spark."""
    name = BY_DTYPE[dtype].column_type
    return pa.decimal128(_UINT64_DIGITS, 0) if name == "decimal" else pa.type_for_alias(name)


class OutputRows:
    """Collects one output from several runs, and gives it back as a column of `depth` levels."""

    def __init__(self, dtype: DType, depth: int) -> None:
        self._dtype = dtype
        self._depth = depth
        self._values: list[Array] = []
        self._shapes = [np.empty((0, depth), np.int64)]

    def add(self, tensor: Array, shapes: Indices | None = None) -> None:
        """Add a row for each entry of `tensor`, cut back to `shapes` if it was padded."""
        if shapes is None:
            self._values.append(tensor.reshape(-1))
            shapes = np.full((len(tensor), tensor.ndim - 1), tensor.shape[1:], np.int64)
        else:
            self._values.append(tensor[within(shapes, tensor.shape[1:])])
        is_flattened = shapes.shape[1] != self._depth
        self._shapes.append(shapes.prod(axis=1, keepdims=True) if is_flattened else shapes)

    def column(self, order: pa.Array | None) -> pa.Array:
        """`order` picks one of the added rows, or null, for each row of the column."""
        pieces = self._values or [np.empty(0, self._dtype)]
        column = self._elements(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))
        shapes = np.concatenate(self._shapes)
        for level in reversed(range(self._depth)):
            lengths = np.repeat(shapes[:, level], shapes[:, :level].prod(axis=1))
            offsets = pa.array(bounds_of(lengths), pa.int32())
            list_type = pa.list_(pa.field("element", column.type, nullable=False))
            column = pa.ListArray.from_arrays(offsets, column, list_type)
        return column if order is None else column.take(order)

    def _elements(self, values: Array) -> pa.Array:
        target = element_type(self._dtype)
        if pa.types.is_decimal(target):
            return pa.array(values).cast(target)
        return pa.array(values.astype(target.to_pandas_dtype(), copy=False), target)
