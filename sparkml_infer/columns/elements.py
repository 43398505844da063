"""Flat Arrow values as the elements of a tensor."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Indices, Mask
from sparkml_infer.columns.faults import RowFaults
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.model.dtypes import STRING, DType, convert_numbers, integer_range, range_text
from sparkml_infer.model.limits import Limits

_MOST_DECIMAL_DIGITS = 38


def read_elements(
    array: pa.Array, bounds: Indices, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> Array:
    """`array` in the input's dtype. Row i owns the values from `bounds[i]` to `bounds[i + 1]`."""

    verb = "has a tokenizer that gives" if plan.holds_tokens else "holds"

    def refuse(unfit: Mask, expectation: str) -> None:
        positions = np.flatnonzero(unfit)
        rows, first = np.unique(owners(bounds, positions), return_index=True)
        culprits = dict(zip(rows.tolist(), array.take(positions[first]).to_pylist(), strict=True))
        faults.mark_invalid(
            rows,
            lambda row: (
                f"Column {column.name!r} {verb} "
                f"{column.fill if culprits[row] is None else culprits[row]}, "
                f"but the input {plan.variable} takes {expectation}."
            ),
        )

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


def long_text(length: int, limits: Limits) -> str:
    return f"has {length:,} characters, which is {limits.past('textCharacters')}"


def _mark_long_texts(
    array: pa.Array, bounds: Indices, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> None:
    lengths = pc.utf8_length(array).fill_null(0).to_numpy()
    long = np.flatnonzero(lengths > plan.limits.text_characters)
    for row, length in zip(owners(bounds, long), lengths[long], strict=True):
        faults.mark_row_invalid(row, f"Column {column.name!r} {long_text(length, plan.limits)}")


def owners(bounds: Indices, positions: Indices) -> Indices:
    """The row that each position belongs to."""
    return np.searchsorted(bounds, positions, side="right") - 1


def null_mask(array: pa.Array) -> Mask:
    mask: Mask = array.is_null().to_numpy(zero_copy_only=False)
    return mask


def mark_nulls(nulls: Mask, bounds: Indices, column: ColumnPlan, faults: RowFaults) -> None:
    rows = owners(bounds, np.flatnonzero(nulls))
    faults.mark_missing(rows, f"Column {column.name!r} holds a null.")


def convert_elements(array: pa.Array, dtype: DType) -> tuple[Array, Mask | None]:
    """Nulls become a placeholder, since numpy would turn a whole integer column into floats."""
    if array.null_count == len(array):  # The type of such a column may be anything.
        return np.full(len(array), "" if dtype == STRING else 0, dtype), None
    if dtype == STRING:
        return array.fill_null("").to_numpy(zero_copy_only=False), None
    if array.null_count:
        array = array.fill_null(False if pa.types.is_boolean(array.type) else 0)
    if pa.types.is_decimal(array.type):
        return _convert_decimals(array, dtype)
    return convert_numbers(array.to_numpy(zero_copy_only=False), dtype)


def _convert_decimals(array: pa.Array, dtype: DType) -> tuple[Array, Mask | None]:
    if dtype.kind == "f":
        # Arrow's direct cast can be a bit off, enough to cross a tree's threshold. Text is exact.
        return convert_numbers(array.cast(pa.string()).cast(pa.float64()).to_numpy(), dtype)
    integral = pa.decimal128(_MOST_DECIMAL_DIGITS, 0)
    whole = array.cast(integral, safe=False)
    low, high = (pa.scalar(Decimal(limit), integral) for limit in integer_range(dtype))
    in_range = pc.and_(pc.greater_equal(whole, low), pc.less_equal(whole, high))
    fits = pc.and_(in_range, pc.equal(whole.cast(array.type, safe=False), array))
    kept = pc.if_else(fits, whole, pa.scalar(0, integral))
    values = kept.cast(pa.uint64() if dtype.kind == "u" else pa.int64()).to_numpy().astype(dtype)
    return values, ~fits.to_numpy(zero_copy_only=False)
