"""Dealing a data set's rows out to tasks, evenly by size."""

import math
from collections.abc import Sequence

import numpy as np

from sparkml_infer.spark.parquet.layout import DataFile, Piece

#: A row takes time however well it compresses.
_BYTES_FOR_A_ROW = 64
#: A task that starts inside a row group must decode the rows before, so this bounds the waste.
_MOST_TASKS_IN_A_GROUP = 16
_FEWEST_ROWS = 100
#: A cut moves to the end of a row group if that is within this part of a task's share.
_SLACK = 0.05


def split(files: Sequence[DataFile], slots: int, task_bytes: int) -> list[list[Piece]]:
    """Each task's pieces. Tasks come in whole waves of `slots`, where the data allows."""
    rows = np.array([count for file in files for count in file.group_rows], np.int64)
    sizes = np.array([size for file in files for size in file.group_bytes], np.int64)
    weights = (sizes + rows * _BYTES_FOR_A_ROW)[rows > 0]
    if not len(weights):
        return []
    total = int(weights.sum())
    count = min(
        math.ceil(total / task_bytes / slots) * slots,
        total * _MOST_TASKS_IN_A_GROUP // int(weights.max()),
        math.ceil(rows.sum() / _FEWEST_ROWS),
    )
    weight_edges, row_edges = np.cumsum([0, *weights]), np.cumsum([0, *rows[rows > 0]])
    cuts = np.linspace(0, total, count + 1)
    nearest = weight_edges[np.interp(cuts, weight_edges, range(len(row_edges))).round().astype(int)]
    cuts = np.where(abs(nearest - cuts) <= _SLACK * total / count, nearest, cuts)
    row_cuts = np.interp(cuts, weight_edges, row_edges).round().astype(int)
    return _pieces(files, np.unique(row_cuts).tolist())


def _pieces(files: Sequence[DataFile], cuts: Sequence[int]) -> list[list[Piece]]:
    """`cuts` count the rows of all files end to end, from 0 to the last."""
    tasks: list[list[Piece]] = [[] for _ in cuts[1:]]
    task, offset = 0, 0
    for file in files:
        start, end = offset, offset + sum(file.group_rows)
        while start < end:
            stop = min(end, cuts[task + 1])
            tasks[task].append(Piece(file, range(start - offset, stop - offset)))
            start, task = stop, task + int(stop == cuts[task + 1])
        offset = end
    return tasks
