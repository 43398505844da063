"""The population stability index."""

import logging

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import ParamError, listing
from sparkml_infer.monitoring.histogram import APART, bins_of
from sparkml_infer.monitoring.measurements import Distribution, Measurements

logger = logging.getLogger(__name__)

#: The usual readings of the index.
MODERATE, LARGE = 0.1, 0.25

_QUANTILES = 10
#: Stands in for a smaller share, since the logarithm of 0 is infinite.
_LEAST_SHARE = 1e-4


def stability_indices(current: Measurements, baseline: Measurements) -> dict[str, float]:
    """By name, the largest first."""
    if not (current.rows and baseline.rows):
        empty = "baseline" if current.rows else "report"
        raise ParamError(f"The {empty} has no rows, so there is nothing to compare.")
    names = [name for name in current.distributions if name in baseline.distributions]
    if not names:
        raise ParamError(
            f"The report has {listing(current.distributions)} and the baseline "
            f"{listing(baseline.distributions)}, so there is nothing to compare."
        )
    now, before = current.histograms, baseline.histograms
    if unequal := [name for name in names if bins_of(now[name]) != bins_of(before[name])]:
        raise ParamError(
            f"The histograms of {listing(unequal)} have other edges than the baseline's. Make the "
            "report with profile(df, baseline=baseline)."
        )
    if lone := sorted(now.keys() ^ before.keys()):
        logger.warning("Only one of the two reports has %s, which is not compared.", listing(lone))
    indices = {name: _index(name, current, baseline) for name in names}
    return dict(sorted(indices.items(), key=lambda item: -item[1]))


def _index(name: str, current: Measurements, baseline: Measurements) -> float:
    starts = _group_starts(np.array(baseline.distributions[name].histogram.counts))
    now, before = (_shares(m.distributions[name], m.rows, starts) for m in (current, baseline))
    return float(((now - before) * np.log(now / before)).sum())


def _group_starts(counts: Indices) -> Indices:
    """Join bins into the baseline's deciles. A bin that holds a tenth stands alone.

    Ten equal bins would be blind to a long tail, and many small ones would add up their noise.
    """
    total = max(counts.sum(), 1)
    ends = np.flatnonzero(np.diff(counts.cumsum() * _QUANTILES // total, prepend=0)) + 1
    heavy = np.flatnonzero(counts * _QUANTILES >= total)
    starts: Indices = np.unique(np.hstack([0, ends[ends < len(counts)], heavy]))
    return starts


def _shares(distribution: Distribution, rows: int, starts: Indices) -> Array:
    histogram, null_share = distribution.histogram, distribution.null_rows / rows
    apart = [distribution.null_elements, *(getattr(histogram, name) for name in APART)]
    counts = np.hstack([np.add.reduceat(np.array(histogram.counts), starts), apart])
    # A null row weighs as much as any other, however many values those hold.
    shares = np.append(counts / max(counts.sum(), 1) * (1 - null_share), null_share)
    return np.asarray(np.maximum(shares, _LEAST_SHARE))
