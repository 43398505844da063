"""Reading scalar and array columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.columns.elements import mark_nulls, null_mask, owners, read_elements
from sparkml_infer.columns.faults import RowFaults
from sparkml_infer.columns.fitting import UNSEEN, column_shape
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.columns.ragged import DenseRows, bounds_of


def list_depth(arrow_type: pa.DataType) -> int:
    is_list = isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    return 1 + list_depth(arrow_type.value_type) if is_list else 0


def list_lengths(array: pa.Array) -> Indices:
    """Zero for a null list, which matches what `flatten` leaves of it."""
    lengths: Indices = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def read_array(
    array: pa.Array, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> tuple[DenseRows, Indices]:
    """The column's values, and each row's shape: one size for each level of nesting."""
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
        lengths, lists_per_row = list_lengths(array), np.diff(bounds)
        shapes[:, level] = np.where(lists_per_row, np.append(lengths, 0)[bounds[:-1]], UNSEEN)
        uneven = np.flatnonzero(lengths != np.repeat(shapes[:, level], lists_per_row))
        faults.mark_invalid(
            np.unique(owners(bounds, uneven)),
            lambda _: (
                f"Column {column.name!r} holds inner arrays of unequal length, but the input "
                f"{plan.variable} takes a rectangular array."
            ),
        )
        bounds, array = bounds_of(lengths)[bounds], array.flatten()
    return DenseRows.between(read_elements(array, bounds, column, plan, faults), bounds), shapes


def _null_lists_to_null_elements(array: pa.Array, shape: list[int]) -> pa.Array:
    """The fill cannot go in directly, since it need not fit the column's type: NaN in integers."""
    blank = pa.array([np.full(shape, None).tolist()], array.type)
    picks = np.where(null_mask(array), len(array), np.arange(len(array)))
    return pa.concat_arrays([array, blank]).take(picks)
