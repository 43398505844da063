"""What a report holds."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, get_args

from sparkml_infer.batching.arrays import Array
from sparkml_infer.monitoring.histogram import Histogram
from sparkml_infer.monitoring.quantiles import Quantile, share_below

ColumnRole = Literal["input", "output", "tensor", "weight"]
ROLES = get_args(ColumnRole)
#: Where a task's time goes, and how that reads.
PHASES = {
    "loading": "loading the model",
    "waiting": "waiting on Spark",
    "converting": "converting",
    "model": "in the model",
}

#: Categories that a report does not name are counted in so many buckets, by their hash.
BUCKETS = 256


def bucket_of(category: str) -> int:
    return hashlib.blake2b(category.encode(errors="replace"), digest_size=1).digest()[0]


@dataclass(frozen=True)
class Distribution:
    """The summary of a column of numbers, or of the lengths of texts."""

    role: ColumnRole
    histogram: Histogram
    #: Rows with no value here.
    null_rows: int = 0
    #: Nulls inside arrays.
    null_elements: int = 0
    #: A report of format 1 has None. A sketch is random, so these take no part in equality.
    quantiles: Sequence[Quantile] | None = field(default=None, compare=False)

    @property
    def finite_count(self) -> int:
        histogram = self.histogram
        infinite = histogram.negative_infinity + histogram.positive_infinity
        return histogram.total - histogram.nan - infinite

    def share_below(self, points: Array) -> Array:
        """Estimate the share of the finite values that lie below each point."""
        return share_below(points, self.histogram, self.quantiles or ())


@dataclass(frozen=True)
class Categories:
    """The summary of a column of categories or labels."""

    role: ColumnRole
    #: The categories that the report may name, the commonest first, apart from unseen ones.
    counts: Mapping[str, int]
    #: The values of all other categories, apart from unseen ones.
    other: int
    #: The other values' counts by `bucket_of`: 0 for a bucket with too few, or empty if all are.
    other_by_hash: Sequence[int]
    #: The values that the model has not seen, if it lists its categories.
    unseen: int
    #: The counts of the unseen categories that the report may name.
    unseen_counts: Mapping[str, int]
    null_rows: int
    null_elements: int

    @property
    def total(self) -> int:
        return sum(self.counts.values()) + self.other + self.unseen


@dataclass(frozen=True)
class Reason:
    #: The reason, which quotes no value of a row.
    text: str
    rows: int


@dataclass(frozen=True)
class PartitionTimes:
    """The rows and times of one partition. The last four fields are seconds."""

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
    #: The scored rows whose text was cut to maxLength.
    rows_truncated: int
    #: Why rows got no result, the commonest first.
    reasons: Sequence[Reason]
    #: The part of the values given to the model that were filler.
    padding_share: float
    #: The partitions that had rows.
    partitions: Sequence[PartitionTimes]
    #: What limits the job, and what to try.
    bottleneck: str
    distributions: Mapping[str, Distribution]
    categories: Mapping[str, Categories] = field(default_factory=dict)
    text_lengths: Mapping[str, Distribution] = field(default_factory=dict)
    #: The inputs that the report leaves out, wholly or in part, each with the reason.
    not_covered: Mapping[str, str] = field(default_factory=dict)

    @property
    def column_names(self) -> list[str]:
        return list({**self.categories, **self.text_lengths, **self.distributions})

    @property
    def rows(self) -> int:
        return self.rows_scored + self.rows_null + self.rows_invalid

    @property
    def histograms(self) -> dict[str, Histogram]:
        return {name: distribution.histogram for name, distribution in self.distributions.items()}

    @property
    def seconds(self) -> dict[str, float]:
        """The seconds spent loading, waiting, converting and in the model, over all tasks."""
        return seconds_of(self.partitions)

    @property
    def seconds_by_device(self) -> dict[str, dict[str, float]]:
        return {
            device: seconds_of(
                partition for partition in self.partitions if partition.device == device
            )
            for device in sorted({partition.device for partition in self.partitions})
        }


def seconds_of(partitions: Iterable[PartitionTimes]) -> dict[str, float]:
    partition_list = list(partitions)
    return {
        phase: sum(getattr(partition, phase) for partition in partition_list) for phase in PHASES
    }


def summary_of(report: Measurements, name: str) -> Categories | Distribution:
    """Return a column's summary. Numbered categories count as categories."""
    return (
        report.categories.get(name) or report.text_lengths.get(name) or report.distributions[name]
    )


def shared_summaries(
    report: Measurements, baseline: Measurements, name: str
) -> tuple[Categories | Distribution, Categories | Distribution] | None:
    """Return a column's summary in both reports, of the first kind that both have."""
    for kind in ("categories", "text_lengths", "distributions"):
        if name in getattr(report, kind) and name in getattr(baseline, kind):
            return getattr(report, kind)[name], getattr(baseline, kind)[name]
    return None
