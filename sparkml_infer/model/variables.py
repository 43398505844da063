"""A model's inputs and outputs, and the names that pick them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from sparkml_infer.errors import ModelError, listing
from sparkml_infer.model.dtypes import BY_DTYPE, BY_ONNX_NAME, DType

ARGUMENT_PREFIX = "ARGUMENT_"
OUTPUT_PREFIX = "OUTPUT_"

#: The shape of one row. None is an axis of any size.
RowShape: TypeAlias = tuple[int | None, ...]
Label: TypeAlias = bool | int | float | str


@dataclass(frozen=True)
class Variable:
    """One input or output, as the graph declares it.

    `dtype` is a numpy dtype (`object` for strings), or the ONNX type as text where numpy has none.
    In `shape`, a dynamic axis is its name or None. A shape of None is an unknown rank.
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


def type_text(variable: Variable) -> str:
    """Such as `float[N,3,?]`."""
    if isinstance(variable.dtype, str):
        return variable.dtype
    known = BY_DTYPE.get(variable.dtype)
    return f"{known.onnx_name if known else variable.dtype}{shape_text(variable.shape)}"


def shape_text(shape: Sequence[object] | None) -> str:
    axes = ["..."] if shape is None else ["?" if size is None else str(size) for size in shape]
    return f"[{','.join(axes)}]"


def tensor_dtype(variable: Variable) -> DType:
    """The variable's dtype, or an error if it is not a tensor that numpy can carry."""
    if isinstance(variable.dtype, str) or variable.dtype not in BY_DTYPE:
        raise ModelError(
            f"The variable {variable} is not of a supported type. Supported are tensors of "
            f"{', '.join(BY_ONNX_NAME)}. Export the model with one of those, or leave it out."
        )
    return variable.dtype


def is_sequence(variable: Variable) -> bool:
    return isinstance(variable.dtype, str) and variable.dtype.startswith("sequence(")


def element_dtype(variable: Variable) -> DType:
    """Like `tensor_dtype`, but a sequence of such tensors will do."""
    known = BY_ONNX_NAME.get(str(variable.dtype)[len("sequence(") : -1])
    return known.dtype if known and is_sequence(variable) else tensor_dtype(variable)


def row_shape(variable: Variable) -> RowShape | None:
    """The declared shape without its batch axis."""
    if variable.shape is None:
        return None
    return tuple(size if isinstance(size, int) else None for size in variable.shape[1:])


def fixed_batch_size(inputs: Sequence[Variable]) -> int | None:
    """The rows that every run must have, if the inputs say. A scalar input holds one row."""
    leading = [(*variable.shape, 1)[0] for variable in inputs if variable.shape is not None]
    sizes = {size for size in leading if isinstance(size, int)}
    if len(sizes) > 1 or 0 in sizes:
        raise ModelError(
            f"The first axis of every input must count the rows, but the inputs are "
            f"{', '.join(map(str, inputs))}. Export the model with a dynamic batch axis."
        )
    return min(sizes, default=None)


def find_variable(key: str, variables: Sequence[Variable], prefix: str) -> Variable | None:
    """The variable named `key`, else the one that `prefix` and a zero-based index pick."""
    by_key = {f"{prefix}{index}": variable for index, variable in enumerate(variables)}
    by_key.update({variable.name: variable for variable in variables})
    return by_key.get(key)


def names_text(variables: Sequence[Variable]) -> str:
    return listing(variable.name for variable in variables)
