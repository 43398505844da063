"""What a job from table to table is asked to do, and the rows that it is to score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_infer.inputs.columns import Columns
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.spark.outcomes import without_status_columns

SCORED_BY = "scoredBy"
SCORED_HASH = "scoredHash"


@dataclass(frozen=True)
class TableSource:
    """The rows that meet `where`. The functions keep the named columns, and add the status."""

    rows: DataFrame
    #: The columns in the types that the model gets them in.
    typed: Columns
    score_all: Callable[[Sequence[str]], DataFrame]
    #: Scores some of the rows, which may have other columns beside them.
    score_some: Callable[[DataFrame, Sequence[str]], DataFrame]


@dataclass(frozen=True)
class TableJob:
    request: ScoringRequest
    #: The text of the Param `model`.
    scored_by: str
    #: A hash of the model, and of the Params that change its results.
    fingerprint: str
    #: None: all.
    keep: Sequence[str] | None
    where: str | Column | None
    partition_by: Sequence[str]
    keys: Sequence[str]
    overwrite: bool
    #: Is told the rows that have been committed, and how many there are to score.
    on_commit: Callable[[int, int], None]

    def finished(self, marked: DataFrame) -> DataFrame:
        """Return scored rows as the target holds them."""
        frame = without_status_columns(marked, self.request)
        return frame.select("*", F.lit(self.scored_by).alias(SCORED_BY))
