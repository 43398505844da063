"""Fitting the shapes found in a column to the shape of a model input.

An array's levels stand for the input's axes, less any axes of size 1 that it leaves out. A scalar
or a flat array that does not line up so is reshaped, in row-major order.
"""

import math

import numpy as np

from sparkml_infer.batching.arrays import (
    Array,
    Indices,
    Mask,
    ShapedRows,
    within,
)
from sparkml_infer.inputs.base import InputPlan, RowFaults
from sparkml_infer.model.limits import Limit
from sparkml_infer.model.variables import RowShape, shape_text

ROW_ELEMENTS = Limit("rowElements", 100_000_000)

#: The size of a level that an empty outer array hides.
UNSEEN = -1


def matched_axes(shape: RowShape, depth: int) -> list[int] | None:
    """Return the axis that each level of an array stands for, or None if they do not line up."""
    spare = len(shape) - depth
    ones = [axis for axis, size in enumerate(shape) if size == 1]
    if not 0 <= spare <= len(ones):
        return None
    return [axis for axis in range(len(shape)) if axis not in ones[:spare]]


def can_fit(shape: RowShape, depth: int) -> bool:
    """Return whether an array of this depth tells the size of every dynamic axis."""
    if depth == 0 or matched_axes(shape, depth) is not None:
        return True
    return depth == 1 and shape.count(None) <= 1


def column_shape(plan: InputPlan, depth: int) -> RowShape:
    """Return the sizes that the levels of one of the plan's columns must have, if known."""
    if len(plan.columns) > 1:
        return (None,) * depth
    axes = matched_axes(plan.row_shape, depth)
    if axes is not None:
        return tuple(plan.row_shape[axis] for axis in axes)
    return (None if None in plan.row_shape else _fixed_count(plan.row_shape),) * depth


def fit_shapes(column_shapes: Indices, plan: InputPlan) -> tuple[Indices, Mask]:
    """Return each row's shape in the input's axes, and which rows do not fit."""
    declared = np.array([size or 0 for size in plan.row_shape], np.int64)
    dynamic = np.array([size is None for size in plan.row_shape], bool)
    shapes = np.tile(declared, (len(column_shapes), 1))
    axes = matched_axes(plan.row_shape, column_shapes.shape[1])
    if axes is None:
        counts = column_shapes.prod(axis=1)
        shapes[:, dynamic] = counts[:, np.newaxis] // max(_fixed_count(plan.row_shape), 1)
        return shapes, shapes.prod(axis=1) != counts
    shapes[:, axes] = np.where(column_shapes == UNSEEN, declared[axes], column_shapes)
    if plan.pad_value is None:
        unfit = shapes != declared
    else:
        unfit = shapes > declared
    return shapes, unfit[:, ~dynamic].sum(axis=1) > 0


def misfit_text(column_shapes: Indices, plan: InputPlan) -> str:
    """Return why a row of the shape `column_shapes` does not fit."""
    if len(column_shapes) > 1:
        came = f"shape {shape_text(np.maximum(column_shapes, 0).tolist())}"
        expected = plan.row_shape
        return (
            f"{plan.source_text} has {came}, but the input {plan.variable} takes "
            f"{shape_text(expected)} a row."
        )
    multiple = "a multiple of " if None in plan.row_shape else ""
    return (
        f"{plan.source_text} has {column_shapes.prod()} value(s), but the input {plan.variable} "
        f"takes {multiple}{_fixed_count(plan.row_shape)} a row."
    )


def excess_text(count: int, plan: InputPlan) -> str:
    return f"{plan.source_text} gives {count:,} values, which is {plan.limits.past(ROW_ELEMENTS)}"


def _fixed_count(shape: RowShape) -> int:
    return math.prod(size for size in shape if size is not None)


class InputRows:
    """Checks the rows' shapes once, then gives a tensor for any choice of usable rows."""

    def __init__(self, values: ShapedRows, plan: InputPlan, faults: RowFaults) -> None:
        self.plan = plan
        self._rows, column_shapes = values
        self.shapes, unfit = fit_shapes(column_shapes, plan)
        #: The least that each row is padded to.
        self.run_shapes = self.shapes
        if unfit.any():
            faults.mark_invalid(
                np.flatnonzero(unfit),
                f"{plan.source_text} has a shape that the input {plan.variable} does not take.",
                lambda row: misfit_text(column_shapes[row], plan),
            )
        counts = self._rows.sizes
        too_large = np.flatnonzero(counts > plan.limits[ROW_ELEMENTS])
        if len(too_large):
            faults.mark_invalid(
                too_large,
                f"{plan.source_text} has a size {plan.limits.past(ROW_ELEMENTS)}",
                lambda row: excess_text(counts[row], plan),
            )

    def tensor(self, rows: Indices) -> Array:
        """Return a tensor of some rows.

        Rows of unequal shape are padded, and so need a pad value.
        """
        values = self._rows.flat(rows)
        shapes = self.shapes[rows]
        if self.plan.zero_as_missing:
            values = np.where(values == 0, values.dtype.type(np.nan), values)
        if self.plan.pad_value is None:
            return values.reshape(len(rows), *shapes[0])
        longest = zip(self.plan.row_shape, self.run_shapes[rows].max(axis=0).tolist(), strict=True)
        shape = [size if fixed is None else fixed for fixed, size in longest]
        padded = np.full((len(rows), *shape), self.plan.pad_value, values.dtype)
        padded[within(shapes, shape)] = values
        return padded
