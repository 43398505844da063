"""Counting numbers into slots, which add up across batches and partitions.

The slots are -inf, below the range, each bin, above the range, +inf and NaN, in that order.
"""

import math
import sys
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices

#: Slots beside the bins.
OUTER_SLOTS = 5
_BLOCK = 1 << 16


@dataclass(frozen=True)
class Bins:
    """Of equal width. Each holds its lower edge, and the last its upper one too."""

    low: float
    high: float
    count: int

    @classmethod
    def over(cls, span: tuple[float, float] | None, count: int) -> "Bins":
        """A constant has one bin, and so has a column with no finite value."""
        low, high = span or (0.0, 0.0)
        return cls(float(low), float(high), count if low < high else 1)

    @property
    def edges(self) -> Array:
        scale = 1 if math.isfinite(2 * (self.high - self.low)) else 4  # Or the width overflows.
        edges = np.linspace(self.low / scale, self.high / scale, self.count + 1) * scale
        edges[0], edges[-1] = self.low, self.high
        return np.clip(edges, self.low, self.high)  # Tiny steps round up, and pass the end.


class SlotCounter:
    def __init__(self, bins: Bins) -> None:
        self.slots: Indices = np.zeros(bins.count + OUTER_SLOTS, np.int64)
        past_the_end = math.nextafter(bins.high, math.inf)
        self._starts = np.hstack(
            [-math.inf, -sys.float_info.max, bins.edges[:-1], past_the_end, math.inf, math.nan]
        )

    def add(self, values: Array, times: int = 1) -> None:
        """Values are compared with the edges, since dividing by the width would round."""
        for start in range(0, len(values), _BLOCK):
            ordered = np.sort(values[start : start + _BLOCK].astype(np.float64))  # NaN goes last.
            self.slots += times * np.diff(ordered.searchsorted(self._starts), append=len(ordered))


def finite_span(values: Array) -> tuple[float, float] | None:
    finite = np.isfinite(values)
    if not finite.any():
        return None
    kept = values if finite.all() else values[finite]
    return float(kept.min()), float(kept.max())
