"""Scoring a Parquet path: by workers that read it where they can, and else the ordinary way."""

import logging
import pickle
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructField

from sparkml_infer import sessions
from sparkml_infer.errors import (
    DataError,
    FastPathClosed,
    ParamError,
    SchemaError,
    format_names,
    hiding_secrets,
    raising_worker_errors,
    shortened,
)
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.pyspark_internals import unlogged_errors
from sparkml_infer.redaction import without_secrets
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.sessions import is_at_least, setting
from sparkml_infer.spark.destination import Destination
from sparkml_infer.spark.frames import ScoredBatches, as_frame, prepare_job, score_keeping
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.outcomes import Outcome, with_status_columns
from sparkml_infer.spark.parquet.conditions import check_decides_by_file, filtered
from sparkml_infer.spark.parquet.footers import DataFile, Piece, WantedColumns, arrow_field
from sparkml_infer.spark.parquet.read_task import ReadTask
from sparkml_infer.spark.parquet.source import (
    ParquetSource,
    naming_unreadable_files,
    open_parquet_source,
)
from sparkml_infer.spark.parquet.survey import (
    FileListing,
    few_local_files,
    split,
    survey,
    survey_on_driver,
)
from sparkml_infer.spark.parquet.table_files import TableListing
from sparkml_infer.spark.parquet.writing import write_parquet
from sparkml_infer.spark.transport_choice import choose_transport
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.hidden_files import underscored_files
from sparkml_infer.storage.table_logs import LoggedTable, list_input

logger = logging.getLogger(__name__)

#: What Spark takes a row of results to weigh at the least, when it estimates their size.
_ASSUMED_ROW_BYTES = 32

_CHANGE_WHAT_IS_READ = [
    "spark.sql.files.ignoreCorruptFiles",
    "spark.sql.files.ignoreMissingFiles",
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
    with hiding_secrets():
        source = open_path(spark, path, *list_input(spark, path))
        return as_frame(score_path(source, keep, where, request, "transformParquet"))


def score_parquet(
    spark: SparkSession,
    path: str,
    destination: Destination,
    keep: Sequence[str] | None,
    where: str | Column | None,
    user_request: ScoringRequest,
    model_origin: str,
) -> Outcome:
    with hiding_secrets():
        table, files = list_input(spark, path)
        patterns = [spark_path(spark, path).resolved(), *map(unquote, files or ())]
        destination.check_apart(path, patterns)
        destination.check_spares_model(model_origin)
        destination.check_is_free()
        source = open_path(spark, path, table, files)
        scored = score_path(source, keep, where, with_status_columns(user_request), "scoreParquet")
        with naming_unreadable_files(), raising_worker_errors(), destination.committing():
            outcome = write_parquet(scored, user_request, destination)
            destination.check_loses_no_rows(outcome, "parquet", {})
        return outcome


def open_path(
    spark: SparkSession, path: str, table: LoggedTable | None, files: Sequence[str] | None
) -> ParquetSource:
    """Open the path as Spark does, and name the Parquet files there that Spark passes over."""
    source = open_parquet_source(spark, path, table, {})
    if table is None and files:
        in_folders = map(unquote, set(files) - set(source.frame.inputFiles()))
        unread = [*in_folders, *underscored_files(spark, path, files)]
        if unread := [uri for uri in unread if uri.endswith(".parquet")]:
            logger.warning(
                "Spark passes over %d Parquet file(s), such as %s, because a name starts with _ or "
                "a folder is no partition. Rename them, or name their folders with a pattern.",
                len(unread),
                without_secrets(min(unread)),
            )
    return source


def score_path(
    source: ParquetSource,
    keep: Sequence[str] | None,
    where: str | Column | None,
    request: ScoringRequest,
    caller: str,
) -> DataFrame | ScoredBatches:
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
    """Score a source, giving a DataFrame if Spark must read the files.

    `caller` is named in the warning about that.
    """
    frame = filtered(source.frame, where)
    spark = source.frame.sparkSession
    choose_transport(request.transport, spark)  # One that cannot work fails on either route.
    columns = Columns.of(frame)
    if keep is None:
        output_fields = columns.fields
    else:
        output_fields = kept_fields(columns, keep)
    job = prepare_job(spark, request, columns, sends_inputs=False)
    needed = {
        field.name: field for field in [*output_fields, *map(columns.get, job.plan.top_columns)]
    }
    try:
        _check_settings(spark, needed.values())
        slots = sessions.slots(spark)
        with raising_worker_errors():
            wanted, surveyed = _survey(source, where, list(needed.values()), job, slots)
    except DataError:
        raise
    except Exception as error:  # Whatever is wrong with the data, Spark's reader will say.
        why = shortened(error)
        logger.warning("%s takes the ordinary, slower route: %s.", caller, why.rstrip("."))
        return score_keeping(frame, [field.name for field in output_fields], request)
    tasks = split(surveyed, slots, task_bytes(spark)) or [[]]
    marks, score = _read_and_score(
        spark, surveyed, tasks, wanted, [field.name for field in output_fields]
    )
    return ScoredBatches(marks, score, output_fields, job, request)


def kept_fields(columns: Columns, names: Sequence[str]) -> list[StructField]:
    fields = [columns.top_level(name) for name in names]
    if len({field.name for field in fields}) < len(fields):
        raise ParamError(f"keepCols names a column twice: {format_names(names)}. Give each once.")
    return fields


def _survey(
    source: ParquetSource,
    where: str | Column | None,
    fields: Sequence[StructField],
    job: Job,
    slots: int,
) -> tuple[WantedColumns, list[DataFile]]:
    spark = source.frame.sparkSession
    if source.table or source.is_named:
        with unlogged_errors():
            table = TableListing(source, filtered(source.frame, where))
            wanted = _wanted(spark, fields, list(table.partition_names))
            wanted = replace(wanted, iceberg_fields=table.iceberg_fields)
            return wanted, survey(table, wanted, job.shipment, slots)
    if where is None and (few := few_local_files(source.frame)):
        wanted = _wanted(spark, fields, [])
        return wanted, survey_on_driver(few, wanted)
    files = FileListing(spark, source.path)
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
    kept_names: Sequence[str],
) -> tuple[DataFrame, ReadTask]:
    """Return a DataFrame with a row for each task, and what a worker does with such a row."""
    rows = sum(sum(file.group_rows) for file in files)
    size = sum(sum(file.group_bytes) for file in files)
    step = max(rows, size // _ASSUMED_ROW_BYTES) // len(tasks) + 1
    # Spark estimates the result's size from this range. Given only a row for each task, it would
    # take any data set for small enough to broadcast in a join.
    marks = spark.range(len(tasks) * step, numPartitions=len(tasks))
    read = ReadTask(wanted, list(map(pickle.dumps, tasks)), step, kept_names)
    return marks.where(f"id % {step} = 0"), read


def _check_settings(spark: SparkSession, fields: Iterable[StructField]) -> None:
    keys = list(_CHANGE_WHAT_IS_READ)
    # Delta turns this on in every session, but it changes nothing for columns without ids.
    if any('"parquet.field.id"' in field.json() for field in fields):
        keys.append("spark.sql.parquet.fieldId.read.enabled")
    for key in keys:
        if str(setting(spark, key)).lower() == "true":
            raise FastPathClosed(f"{key} is set")


def trusts_other_writers(spark: SparkSession, kind: str) -> bool:
    """Return whether Spark reads other writers' old values of "datetime" or "int96" as they are."""
    mode = setting(spark, f"spark.sql.parquet.{kind}RebaseModeInRead")
    if mode is None:
        return is_at_least(spark, 4, 0)
    return mode.upper() == "CORRECTED"


def task_bytes(spark: SparkSession) -> int:
    chosen = setting(spark, "spark.sql.files.maxPartitionBytes") or ""
    match = re.fullmatch(r"([1-9]\d*)([kmgtp]?)b?", chosen.strip().lower())
    if match:
        return int(match[1]) << 10 * " kmgtp".index(match[2] or " ")
    return _TASK_BYTES
