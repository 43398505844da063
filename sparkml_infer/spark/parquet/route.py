"""Scoring a Parquet path: by workers that read it where they can, and else the ordinary way."""

import logging
import pickle
from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructField, StructType

from sparkml_infer.errors import ParamError, SchemaError, listing
from sparkml_infer.spark import sessions
from sparkml_infer.spark.failures import shortened
from sparkml_infer.spark.frames import finish, result_type, score_frame
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.listing import list_files
from sparkml_infer.spark.names import Columns, column, scratch_name
from sparkml_infer.spark.parquet import settings
from sparkml_infer.spark.parquet.arrow_types import arrow_field
from sparkml_infer.spark.parquet.layout import DataFile, Obstacle, Wanted
from sparkml_infer.spark.parquet.reading import PieceReader
from sparkml_infer.spark.parquet.source import ParquetSource, open_parquet_source
from sparkml_infer.spark.parquet.splits import split
from sparkml_infer.spark.parquet.survey import Listing, survey
from sparkml_infer.spark.planning import make_plan
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.spark.table_logs import find_table
from sparkml_infer.spark.transports import choose_transport
from sparkml_infer.spark.worker import TaskScorer

logger = logging.getLogger(__name__)

#: What Spark takes a row of results to weigh at the least, when it estimates their size.
_ASSUMED_ROW_BYTES = 32


def score_parquet(
    spark: SparkSession, path: str, keep: Sequence[str] | None, request: ScoringRequest
) -> DataFrame:
    table = find_table(spark, path, list_files(spark, path) or [])
    source = open_parquet_source(spark, path, table, {})
    try:
        source.check_can_keep(keep)
        return score_source(source, keep, request)
    except SchemaError as error:
        raise SchemaError(f"{error} {source.doubt}".strip()) from None


def score_source(
    source: ParquetSource, keep: Sequence[str] | None, request: ScoringRequest
) -> DataFrame:
    frame, spark = source.frame, source.frame.sparkSession
    choose_transport(request.transport, spark)  # One that cannot work fails on either route.
    columns = Columns.of(frame)
    kept = columns.fields if keep is None else kept_fields(columns, keep)
    job = Job.shipped(make_plan(request, columns), spark, request.staging_dir)
    needed = {field.name: field for field in [*kept, *map(columns.get, job.plan.columns)]}
    try:
        if source.table:
            raise Obstacle(f"the log of {source.table} says which files count")
        settings.check_settings(spark)
        files, slots = Listing(spark, source.path), sessions.slots(spark)
        wanted = _wanted(spark, needed.values(), files.partition_names)
        surveyed = survey(files, wanted, job.shipment, slots)
    except Exception as error:  # Whatever is wrong with the data, Spark's reader will say.
        why = str(error) if isinstance(error, Obstacle) else shortened(error)
        logger.warning("transformParquet takes the ordinary, slower route: %s.", why.rstrip("."))
        scored = score_frame(frame, request)
        names = [field.name for field in kept] + scored.columns[len(columns.fields) :]
        return scored.select(*map(column, names))
    name = scratch_name()
    schema = StructType([*kept, StructField(name, result_type(job.plan))])
    return finish(_read_and_score(spark, surveyed, slots, wanted, job, schema), name, job, request)


def kept_fields(columns: Columns, names: Sequence[str]) -> list[StructField]:
    fields = [columns.get(name) for name in names]
    if len({field.name for field in fields}) < len(fields):
        raise ParamError(f"keepCols names a column twice: {listing(names)}. Give each once.")
    return fields


def _wanted(spark: SparkSession, fields: Iterable[StructField], partitions: list[str]) -> Wanted:
    converted = list(map(arrow_field, fields))
    return Wanted(
        stored=pa.schema([field for field in converted if field.name not in partitions]),
        partitions=pa.schema([field for field in converted if field.name in partitions]),
        trusts_dates=settings.trusts_other_writers(spark, "datetime"),
        trusts_int96=settings.trusts_other_writers(spark, "int96"),
    )


def _read_and_score(
    spark: SparkSession,
    files: Sequence[DataFile],
    slots: int,
    wanted: Wanted,
    job: Job,
    schema: StructType,
) -> DataFrame:
    """`schema` holds the kept columns, and then the results as one struct."""
    # Pickled apart, so that a task builds the objects of its own pieces only.
    tasks = [pickle.dumps(pieces) for pieces in split(files, slots, settings.task_bytes(spark))]
    rows = sum(sum(file.group_rows) for file in files)
    size = sum(sum(file.group_bytes) for file in files)
    step = max(rows, size // _ASSUMED_ROW_BYTES) // max(len(tasks), 1) + 1
    names, inputs = schema.names, job.plan.columns

    @job.on_worker
    def score(scorer: TaskScorer, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        numbers = [mark // step for batch in batches for mark in batch[0].to_pylist()]
        pieces = (piece for number in numbers for piece in pickle.loads(tasks[number]))
        for batch in PieceReader(wanted).read(pieces):
            kept = [batch.column(name) for name in names[:-1]]
            yield from scorer.score_beside(kept, [batch.column(name) for name in inputs], names)

    def score_parquet(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return score(batches)

    # Spark estimates the result's size from this range. Given only a row for each task, it would
    # take any data set for small enough to broadcast in a join.
    marks = spark.range(len(tasks) * step, numPartitions=max(len(tasks), 1))
    return marks.where(f"id % {step} = 0").mapInArrow(score_parquet, schema)
