"""Summaries of a column that take bounded memory, and merge across batches and tasks."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import require
from sparkml_infer.inputs.tensors.numbers import Numbers, flattened
from sparkml_infer.monitoring.histogram import Bins, SlotCounter, StatsType, sorted_blocks
from sparkml_infer.monitoring.measurements import (
    BUCKETS,
    Categories,
    ColumnRole,
    Distribution,
    bucket_of,
)
from sparkml_infer.monitoring.quantiles import LEAST_SHARED_ROWS, WeightedValues, coarse_quantiles

#: The size of the KLL sketch. Its ranks are off by less than 0.15% of the rows.
_KLL_SIZE = 2048
#: One in so many values of a sorted block enters the sketch, which would drop the others anyway.
_STRIDE = 16
#: The sketch of frequent strings holds 3/4 of two to this power, and is off by less than 0.1%.
_FREQUENT_SIZE_LOG2 = 12
#: A category that the model does not know is named only if it has this share of the rows.
_LEAST_NAMED_SHARE = 0.01
_LONGEST_NAME = 200
_MOST_NAMES = 1000


def datasketches() -> Any:
    return require("datasketches", "profile", "A profile")


class _Sketch:
    """A sketch of Apache DataSketches, which cannot be pickled by itself."""

    def __init__(self, kind: str, size: int) -> None:
        self.inner = getattr(datasketches(), kind)(size)

    def __getstate__(self) -> tuple[str, bytes]:
        return type(self.inner).__name__, self.inner.serialize()

    def __setstate__(self, state: tuple[str, bytes]) -> None:
        kind, content = state
        self.inner = getattr(datasketches(), kind).deserialize(content)


class _ValueCounts:
    """The exact count of each distinct value, for as long as there are few enough."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._pieces: list[tuple[Array, Indices]] = [(np.empty(0), np.empty(0, np.int64))]
        self._size = 0
        self.is_exact = True

    def add(self, values: Array, counts: Indices) -> None:
        """Add distinct values with their counts."""
        if self.is_exact:
            self._pieces.append((values, counts))
            self._size += len(values)
        if self._size > 2 * self._capacity:
            self.joined()

    def merge(self, other: _ValueCounts) -> None:
        if (counted := other.joined()) is None:
            self._give_up()
        else:
            self.add(*counted)

    def joined(self) -> tuple[Array, Indices] | None:
        """Return the values in order with their counts, or None if there were too many."""
        if not self.is_exact:
            return None
        values = np.unique(np.concatenate([piece for piece, _ in self._pieces]))
        if len(values) > self._capacity:
            self._give_up()
            return None
        totals = np.zeros(len(values), np.int64)
        for piece, counts in self._pieces:
            totals[values.searchsorted(piece)] += counts
        self._pieces = [(values, totals)]
        self._size = len(values)
        return values, totals

    def _give_up(self) -> None:
        self.is_exact = False
        self._pieces = []
        self._size = 0


class NumberSketch:
    """The quantiles, range and nulls of a column of numbers, and its bins if they are known."""

    def __init__(self, bins: Bins | None, most_distinct: int, seed: int = 0) -> None:
        self.null_rows = 0
        self.null_elements = 0
        #: The least and the greatest finite value.
        self.span: tuple[float, float] | None = None
        self._counter = SlotCounter(bins) if bins else None
        self._exact = _ValueCounts(most_distinct)
        self._sketch = _Sketch("kll_doubles_sketch", _KLL_SIZE)
        #: The finite values that the sketch stands for, and the zeros that sparse Vectors omit.
        self._sketched = 0
        self._zeros = 0
        self._random = random.Random(seed)

    def add(self, numbers: Numbers) -> None:
        self.null_rows += numbers.null_rows
        self.null_elements += numbers.null_elements
        for block in sorted_blocks(numbers.values):
            if self._counter:
                self._counter.add_sorted(block)
            if self._exact.is_exact:
                self._exact.add(*np.unique(block, return_counts=True))
            finite = block[block.searchsorted(-np.inf, "right") : block.searchsorted(np.inf)]
            if len(finite):
                self._widen(finite[0], finite[-1])
                self._sketched += len(finite)
                self._sketch.inner.update(finite[self._random.randrange(_STRIDE) :: _STRIDE].copy())
        if numbers.zeros:
            if self._counter:
                self._counter.add(Numbers(np.empty(0), 0, zeros=numbers.zeros))
            self._exact.add(np.zeros(1), np.array([numbers.zeros]))
            self._widen(0, 0)
            self._zeros += numbers.zeros

    def merge(self, other: NumberSketch) -> None:
        self.null_rows += other.null_rows
        self.null_elements += other.null_elements
        if other.span:
            self._widen(*other.span)
        if self._counter and other._counter:
            self._counter.merge(other._counter)
        self._exact.merge(other._exact)
        self._sketch.inner.merge(other._sketch.inner)
        self._sketched += other._sketched
        self._zeros += other._zeros

    def slot_counter(self, bins: Bins) -> SlotCounter | None:
        """Return the exact counts in some bins, or None if that takes another pass."""
        if self._counter:
            return self._counter
        if (counted := self._exact.joined()) is None:
            return None
        counter = SlotCounter(bins)
        counter.add_sorted(*counted)
        return counter

    def distribution(
        self, role: ColumnRole, counter: SlotCounter, stat_type: StatsType = StatsType.ACTIVATIONS
    ) -> Distribution:
        """Return what a report may hold of the column, with the counts of its bins."""
        quantiles = coarse_quantiles(self._weighted_values(), [counter.bins.low, counter.bins.high])
        histogram = counter.histogram(stat_type)
        return Distribution(role, histogram, self.null_rows, self.null_elements, quantiles)

    def _weighted_values(self) -> WeightedValues:
        if (counted := self._exact.joined()) is not None:
            values, counts = counted
            return WeightedValues(values[np.isfinite(values)], counts[np.isfinite(values)])
        samples, weights = np.array(list(self._sketch.inner)).T
        weights *= self._sketched / weights.sum()
        values, positions = np.unique(np.append(samples, 0), return_inverse=True)
        totals = np.bincount(positions, np.append(weights, self._zeros))
        return WeightedValues(values[totals > 0], totals[totals > 0], weights.max())

    def __getstate__(self) -> dict[str, Any]:
        self._exact.joined()  # A task sends no values that the merge would only drop.
        return vars(self)

    def _widen(self, low: float, high: float) -> None:
        ends = [*(self.span or ()), float(low), float(high)]
        self.span = min(ends), max(ends)


class CategorySketch:
    """The counts of a column's categories. `known` are the model's, if it lists them."""

    def __init__(self, known: Sequence[str] | None) -> None:
        if known is None:
            self._known = None
        else:
            self._known = frozenset(known)
        self._known_counts: Counter[str] = Counter()
        #: The counts of the other values, by their hash.
        self._buckets = [0] * BUCKETS
        self._frequent = _Sketch("frequent_strings_sketch", _FREQUENT_SIZE_LOG2)
        self._null_rows = 0
        self._null_elements = 0

    def add(self, array: pa.Array) -> None:
        elements, _ = flattened(array)
        if pa.types.is_floating(elements.type):
            elements = pc.if_else(pc.is_nan(elements), None, elements)
        # One array could repeat a value often enough to have it named.
        is_nested = pa.types.is_nested(array.type)
        if is_nested:
            self._null_rows += array.null_count
        else:
            self._null_rows += elements.null_count
        if is_nested:
            self._null_elements += elements.null_count
        if elements.null_count == len(elements):
            return
        values, counts = pc.value_counts(elements.drop_null()).flatten()
        for name, count in zip(category_names(values), counts.to_pylist(), strict=True):
            if self._known and name in self._known:
                self._known_counts[name] += count
                continue
            self._buckets[bucket_of(name)] += count
            if not is_nested and len(name) <= _LONGEST_NAME:
                self._frequent.inner.update(name, count)

    def merge(self, other: CategorySketch) -> None:
        self._known_counts += other._known_counts
        self._buckets = np.add(self._buckets, other._buckets).tolist()
        self._frequent.inner.merge(other._frequent.inner)
        self._null_rows += other._null_rows
        self._null_elements += other._null_elements

    def categories(self, role: ColumnRole) -> Categories:
        """Return what a report may hold of the counts."""
        others = sum(self._buckets)
        rows = others + self._known_counts.total() + self._null_rows
        frequent = self._frequent_counts(max(LEAST_SHARED_ROWS, _LEAST_NAMED_SHARE * rows))
        if self._known is None:
            by_name = frequent
            buckets = list(self._buckets)
            for name, count in frequent.items():
                buckets[bucket_of(name)] -= count
        else:
            commonest = list(_commonest_first(self._known_counts).items())
            by_name = dict(commonest[:_MOST_NAMES])
            buckets = [0] * BUCKETS
            for name, count in commonest[_MOST_NAMES:]:
                buckets[bucket_of(name)] += count
        shown = tuple(count if count >= LEAST_SHARED_ROWS else 0 for count in buckets)
        return Categories(
            role,
            counts=by_name,
            other=sum(buckets),
            other_by_hash=shown if any(shown) else (),
            unseen=0 if self._known is None else others,
            unseen_counts={} if self._known is None else frequent,
            null_rows=self._null_rows,
            null_elements=self._null_elements,
        )

    def _frequent_counts(self, least: float) -> dict[str, int]:
        errors = datasketches().frequent_items_error_type.NO_FALSE_POSITIVES
        items = self._frequent.inner.get_frequent_items(errors)
        return _commonest_first({name: count for name, _, count, _ in items if count >= least})


def category_names(values: pa.Array) -> list[str]:
    """Return values as text, in which 1, 1.0 and True are alike, as they are to a model."""
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if pa.types.is_integer(values.type):
        return list(map(str, values.to_pylist()))
    if pa.types.is_floating(values.type) or pa.types.is_decimal(values.type):
        return [repr(float(number) + 0.0).removesuffix(".0") for number in values.to_pylist()]
    return [text.decode(errors="replace") for text in values.cast(pa.large_binary()).to_pylist()]


def _commonest_first(counts: dict[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))
