"""Handing a Python model's columns on to its engine, which makes a frame of each batch."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import DenseRows, Indices, Rows, ShapedRows, bounds_of
from sparkml_infer.engines.base import Device
from sparkml_infer.inputs.arrow import null_mask
from sparkml_infer.inputs.base import (
    BUCKET_BYTES,
    ColumnPlan,
    Encoder,
    InputPlan,
    Resources,
    RowFaults,
)
from sparkml_infer.inputs.tensors.encoder import read_vectors
from sparkml_infer.model.python_model import POSITIONS, TABLE
from sparkml_infer.model.variables import DOUBLE, Scalar, Variable

#: The libraries have a high cost for each call.
_BATCH_BYTES = 64 << 20
_HEAVY_BUCKET_ROWS = 8
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


@dataclass(frozen=True)
class ArrowRows:
    """The columns of a batch. Sparse Vectors become dense only for the rows that are taken."""

    columns: Mapping[str, Callable[[Indices], pa.Array]]

    def take(self, positions: Indices) -> pa.RecordBatch:
        arrays = [take(positions) for take in self.columns.values()]
        return pa.RecordBatch.from_arrays(arrays, list(self.columns))


@dataclass(frozen=True)
class FrameEncoder(Encoder):
    decodes: ClassVar[bool] = False
    advice = "filter out invalid rows first"

    def batch_bytes(self, device: Device) -> int:
        return _BATCH_BYTES

    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> dict[str, ShapedRows]:
        columns = plans[TABLE.name].columns
        table = ArrowRows(
            {column.name: _reader(batch.column(column.name), column, faults) for column in columns}
        )
        bounds = np.arange(batch.num_rows + 1)
        shapes = np.empty((batch.num_rows, 0), np.int64)
        return {
            TABLE.name: (DenseRows.between(np.full(batch.num_rows, table), bounds), shapes),
            POSITIONS.name: (DenseRows.between(bounds[:-1], bounds), shapes),
        }


def _reader(
    array: pa.Array, column: ColumnPlan, faults: RowFaults
) -> Callable[[Indices], pa.Array]:
    if pa.types.is_struct(array.type) and [field.name for field in array.type] == _VECTOR_FIELDS:
        plan = InputPlan(Variable(column.name, DOUBLE, ("N", None)), (column,), (None,))
        return partial(_dense_vectors, read_vectors(array, column, plan, faults)[0])
    if column.fill is not None:
        array = _filled(array, column.fill)
    return partial(_take, array)


def _take(array: pa.Array, positions: Indices) -> pa.Array:
    if len(positions) == len(array) and positions[-1] != positions[0]:
        return array
    return array.take(positions)


def _dense_vectors(rows: Rows, positions: Indices) -> pa.Array:
    offsets = pa.array(bounds_of(rows.sizes[positions]), pa.int32())
    return pa.ListArray.from_arrays(offsets, rows.flat(positions))


def _filled(array: pa.Array, fill: Scalar) -> pa.Array:
    """Replace the nulls of a column, or of its arrays, if they are of the fill's kind."""
    kind = array.type
    if pa.types.is_list(kind):
        elements = _filled(array.values, fill)
        offsets = pa.array(array.offsets.to_numpy(), mask=np.append(null_mask(array), False))
        return pa.ListArray.from_arrays(offsets, elements)
    if not array.null_count:
        return array
    if pa.types.is_null(kind):
        return pa.repeat(fill, len(array))
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    if is_text != isinstance(fill, str) or pa.types.is_temporal(kind) or pa.types.is_nested(kind):
        return array
    if is_text or (pa.types.is_boolean(kind) and isinstance(fill, bool)):
        return array.fill_null(fill)
    if pa.types.is_float32(kind):
        return array.fill_null(float(fill))
    if pa.types.is_integer(kind) and isinstance(fill, int):
        return array.cast(pa.int64()).fill_null(int(fill))
    return array.cast(pa.float64(), safe=False).fill_null(float(fill))


@dataclass(frozen=True)
class HeavyFrameEncoder(FrameEncoder):
    """The encoder for a slow model, whose results should leave a few rows at a time."""

    decodes: ClassVar[bool] = True

    def row_bytes(self, batch: pa.RecordBatch) -> Indices:
        return np.full(batch.num_rows, BUCKET_BYTES // _HEAVY_BUCKET_ROWS)
