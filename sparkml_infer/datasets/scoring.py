"""Scoring an input, and counting what became of its rows."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.reading import Input, Reading
from sparkml_infer.datasets.text_columns import TextColumns
from sparkml_infer.errors import DataError, SchemaError
from sparkml_infer.inputs.columns import Columns, quoted
from sparkml_infer.scoring.plan import ON_CPU
from sparkml_infer.scoring.planner import ScoringRequest
from sparkml_infer.spark.frames import ScoredBatches, score_frame
from sparkml_infer.spark.parquet.route import kept_fields, score_source

#: Columns that stand beside the results until these are written.
REASON, DEVICE = "sparkml_infer_reason", "sparkml_infer_device"


@dataclass(frozen=True)
class Scoring:
    data: Input
    request: ScoringRequest
    #: The columns that stand before the results. None: all.
    keep: Sequence[str] | None
    decimal_comma: bool

    def marked(self, *, streams: bool) -> DataFrame:
        """Every row with its results, REASON and DEVICE."""
        prepared = self.prepared(streams=streams)
        return prepared.frame() if isinstance(prepared, ScoredBatches) else prepared

    def prepared(self, *, streams: bool) -> DataFrame | ScoredBatches:
        """The same, before it is settled that rows which workers have made go back to Spark."""
        data, fails = self.data, self.request.handle_invalid == "error"
        request = replace(
            self.request,
            handle_invalid="error" if fails else "keep",
            error_column=REASON,
            device_column=DEVICE,
        )
        with adding_hint(data):
            if data.parquet:
                data.parquet.check_can_keep(self.keep)
            if data.parquet and not (streams or data.place.options):
                return score_source(data.parquet, self.keep, request)
            frame = data.stream() if streams else data.batch()
            columns = _columns(data, frame)
            kept = [field for field in columns.fields if field.name != data.content_column]
            kept = kept if self.keep is None else kept_fields(columns, self.keep)
            if data.text:
                text = TextColumns(data.text, columns, request, self.decimal_comma)
                text.check_exact(field.name for field in kept)
                if text.written or data.text.parse:
                    return text.score(frame, kept)
            scored = score_frame(frame, request)
        names = [*(field.name for field in kept), *scored.columns[len(columns.fields) :]]
        return scored.selectExpr(*map(quoted, names))

    def count_rows(self) -> int:
        text = self.data.text
        return self.data.batch().count() if text is None or text.count is None else text.count

    def finished(self, marked: DataFrame) -> DataFrame:
        """What the user asked for."""
        if self.request.handle_invalid == "skip":
            marked = marked.where(F.col(REASON).isNull())
        if name := self.request.error_column:
            Columns.of(marked).check_free([name])
            marked = marked.select("*", F.col(REASON).alias(name))
        return marked.drop(REASON, DEVICE)


def with_numbers(
    reading: Reading, data: Input, request: ScoringRequest, decimal_comma: bool
) -> DataFrame:
    """The rows, with the model's columns in their types."""
    frame = data.batch()
    if data.text is None:
        return frame
    text = TextColumns(data.text, _columns(data, frame), request, decimal_comma)
    text.check_exact(())
    return text.typed(frame, reading) if text.written or data.text.parse else frame


def _columns(data: Input, frame: DataFrame) -> Columns:
    columns = Columns.of(frame)
    return columns.retyped(data.text.schema.fields) if data.text else columns


@contextlib.contextmanager
def adding_hint(data: Input) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise SchemaError(f"{error} {data.hint}".strip()) from None


def measures() -> list[Column]:
    """The aggregates that an Outcome is made of."""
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
        """A stream is measured for each of its batches."""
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


def device_text(seen: set[int | None]) -> str:
    indices = {index for index in seen if index is not None}
    gpus = indices - {ON_CPU}
    names = ["cpu"] if ON_CPU in indices else []
    if gpus:
        names.append(f"cuda:{min(gpus)}" if len(indices) == 1 else "cuda")
    return " and ".join(names) or "none"
