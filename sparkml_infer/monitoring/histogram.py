"""Exact counts of numbers.

Numbers are counted into slots, which add up across batches and partitions. The slots are -inf,
below the range, each bin, above the range, +inf and NaN, in that order.
"""

from __future__ import annotations

import enum
import math
import operator
import sys
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from sparkml_infer.batching.arrays import Array, Indices, bounds_of
from sparkml_infer.errors import ParamError

if TYPE_CHECKING:
    from sparkml_infer.inputs.tensors.numbers import Numbers

#: Slots beside the bins.
OUTER_SLOTS = 5
_BLOCK = 1 << 16

#: What a histogram counts beside its bins.
APART = ("negative_infinity", "below", "above", "positive_infinity", "nan")


@dataclass(frozen=True)
class Bins:
    """Bins of equal width. Each holds its lower edge, and the last its upper one too."""

    low: float
    high: float
    count: int

    @classmethod
    def over(cls, span: tuple[float, float] | None, count: int) -> Bins:
        """Make bins over a span.

        A constant has one bin, and so has a column with no finite value.
        """
        low, high = span or (0.0, 0.0)
        return cls(float(low), float(high), count if low < high else 1)

    @property
    def edges(self) -> Array:
        scale = 1 if math.isfinite(2 * (self.high - self.low)) else 4  # Or the width overflows.
        edges = np.linspace(self.low / scale, self.high / scale, self.count + 1) * scale
        edges[0] = self.low
        edges[-1] = self.high
        return np.clip(edges, self.low, self.high)  # Tiny steps round up, and pass the end.

    @property
    def starts(self) -> Array:
        """The least value of each bin, and the least one above them."""
        return np.append(self.edges[:-1], math.nextafter(self.high, math.inf))


class SlotCounter:
    """Counts values by comparing them with the edges, since dividing by the width would round."""

    def __init__(self, bins: Bins) -> None:
        self.bins = bins
        self._slots: Indices = np.zeros(bins.count + OUTER_SLOTS, np.int64)
        self._starts = np.hstack([-math.inf, -sys.float_info.max, bins.starts, math.inf, math.nan])

    def add(self, numbers: Numbers) -> None:
        for block in sorted_blocks(numbers.values):
            self.add_sorted(block)
        if numbers.zeros:
            self.add_sorted(np.zeros(1), np.array([numbers.zeros]))

    def add_sorted(self, values: Array, counts: Indices | None = None) -> None:
        """Count doubles that are in order, each once or as often as `counts` says."""
        positions = np.append(values.searchsorted(self._starts), len(values))
        self._slots += np.diff(positions if counts is None else bounds_of(counts)[positions])

    def merge(self, other: SlotCounter) -> None:
        self._slots += other._slots

    def histogram(self, stat_type: StatsType) -> Histogram:
        return from_slots(stat_type, self.bins, self._slots.tolist())


def sorted_blocks(values: Array) -> Iterator[Array]:
    """Yield the values in blocks, each as doubles in order, with NaN last."""
    for start in range(0, len(values), _BLOCK):
        yield np.sort(values[start : start + _BLOCK]).astype(np.float64, copy=False)


def finite_span(values: Array) -> tuple[float, float] | None:
    finite = np.isfinite(values)
    if not finite.any():
        return None
    if finite.all():
        finite_values = values
    else:
        finite_values = values[finite]
    return float(finite_values.min()), float(finite_values.max())


class StatsType(enum.IntEnum):
    """What a histogram counted. The numbers are those of the SBE form.

    Examples
    --------
    >>> StatsType(3).name
    'ACTIVATIONS'
    """

    PARAMETERS = 0
    GRADIENTS = 1
    UPDATES = 2
    ACTIVATIONS = 3


@dataclass(frozen=True)
class Histogram:
    """Counts of values in bins of equal width.

    Each bin holds its lower edge, and the last one its upper edge too. None stands for a null value
    of the SBE form, and so does NaN as `min_value` or `max_value`.

    Parameters
    ----------
    stat_type : StatsType
        What was counted.
    min_value, max_value : float
        The outer edges of the bins.
    counts : list of int
        The number of values in each bin.
    below, above : int, default 0
        The finite values outside the bins.
    nan, negative_infinity, positive_infinity : int, default 0
        The values that are not finite.
    states_bins : bool, default True
        It is False where the SBE form has null for the number of bins.

    Examples
    --------
    >>> histogram = Histogram(StatsType.ACTIVATIONS, 0, 1, [5, 7], nan=1)
    >>> histogram.edges.tolist(), histogram.total
    ([0.0, 0.5, 1.0], 13)
    """

    stat_type: StatsType | None
    min_value: float | None
    max_value: float | None
    counts: Sequence[int | None]
    _: KW_ONLY
    below: int = 0
    above: int = 0
    nan: int = 0
    negative_infinity: int = 0
    positive_infinity: int = 0
    states_bins: bool = True

    def __post_init__(self) -> None:
        try:
            plain = {
                "stat_type": None if self.stat_type is None else StatsType(self.stat_type),
                "min_value": _bound(self.min_value),
                "max_value": _bound(self.max_value),
                "counts": tuple(None if count is None else _count(count) for count in self.counts),
                **{name: _count(getattr(self, name)) for name in APART},
            }
        except (TypeError, ValueError, OverflowError) as error:
            raise ParamError(
                f"A histogram takes a StatsType, two numbers and counts of 0 or more: {error}."
            ) from None
        self.__dict__.update(plain)
        low = self.min_value
        high = self.max_value
        if low is not None and high is not None and low > high:
            raise ParamError(f"A histogram's minimum {low} is above its maximum {high}.")

    @classmethod
    def of(
        cls,
        stat_type: StatsType,
        values: ArrayLike,
        bins: int = 20,
        span: tuple[float, float] | None = None,
    ) -> Histogram:
        """Count values, as doubles.

        Parameters
        ----------
        stat_type : StatsType
            What the values are.
        values : array
            Numbers, in any shape.
        bins : int, default 20
            The number of bins. A constant gets one bin.
        span : (float, float), optional
            The outer edges. By default the bins span the finite values.

        Returns
        -------
        Histogram

        Examples
        --------
        >>> Histogram.of(StatsType.ACTIVATIONS, [0, 1, 4], bins=2).counts
        (2, 1)
        """
        numbers = np.asarray(values).reshape(-1)
        if numbers.dtype.kind not in "biuf" or bins < 1:
            raise ParamError(
                f"A histogram counts numbers in 1 or more bins, not {numbers.dtype} in {bins}."
            )
        if span is not None and not -math.inf < span[0] <= span[1] < math.inf:
            raise ParamError(f"span must be two finite numbers, the lower first, not {span}.")
        counter = SlotCounter(Bins.over(span or finite_span(numbers), bins))
        for block in sorted_blocks(numbers):
            counter.add_sorted(block)
        return counter.histogram(stat_type)

    @property
    def edges(self) -> Array:
        """The edges of the bins. There is one more of them than there are bins."""
        return bins_of(self).edges

    @property
    def total(self) -> int:
        """Every value that was counted, in a bin or apart."""
        return sum(slots_of(self))

    def merge(self, other: Histogram) -> Histogram:
        """Add the counts of another histogram.

        Parameters
        ----------
        other : Histogram
            It must have the same type and edges.

        Returns
        -------
        Histogram
            The counts of both.

        Examples
        --------
        >>> first = Histogram.of(StatsType.ACTIVATIONS, [0, 1, 4, float("nan")], bins=2)
        >>> both = first.merge(Histogram.of(StatsType.ACTIVATIONS, [3, 9], bins=2, span=(0, 4)))
        >>> both.counts, both.above, both.nan
        ((2, 2), 1, 1)
        """
        bins = bins_of(self)
        if (self.stat_type, bins) != (other.stat_type, bins_of(other)):
            raise ParamError(
                f"Histograms merge only with equal types and edges, not {self.stat_type!r} in "
                f"{bins} and {other.stat_type!r} in {bins_of(other)}. Count with one span."
            )
        sums = list(map(operator.add, slots_of(self), slots_of(other)))
        return from_slots(self.stat_type, bins, sums)


def from_slots(stat_type: StatsType | None, bins: Bins, slots: Sequence[int]) -> Histogram:
    negative_infinity, below, *counts, above, positive_infinity, nan = slots
    return Histogram(
        stat_type,
        bins.low,
        bins.high,
        counts,
        below=below,
        above=above,
        nan=nan,
        negative_infinity=negative_infinity,
        positive_infinity=positive_infinity,
    )


def slots_of(histogram: Histogram) -> list[int]:
    counts = [count for count in histogram.counts if count is not None]
    if len(counts) < len(histogram.counts):
        raise ParamError("The histogram has a null count, so its counts cannot be added.")
    apart = [getattr(histogram, name) for name in APART]
    return [*apart[:2], *counts, *apart[2:]]


def bins_of(histogram: Histogram) -> Bins:
    low = histogram.min_value
    high = histogram.max_value
    if low is None or high is None or math.isinf(low) or math.isinf(high):
        raise ParamError(f"A histogram from {low} to {high} has no edges. Both must be finite.")
    return Bins(low, high, len(histogram.counts))


def _bound(value: float | None) -> float | None:
    if value is None or math.isnan(value):
        return None
    return float(value)


def _count(value: int) -> int:
    if (count := operator.index(value)) < 0:
        raise ValueError(f"{count} is negative")
    return count
