"""Numpy arrays, and rows of any length that are kept end to end in one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]


class Rows(Protocol):
    @property
    def sizes(self) -> Indices:
        """The number of values in each row."""

    def flat(self, rows: Indices) -> Array:
        """Return the values of `rows`, end to end. May be a view."""


#: A column's values, and each row's shape.
ShapedRows: TypeAlias = tuple[Rows, Indices]


@dataclass(frozen=True)
class DenseRows:
    values: Array
    starts: Indices
    sizes: Indices

    @classmethod
    def between(cls, values: Array, bounds: Indices) -> "DenseRows":
        return cls(values, bounds[:-1], np.diff(bounds))

    def flat(self, rows: Indices) -> Array:
        starts = self.starts[rows]
        sizes = self.sizes[rows]
        ends = starts + sizes
        if (starts[1:] == ends[:-1]).all():
            return self.values[starts[0] : ends[-1]]
        return self.values[spans(starts, sizes)]


@dataclass(frozen=True)
class ColumnRows:
    """Rows of equal size that are stored by column, and are read as a matrix without a copy."""

    columns: Array
    sizes: Indices

    @classmethod
    def shaped(cls, columns: Array) -> ShapedRows:
        sizes = np.full(columns.shape[1], len(columns))
        return cls(columns, sizes), sizes[:, np.newaxis]

    def flat(self, rows: Indices) -> Array:
        is_run = (np.diff(rows) == 1).all()
        return (self.columns[:, rows[0] : rows[-1] + 1] if is_run else self.columns[:, rows]).T


@dataclass(frozen=True)
class SparseRows:
    """Sparse rows, which are made dense one batch at a time."""

    stored: DenseRows
    #: Where each stored value goes in its row.
    positions: DenseRows
    sizes: Indices
    #: For each row, the value of what is not stored.
    background: Array

    def flat(self, rows: Indices) -> Array:
        sizes = self.sizes[rows]
        dense = np.repeat(self.background[rows], sizes)
        row_starts = np.repeat(bounds_of(sizes)[:-1], self.stored.sizes[rows])
        dense[row_starts + self.positions.flat(rows)] = self.stored.flat(rows)
        return dense


@dataclass(frozen=True)
class JoinedRows:
    parts: Sequence[Rows]
    sizes: Indices

    def flat(self, rows: Indices) -> Array:
        pieces = [(part.flat(rows), part.sizes[rows]) for part in self.parts]
        if all((sizes == sizes[0]).all() for _, sizes in pieces):
            return np.hstack(
                [values.reshape(len(rows), sizes[0]) for values, sizes in pieces]
            ).ravel()
        bounds = bounds_of(self.sizes[rows])
        joined = np.empty(bounds[-1], pieces[0][0].dtype)
        starts = bounds[:-1]
        for values, sizes in pieces:
            joined[spans(starts, sizes)] = values
            starts = starts + sizes
        return joined


@dataclass(frozen=True)
class ListedRows:
    """Large rows, each in an array of its own. Joining them ahead would copy them twice."""

    arrays: Sequence[Array]
    sizes: Indices

    @classmethod
    def shaped(cls, arrays: Sequence[Array], rank: int) -> ShapedRows:
        shapes = np.array([array.shape for array in arrays], np.int64).reshape(-1, rank)
        return cls(arrays, shapes.prod(axis=1)), shapes

    def flat(self, rows: Indices) -> Array:
        return np.concatenate([self.arrays[row].ravel() for row in rows])


def bounds_of(sizes: Indices) -> Indices:
    """Return where each row starts, followed by where the last one ends."""
    bounds = np.zeros(len(sizes) + 1, np.int64)
    np.cumsum(sizes, out=bounds[1:])
    return bounds


def spans(starts: Indices, sizes: Indices) -> Indices:
    """Return the ranges from each start over each size, end to end."""
    bounds = bounds_of(sizes)
    return np.repeat(starts - bounds[:-1], sizes) + np.arange(bounds[-1])


def within(shapes: Indices, padded_shape: Sequence[int]) -> Mask:
    """Return which places in a padded batch hold the rows' own values, given each row's shape."""
    inside = np.ones((len(shapes), *padded_shape), bool)
    for axis, grid in enumerate(np.indices(padded_shape, sparse=True)):
        inside &= grid < shapes[:, axis].reshape(-1, *[1] * len(padded_shape))
    return inside


def owners(bounds: Indices, positions: Indices) -> Indices:
    """Return the row that each position belongs to."""
    return np.searchsorted(bounds, positions, side="right") - 1
