"""Appending a model's results to a DataFrame."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ShortType, StringType, StructField, StructType

from sparkml_infer.columns.outputs import Field
from sparkml_infer.scoring.heads import ResultColumn
from sparkml_infer.scoring.plan import DEVICE_FIELD, REASON_FIELD, ScoringPlan, wire_name
from sparkml_infer.spark.arrow_batches import warn_of_unbounded_batches
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.names import Columns, scratch_name
from sparkml_infer.spark.planning import make_plan
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.spark.schemas import column_field, column_type, field_type
from sparkml_infer.spark.transports import choose_transport
from sparkml_infer.spark.worker import TaskScorer


@dataclass(frozen=True)
class ScoredBatches:
    """A job whose workers make the rows themselves, from the Arrow batches of `source`."""

    source: DataFrame
    #: Gives batches of the kept columns, and then the results as one struct.
    score: Callable[[TaskScorer, Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
    kept: Sequence[StructField]
    job: Job
    request: ScoringRequest

    def frame(self) -> DataFrame:
        score, name = self.job.on_worker(self.score), scratch_name()

        def score_text(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return score(batches)

        schema = StructType([*self.kept, StructField(name, result_type(self.job.plan))])
        return finish(self.source.mapInArrow(score_text, schema), name, self.job, self.request)


def score_frame(frame: DataFrame, request: ScoringRequest) -> DataFrame:
    transport = choose_transport(request.transport, frame.sparkSession)
    plan = make_plan(request, Columns.of(frame))
    if plan.encoders:
        warn_of_unbounded_batches(frame.sparkSession)
    job = Job.shipped(plan, frame.sparkSession, request.staging_dir)

    name = scratch_name()
    return finish(transport(frame, job, result_type(plan), name), name, job, request)


def finish(scored: DataFrame, name: str, job: Job, request: ScoringRequest) -> DataFrame:
    """Replace the struct column `name`, as it came from the workers, with the result columns."""
    plan, results = job.plan, F.col(name)
    if request.handle_invalid == "skip":
        scored = scored.where(results[REASON_FIELD].isNull())
    finished = [
        _finished(column, [results[wire_name(index, f)] for f in column.fields], head.fields)
        for index, head in enumerate(plan.heads)
        for column in head.columns
    ]
    if request.error_column is not None:
        finished.append(results[REASON_FIELD].alias(request.error_column))
    if request.device_column is not None:
        finished.append(results[DEVICE_FIELD].alias(request.device_column))
    return scored.select("*", *finished).drop(name)


def result_type(plan: ScoringPlan) -> StructType:
    """Promising that no element is null spares the JVM a check of each."""
    fields = [StructField(name, field_type(f, nullable=False)) for name, f in plan.fields.items()]
    reason = [StructField(REASON_FIELD, StringType())] if plan.gives_reasons else []
    device = [StructField(DEVICE_FIELD, ShortType())] if plan.gives_device else []
    return StructType(fields + reason + device)


def _finished(column: ResultColumn, parts: list[Column], fields: Mapping[str, Field]) -> Column:
    if column.form == "vector":
        vector = F.when(parts[0].isNotNull(), array_to_vector(parts[0].cast("array<double>")))
        return vector.alias(column.name, metadata=column_field(column, fields).metadata)
    whole = F.arrays_zip(*parts) if column.form == "pairs" else parts[0]
    # Costs nothing: it only names the pairs' fields and allows null elements again.
    return whole.cast(column_type(column, fields)).alias(column.name)
