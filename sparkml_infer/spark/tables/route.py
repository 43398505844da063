"""Scoring a table into a table: all of it, the rows of one condition, or what has changed."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StructType

from sparkml_infer.errors import (
    DataError,
    FastPathClosed,
    ParamError,
    SchemaError,
    hiding_secrets,
    raising_worker_errors,
)
from sparkml_infer.inputs.columns import Columns, column
from sparkml_infer.redaction import without_secrets
from sparkml_infer.spark.catalog import find_table, is_path, locations_under_view
from sparkml_infer.spark.frames import as_frame, score_keeping
from sparkml_infer.spark.outcomes import (
    DEVICE,
    REASON,
    Outcome,
    device_text,
    measures,
    no_rows_error,
    with_status_columns,
)
from sparkml_infer.spark.parquet.conditions import check_decides_by_file, filtered
from sparkml_infer.spark.parquet.route import kept_fields, open_path, score_path
from sparkml_infer.spark.parquet.source import ParquetSource, naming_unreadable_files
from sparkml_infer.spark.tables.incremental import IncrementalRun
from sparkml_infer.spark.tables.job import SCORED_BY, SCORED_HASH, TableJob, TableSource
from sparkml_infer.spark.tables.target import Target, naming_missing_formats
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.table_logs import list_input
from sparkml_infer.storage.uris import overlaps

_FIRST_ROWS = 8


def open_table(spark: SparkSession, location: str) -> ParquetSource:
    """Open a table by its name or path, or a folder of Parquet files."""
    with hiding_secrets(), naming_missing_formats(spark):
        if is_path(location):
            table, files = list_input(spark, location)
            if files is not None:
                return open_path(spark, location, table, files)
        elif spark.catalog.tableExists(location):
            return ParquetSource(location, spark.table(location), is_named=True)
        raise DataError(
            f"The source {location} does not exist. It is taken for a path if it has a slash, and "
            "otherwise for a name in the catalog."
        )


def score_table(source: ParquetSource, location: str, job: TableJob) -> Outcome:
    spark = source.frame.sparkSession
    request = with_status_columns(job.request)
    with hiding_secrets(), naming_missing_formats(spark):
        target = Target(spark, location, {})
        if overlaps(target.uri, _read_locations(source)):
            raise ParamError(
                f"The target {target} overlaps the source {without_secrets(source.path)}. Choose "
                "another."
            )
        source.check_can_keep(job.keep)
        rows = filtered(source.frame, job.where)
        scorable = TableSource(
            rows,
            Columns.of(rows),
            lambda kept: as_frame(score_path(source, kept, job.where, request, "scoreTable")),
            functools.partial(score_keeping, request=request),
        )
        return write_scores(scorable, target, job)


def write_scores(source: TableSource, target: Target, job: TableJob) -> Outcome:
    """Check a job against its target, and run it."""
    columns = Columns.of(source.rows)
    keys = [field.name for field in kept_fields(columns, job.keys)]
    kept = source.rows.columns
    if job.keep is not None:
        kept = [field.name for field in kept_fields(columns, job.keep)]
        kept = [name for name in keys if name not in kept] + kept
    kept_columns = columns.retyped(kept_fields(columns, kept))
    if taken := [name for name in (SCORED_BY, SCORED_HASH) if name in kept_columns]:
        raise SchemaError(f"The target gets a column {taken[0]!r}. Leave it out of keepCols.")
    for name in job.partition_by:
        if name in columns and name not in kept_columns:
            raise ParamError(f"partitionBy names the column {name!r}. Add it to keepCols.")
    with naming_unreadable_files(), raising_worker_errors():
        if keys:
            target.check_can_merge("keyCols")
            return IncrementalRun(source, target, replace(job, keys=keys), kept).run()
        if target.exists and not job.overwrite:
            raise ParamError(
                f"The target {target} already exists. Pass overwrite=True to replace its rows, or "
                "keyCols to bring it up to date. The flags are --overwrite and --key-cols."
            )
        replaced = job.where if job.overwrite else None
        if replaced is not None:
            _check_holds_in_target(source.rows, replaced, StructType(kept_columns.fields))
        return _write_at_once(source, target, job, kept, replaced)


def _read_locations(source: ParquetSource) -> list[str]:
    spark = source.frame.sparkSession
    if not source.is_named:
        return [spark_path(spark, source.path).qualified()]
    table = find_table(spark, source.path)
    if table and table.location:
        return [table.location]
    return [*map(unquote, source.frame.inputFiles()), *locations_under_view(spark, source.path)]


def _check_holds_in_target(rows: DataFrame, where: str | Column, kept: StructType) -> None:
    try:
        check_decides_by_file(rows, where, kept)
    except FastPathClosed:
        raise ParamError(
            "With overwrite, where also chooses the target's rows to replace. So it may name only "
            "columns of keepCols, and nothing that changes by itself, such as rand()."
        ) from None


def _write_at_once(
    source: TableSource,
    target: Target,
    job: TableJob,
    kept: Sequence[str],
    replaced: str | Column | None,
) -> Outcome:
    if target.exists:
        target.check_can_replace()
        if replaced is not None:
            target.check_can_merge("overwrite with where")
    marked = source.score_all(kept)
    frame = job.finished(marked)
    partition_by = [field.name for field in kept_fields(Columns.of(frame), job.partition_by)]
    target.check_takes(frame, partition_by)
    if target.exists and device_of_first_rows(source) is None:
        has_rows = not filtered(target.rows(), replaced).isEmpty()
        if has_rows and first_device(marked) is None:
            raise no_rows_error(target, measured(marked))
    if target.exists:
        target.replace(frame, replaced)
    else:
        target.create(frame, partition_by, replaced)
    written = filtered(target.rows(), replaced)
    count_rows = source.rows.count if job.request.handle_invalid == "skip" else None
    return counted_in_table(marked, written, None, count_rows)


def device_of_first_rows(source: TableSource) -> int | None:
    """Score a few rows. Ending a whole job early would make PySpark's workers print tracebacks."""
    return first_device(source.score_some(source.rows.limit(_FIRST_ROWS), []))


def first_device(marked: DataFrame) -> int | None:
    """Return the device of the first row that gets a result, or None if none does."""
    first = marked.where(F.col(REASON).isNull()).select(DEVICE).first()
    return None if first is None else int(first[0])


def measured(marked: DataFrame) -> Outcome:
    return Outcome.of(row.asDict() for row in marked.agg(*measures()).collect())


def counted_in_table(
    marked: DataFrame, written: DataFrame, device: int | None, count_rows: Callable[[], int] | None
) -> Outcome:
    """Count a job's rows where it wrote them, since table formats report no observed metrics.

    `count_rows` counts the input, for a job that skips the rows without a result.
    """
    # A row has all of its results or none.
    result = [name for name in marked.columns if name not in (REASON, DEVICE)][-1]
    ((rows, scored),) = written.agg(F.count("*"), F.count(column(result))).collect()
    if count_rows is not None:
        rows = count_rows()
    return Outcome(scored, rows - scored, None, device_text({device}))
