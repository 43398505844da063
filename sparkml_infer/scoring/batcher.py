"""Loading the rows of an Arrow batch, and choosing which of them run together."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Indices, ShapedRows
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.batching.streams import StagedLoader, prefetch
from sparkml_infer.engines.base import Device
from sparkml_infer.inputs.base import BUCKET_BYTES, InputPlan, Resources, RowFaults
from sparkml_infer.inputs.tensors.shapes import InputRows
from sparkml_infer.model.probe_result import FIXED_TOKENS
from sparkml_infer.scoring.plan import ScoringPlan

#: Results are handed to Spark in pieces of about this size, far below Arrow's 2 GiB.
WINDOW_BYTES = 64 << 20
#: The rows in a task's first buckets, so that an action such as show() ends early.
FIRST_BUCKETS = (32, 128, 512)
#: Equal rows are looked for within runs of rows whose results may take this much memory.
_HELD_BYTES = 4 * WINDOW_BYTES
#: A side of a picture of any size counts as this long.
_USUAL_SIDE = 1000
#: The runtime keeps a convolution's plan only for the last shape that it saw. So a short batch is
#: filled to the usual size, or to this many rows if that is less.
_LEAST_FOR_A_CONVOLUTION = 256


class Batcher:
    """Groups the encoded rows of a bucket into batches.

    For texts and images on a GPU, lengths and batch sizes are rounded up to a few shapes.
    """

    def __init__(
        self, values: Mapping[str, ShapedRows], faults: RowFaults, plan: ScoringPlan, device: Device
    ) -> None:
        self._plan = plan
        self.faults = faults
        self._few_shapes = few_shapes = plan.decodes and device.kind == "cuda"
        self._inputs = [
            InputRows(values[input_plan.variable.name], input_plan, faults)
            for input_plan in plan.inputs
        ]
        self._rounds_lengths = few_shapes and _may_round_lengths(plan)
        for input_rows in self._inputs:
            if self._rounds_lengths and input_rows.plan.most_tokens:
                input_rows.run_shapes = rounded_lengths(
                    input_rows.shapes, input_rows.plan.most_tokens
                )
        self._shapes = np.hstack([rows.run_shapes for rows in self._inputs])
        self._pads = any(input_plan.pad_value is not None for input_plan in plan.inputs)
        self._lengths: dict[int, Indices] = {}
        self._keys = self._group_keys()

    def windows(self) -> Iterator[range]:
        elements = np.where(self.faults.usable, self._elements(self._shapes), 0)
        return windows(self._plan.cost.result_bytes(elements), WINDOW_BYTES)

    def choose_batches(self, window: range, budget: int) -> Iterator[Indices]:
        """Yield the usable rows of `window`, in groups that can run together."""
        usable = window.start + np.flatnonzero(self.faults.usable[window.start : window.stop])
        for rows in group_equal(usable, self._keys):
            if self._pads:  # Rows of like size waste the least on padding.
                rows = rows[np.argsort(self._elements(self._shapes[rows]), kind="stable")]
            if self._plan.batch_size or self._has_few_shapes():
                yield from split_by_count(rows, self._full_size(rows[0], budget))
            else:
                yield from split_by_budget(rows, self._shapes, self._working_bytes, budget)

    def make_batch(self, rows: Indices) -> DataBatch:
        tensors = [input_rows.tensor(rows) for input_rows in self._inputs]
        batch = DataBatch(
            tensors, index=rows, bucket_key=tuple(tensor.shape[1:] for tensor in tensors)
        )
        return batch.padded(max(batch.size, self._plan.fewest_rows))

    def filled(self, batch: DataBatch, budget: int) -> DataBatch:
        """Return the batch grown to one of a few sizes, where those are wanted."""
        if not self._has_few_shapes():
            return batch
        assert batch.index is not None
        full = self._full_size(batch.index[0], budget)
        is_convolution = self._plan.has_convolutions and not self._rounds_lengths
        least = 1
        if is_convolution:
            least = _LEAST_FOR_A_CONVOLUTION
        return batch.padded(min(max(1 << (batch.size - 1).bit_length(), least), full))

    def own_values(self, rows: Indices) -> int:
        """Return how many values these rows have before any padding."""
        return sum(int(input_rows.shapes[rows].prod(axis=1).sum()) for input_rows in self._inputs)

    def padding(self, rows: Indices, axis: int) -> Indices:
        """Return how much a batch of `rows` adds to each of them along a dynamic row axis."""
        if axis == FIXED_TOKENS:
            tokens = next(input_rows for input_rows in self._inputs if input_rows.plan.holds_tokens)
            lengths = tokens.shapes[rows, 0]
            longest = tokens.plan.row_shape[0] or 0
        else:
            lengths = self._lengths[axis][rows]
            first = next(
                input_rows
                for input_rows in self._inputs
                if None in input_rows.plan.row_shape[axis:][:1]
            )
            longest = int(first.run_shapes[rows, axis].max())
        added: Indices = longest - lengths
        return added

    def _has_few_shapes(self) -> bool:
        is_fixed = all(None not in input_plan.row_shape for input_plan in self._plan.inputs)
        return self._rounds_lengths or (self._few_shapes and is_fixed)

    def _full_size(self, row: int, budget: int) -> int:
        """Return the batch size for rows of this one's shape."""
        if self._plan.batch_size:
            return self._plan.batch_size
        fitting = max(budget // int(self._working_bytes(self._shapes[[row]])[0]), 1)
        return 1 << fitting.bit_length() - 1

    def _group_keys(self) -> Indices:
        """Return a key for each row. Rows may share a batch if their keys are equal.

        Where several inputs have the same dynamic axis, their difference in length is a key too.
        Then a row gets equally much padding in each, and an output that follows any of them can be
        cut back.
        """
        keys = [np.empty((len(self._shapes), 0), np.int64)]
        for input_rows in self._inputs:
            for axis in (
                axis for axis, size in enumerate(input_rows.plan.row_shape) if size is None
            ):
                lengths = input_rows.shapes[:, axis]
                first = self._lengths.setdefault(axis, lengths)
                keys.append((lengths - first)[:, np.newaxis])
                if input_rows.plan.pad_value is None or self._rounds_lengths:
                    keys.append(input_rows.run_shapes[:, [axis]])
        return np.hstack(keys)

    def _elements(self, shapes: Indices) -> Indices:
        """Return the input values in a row, given the shapes of all its inputs side by side."""
        total = np.zeros(len(shapes), np.int64)
        start = 0
        for input_rows in self._inputs:
            fixed = [size or 0 for size in input_rows.plan.row_shape]
            input_shapes = shapes[:, start : start + len(fixed)]
            total += np.maximum(input_shapes, np.array(fixed, np.int64)).prod(axis=1)
            start += len(fixed)
        return total

    def _working_bytes(self, shapes: Indices) -> Indices:
        return self._plan.cost.working_bytes(self._elements(shapes))


def load_batchers(
    parts: Iterable[pa.RecordBatch], plan: ScoringPlan, device: Device
) -> Iterable[Batcher]:
    plans = _by_name(plan)
    resources = _resources(plan)

    def load(bucket: pa.RecordBatch) -> Batcher:
        faults = RowFaults(bucket.num_rows)
        values = dict[str, ShapedRows]()
        for encoder in plan.encoders:
            values |= encoder.encode(bucket, plans, faults, resources)
        return Batcher(values, faults, plan, device)

    if plan.decodes and any(encoder.loads_ahead(device) for encoder in plan.encoders):
        return StagedLoader(parts, load)
    return map(load, parts)


def load_pieces(
    bucket: pa.RecordBatch, faults: RowFaults, plan: ScoringPlan, device: Device
) -> Iterator[tuple[Indices, Batcher]]:
    """Split the rows, and yield a batcher of some pieces at a time with the pieces' owners."""
    assert plan.splitter is not None
    pieces = plan.splitter.split(bucket, _by_name(plan), faults, _resources(plan))
    return prefetch(
        (piece.owners, Batcher(piece.values, piece.faults, plan, device)) for piece in pieces
    )


def buckets(
    batch: pa.RecordBatch, plan: ScoringPlan, first_sizes: Iterator[int]
) -> Iterator[pa.RecordBatch]:
    """Cut a batch into the parts that are encoded at once. Each takes one of `first_sizes`."""
    if not plan.decodes:
        yield batch
        return
    multiple = plan.batch_size or 1
    row_bytes = np.sum([encoder.row_bytes(batch) for encoder in plan.encoders], axis=0)
    for rows in windows(row_bytes, BUCKET_BYTES, multiple):
        bucket = batch.slice(rows.start, len(rows))
        for size in first_sizes:
            size += -size % multiple
            if size >= len(bucket):
                break
            yield bucket.slice(0, size)
            bucket = bucket.slice(size)
        yield bucket


def held_spans(batch: pa.RecordBatch, plan: ScoringPlan) -> Iterator[pa.RecordBatch]:
    """Cut a batch into runs of rows whose results can all be held at once."""
    elements = sum(
        math.prod(size or input_plan.most_tokens or _USUAL_SIDE for size in input_plan.row_shape)
        for input_plan in plan.inputs
    )
    row_bytes = plan.cost.result_bytes(np.full(batch.num_rows, elements))
    for rows in windows(row_bytes, _HELD_BYTES):
        yield batch.slice(rows.start, len(rows))


def _by_name(plan: ScoringPlan) -> dict[str, InputPlan]:
    return {input_plan.variable.name: input_plan for input_plan in plan.inputs}


def _resources(plan: ScoringPlan) -> Resources:
    return Resources(plan.folder, plan.threads or os.cpu_count() or 1)


def rounded_lengths(lengths: Indices, most: int) -> Indices:
    """Round lengths up to 16, 32, 48, 64, 96, 128, 192 and so on, or to `most`.

    >>> rounded_lengths(np.array([1, 16, 17, 49, 65, 97, 200]), 250).tolist()
    [16, 16, 32, 64, 96, 128, 250]
    """
    doubled = [step << shift for shift in range(most.bit_length()) for step in (32, 48)]
    steps = np.array([*(step for step in (16, *doubled) if step < most), most])
    return steps[np.searchsorted(steps, lengths)]


def _may_round_lengths(plan: ScoringPlan) -> bool:
    """Return whether the inputs are tokens whose padding was found to change nothing."""
    dynamic = [input_plan for input_plan in plan.inputs if None in input_plan.row_shape]
    padded = all(
        input_plan.holds_tokens and input_plan.pad_value is not None for input_plan in dynamic
    )
    return bool(dynamic) and padded and plan.batch_size != 1


def group_equal(rows: Indices, keys: Indices) -> list[Indices]:
    """Split `rows` into groups whose lines of `keys` are equal, keeping their order."""
    row_keys = keys[rows]
    if (row_keys == row_keys[:1]).all():
        if not len(rows):
            return []
        return [rows]
    order = np.lexsort(row_keys.T)
    row_keys = row_keys[order]
    return np.split(rows[order], np.flatnonzero((row_keys[1:] != row_keys[:-1]).any(axis=1)) + 1)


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
    """Yield consecutive runs of rows that each hold about `budget` bytes, in whole `multiple`s."""
    window_of_row = (np.cumsum(row_bytes) - row_bytes)[::multiple] // budget
    starts = (np.flatnonzero(np.diff(window_of_row)) + 1) * multiple
    edges = [0, *starts.tolist(), len(row_bytes)]
    return map(range, edges[:-1], edges[1:])
