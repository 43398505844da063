"""Reading the tallies of a whole pass."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from sparkml_infer.monitoring.counting import OUTER_SLOTS, Bins
from sparkml_infer.monitoring.histogram import StatsType, from_slots
from sparkml_infer.monitoring.measurements import PHASES, Distribution, PartitionTimes, Reason
from sparkml_infer.profiling.tallies import COUNT, NULLS, REASON, SPAN, TASK, Tally

MOST_REASONS = 10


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
