"""The population stability index between two reports. docs/monitoring.md gives the method."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ParamError, format_names
from sparkml_infer.monitoring.histogram import bins_of
from sparkml_infer.monitoring.measurements import (
    BUCKETS,
    Categories,
    Distribution,
    Measurements,
    bucket_of,
    shared_summaries,
)
from sparkml_infer.monitoring.quantiles import LEAST_SHARED_ROWS, quantile_curve

#: The usual readings of the index.
MODERATE = 0.1
LARGE = 0.25

_GROUPS = 10
#: A stored quantile may lie this far below the decile that it stands for.
_DECILE_SLACK = 0.003
#: Smaller shares are raised to this, since the logarithm of 0 is infinite.
_LEAST_SHARE = 1e-4
#: Two machines may differ by this part of a result.
_ROUNDING = 1e-6
#: Categories are pooled until they have this share of one report, or these rows in both together.
_LEAST_GROUP_SHARE = 0.01
_LEAST_GROUP_ROWS = 200


@dataclass(frozen=True)
class Drift:
    #: The index of each column that both reports have, the largest first.
    indices: dict[str, float]
    #: Sentences on what could not be compared.
    gaps: list[str]

    @property
    def shifted(self) -> dict[str, float]:
        return {name: index for name, index in self.indices.items() if index >= MODERATE}

    @property
    def summary(self) -> str:
        return f"{len(self.shifted)} of {len(self.indices)} columns have shifted."


def shift_size(index: float) -> str:
    """Return "large", "moderate" or nothing."""
    if index >= LARGE:
        return "large"
    if index >= MODERATE:
        return "moderate"
    return ""


def measure_drift(current: Measurements, baseline: Measurements) -> Drift:
    if not (current.rows and baseline.rows):
        empty = "baseline" if current.rows else "report"
        raise ParamError(f"The {empty} has no rows, so there is nothing to compare.")
    indices = {}
    too_coarse = []
    for name in current.column_names:
        match shared_summaries(current, baseline, name):
            case (Categories() as now, Categories() as before):
                indices[name] = _category_index(now, before, current.rows, baseline.rows)
            case (Distribution() as now, Distribution() as before):
                _check_comparable(name, now, before)
                indices[name] = _number_index(now, before, current.rows, baseline.rows)
                if _hides_shifts(before, now):
                    too_coarse.append(name)
    if not indices:
        raise ParamError(
            f"The report has {format_names(current.column_names)} and the baseline "
            f"{format_names(baseline.column_names)}, so there is nothing to compare."
        )
    ranked = dict(sorted(indices.items(), key=lambda item: -item[1]))
    return Drift(ranked, list(_gaps(current, baseline, indices, too_coarse)))


def _gaps(
    current: Measurements, baseline: Measurements, indices: dict[str, float], too_coarse: list[str]
) -> Iterator[str]:
    if added := [name for name in current.column_names if name not in indices]:
        yield f"Not compared, since the baseline lacks them: {format_names(added)}."
    if gone := [name for name in baseline.column_names if name not in indices]:
        yield f"Not compared, since only the baseline has them: {format_names(gone)}."
    if too_coarse:
        yield (
            f"The baseline has no quantiles, and most values of {format_names(too_coarse)} lie in "
            "one of its bins, so a shift may be missed. Make the baseline again."
        )


def _check_comparable(name: str, now: Distribution, before: Distribution) -> None:
    has_quantiles = now.quantiles is not None or before.quantiles is not None
    if not has_quantiles and bins_of(now.histogram) != bins_of(before.histogram):
        raise ParamError(
            f"Both reports have format 1, and the histograms of {name!r} have other edges. Make "
            "one of the reports again."
        )


def _hides_shifts(before: Distribution, now: Distribution) -> bool:
    """Return whether a bin of a baseline without quantiles holds most of many distinct values."""
    if before.quantiles is not None or not now.quantiles:
        return False
    spread = [quantile.value for quantile in now.quantiles if quantile.share_equal < 1 / _GROUPS]
    slots = bins_of(before.histogram).starts.searchsorted(spread, "right")
    inside = slots[(slots > 0) & (slots <= len(before.histogram.counts))]
    return bool(np.bincount(inside, minlength=1).max() > max(len(spread) / 2, _GROUPS))


def _index(now: Array, before: Array) -> float:
    now = np.maximum(now, _LEAST_SHARE)
    before = np.maximum(before, _LEAST_SHARE)
    return float(((now - before) * np.log(now / before)).sum())


def _shares(counts: Array, column: Distribution | Categories, rows: int) -> Array:
    """Append the nulls. A null row weighs as much as any other, however many values those hold."""
    counts = np.append(counts, column.null_elements)
    null_share = column.null_rows / rows
    return np.append(counts / max(counts.sum(), 1) * (1 - null_share), null_share)


def _number_index(now: Distribution, before: Distribution, rows: int, rows_before: int) -> float:
    # A report without quantiles knows its shares only at the edges of its own bins.
    if before.quantiles is None:
        edges = _edges_of_bins(before)
    elif now.quantiles is None:
        edges = _edges_of_bins(now)
    else:
        edges = _edges_of_deciles(before)
    return _index(_number_shares(now, edges, rows), _number_shares(before, edges, rows_before))


def _number_shares(distribution: Distribution, edges: Array, rows: int) -> Array:
    histogram = distribution.histogram
    not_finite = [histogram.negative_infinity, histogram.positive_infinity, histogram.nan]
    groups = np.diff(distribution.share_below(edges), prepend=0, append=1)
    counts = np.append(groups * distribution.finite_count, not_finite)
    return _shares(counts, distribution, rows)


def _edges_of_deciles(distribution: Distribution) -> Array:
    """Return the edges of the deciles. A value that holds a tenth is a group of its own."""
    if not distribution.quantiles:
        return np.empty(0)
    points, shares = quantile_curve(distribution.quantiles)
    levels = np.arange(1, _GROUPS) / _GROUPS
    distances = shares[:, np.newaxis] - levels
    distances[distances < -_DECILE_SLACK] = 1
    edges = set(points[abs(distances).argmin(axis=0)].tolist())
    values = [-math.inf, *(quantile.value for quantile in distribution.quantiles), math.inf]
    for position, (value, _, share) in enumerate(distribution.quantiles):
        if share >= 1 / _GROUPS:
            gap = min(value - values[position], values[position + 2] - value)
            slack = 0.0
            if not value.is_integer():
                slack = min(_ROUNDING * abs(value), gap / 100)
            edges -= {value, math.nextafter(value, math.inf)}
            edges |= {value - slack, math.nextafter(value + slack, math.inf)}
    return np.array(sorted(edges))


def _edges_of_bins(distribution: Distribution) -> Array:
    """Join bins into deciles. A bin that holds a tenth stands alone."""
    counts = np.array(distribution.histogram.counts)
    total = max(counts.sum(), 1)
    ends = np.flatnonzero(np.diff(counts.cumsum() * _GROUPS // total, prepend=0)) + 1
    heavy = np.flatnonzero(counts * _GROUPS >= total)
    positions = np.unique(np.hstack([0, ends, heavy, len(counts)]))
    return np.asarray(bins_of(distribution.histogram).starts[positions])


def _category_index(now: Categories, before: Categories, rows: int, rows_before: int) -> float:
    names = sorted(name for name in {*now.counts, *before.counts} if _tells(name, now, before))
    counts = _category_counts(now, names)
    counts_before = _category_counts(before, names)
    placed = _with_rare_values(now, counts, counts_before * rows / rows_before)
    placed_before = _with_rare_values(before, counts_before, counts * rows_before / rows)
    starts = _pool_starts(placed, placed_before)
    return _index(
        _shares(np.append(np.add.reduceat(placed, starts), now.unseen), now, rows),
        _shares(
            np.append(np.add.reduceat(placed_before, starts), before.unseen), before, rows_before
        ),
    )


def _tells(name: str, *columns: Categories) -> bool:
    """Return whether each column tells how many rows a category has."""
    return all(name in column.counts or not column.other for column in columns)


def _category_counts(column: Categories, names: list[str]) -> Array:
    """Return the counts of the names, and then those of all other categories by their hash."""
    buckets = np.array(column.other_by_hash or [0] * BUCKETS, float)
    for name in column.counts.keys() - set(names):
        buckets[bucket_of(name)] += column.counts[name]
    return np.append([column.counts.get(name, 0) for name in names], buckets)


def _with_rare_values(column: Categories, counts: Array, expected: Array) -> Array:
    """Add the rows of the buckets that were too small to be stored.

    They go where the other report has more rows, and what is left over comes last. So a category
    that falls just short of being stored does not seem to have vanished.
    """
    stored = np.array(column.other_by_hash or [0] * BUCKETS)
    rare_rows = column.other - stored.sum()
    room = np.zeros(len(counts))
    room[-BUCKETS:] = np.where(stored, 0, LEAST_SHARED_ROWS - 1)
    added = np.clip(expected - counts, 0, room)
    added *= min(1, rare_rows / (added.sum() or 1))
    return np.append(counts + added, rare_rows - added.sum())


def _pool_starts(now: Array, before: Array) -> list[int]:
    """Return where each group starts. Rare neighbours are pooled, or their noise would add up."""
    shares = np.maximum(now / max(now.sum(), 1), before / max(before.sum(), 1))
    sizes = np.maximum(shares / _LEAST_GROUP_SHARE, (now + before) / _LEAST_GROUP_ROWS)
    starts = []
    pooled = math.inf
    for position, size in enumerate(sizes.tolist()):
        if pooled >= 1 or size >= 1:
            starts.append(position)
            pooled = 0
        pooled += size
    return starts
