"""The tensor types that ONNX Runtime takes from numpy, and exact conversion between them."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sparkml_infer.batching.arrays import Array, Mask

DType: TypeAlias = np.dtype[Any]
STRING: DType = np.dtype(object)
DOUBLE: DType = np.dtype(np.float64)


class TensorType(NamedTuple):
    onnx_name: str
    dtype: DType
    #: The narrowest type that Spark has and that holds every value, by its Arrow name.
    column_type: str


TENSOR_TYPES = tuple(
    TensorType(onnx_name, np.dtype(dtype), column_type)
    for onnx_name, dtype, column_type in [
        ("bool", "bool", "bool"),
        ("int8", "int8", "int8"),
        ("int16", "int16", "int16"),
        ("int32", "int32", "int32"),
        ("int64", "int64", "int64"),
        ("uint8", "uint8", "int16"),
        ("uint16", "uint16", "int32"),
        ("uint32", "uint32", "int64"),
        ("uint64", "uint64", "decimal"),
        ("float16", "float16", "float32"),
        ("float", "float32", "float32"),
        ("double", "float64", "float64"),
        ("string", "object", "string"),
    ]
)
BY_ONNX_NAME = {entry.onnx_name: entry for entry in TENSOR_TYPES}
BY_DTYPE = {entry.dtype: entry for entry in TENSOR_TYPES}


def integer_range(dtype: DType) -> tuple[int, int]:
    """The lowest and highest value of an integer or boolean type."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def range_text(dtype: DType) -> str:
    if dtype.kind == "f":
        return f"numbers up to {float(np.finfo(dtype).max):g} in size"
    return "whole numbers from {} to {}".format(*integer_range(dtype))


def convert_numbers(values: Array, dtype: DType) -> tuple[Array, Mask | None]:
    """`values` as `dtype`, and which of them it cannot hold (None if it holds them all).

    A floating-point type takes a number rounded, unless it would become infinite. The others take
    only what they hold exactly.
    """
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False), None
    if dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = values.astype(dtype)
        infinite = np.isinf(rounded)
        overflows = infinite & np.isfinite(values) if infinite.any() else infinite
        return rounded, overflows if overflows.any() else None
    low, high = integer_range(dtype)
    if values.dtype.kind == "f":
        # high + 1 is a power of two and so exact as a double, which high itself need not be.
        wide = values.astype(np.float64, copy=False)
        fits = (wide >= float(low)) & (wide < float(high + 1)) & (wide == np.trunc(wide))
    else:
        # Bounds in the values' own type, since numpy compares int64 with uint64 as doubles.
        own_low, own_high = integer_range(values.dtype)
        own = values.dtype.type
        fits = (values >= own(max(low, own_low))) & (values <= own(min(high, own_high)))
    if fits.all():
        return values.astype(dtype), None
    return np.where(fits, values, values.dtype.type(0)).astype(dtype), ~fits


def holds(dtype: DType, value: object) -> bool:
    """Whether one Python value can be an element of a tensor of `dtype`."""
    if dtype == STRING or isinstance(value, str):
        return dtype == STRING and isinstance(value, str)
    number = np.array([value])
    return number.dtype.kind in "biuf" and convert_numbers(number, dtype)[1] is None
