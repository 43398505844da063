"""Scoring a command's input."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.reading import Input, ReadContext, TextRows
from sparkml_infer.datasets.text_columns import TextColumns, comparable, parsed_rows
from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.columns import Columns, scratch_name
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.spark.frames import ScoredBatches, as_frame, score_keeping
from sparkml_infer.spark.outcomes import DEVICE, REASON, with_status_columns, without_status_columns
from sparkml_infer.spark.parquet.conditions import filtered
from sparkml_infer.spark.parquet.route import kept_fields, score_source
from sparkml_infer.spark.tables.job import TableSource


@dataclass(frozen=True)
class Scoring:
    data: Input
    request: ScoringRequest
    #: The columns that stand before the results. None: all.
    keep: Sequence[str] | None
    decimal_comma: bool
    reading: ReadContext
    where: str | None = None

    def marked(self, *, streams: bool) -> DataFrame:
        """Return every row with its results, REASON and DEVICE."""
        return as_frame(self.prepared(streams=streams))

    def prepared(self, *, streams: bool) -> DataFrame | ScoredBatches:
        """Return the marked rows, or a job that a worker can also write without Spark."""
        data = self.data
        with adding_hint(data):
            if data.parquet:
                data.parquet.check_can_keep(self.keep)
            if data.parquet and not (streams or data.place.options):
                request = with_status_columns(self.request)
                return score_source(data.parquet, self.keep, self.where, request, "score")
            frame = data.stream() if streams else data.batch()
            text = data.text
            if self.where is not None:
                frame = self._filtered(frame)
                text = text and replace(text, parse=None)
            return self._score(frame, text, self.kept_names(frame))

    def kept_names(self, frame: DataFrame) -> list[str]:
        columns = _columns(self.data, frame)
        if self.keep is not None:
            return [field.name for field in kept_fields(columns, self.keep)]
        return [field.name for field in columns.fields if field.name != self.data.content_column]

    def as_table_source(self) -> TableSource:
        text = self.data.text
        rows = self._filtered(self.data.batch())
        typed = Columns.of(rows)
        if text:
            typed = TextColumns(text, typed, self.request, self.decimal_comma).typed_columns

        def score_some(subset: DataFrame, kept: Sequence[str]) -> DataFrame:
            parsed = text and replace(text, schema=subset.schema, parse=None)
            return as_frame(self._score(subset, parsed, kept))

        def score_all(kept: Sequence[str]) -> DataFrame:
            return replace(self, keep=kept).marked(streams=False)

        return TableSource(rows, typed, score_all, score_some)

    def _score(
        self, frame: DataFrame, rows: TextRows | None, kept: Sequence[str]
    ) -> DataFrame | ScoredBatches:
        request = with_status_columns(self.request)
        if rows:
            columns = Columns.of(frame).retyped(rows.schema.fields)
            text = TextColumns(rows, columns, request, self.decimal_comma)
            text.check_exact(kept)
            if text.written or rows.parse:
                return text.score(frame, kept_fields(columns, kept))
        return score_keeping(frame, kept, request)

    def _filtered(self, frame: DataFrame) -> DataFrame:
        """Return the user's rows that meet `where`, with the lines of a text format parsed."""
        text = self.data.text
        if text is None:
            return filtered(frame, self.where)
        frame = parsed_rows(text, frame, self.reading)
        if self.where is None:
            return frame
        row = scratch_name()
        compared = frame.select(F.struct("*").alias(row), *comparable(text, self.decimal_comma))
        return filtered(compared, self.where).select(f"{row}.*")

    def result_columns(self, marked: DataFrame) -> list[str]:
        """Return the names of the columns that the model adds."""
        others = {
            *(field.name for field in _columns(self.data, self.data.batch()).fields),
            REASON,
            DEVICE,
        }
        return [name for name in marked.columns if name not in others]

    def count_rows(self) -> int:
        text = self.data.text
        if self.where is not None:
            return self._filtered(self.data.batch()).count()
        if text is None or text.count is None:
            return self.data.batch().count()
        return text.count

    def finished(self, marked: DataFrame) -> DataFrame:
        """Return the rows and columns that the user asked for."""
        return without_status_columns(marked, self.request)


def with_numbers(
    reading: ReadContext, data: Input, request: ScoringRequest, decimal_comma: bool
) -> DataFrame:
    """Return the rows with the model's columns cast to their types."""
    frame = data.batch()
    if data.text is None:
        return frame
    text = TextColumns(data.text, _columns(data, frame), request, decimal_comma)
    text.check_exact(())
    if text.written or data.text.parse:
        return text.typed(frame, reading)
    return frame


def _columns(data: Input, frame: DataFrame) -> Columns:
    columns = Columns.of(frame)
    if data.text:
        return columns.retyped(data.text.schema.fields)
    return columns


@contextlib.contextmanager
def adding_hint(data: Input) -> Iterator[None]:
    try:
        yield
    except SchemaError as error:
        raise SchemaError(f"{error} {data.hint}".strip()) from None
