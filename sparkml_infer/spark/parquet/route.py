"""Scoring a Parquet path: by workers that read it where they can, and else the ordinary way."""

import logging
import pickle
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructField

from sparkml_infer import sessions
from sparkml_infer.errors import (
    FastPathClosed,
    ParamError,
    SchemaError,
    listing,
    raising_worker_errors,
    shortened,
)
from sparkml_infer.inputs.columns import Columns, column
from sparkml_infer.scoring.planner import ScoringRequest
from sparkml_infer.sessions import is_at_least, setting
from sparkml_infer.spark.destination import Destination
from sparkml_infer.spark.frames import ScoredBatches, as_frame, prepare_job, score_frame
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.outcomes import Outcome, marking
from sparkml_infer.spark.parquet.conditions import check_decides_by_file, filtered
from sparkml_infer.spark.parquet.footers import DataFile, Piece, WantedColumns, arrow_field
from sparkml_infer.spark.parquet.read_task import ReadTask
from sparkml_infer.spark.parquet.source import ParquetSource, open_parquet_source
from sparkml_infer.spark.parquet.survey import (
    Listing,
    few_local_files,
    split,
    survey,
    survey_on_driver,
)
from sparkml_infer.spark.parquet.writing import write_parquet
from sparkml_infer.spark.transports import choose_transport
from sparkml_infer.storage.paths import list_files, spark_path
from sparkml_infer.storage.table_logs import find_table

logger = logging.getLogger(__name__)

#: What Spark takes a row of results to weigh at the least, when it estimates their size.
_ASSUMED_ROW_BYTES = 32

_CHANGE_WHAT_IS_READ = [
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
    "spark.sql.parquet.fieldId.read.enabled",
    "spark.sql.parquet.int96TimestampConversion",
]
#: Uncompressed, so about Spark's own 128 MiB of files.
_TASK_BYTES = 256 << 20


def transform_parquet(
    spark: SparkSession,
    path: str,
    keep: Sequence[str] | None,
    where: str | Column | None,
    request: ScoringRequest,
) -> DataFrame:
    files = list_files(spark, path) or []
    return as_frame(_score_path(spark, path, files, keep, where, request, "transformParquet"))


def score_parquet(
    spark: SparkSession,
    path: str,
    destination: Destination,
    keep: Sequence[str] | None,
    where: str | Column | None,
    asked: ScoringRequest,
) -> Outcome:
    files = list_files(spark, path) or []
    destination.check_apart(path, [spark_path(spark, path).resolved(), *map(unquote, files)])
    destination.check_is_free()
    scored = _score_path(spark, path, files, keep, where, marking(asked), "scoreParquet")
    with raising_worker_errors(), destination.committing():
        return write_parquet(scored, asked, destination)


def _score_path(
    spark: SparkSession,
    path: str,
    files: Sequence[str],
    keep: Sequence[str] | None,
    where: str | Column | None,
    request: ScoringRequest,
    caller: str,
) -> DataFrame | ScoredBatches:
    source = open_parquet_source(spark, path, find_table(spark, path, files), {})
    try:
        source.check_can_keep(keep)
        return score_source(source, keep, where, request, caller)
    except SchemaError as error:
        raise SchemaError(f"{error} {source.hint}".strip()) from None


def score_source(
    source: ParquetSource,
    keep: Sequence[str] | None,
    where: str | Column | None,
    request: ScoringRequest,
    caller: str,
) -> DataFrame | ScoredBatches:
    """A DataFrame if Spark must read the files. `caller` is named in the warning about that."""
    frame, spark = filtered(source.frame, where), source.frame.sparkSession
    choose_transport(request.transport, spark)  # One that cannot work fails on either route.
    columns = Columns.of(frame)
    kept = columns.fields if keep is None else kept_fields(columns, keep)
    job = prepare_job(spark, request, columns, sends_inputs=False)
    needed = {field.name: field for field in [*kept, *map(columns.get, job.plan.top_columns)]}
    try:
        if source.table:
            raise FastPathClosed(f"the log of {source.table} says which files count")
        check_settings(spark)
        slots = sessions.slots(spark)
        wanted, surveyed = _survey(source, where, list(needed.values()), job, slots)
    except Exception as error:  # Whatever is wrong with the data, Spark's reader will say.
        why = str(error) if isinstance(error, FastPathClosed) else shortened(error)
        logger.warning("%s takes the ordinary, slower route: %s.", caller, why.rstrip("."))
        scored = score_frame(frame, request)
        names = [field.name for field in kept] + scored.columns[len(columns.fields) :]
        return scored.select(*map(column, names))
    tasks = split(surveyed, slots, task_bytes(spark)) or [[]]
    marks, score = _read_and_score(spark, surveyed, tasks, wanted, [field.name for field in kept])
    return ScoredBatches(marks, score, kept, job, request)


def kept_fields(columns: Columns, names: Sequence[str]) -> list[StructField]:
    fields = [columns.top_level(name) for name in names]
    if len({field.name for field in fields}) < len(fields):
        raise ParamError(f"keepCols names a column twice: {listing(names)}. Give each once.")
    return fields


def _survey(
    source: ParquetSource,
    where: str | Column | None,
    fields: Sequence[StructField],
    job: Job,
    slots: int,
) -> tuple[WantedColumns, list[DataFile]]:
    spark = source.frame.sparkSession
    if where is None and (few := few_local_files(source.frame)):
        wanted = _wanted(spark, fields, [])
        return wanted, survey_on_driver(few, wanted)
    files = Listing(spark, source.path)
    if where is not None:
        check_decides_by_file(source.frame, where, files.partitions)
        files.keep_only(where)
    wanted = _wanted(spark, fields, files.partitions.names)
    return wanted, survey(files, wanted, job.shipment, slots)


def _wanted(
    spark: SparkSession, fields: Iterable[StructField], partitions: list[str]
) -> WantedColumns:
    converted = list(map(arrow_field, fields))
    return WantedColumns(
        stored=pa.schema([field for field in converted if field.name not in partitions]),
        partitions=pa.schema([field for field in converted if field.name in partitions]),
        trusts_dates=trusts_other_writers(spark, "datetime"),
        trusts_int96=trusts_other_writers(spark, "int96"),
    )


def _read_and_score(
    spark: SparkSession,
    files: Sequence[DataFile],
    tasks: Sequence[Sequence[Piece]],
    wanted: WantedColumns,
    kept: Sequence[str],
) -> tuple[DataFrame, ReadTask]:
    """A row for each task, and what a worker does with those."""
    rows = sum(sum(file.group_rows) for file in files)
    size = sum(sum(file.group_bytes) for file in files)
    step = max(rows, size // _ASSUMED_ROW_BYTES) // len(tasks) + 1
    # Spark estimates the result's size from this range. Given only a row for each task, it would
    # take any data set for small enough to broadcast in a join.
    marks = spark.range(len(tasks) * step, numPartitions=len(tasks))
    read = ReadTask(wanted, list(map(pickle.dumps, tasks)), step, kept)
    return marks.where(f"id % {step} = 0"), read


def check_settings(spark: SparkSession) -> None:
    for key in _CHANGE_WHAT_IS_READ:
        if str(setting(spark, key)).lower() == "true":
            raise FastPathClosed(f"{key} is set")


def trusts_other_writers(spark: SparkSession, kind: str) -> bool:
    """Whether Spark reads their old values as they are. `kind` is "datetime" or "int96"."""
    mode = setting(spark, f"spark.sql.parquet.{kind}RebaseModeInRead")
    return is_at_least(spark, 4, 0) if mode is None else mode.upper() == "CORRECTED"


def task_bytes(spark: SparkSession) -> int:
    chosen = setting(spark, "spark.sql.files.maxPartitionBytes") or ""
    found = re.fullmatch(r"([1-9]\d*)([kmgtp]?)b?", chosen.strip().lower())
    return int(found[1]) << 10 * " kmgtp".index(found[2] or " ") if found else _TASK_BYTES
