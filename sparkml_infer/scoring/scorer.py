"""The one scorer: Arrow batches in, Arrow batches out."""

import logging
import math
import re
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices, bounds_of
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.batching.streams import BatchStream
from sparkml_infer.engines.base import CONVERTED, Placement, release
from sparkml_infer.errors import (
    DeviceError,
    InvalidRowError,
    OutOfMemoryError,
    RefusedNullsError,
    UnseenCategoryError,
    format_names,
)
from sparkml_infer.inputs.base import RowFaults
from sparkml_infer.scoring.batcher import (
    FIRST_BUCKETS,
    Batcher,
    buckets,
    held_spans,
    load_batchers,
    load_pieces,
)
from sparkml_infer.scoring.equal_rows import EqualRows
from sparkml_infer.scoring.plan import DEVICE_FIELD, ON_CPU, REASON_FIELD, ScoringPlan, wire_name
from sparkml_infer.tasks.base import MergingHead, NestedValues, RunInfo, to_column

logger = logging.getLogger(__name__)


class Observer(Protocol):
    def ran(self, batcher: Batcher, batch: DataBatch) -> None:
        """Note that the model gave results for this batch."""

    def finished(self, faults: RowFaults) -> None:
        """Note that each of these rows has a result or a fault."""


class Scorer:
    def __init__(self, plan: ScoringPlan, placement: Placement | None = None) -> None:
        self._plan = plan
        self.engine = plan.engine.open(plan.folder, placement or Placement(plan.threads))
        self._layouts = {layout.name: layout for head in plan.heads for layout in head.layouts}
        self._fields = plan.run_fields
        self._extras = [name for encoder in plan.encoders for name in encoder.extras]
        self._batches = self._truncated = 0
        self.device = self.engine.device
        self.observers: list[Observer] = []
        self.model_nanoseconds = 0
        self._budget = min(encoder.batch_bytes(self.device) for encoder in plan.encoders)
        #: The most input values in a run, once a larger one has run out of memory.
        self._most_values = math.inf
        self._first_sizes = iter(FIRST_BUCKETS)
        #: While equal rows are merged, how many rows each unfinished one stands for.
        self._copies: Indices | None = None
        #: The kinds of error that good rows were seen not to get.
        self._row_errors: set[str] = set()

    def score(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield the results for `batch` in order, a row for each row, in one piece or several."""
        self._batches += 1
        self._truncated = 0
        if self._batches.bit_count() == 1:  # Batches 1, 2, 4, 8 and so on cost next to nothing.
            self._plan.rounding.warn_of_merged_values(batch)
        if self._plan.merges_equal_rows:
            for span in held_spans(batch, self._plan):
                yield from self._score_distinct(span)
        else:
            yield from self._score_rows(batch)
        if self._truncated:
            logger.warning(
                "%d of %d rows were truncated to maxLength.", self._truncated, len(batch)
            )

    def _score_distinct(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        equal_rows = EqualRows.find(batch)
        if equal_rows is None:
            self._copies = None
            return self._score_rows(batch)
        self._copies = equal_rows.copies
        return equal_rows.expand(self._score_rows(batch.take(equal_rows.firsts)))

    def _score_rows(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        parts = buckets(batch, self._plan, self._first_sizes)
        if self._plan.splitter:
            yield from map(self._score_in_pieces, parts)
            return
        for batcher in load_batchers(parts, self._plan, self.device):
            self._raise_if_asked(batcher.faults)
            for window in batcher.windows():
                yield self._as_batch(self._score_window(batcher, window), batcher.faults, window)
            self._finish(batcher.faults)

    def _score_window(self, batcher: Batcher, window: range) -> dict[str, pa.Array]:
        chosen = batcher.choose_batches(window, self._budget)
        batches = BatchStream.from_indices(chosen, batcher.make_batch)
        runs = [
            run
            for batch in batches
            for run in self._run_or_halve(batcher, self._filled(batcher, batch))
        ]
        scored = np.concatenate([np.empty(0, np.int64), *(rows for rows, _ in runs)])
        columns = {
            name: to_column([results[name] for _, results in runs], field)
            for name, field in self._fields.items()
        }
        return _in_order(columns, scored - window.start, len(window))

    def _score_in_pieces(self, bucket: pa.RecordBatch) -> pa.RecordBatch:
        """Score rows that are split. A row has a result only if all of its pieces have one."""
        faults = RowFaults(bucket.num_rows)
        owned = [np.empty(0, np.int64)]
        parts = [{name: to_column([], field) for name, field in self._fields.items()}]
        for owners, batcher in load_pieces(bucket, faults, self._plan, self.device):
            self._raise_if_asked(faults, batcher.faults)
            parts += [self._score_window(batcher, window) for window in batcher.windows()]
            owned.append(owners)
            for piece in np.flatnonzero(batcher.faults.invalid):
                summary = batcher.faults.summaries[piece]
                faults.mark_row_invalid(owners[piece], summary, batcher.faults.reasons[piece])
            faults.truncated[owners[batcher.faults.truncated]] = True
        self._raise_if_asked(faults)
        owners = np.concatenate(owned)
        usable = faults.usable
        columns: dict[str, pa.Array] = {}
        is_kept = usable[owners]
        scored, counts = np.unique(owners[is_kept], return_counts=True)
        for index, head in enumerate(self._plan.heads):
            assert isinstance(head, MergingHead)
            pieces = {
                name: pa.concat_arrays([part[wire_name(index, name)] for part in parts])
                for name in head.piece_fields
            }
            whole_rows = {name: column.filter(pa.array(is_kept)) for name, column in pieces.items()}
            merged = head.merge(whole_rows, bounds_of(counts))
            columns |= {wire_name(index, name): column for name, column in merged.items()}
        self._finish(faults)
        return self._as_batch(_in_order(columns, scored, len(usable)), faults, range(len(usable)))

    def _as_batch(
        self, columns: dict[str, pa.Array], faults: RowFaults, window: range
    ) -> pa.RecordBatch:
        if self._plan.gives_reasons:
            reasons = faults.reasons[window.start : window.stop]
            columns[REASON_FIELD] = pa.array(reasons, pa.string())
        if self._plan.gives_device:
            if self.device.index is None:
                index = ON_CPU
            else:
                index = self.device.index
            columns[DEVICE_FIELD] = pa.array(np.full(len(window), index, np.int16))
        return pa.RecordBatch.from_pydict(columns)

    def _finish(self, faults: RowFaults) -> None:
        if self._copies is not None:
            copies, self._copies = np.split(self._copies, [len(faults.missing)])
            faults = faults.repeated(copies)
        self._truncated += int((faults.truncated & faults.usable).sum())
        for observer in self.observers:
            observer.finished(faults)

    def _filled(self, batcher: Batcher, batch: DataBatch) -> DataBatch:
        """Pad a batch to one of a few sizes, unless memory has run short."""
        if self._most_values == math.inf:
            return batcher.filled(batch, self._budget)
        return batch

    def _run_or_halve(
        self, batcher: Batcher, batch: DataBatch
    ) -> Iterator[tuple[Indices, dict[str, NestedValues]]]:
        """Halve a batch until it fits the memory, or until the rows at fault stand alone."""
        assert batch.index is not None
        rows = batch.index[: batch.size - batch.pad]
        values = sum(array.size for array in batch.data)
        can_shrink = batch.size > self._plan.fewest_rows
        results = None
        try:
            if values <= self._most_values or not can_shrink:
                extras = {name: batcher.faults.extras[name][rows] for name in self._extras}
                results = self._run(batch, RunInfo(partial(batcher.padding, rows), extras))
        except RefusedNullsError as refusal:
            for column, mask in refusal.rows.items():
                batcher.faults.mark_missing(batch.index[mask], f"Column {column!r} holds a null.")
        except InvalidRowError as error:
            if len(rows) == 1:
                self._check_is_rows_fault(error)
                source = f"(from column {format_names(self._plan.columns)})"
                reason = str(error)
                if isinstance(error, UnseenCategoryError):
                    reason = error.quoting(batcher.faults.feature_columns, rows[0])
                batcher.faults.mark_row_invalid(
                    rows[0], f"{error.summary} {source}", f"{reason} {source}"
                )
        except OutOfMemoryError:
            if release(lambda engine: engine is not self.engine):
                logger.warning("Out of memory, so this worker's other models were unloaded.")
                yield from self._run_or_halve(batcher, batch)
                return
            if not can_shrink:
                raise
            logger.warning("Out of memory with %d rows, so batches are halved.", batch.size)
            self._most_values = values // batch.size * math.ceil(batch.size / 2)
        if results is not None:
            for observer in self.observers:
                observer.ran(batcher, batch)
            yield rows, results
        elif batcher.faults.invalid[rows[0]]:
            self._raise_if_asked(batcher.faults)
        elif (is_missing := batcher.faults.missing[rows]).any():
            if not is_missing.all():
                yield from self._run_or_halve(batcher, batcher.make_batch(rows[~is_missing]))
        else:
            for half in filter(len, np.array_split(rows, 2)):
                yield from self._run_or_halve(batcher, batcher.make_batch(half))

    def _check_is_rows_fault(self, error: InvalidRowError) -> None:
        """Raise a DeviceError if rows that are known to be good get the same error."""
        kind = _without_numbers(error)
        if self._plan.good_batch is None or kind in self._row_errors:
            return
        try:
            self.engine.run(DataBatch(self._plan.good_batch.tensors()))
        except InvalidRowError as other:
            if _without_numbers(other) == kind:
                raise DeviceError(
                    f"The device {self.device} fails even on rows that the model scored on the "
                    f"driver, so no row is at fault. Check its libraries with doctor(). {error}"
                ) from None
        except OutOfMemoryError:  # The made-up rows may be larger than the real ones.
            return
        self._row_errors.add(kind)

    def _run(self, batch: DataBatch, run: RunInfo) -> dict[str, NestedValues]:
        self._check_finite(batch.data, "input")
        start = time.perf_counter_ns()
        try:
            # Filler is cut here and not by the model, so that the layout is checked on all of it.
            outputs = self.engine.run(DataBatch(batch.data) if batch.pad else batch)
        finally:
            self.model_nanoseconds += time.perf_counter_ns() - start
        tensors = {
            name: layout.by_row(outputs[name], batch.size)[: batch.size - batch.pad]
            for name, layout in self._layouts.items()
        }
        self._check_finite(tensors.values(), "result")
        return {
            wire_name(index, field): result
            for index, head in enumerate(self._plan.heads)
            for field, result in head.finish(tensors, run).items()
        }

    def _check_finite(self, tensors: Iterable[Array], description: str) -> None:
        """Refuse values that are not finite, which int8 hides and fp16 makes by overflow."""
        precision = self._plan.precision
        if precision in CONVERTED and not all(
            np.isfinite(tensor).all() for tensor in tensors if tensor.dtype.kind == "f"
        ):
            raise InvalidRowError(
                f"The {description} holds NaN or an infinity, which precision={precision!r} cannot "
                "score. Unset precision for such rows."
            )

    def _raise_if_asked(self, *all_faults: RowFaults) -> None:
        for faults in all_faults:
            if self._plan.raises_on_invalid and faults.invalid.any():
                raise invalid_row_error(faults)


def invalid_row_error(faults: RowFaults) -> InvalidRowError:
    return InvalidRowError(
        f"{faults.reasons[faults.invalid.argmax()]} Correct the row, or set errorCol or "
        "handleInvalid='keep' or 'skip' to go on without it."
    )


def _without_numbers(error: Exception) -> str:
    return re.sub(r"0x[0-9a-f]+|\d+", "", str(error))


def _in_order(columns: dict[str, pa.Array], scored: Indices, count: int) -> dict[str, pa.Array]:
    """Put the entries of the rows `scored` in their places, with null for the other rows."""
    if np.array_equal(scored, np.arange(count)):
        return columns
    places = np.full(count, -1)
    places[scored] = np.arange(len(scored))
    order = pa.array(places, mask=places < 0)
    return {name: column.take(order) for name, column in columns.items()}
