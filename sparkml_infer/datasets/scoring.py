"""Scoring an input, with what the summary needs beside each row."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.inputs import Input
from sparkml_infer.datasets.outcome import DEVICE, REASON
from sparkml_infer.datasets.written_numbers import parse, written_columns
from sparkml_infer.errors import InvalidRowError, SchemaError
from sparkml_infer.spark.failures import raising
from sparkml_infer.spark.frames import score_frame
from sparkml_infer.spark.names import Columns, column
from sparkml_infer.spark.parquet.route import kept_fields, score_parquet
from sparkml_infer.spark.request import ScoringRequest

_UNREADABLE, _AS_WRITTEN = "sparkml_infer_unreadable", "sparkml_infer_written"


@dataclass(frozen=True)
class Scoring:
    data: Input
    request: ScoringRequest
    #: The columns that stand before the results. None: all.
    keep: Sequence[str] | None
    decimal_comma: bool

    def marked(self, *, streams: bool) -> DataFrame:
        """Every row with its results, REASON and DEVICE."""
        data, fails = self.data, self.request.handle_invalid == "error"
        request = replace(
            self.request,
            handle_invalid="error" if fails else "keep",
            error_column=REASON,
            device_column=DEVICE,
        )
        if data.is_plain_parquet and not streams:
            return score_parquet(data.raw.sparkSession, data.place.location, self.keep, request)
        frame = data.stream() if streams else data.batch()
        names = self.keep
        if names is None:
            names = [name for name in frame.columns if name != data.content_column]
        kept = [field.name for field in kept_fields(Columns.of(frame), names)]
        with naming_doubt(data):
            typed, originals = with_numbers(frame, data, request, self.decimal_comma, fails=fails)
            scored = score_frame(typed, request)
        results = scored.schema.fields[len(typed.columns) :]
        passed = [
            column(originals[name]).alias(name) if name in originals else column(name)
            for name in kept
        ]
        if fails or not originals:
            return scored.select(*passed, *(column(field.name) for field in results))
        # fillNulls must not stand in for what could not be read.
        unreadable = F.col(_UNREADABLE)
        voided = (
            F.when(unreadable.isNull(), column(f.name)).alias(f.name, metadata=f.metadata)
            for f in results[:-2]
        )
        return scored.select(
            *passed, *voided, F.coalesce(unreadable, F.col(REASON)).alias(REASON), DEVICE
        )

    def finished(self, marked: DataFrame) -> DataFrame:
        """What the user asked for."""
        if self.request.handle_invalid == "skip":
            marked = marked.where(F.col(REASON).isNull())
        if name := self.request.error_column:
            Columns.of(marked).check_free([name])
            marked = marked.select("*", F.col(REASON).alias(name))
        return marked.drop(REASON, DEVICE)


def with_numbers(
    frame: DataFrame, data: Input, request: ScoringRequest, decimal_comma: bool, *, fails: bool
) -> tuple[DataFrame, dict[str, str]]:
    """The frame with the model's columns in their types, and where the text of each went."""
    needed = written_columns(data.tidy(data.raw), request) if data.is_text else []
    if not needed:
        return frame, {}
    parsed = {w.name: parse(w, column(w.name), decimal_comma=decimal_comma) for w in needed}
    originals = {name: f"{_AS_WRITTEN}{position}" for position, name in enumerate(parsed)}

    def typed(name: str) -> Column:
        value, why = parsed[name]
        if not fails:
            return value
        advice = F.lit(" Correct the row, or set errorCol to go on without it.")
        return F.when(why.isNull(), value).otherwise(
            raising(InvalidRowError, F.concat(why, advice))
        )

    return frame.select(
        *(typed(name).alias(name) if name in parsed else column(name) for name in frame.columns),
        *(column(name).alias(scratch) for name, scratch in originals.items()),
        F.coalesce(*(why for _, why in parsed.values())).alias(_UNREADABLE),
    ), originals


@contextlib.contextmanager
def naming_doubt(data: Input) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise SchemaError(f"{error} {data.doubt}".strip()) from None
