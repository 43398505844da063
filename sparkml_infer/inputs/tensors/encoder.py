"""Reading columns of scalars, arrays and Spark ML Vectors as the values of a tensor."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import (
    Array,
    DenseRows,
    Indices,
    JoinedRows,
    Mask,
    Rows,
    ShapedRows,
    SparseRows,
    bounds_of,
    owners,
    spans,
)
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.inputs.arrow import (
    convert_elements,
    list_depth,
    list_lengths,
    null_mask,
)
from sparkml_infer.inputs.base import ColumnPlan, Encoder, InputPlan, Resources, RowFaults
from sparkml_infer.inputs.tensors.shapes import (
    UNSEEN,
    column_shape,
)
from sparkml_infer.model.limits import Limit, Limits
from sparkml_infer.model.variables import DOUBLE, STRING, range_text

_SPARSE = 0
_DENSE = 1

TEXT_CHARACTERS = Limit("textCharacters", 20_000_000)


@dataclass(frozen=True)
class TensorEncoder(Encoder):
    decodes = False
    advice = "give it one array column in the model's own type, and filter out invalid rows first"

    inputs: Sequence[str]

    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> dict[str, ShapedRows]:
        return {name: read_columns(batch, plans[name], faults) for name in self.inputs}


def read_columns(batch: pa.RecordBatch, plan: InputPlan, faults: RowFaults) -> ShapedRows:
    pairs = [(batch.column(column.name), column) for column in plan.columns]
    if len(pairs) == 1:
        return _read_column(*pairs[0], plan, faults)
    rows: Rows
    if any(list_depth(array.type) or pa.types.is_struct(array.type) for array, _ in pairs):
        parts = [_read_column(array, column, plan, faults)[0] for array, column in pairs]
        rows = JoinedRows(parts, np.sum([part.sizes for part in parts], axis=0))
    else:
        # Scalars are joined once, here, or small batches would pay for every column each time.
        bounds = np.arange(batch.num_rows + 1)
        table = np.array(
            [read_elements(array, bounds, column, plan, faults) for array, column in pairs],
            plan.dtype,
        )
        rows = DenseRows.between(table.T.ravel(), bounds * len(pairs))
    return rows, rows.sizes[:, np.newaxis]


def _read_column(
    array: pa.Array, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> ShapedRows:
    if pa.types.is_struct(array.type):
        read = read_vectors
    else:
        read = read_array
    return read(array, column, plan, faults)


def read_array(
    array: pa.Array, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> tuple[DenseRows, Indices]:
    """Return the column's values, and each row's shape: one size for each level of nesting."""
    depth = list_depth(array.type)
    expected = column_shape(plan, depth)
    shapes = np.empty((len(array), depth), np.int64)
    bounds = np.arange(len(array) + 1)
    for level in range(depth):
        if array.null_count:
            sizes = [size for size in expected[level:] if size is not None]
            if column.fill is not None and len(sizes) == depth - level:
                array = _null_lists_to_null_elements(array, sizes)
            else:
                mark_nulls(null_mask(array), bounds, column, faults)
        lengths = list_lengths(array)
        lists_per_row = np.diff(bounds)
        shapes[:, level] = np.where(lists_per_row, np.append(lengths, 0)[bounds[:-1]], UNSEEN)
        uneven = np.flatnonzero(lengths != np.repeat(shapes[:, level], lists_per_row))
        faults.mark_invalid(
            np.unique(owners(bounds, uneven)),
            f"Column {column.name!r} holds inner arrays of unequal length, but the input "
            f"{plan.variable} takes a rectangular array.",
        )
        bounds = bounds_of(lengths)[bounds]
        array = array.flatten()
    return DenseRows.between(read_elements(array, bounds, column, plan, faults), bounds), shapes


def _null_lists_to_null_elements(array: pa.Array, shape: list[int]) -> pa.Array:
    """Replace each null list by a list of null elements.

    The fill cannot go in directly, since it need not fit the column's type: NaN in integers.
    """
    blank = pa.array([np.full(shape, None).tolist()], array.type)
    picks = np.where(null_mask(array), len(array), np.arange(len(array)))
    return pa.concat_arrays([array, blank]).take(picks)


def read_vectors(
    array: pa.StructArray, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> tuple[Rows, Indices]:
    """Return the column's values, and each row's shape."""
    kind, declared_size, indices, values = array.flatten()
    bounds = bounds_of(list_lengths(values))
    stored = DenseRows.between(
        read_elements(values.flatten(), bounds, column, plan, faults), bounds
    )
    sparse = kind.fill_null(_DENSE).to_numpy() == _SPARSE
    sizes = np.where(sparse, declared_size.fill_null(0).to_numpy(), stored.sizes)
    background = np.zeros(len(array), plan.dtype)

    nulls = null_mask(kind)
    (expected_size,) = column_shape(plan, depth=1)
    if column.fill is not None and expected_size is not None:
        sizes[nulls] = expected_size
        background[nulls] = column.fill
    else:
        mark_nulls(nulls, np.arange(len(array) + 1), column, faults)
    if not (sparse.any() or nulls.any()):
        return stored, sizes[:, np.newaxis]

    # Python's SparseVector accepts indices that the JVM's refuses, and they would spill into
    # the next row.
    sound = sparse & (list_lengths(indices) == stored.sizes)
    positions = spans(np.zeros_like(sizes), stored.sizes)
    positions[np.repeat(sound, stored.sizes)] = indices.filter(pa.array(sound)).flatten().to_numpy()
    outside = np.flatnonzero((positions < 0) | (positions >= np.repeat(sizes, stored.sizes)))
    faults.mark_invalid(
        np.union1d(owners(bounds, outside), np.flatnonzero(sparse & ~sound)),
        f"Column {column.name!r} holds a sparse Vector whose indices do not fit it.",
    )
    rows = SparseRows(stored, DenseRows.between(positions, bounds), sizes, background)
    return rows, sizes[:, np.newaxis]


def read_elements(
    array: pa.Array, bounds: Indices, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> Array:
    """Convert the elements to the input's dtype.

    Row i owns the values from `bounds[i]` to `bounds[i + 1]`.
    """

    verb = "holds"
    if plan.holds_tokens:
        verb = "has a tokenizer that gives"

    def refuse(unfit: Mask, expectation: str) -> None:
        positions = np.flatnonzero(unfit)
        rows, first = np.unique(owners(bounds, positions), return_index=True)
        culprits = dict(zip(rows.tolist(), array.take(positions[first]).to_pylist(), strict=True))
        faults.mark_invalid(
            rows,
            f"Column {column.name!r} {verb} a value that does not fit: the input {plan.variable} "
            f"takes {expectation}.",
            lambda row: (
                f"Column {column.name!r} {verb} "
                f"{column.fill if culprits[row] is None else culprits[row]}, "
                f"but the input {plan.variable} takes {expectation}."
            ),
        )

    is_nan_fill = isinstance(column.fill, float) and math.isnan(column.fill)
    if (
        is_nan_fill
        and plan.table_size is None
        and array.type == pa.float64()
        and plan.dtype == DOUBLE
    ):
        doubles: Array = array.to_numpy(zero_copy_only=False)  # Arrow makes each null a NaN.
        return doubles
    values, unfit = convert_elements(array, plan.dtype)
    if array.null_count:
        nulls = null_mask(array)
        if column.fill is None:
            mark_nulls(nulls, bounds, column, faults)
        else:
            values = np.where(nulls, np.array(column.fill, plan.dtype), values)
    if plan.dtype == STRING and array.null_count < len(array):
        _mark_long_texts(array, bounds, column, plan, faults)
    if unfit is not None:
        refuse(unfit, range_text(plan.dtype))
    if plan.table_size is not None and plan.dtype != STRING:
        wide = values.astype(np.float64)
        outside = ~((wide > -plan.table_size - 1) & (wide < plan.table_size))
        if outside.any():
            refuse(outside, f"indices into a table of {plan.table_size}, so it is out of range")
    return values


def long_text(length: int, limits: Limits) -> InvalidRowError:
    past = limits.past(TEXT_CHARACTERS)
    return InvalidRowError(f"has {length:,} characters, which is {past}", f"has a length {past}")


def _mark_long_texts(
    array: pa.Array, bounds: Indices, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> None:
    lengths = pc.utf8_length(array).fill_null(0).to_numpy()
    long = np.flatnonzero(lengths > plan.limits[TEXT_CHARACTERS])
    for row, length in zip(owners(bounds, long), lengths[long], strict=True):
        faults.mark_unreadable(row, column.name, long_text(length, plan.limits))


def mark_nulls(nulls: Mask, bounds: Indices, column: ColumnPlan, faults: RowFaults) -> None:
    rows = owners(bounds, np.flatnonzero(nulls))
    faults.mark_missing(rows, f"Column {column.name!r} holds a null.")
