"""A model's inputs and outputs, their tensor types, and exact conversion between those."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sparkml_infer.batching.arrays import Array, Mask
from sparkml_infer.errors import ModelError, format_names

DType: TypeAlias = np.dtype[Any]
STRING: DType = np.dtype(object)
DOUBLE: DType = np.dtype(np.float64)

ARGUMENT_PREFIX = "ARGUMENT_"
OUTPUT_PREFIX = "OUTPUT_"

#: The shape of one row. None is an axis of any size.
RowShape: TypeAlias = tuple[int | None, ...]
Scalar: TypeAlias = bool | int | float | str
Label: TypeAlias = bool | int | float | str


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
    """Return the lowest and highest value of an integer or boolean type."""
    if dtype.kind == "b":
        return 0, 1
    limits = np.iinfo(dtype)
    return int(limits.min), int(limits.max)


def range_text(dtype: DType) -> str:
    if dtype.kind == "f":
        return f"numbers up to {float(np.finfo(dtype).max):g} in size"
    return "whole numbers from {} to {}".format(*integer_range(dtype))


def convert_numbers(values: Array, dtype: DType) -> tuple[Array, Mask | None]:
    """Convert to `dtype`, and return which values it cannot hold, or None if it holds all.

    A floating-point type takes a number rounded, unless it would become infinite. The others take
    only what they hold exactly.
    """
    if np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False), None
    if dtype.kind == "f":
        with np.errstate(over="ignore", invalid="ignore"):
            rounded = values.astype(dtype)
        infinite = np.isinf(rounded)
        if infinite.any():
            overflows = infinite & np.isfinite(values)
        else:
            overflows = infinite
        return rounded, overflows if overflows.any() else None
    low, high = integer_range(dtype)
    if values.dtype.kind == "f":
        # high + 1 is a power of two and so exact as a double, which high itself need not be.
        wide = values.astype(np.float64, copy=False)
        fits = (wide >= float(low)) & (wide < float(high + 1)) & (wide == np.trunc(wide))
    else:
        # Bounds in the values' own type, since numpy compares int64 with uint64 as doubles.
        own_low, own_high = integer_range(values.dtype)
        source_type = values.dtype.type
        fits = (values >= source_type(max(low, own_low))) & (
            values <= source_type(min(high, own_high))
        )
    if fits.all():
        return values.astype(dtype), None
    return np.where(fits, values, values.dtype.type(0)).astype(dtype), ~fits


def holds(dtype: DType, value: object) -> bool:
    """Return whether one Python value can be an element of a tensor of `dtype`."""
    if dtype == STRING or isinstance(value, str):
        return dtype == STRING and isinstance(value, str)
    number = np.array([value])
    return number.dtype.kind in "biuf" and convert_numbers(number, dtype)[1] is None


@dataclass(frozen=True)
class Variable:
    """One input or output of a model, as its graph declares it.

    Parameters
    ----------
    name : str
        Its name in the graph.
    dtype : numpy.dtype or str
        It is `object` for strings, and the ONNX type as text where numpy has no such type.
    shape : tuple or None
        A dynamic axis is given by its name, or as None. A shape of None is an unknown rank.

    Examples
    --------
    >>> print(Variable("pixels", "float32", ("N", 3, None)))
    'pixels' (float[N,3,?])
    """

    name: str
    dtype: DType | str
    shape: tuple[int | str | None, ...] | None

    def __post_init__(self) -> None:
        if self.shape is not None:
            object.__setattr__(self, "shape", tuple(self.shape))
        if not isinstance(self.dtype, str) or self.dtype in (known.name for known in BY_DTYPE):
            dtype = np.dtype(self.dtype)
            object.__setattr__(self, "dtype", np.dtype(object) if dtype.kind == "U" else dtype)

    def __str__(self) -> str:
        return f"{self.name!r} ({type_text(self)})"


@dataclass(frozen=True)
class ShapeHint:
    """What a stage's columns and Params show about one row of an input that a model leaves open."""

    #: The only shapes that it can have, if they are known.
    shapes: tuple[tuple[int, ...], ...] = ()
    #: Whether all rows have the same one.
    is_fixed: bool = False
    #: The levels of its arrays.
    depth: int | None = None
    may_be_whole: bool = True
    #: Whether its columns hold integers, if there are any.
    is_whole: bool | None = None


def type_text(variable: Variable) -> str:
    """Write a variable's type, such as `float[N,3,?]`."""
    if isinstance(variable.dtype, str):
        return variable.dtype
    known = BY_DTYPE.get(variable.dtype)
    return f"{known.onnx_name if known else variable.dtype}{shape_text(variable.shape)}"


def shape_text(shape: Sequence[object] | None) -> str:
    if shape is None:
        axes = ["..."]
    else:
        axes = ["?" if size is None else str(size) for size in shape]
    return f"[{','.join(axes)}]"


def tensor_dtype(variable: Variable) -> DType:
    """Return the variable's dtype, or an error if it is not a tensor that numpy can carry."""
    if isinstance(variable.dtype, str) or variable.dtype not in BY_DTYPE:
        raise ModelError(
            f"The variable {variable} is not of a supported type. Supported are tensors of "
            f"{', '.join(BY_ONNX_NAME)}. Export the model with one of those, or leave it out."
        )
    return variable.dtype


def is_sequence(variable: Variable) -> bool:
    return isinstance(variable.dtype, str) and variable.dtype.startswith("sequence(")


def element_dtype(variable: Variable) -> DType:
    """Return the dtype of a tensor, or of the tensors in a sequence."""
    known = BY_ONNX_NAME.get(str(variable.dtype)[len("sequence(") : -1])
    if known and is_sequence(variable):
        return known.dtype
    return tensor_dtype(variable)


def row_shape(variable: Variable) -> RowShape | None:
    """Return the declared shape without its batch axis."""
    if variable.shape is None:
        return None
    return tuple(size if isinstance(size, int) else None for size in variable.shape[1:])


def fixed_batch_size(inputs: Sequence[Variable]) -> int | None:
    """Return the rows that every run must have, if the inputs say. A scalar input holds one row."""
    leading = [(*variable.shape, 1)[0] for variable in inputs if variable.shape is not None]
    sizes = {size for size in leading if isinstance(size, int)}
    if len(sizes) > 1 or 0 in sizes:
        raise ModelError(
            f"The first axis of every input must count the rows, but the inputs are "
            f"{', '.join(map(str, inputs))}. Export the model with a dynamic batch axis."
        )
    return min(sizes, default=None)


def find_variable(key: str, variables: Sequence[Variable], prefix: str) -> Variable | None:
    """Return the variable named `key`, else the one that `prefix` and a zero-based index pick."""
    by_key = {f"{prefix}{index}": variable for index, variable in enumerate(variables)}
    by_key.update({variable.name: variable for variable in variables})
    return by_key.get(key)


def names_text(variables: Sequence[Variable]) -> str:
    return format_names(variable.name for variable in variables)
