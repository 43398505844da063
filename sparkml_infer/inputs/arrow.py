"""Reading the values of Arrow arrays with numpy, exactly."""

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Indices, Mask
from sparkml_infer.model.variables import STRING, DType, convert_numbers, integer_range

_MOST_DECIMAL_DIGITS = 38


def list_depth(arrow_type: pa.DataType) -> int:
    is_list = isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
    if not is_list:
        return 0
    return 1 + list_depth(arrow_type.value_type)


def list_lengths(array: pa.Array) -> Indices:
    """Return each list's length. It is zero for a null list, as `flatten` leaves nothing of it."""
    lengths: Indices = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    return lengths


def null_mask(array: pa.Array) -> Mask:
    mask: Mask = array.is_null().to_numpy(zero_copy_only=False)
    return mask


def convert_elements(array: pa.Array, dtype: DType) -> tuple[Array, Mask | None]:
    """Convert elements to a dtype, and return which of them it cannot hold.

    Nulls become a placeholder, since numpy would turn a whole integer column into floats.
    """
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
    fitting_values = pc.if_else(fits, whole, pa.scalar(0, integral))
    values = (
        fitting_values.cast(pa.uint64() if dtype.kind == "u" else pa.int64())
        .to_numpy()
        .astype(dtype)
    )
    return values, ~fits.to_numpy(zero_copy_only=False)
