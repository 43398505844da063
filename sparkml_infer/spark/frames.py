"""Preparing a job, which every route does here, and appending its results to a DataFrame."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from sparkml_infer.inputs.columns import Columns, quoted, scratch_name
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.scoring.plan import DEVICE_FIELD, REASON_FIELD, wire_name
from sparkml_infer.scoring.planner import make_plan
from sparkml_infer.scoring.schemas import column_field, column_type, result_type
from sparkml_infer.sessions import is_at_least, setting
from sparkml_infer.spark.gpus import TASK_AMOUNT
from sparkml_infer.spark.job import Job, TaskScorer
from sparkml_infer.spark.transport_choice import choose_transport
from sparkml_infer.tasks.base import Field, ResultColumn

logger = logging.getLogger(__name__)

MAX_RECORDS = "spark.sql.execution.arrow.maxRecordsPerBatch"
MAX_BYTES = "spark.sql.execution.arrow.maxBytesPerBatch"

_USUAL_RECORDS = 10_000
_ARROW_BYTES = 2 << 30
_LARGE_PHOTO_BYTES = 8 << 20


def prepare_job(
    spark: SparkSession, request: ScoringRequest, columns: Columns, *, sends_inputs: bool = True
) -> Job:
    """Plan for rows of `columns`, and ship the files. With `sends_inputs`, the JVM sends them."""
    request = replace(request, time_zone=str(spark.conf.get("spark.sql.session.timeZone")))
    plan = make_plan(request, columns, has_gpus=float(setting(spark, TASK_AMOUNT) or 0) > 0)
    if sends_inputs and plan.decodes:
        warn_of_unbounded_batches(spark)
    return Job.shipped(plan, spark, request.staging_dir)


def score_frame(frame: DataFrame, request: ScoringRequest) -> DataFrame:
    transport = choose_transport(request.transport, frame.sparkSession)
    job = prepare_job(frame.sparkSession, request, Columns.of(frame))
    name = scratch_name()
    return _finish(transport(frame, job, result_type(job.plan), name), name, job, request)


def score_keeping(frame: DataFrame, kept: Sequence[str], request: ScoringRequest) -> DataFrame:
    """Return these columns of a DataFrame, and then the results."""
    scored = score_frame(frame, request)
    return scored.selectExpr(*map(quoted, [*kept, *scored.columns[len(frame.columns) :]]))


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
        score = self.job.on_worker(self.score)
        name = scratch_name()

        def score_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            return score(batches)

        schema = StructType([*self.kept, StructField(name, result_type(self.job.plan))])
        return _finish(self.source.mapInArrow(score_rows, schema), name, self.job, self.request)


def as_frame(scored: DataFrame | ScoredBatches) -> DataFrame:
    if isinstance(scored, ScoredBatches):
        return scored.frame()
    return scored


def _finish(scored: DataFrame, name: str, job: Job, request: ScoringRequest) -> DataFrame:
    """Replace the struct column `name`, as it came from the workers, with the result columns."""
    plan = job.plan
    results = F.col(name)
    if request.handle_invalid == "skip":
        scored = scored.where(results[REASON_FIELD].isNull())
    finished = [
        _finished(
            column,
            [results[wire_name(index, field_name)] for field_name in column.fields],
            head.fields,
        )
        for index, head in enumerate(plan.heads)
        for column in head.columns
    ]
    if request.error_column is not None:
        finished.append(results[REASON_FIELD].alias(request.error_column))
    if request.device_column is not None:
        finished.append(results[DEVICE_FIELD].alias(request.device_column))
    return scored.select("*", *finished).drop(name)


def _finished(column: ResultColumn, parts: list[Column], fields: Mapping[str, Field]) -> Column:
    if column.form == "vector":
        vector = F.when(parts[0].isNotNull(), array_to_vector(parts[0].cast("array<double>")))
        return vector.alias(column.name, metadata=column_field(column, fields).metadata)
    if column.form == "records":
        whole = F.arrays_zip(*parts)
    else:
        whole = parts[0]
    # Costs nothing: it only names the records' fields and allows null elements again.
    return whole.cast(column_type(column, fields)).alias(column.name)


def warn_of_unbounded_batches(spark: SparkSession) -> None:
    """Warn that Spark 3.5 limits a batch only by its rows.

    Past 2 GiB its JVM fails, with no word of the cause.
    """
    rows = int(setting(spark, MAX_RECORDS) or _USUAL_RECORDS)
    if not (_counts_bytes(spark) or 0 < rows <= _ARROW_BYTES // _LARGE_PHOTO_BYTES):
        _warn_once(rows)


def bound_batches(spark: SparkSession) -> None:
    """On Spark 3.5, lower `maxRecordsPerBatch` to 100 unless the user set it."""
    if not _counts_bytes(spark) and setting(spark, MAX_RECORDS) is None:
        spark.conf.set(MAX_RECORDS, "100")


def _counts_bytes(spark: SparkSession) -> bool:
    return is_at_least(spark, 4, 0) or spark.conf.isModifiable(MAX_BYTES)


@functools.cache
def _warn_once(rows: int) -> None:
    logger.warning(
        "This Spark does not limit the bytes that it sends to Python at once. With large texts or "
        "images, lower %s from %d to about 100, or the job may run out of memory.",
        MAX_RECORDS,
        rows,
    )
