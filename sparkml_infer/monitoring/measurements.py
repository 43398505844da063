"""What a report holds, and the population stability index between two reports."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import ParamError, listing
from sparkml_infer.monitoring.histogram import APART, Histogram, bins_of

logger = logging.getLogger(__name__)

ROLES = ("input", "output", "tensor", "weight")
#: Where a task's time goes, and how that reads.
PHASES = {
    "loading": "loading the model",
    "waiting": "waiting on Spark",
    "converting": "converting",
    "model": "in the model",
}

#: The usual readings of the index.
MODERATE, LARGE = 0.1, 0.25

_QUANTILES = 10
#: Stands in for a smaller share, since the logarithm of 0 is infinite.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True)
class Distribution:
    #: One of ROLES.
    role: str
    histogram: Histogram
    #: Rows with no value here.
    null_rows: int = 0
    #: Nulls inside arrays.
    null_elements: int = 0


@dataclass(frozen=True)
class Reason:
    #: One of the messages that differ only in their numbers.
    text: str
    rows: int


@dataclass(frozen=True)
class PartitionTimes:
    """The last four are seconds."""

    partition: int
    device: str
    rows: int
    batches: int
    loading: float
    waiting: float
    converting: float
    model: float


@dataclass(frozen=True, repr=False)
class Measurements:
    model: str
    rows_scored: int
    rows_null: int
    rows_invalid: int
    #: Those among the scored whose text was cut to maxLength.
    rows_truncated: int
    #: Why rows got no result, the commonest first.
    reasons: Sequence[Reason]
    #: The part of the values given to the model that were filler.
    padding_share: float
    #: Those that had rows.
    partitions: Sequence[PartitionTimes]
    #: What limits the job, and what to try.
    bottleneck: str
    distributions: Mapping[str, Distribution]

    @property
    def rows(self) -> int:
        return self.rows_scored + self.rows_null + self.rows_invalid

    @property
    def histograms(self) -> dict[str, Histogram]:
        return {name: each.histogram for name, each in self.distributions.items()}

    @property
    def seconds(self) -> dict[str, float]:
        """Spent loading, waiting, converting and in the model, over all tasks."""
        return seconds_of(self.partitions)

    @property
    def seconds_by_device(self) -> dict[str, dict[str, float]]:
        return {
            device: seconds_of(each for each in self.partitions if each.device == device)
            for device in sorted({each.device for each in self.partitions})
        }


def seconds_of(partitions: Iterable[PartitionTimes]) -> dict[str, float]:
    listed = list(partitions)
    return {phase: sum(getattr(each, phase) for each in listed) for phase in PHASES}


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
