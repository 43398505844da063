"""What a report holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sparkml_infer.monitoring.histogram import Histogram

ROLES = ("input", "output", "tensor", "weight")
#: Where a task's time goes, and how that reads.
PHASES = {
    "loading": "loading the model",
    "waiting": "waiting on Spark",
    "converting": "converting",
    "model": "in the model",
}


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
