"""What a profiling task counts, and what the driver makes of the sums.

A task sends back rows that Spark sums by their first three fields. Spark keeps the output of only
one attempt of each task, so a retry does not count rows twice, as it would with accumulators.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.inputs.base import RowFaults
from sparkml_infer.inputs.tensors.numbers import Numbers, all_numbers, numbers_by_position
from sparkml_infer.model.variables import STRING
from sparkml_infer.monitoring.histogram import (
    OUTER_SLOTS,
    Bins,
    SlotCounter,
    StatsType,
    finite_span,
    from_slots,
)
from sparkml_infer.monitoring.measurements import PHASES, Distribution, PartitionTimes, Reason
from sparkml_infer.scoring.feed import Feed
from sparkml_infer.scoring.plan import ScoringPlan, wire_name

#: `key` is a measure and `slot` the partition. `text` is the device.
TASK = "task"
#: `key` is a kind of reason, and `text` one message of that kind.
REASON = "reason"
#: `key` is a histogram's name, for the last three. `low` and `high` span its finite values.
SPAN = "span"
#: `slot` is one of the histogram's slots.
COUNT = "count"
#: `slot` is 0 for rows and 1 for elements.
NULLS = "nulls"

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64()}

#: Up to this many values a row, each position has a histogram. Wider arrays share one.
MOST_POSITIONS = 64

_MOST_KINDS = 1000
_OTHER_REASONS = "Other reasons, of too many kinds to tell apart."
_QUOTED_OR_NUMBER = re.compile(r"""('[^']*'|"[^"]*")|(?<!\w)-?\d[\w+-]*(?:\.\d[\w+-]*)?""")

MOST_REASONS = 10


class Tally(NamedTuple):
    kind: str
    key: str
    slot: int = 0
    #: Summed. A time is in nanoseconds.
    total: int = 0
    #: The least is kept of these two, and the greatest of `high`.
    text: str = ""
    low: float = 0.0
    high: float = 0.0


TALLY_TYPE = pa.struct([(name, _ARROW_TYPES[kind]) for name, kind in Tally.__annotations__.items()])


def to_arrow(tallies: Iterable[Tally]) -> pa.StructArray:
    return pa.array(list(tallies), TALLY_TYPE)


@dataclass(frozen=True)
class CountedColumn:
    role: str
    name: str
    #: The plan's column for an input, and else the scorer's field.
    key: str
    #: The values in every row, if known.
    width: int | None

    @property
    def names(self) -> list[str]:
        """Of its histograms."""
        return [f"{self.name}[{index}]" for index in range(self._positions)] or [self.name]

    def read(self, array: pa.Array) -> list[Numbers]:
        """The numbers for each of those."""
        if self._positions:
            return numbers_by_position(array, self._positions)
        return [all_numbers(array)]

    @property
    def _positions(self) -> int:
        return self.width if self.width and 1 < self.width <= MOST_POSITIONS else 0


def result_sources(plan: ScoringPlan, own_heads: int) -> Iterator[CountedColumn]:
    """The heads after the first `own_heads` are tensors that only the report asked for."""
    for index, head in enumerate(plan.heads):
        role = "output" if index < own_heads else "tensor"
        # Where rawPrediction repeats the probabilities, they are counted once.
        for field, column in {f: c for c in head.columns for f in c.fields}.items():
            name = column.name if len(column.fields) == 1 else f"{column.name}.{field}"
            if head.fields[field].dtype != STRING:
                yield CountedColumn(role, name, wire_name(index, field), column.size)


def distinct(name: str, taken: Container[str]) -> str:
    """A weight may be named as a column is, or a column as the position of an array."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


class RowCounter:
    """Observes a scorer."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._reasons: dict[str, Tally] = {}

    def ran(self, feed: Feed, batch: DataBatch) -> None:
        assert batch.index is not None
        self.counts["batches"] += 1
        self.counts["values"] += sum(tensor.size for tensor in batch.data)
        self.counts["real_values"] += feed.own_values(batch.index[: batch.size - batch.pad])

    def finished(self, faults: RowFaults) -> None:
        usable = faults.usable
        self.counts.update(
            rows=len(usable),
            scored=int(usable.sum()),
            null=int(faults.missing.sum()),
            invalid=int(faults.invalid.sum()),
            truncated=int((faults.truncated & usable).sum()),
        )
        for text, rows in Counter(faults.reasons[~usable].tolist()).items():
            self._note(text, rows)

    def reasons(self) -> Iterator[Tally]:
        return iter(self._reasons.values())

    def _note(self, text: str, rows: int) -> None:
        """Messages that differ only in a row's numbers are one reason. Names are in quotes."""
        kind = _QUOTED_OR_NUMBER.sub(lambda found: found[1] or "#", text)
        if kind not in self._reasons and len(self._reasons) >= _MOST_KINDS:
            kind = text = _OTHER_REASONS
        before = self._reasons.get(kind, Tally(REASON, kind, text=text))
        self._reasons[kind] = before._replace(
            total=before.total + rows, text=min(before.text, text)
        )


class ValueCounter:
    """Counts where it is given bins, and otherwise finds the span that they should have."""

    def __init__(self, bins: Mapping[str, Bins]) -> None:
        self._counters = {name: SlotCounter(each) for name, each in bins.items()}
        self._nulls: Counter[tuple[str, int]] = Counter()
        self._spans: dict[str, tuple[float, float]] = {}

    def add(self, name: str, numbers: Numbers) -> None:
        if name in self._counters:
            self._counters[name].add(numbers.values)
            if numbers.zeros:
                self._counters[name].add(np.zeros(1), times=numbers.zeros)
            self._nulls.update({(name, 0): numbers.null_rows, (name, 1): numbers.null_elements})
            return
        ends = [*self._spans.get(name, ()), *(finite_span(numbers.values) or ())]
        if ends := ends + [0.0] * bool(numbers.zeros):
            self._spans[name] = min(ends), max(ends)

    def tallies(self) -> Iterator[Tally]:
        for name, (low, high) in self._spans.items():
            yield Tally(SPAN, name, low=low, high=high)
        for (name, slot), total in (+self._nulls).items():
            yield Tally(NULLS, name, slot, total)
        for name, counter in self._counters.items():
            for slot, total in enumerate(counter.slots.tolist()):
                if total:
                    yield Tally(COUNT, name, slot, total)


class Sums:
    def __init__(self, tallies: Iterable[Tally]) -> None:
        self._found: dict[str, dict[str, list[Tally]]] = defaultdict(lambda: defaultdict(list))
        for tally in tallies:
            self._found[tally.kind][tally.key].append(tally)

    def total(self, measure: str) -> int:
        return sum(tally.total for tally in self._found[TASK][measure])

    @property
    def padding_share(self) -> float:
        values = self.total("values")
        return (values - self.total("real_values")) / max(values, 1)

    @property
    def reasons(self) -> tuple[Reason, ...]:
        every = [Reason(tally.text, tally.total) for (tally,) in self._found[REASON].values()]
        return tuple(sorted(every, key=lambda reason: (-reason.rows, reason.text))[:MOST_REASONS])

    @property
    def partitions(self) -> tuple[PartitionTimes, ...]:
        totals = {key: self._by_slot(TASK, key) for key in ("batches", *PHASES)}
        return tuple(
            PartitionTimes(
                partition=rows.slot,
                device=rows.text,
                rows=rows.total,
                batches=totals["batches"][rows.slot],
                **{phase: totals[phase][rows.slot] / 1e9 for phase in PHASES},
            )
            for rows in sorted(self._found[TASK]["rows"])
        )

    def span(self, name: str) -> tuple[float, float] | None:
        return next(((tally.low, tally.high) for tally in self._found[SPAN][name]), None)

    def distribution(self, name: str, role: str, bins: Bins) -> Distribution:
        counts, nulls = self._by_slot(COUNT, name), self._by_slot(NULLS, name)
        slots = [counts[slot] for slot in range(bins.count + OUTER_SLOTS)]
        histogram = from_slots(StatsType.ACTIVATIONS, bins, slots)
        return Distribution(role, histogram, null_rows=nulls[0], null_elements=nulls[1])

    def _by_slot(self, kind: str, key: str) -> Counter[int]:
        return Counter({tally.slot: tally.total for tally in self._found[kind][key]})
