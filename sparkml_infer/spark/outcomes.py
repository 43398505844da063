"""Counting what became of a job's rows, in the same pass that writes them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_infer.errors import DataError
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.scoring.model import HandleInvalid, ScoringRequest
from sparkml_infer.scoring.plan import ON_CPU

#: Columns that stand beside the results until these are written.
REASON = "sparkml_infer_reason"
DEVICE = "sparkml_infer_device"


@dataclass(frozen=True)
class ScoringSummary:
    """What `scoreParquet` or `scoreTable` did.

    Attributes
    ----------
    rows_scored : int
        The rows that got a result.
    rows_without_result : int
        The rows with a null or invalid input, whether they were written or skipped.
    seconds : float
        The time of the whole call, with planning and the commit.

    Examples
    --------
    >>> summary = ScoringSummary(rows_scored=998, rows_without_result=2, seconds=0.5)
    >>> (summary.rows_scored + summary.rows_without_result) / summary.seconds
    2000.0
    """

    rows_scored: int
    rows_without_result: int
    seconds: float


def with_status_columns(user_request: ScoringRequest) -> ScoringRequest:
    """Return a request that keeps every row, and appends REASON and DEVICE."""
    handling: HandleInvalid = "error" if user_request.handle_invalid == "error" else "keep"
    return replace(user_request, handle_invalid=handling, error_column=REASON, device_column=DEVICE)


def without_status_columns(marked: DataFrame, user_request: ScoringRequest) -> DataFrame:
    """Return the rows and columns that were asked for."""
    if user_request.handle_invalid == "skip":
        marked = marked.where(F.col(REASON).isNull())
    if name := user_request.error_column:
        Columns.of(marked).check_free([name])
        marked = marked.select("*", F.col(REASON).alias(name))
    return marked.drop(REASON, DEVICE)


def measures() -> list[Column]:
    """Return the aggregates that an Outcome is made of."""
    return [
        F.count(F.lit(1)).alias("rows"),
        F.count(REASON).alias("unscored"),
        F.min(REASON).alias("reason"),
        F.min(DEVICE).alias("lowest"),
        F.max(DEVICE).alias("highest"),
    ]


@dataclass(frozen=True)
class Outcome:
    scored: int
    unscored: int
    #: That of one row without a result.
    reason: str | None
    device: str

    @classmethod
    def of(cls, measured: Iterable[Mapping[str, Any]]) -> "Outcome":
        """Add up the measures, of which a stream has one row for each batch."""
        parts = [part for part in measured if part["rows"]]
        unscored = sum(part["unscored"] for part in parts)
        return cls(
            scored=sum(part["rows"] for part in parts) - unscored,
            unscored=unscored,
            reason=next(filter(None, (part["reason"] for part in parts)), None),
            device=device_text({part[end] for part in parts for end in ("lowest", "highest")}),
        )

    @property
    def is_failure(self) -> bool:
        return self.unscored > 0 and not self.scored

    def checked(self) -> "Outcome":
        if self.is_failure:
            raise DataError(f"None of the {self.unscored:,} rows got a result. {self.reason}")
        return self


def no_rows_error(output: object, outcome: Outcome) -> DataError:
    """Return the error for a run without results, whose output would replace rows."""
    cause = "The input has no rows to score."
    if outcome.unscored:
        cause = f"None of the {outcome.unscored:,} rows got a result. {outcome.reason}"
    return DataError(
        f"{cause} The earlier output {output} has rows, so it stays as it was. Check the input "
        "and any condition on it."
    )


def device_text(seen: set[int | None]) -> str:
    indices = {index for index in seen if index is not None}
    gpus = indices - {ON_CPU}
    names = ["cpu"] if ON_CPU in indices else []
    if gpus:
        names.append(f"cuda:{min(gpus)}" if len(indices) == 1 else "cuda")
    return " and ".join(names) or "none"
