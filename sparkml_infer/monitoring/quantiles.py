"""The coarse quantiles that a report stores, and the distribution function that they give."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.monitoring.histogram import Histogram, bins_of

#: A report may name a value that so many rows share.
LEAST_SHARED_ROWS = 20

_TAIL_LEVELS = np.array([0.0002, 0.0005, 0.001, 0.002, 0.005])
_LEVELS = np.hstack([_TAIL_LEVELS, np.arange(1, 100) / 100, 1 - _TAIL_LEVELS])
#: A quantile is rounded among at least so many samples, and as many lie between two quantiles.
_WINDOW_SAMPLES = 5
#: Away from the tails, a quantile may be rounded by this share of the rows.
_ROUNDING_SHARE = 0.0005
_MOST_SHARED_VALUES = 100
_LARGEST_EXPONENT = 300


class Quantile(NamedTuple):
    """A point of a distribution, with shares of its finite values."""

    value: float
    share_below: float
    #: The share that equals the value. If the report may not name that, they count as above it.
    share_equal: float


@dataclass(frozen=True)
class WeightedValues:
    """Distinct finite values in order, with the number of rows that each stands for."""

    values: Array
    weights: Array
    #: The most rows that one sample stands for. It is 1 if the counts are exact.
    sample_weight: float = 1


def coarse_quantiles(counted: WeightedValues, bounds: Iterable[float]) -> tuple[Quantile, ...]:
    """Describe a distribution by points that give away no row.

    Each point is a round number between the values of several rows, a value that many rows
    share, or one of `bounds`, which the report's histogram shows anyway.
    """
    values = counted.values
    weights = counted.weights
    if not len(values):
        return ()
    ranks = np.append(0, weights.cumsum())
    least_shared = max(LEAST_SHARED_ROWS, _WINDOW_SAMPLES * counted.sample_weight)
    commonest = np.argsort(-weights, kind="stable")[:_MOST_SHARED_VALUES]
    exact_points = {*bounds, *values[commonest[weights[commonest] >= least_shared]].tolist()}

    points = np.array(sorted(exact_points.union(_round_points(counted))))
    below = ranks[values.searchsorted(points)]
    equal = ranks[values.searchsorted(points, "right")] - below
    equal[~np.isin(points, list(exact_points)) & (equal < least_shared)] = 0
    rows = np.column_stack([points, below / ranks[-1], equal / ranks[-1]])
    return tuple(map(Quantile._make, rows.tolist()))


def _round_points(counted: WeightedValues) -> list[float]:
    """Return a round number near each percentile, and near some levels in the tails."""
    ends = counted.weights.cumsum()
    total = ends[-1]
    window = _WINDOW_SAMPLES * counted.sample_weight
    ranks = np.unique(np.round(_LEVELS * total / window)) * window
    ranks = ranks[(ranks >= window) & (ranks <= total - window)]
    tails = np.minimum(ranks, total - ranks)
    margins = np.maximum(window / 2, np.minimum(_ROUNDING_SHARE * total, tails / 4))
    lows = counted.values[ends.searchsorted(ranks - margins)].tolist()
    highs = counted.values[ends.searchsorted(ranks + margins)].tolist()
    return [_round_between(low, high) for low, high in zip(lows, highs, strict=True) if low < high]


def _round_between(low: float, high: float) -> float:
    width = min(high - low, 10.0**_LARGEST_EXPONENT)
    return round(low / 2 + high / 2, -math.floor(math.log10(width))) + 0.0


def quantile_curve(quantiles: Iterable[Quantile]) -> tuple[Array, Array]:
    """Return rising points, and the share of the values that lie below each."""
    shares: dict[float, float] = {}
    for value, below, equal in quantiles:
        shares[value] = below
        if equal:
            shares[math.nextafter(value, math.inf)] = below + equal
    return np.array(list(shares)), np.array(list(shares.values()))


def histogram_curve(histogram: Histogram) -> tuple[Array, Array]:
    """Return the start of each bin and the end of the last, and the share that lies below each."""
    counts = np.array([histogram.below, *histogram.counts]).cumsum()
    return bins_of(histogram).starts, counts / max(counts[-1] + histogram.above, 1)


def share_below(points: Array, histogram: Histogram, quantiles: Iterable[Quantile]) -> Array:
    """Estimate the share of the finite values that lie below each point.

    The quantiles are interpolated. The histogram's exact counts bound the result, which matters
    in the tails and in gaps between values.
    """
    starts, exact = histogram_curve(histogram)
    known, shares = quantile_curve(quantiles)
    if not len(known):
        known = starts
        shares = exact
    estimates = np.nan_to_num(np.interp(points, known, shares, left=0, right=1))
    limits = np.hstack([0, exact, 1])
    least = limits[starts.searchsorted(points, "right")]
    most = limits[starts.searchsorted(points, "left") + 1]
    return np.asarray(np.clip(estimates, least, most))
