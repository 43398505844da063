"""What a profiling task counts: its rows and times, and a sketch of each column."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.inputs.base import CountedAs, RowFaults
from sparkml_infer.inputs.tensors.numbers import (
    Numbers,
    all_numbers,
    flattened,
    numbers_by_position,
)
from sparkml_infer.monitoring.measurements import ColumnRole, PartitionTimes, Reason
from sparkml_infer.scoring.batcher import Batcher

#: Up to this many values a row, each position has a histogram. Wider arrays share one.
MOST_POSITIONS = 64
MOST_REASONS = 10


@dataclass(frozen=True)
class CountedColumn:
    """A column that a report covers, and how it is counted."""

    role: ColumnRole
    name: str
    #: The plan's column for an input, and else the scorer's field.
    key: str
    kind: CountedAs
    #: The number of values in every row, if it is known.
    width: int | None = None
    #: The categories that the model knows, if it lists them.
    known: Sequence[str] | None = None

    @property
    def names(self) -> list[str]:
        """The names of its summaries: one for each position of a narrow array, or else its own."""
        return [f"{self.name}[{index}]" for index in range(self._positions)] or [self.name]

    def read(self, array: pa.Array) -> Sequence[Numbers | pa.Array]:
        """Return what each of its summaries counts."""
        if self.kind == "categories":
            return [array]
        if self.kind == "text":
            return [_text_lengths(array)]
        if self._positions:
            return numbers_by_position(array, self._positions)
        return [all_numbers(array)]

    @property
    def _positions(self) -> int:
        if self.width and 1 < self.width <= MOST_POSITIONS:
            return self.width
        return 0


def _text_lengths(array: pa.Array) -> Numbers:
    texts, _ = flattened(array)
    null_elements = 0
    if pa.types.is_nested(array.type):
        null_elements = texts.null_count
    if pa.types.is_null(texts.type):
        texts = texts.cast(pa.string())
    is_bytes = texts.type in (pa.binary(), pa.large_binary())
    if is_bytes:
        lengths = pc.binary_length(texts)
    else:
        lengths = pc.utf8_length(texts)
    return Numbers(lengths.drop_null().to_numpy(), array.null_count, null_elements)


@dataclass
class RowCounter:
    """An observer of a scorer, which counts its batches and what became of its rows."""

    counts: Counter[str] = field(default_factory=Counter)
    partitions: list[PartitionTimes] = field(default_factory=list)
    _reasons: Counter[str] = field(default_factory=Counter)

    def ran(self, batcher: Batcher, batch: DataBatch) -> None:
        assert batch.index is not None
        self.counts["batches"] += 1
        self.counts["values"] += sum(tensor.size for tensor in batch.data)
        self.counts["real_values"] += batcher.own_values(batch.index[: batch.size - batch.pad])

    def finished(self, faults: RowFaults) -> None:
        usable = faults.usable
        self.counts.update(
            rows=len(usable),
            scored=int(usable.sum()),
            null=int(faults.missing.sum()),
            invalid=int(faults.invalid.sum()),
            truncated=int((faults.truncated & usable).sum()),
        )
        self._reasons.update(faults.summaries[~usable].tolist())

    def merge(self, other: RowCounter) -> None:
        self.counts.update(other.counts)
        self.partitions += other.partitions
        self._reasons.update(other._reasons)

    @property
    def padding_share(self) -> float:
        values = self.counts["values"]
        return (values - self.counts["real_values"]) / max(values, 1)

    @property
    def reasons(self) -> tuple[Reason, ...]:
        commonest = sorted(self._reasons.items(), key=lambda item: (-item[1], item[0]))
        return tuple(Reason(text, rows) for text, rows in commonest[:MOST_REASONS])
