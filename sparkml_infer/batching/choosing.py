"""Choosing which rows run together."""

from collections.abc import Callable, Iterator

import numpy as np

from sparkml_infer.batching.arrays import Indices


def group_equal(rows: Indices, keys: Indices) -> list[Indices]:
    """Split `rows` into groups whose lines of `keys` are equal, keeping their order."""
    own = keys[rows]
    if (own == own[:1]).all():
        return [rows] if len(rows) else []
    order = np.lexsort(own.T)
    own = own[order]
    return np.split(rows[order], np.flatnonzero((own[1:] != own[:-1]).any(axis=1)) + 1)


def split_by_count(rows: Indices, size: int) -> list[Indices]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def split_by_budget(
    rows: Indices, shapes: Indices, bytes_per_row: Callable[[Indices], Indices], budget: int
) -> Iterator[Indices]:
    """Cut `rows` into batches that fit `budget` once padded. A row that is over it runs alone."""
    while len(rows):
        most = max(budget // int(bytes_per_row(shapes[rows[:1]])[0]), 1)
        padded_shapes = np.maximum.accumulate(shapes[rows[:most]])
        totals = bytes_per_row(padded_shapes) * np.arange(1, len(padded_shapes) + 1)
        count = max(int(np.searchsorted(totals, budget, side="right")), 1)
        yield rows[:count]
        rows = rows[count:]


def windows(row_bytes: Indices, budget: int, multiple: int = 1) -> Iterator[range]:
    """Consecutive runs of rows that each hold about `budget` bytes, in whole `multiple`s."""
    window_of_row = (np.cumsum(row_bytes) - row_bytes)[::multiple] // budget
    starts = (np.flatnonzero(np.diff(window_of_row)) + 1) * multiple
    edges = [0, *starts.tolist(), len(row_bytes)]
    return map(range, edges[:-1], edges[1:])
