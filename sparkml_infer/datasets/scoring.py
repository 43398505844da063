"""Scoring a command's input."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyspark.sql import DataFrame

from sparkml_infer.datasets.reading import Input, ReadContext
from sparkml_infer.datasets.text_columns import TextColumns
from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.columns import Columns, quoted
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.spark.frames import ScoredBatches, as_frame, score_frame
from sparkml_infer.spark.outcomes import DEVICE, REASON, with_status_columns, without_status_columns
from sparkml_infer.spark.parquet.route import kept_fields, score_source


@dataclass(frozen=True)
class Scoring:
    data: Input
    request: ScoringRequest
    #: The columns that stand before the results. None: all.
    keep: Sequence[str] | None
    decimal_comma: bool

    def marked(self, *, streams: bool) -> DataFrame:
        """Return every row with its results, REASON and DEVICE."""
        return as_frame(self.prepared(streams=streams))

    def prepared(self, *, streams: bool) -> DataFrame | ScoredBatches:
        """Return the marked rows, or a job that a worker can also write without Spark."""
        data = self.data
        request = with_status_columns(self.request)
        with adding_hint(data):
            if data.parquet:
                data.parquet.check_can_keep(self.keep)
            if data.parquet and not (streams or data.place.options):
                return score_source(data.parquet, self.keep, None, request, "score")
            if streams:
                frame = data.stream()
            else:
                frame = data.batch()
            columns = _columns(data, frame)
            output_fields = [field for field in columns.fields if field.name != data.content_column]
            if self.keep is not None:
                output_fields = kept_fields(columns, self.keep)
            if data.text:
                text = TextColumns(data.text, columns, request, self.decimal_comma)
                text.check_exact(field.name for field in output_fields)
                if text.written or data.text.parse:
                    return text.score(frame, output_fields)
            scored = score_frame(frame, request)
        names = [*(field.name for field in output_fields), *scored.columns[len(columns.fields) :]]
        return scored.selectExpr(*map(quoted, names))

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
