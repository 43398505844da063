"""The numbers in a column as they stand, for counting. Sparse Vectors stay sparse."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices, bounds_of, spans
from sparkml_infer.inputs.arrow import convert_elements, list_depth, list_lengths, null_mask
from sparkml_infer.inputs.base import ColumnPlan, InputPlan, RowFaults
from sparkml_infer.inputs.tensors.encoder import read_vectors
from sparkml_infer.model.variables import DOUBLE, Variable


@dataclass(frozen=True)
class Numbers:
    values: Array
    null_rows: int
    null_elements: int = 0
    #: The number of zeros that sparse Vectors leave out.
    zeros: int = 0


def all_numbers(array: pa.Array) -> Numbers:
    if pa.types.is_struct(array.type):
        kind, size, _, values = array.flatten()
        left_out = size.fill_null(0).to_numpy() - list_lengths(values)  # A dense one has no size.
        zeros = int(np.maximum(left_out, 0).sum())
        return Numbers(_plain(values.flatten()), kind.null_count, zeros=zeros)
    elements, _ = flattened(array)
    inside = 0
    if pa.types.is_nested(array.type):
        inside = elements.null_count
    return Numbers(_plain(elements), array.null_count, inside)


def numbers_by_position(array: pa.Array, width: int) -> list[Numbers]:
    """Return the numbers at each position. A row of another width has no value at any."""
    if pa.types.is_struct(array.type):
        return [Numbers(line, len(array) - len(line)) for line in _dense(array, width).T]
    elements, bounds = flattened(array)
    starts = bounds[:-1][np.diff(bounds) == width]
    if len(starts) * width < len(elements):
        elements = elements.take(spans(starts, np.full(len(starts), width)))
    values = convert_elements(elements, DOUBLE)[0].reshape(-1, width)
    lines = zip(values.T, null_mask(elements).reshape(-1, width).T, strict=True)
    return [
        Numbers(line[~nulls], len(array) - len(line), int(nulls.sum())) for line, nulls in lines
    ]


def flattened(array: pa.Array) -> tuple[pa.Array, Indices]:
    """Return the innermost elements, and where each row's start."""
    bounds = np.arange(len(array) + 1)
    while list_depth(array.type) or pa.types.is_map(array.type):
        if pa.types.is_map(array.type):
            array = pa.ListArray.from_arrays(array.offsets, array.items)
        bounds = bounds_of(list_lengths(array))[bounds]
        array = array.flatten()
    return array, bounds


def _plain(elements: pa.Array) -> Array:
    # No copy.
    if pa.types.is_float32(elements.type):
        dtype = np.dtype(np.float32)
    else:
        dtype = DOUBLE
    return convert_elements(elements.drop_null(), dtype)[0]


def _dense(vectors: pa.StructArray, width: int) -> Array:
    column = ColumnPlan("")
    faults = RowFaults(len(vectors))
    plan = InputPlan(Variable("", DOUBLE, (None, width)), (column,), (width,))
    rows, shapes = read_vectors(vectors, column, plan, faults)
    whole = np.flatnonzero(faults.usable & (shapes[:, 0] == width))
    return (rows.flat(whole) if len(whole) else np.empty(0)).reshape(-1, width)
