"""Tallying the values that pass through a task."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from sparkml_infer.columns.numbers import Numbers
from sparkml_infer.monitoring.counting import Bins, SlotCounter, finite_span
from sparkml_infer.profiling.tallies import COUNT, NULLS, SPAN, Tally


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
