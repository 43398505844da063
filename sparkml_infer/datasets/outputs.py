"""Checking an output, and writing it in one go, so that a failure leaves the earlier one whole."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_infer.datasets.flattening import cast_for_format
from sparkml_infer.datasets.places import TABLE, TRANSACTIONAL, DatasetLocation, is_plain_files
from sparkml_infer.datasets.scoring import Scoring
from sparkml_infer.datasets.tables import (
    find_table,
    locations_under_view,
    table_location,
    write_table,
)
from sparkml_infer.errors import DataError, ParamError, format_names
from sparkml_infer.inputs.columns import column
from sparkml_infer.pyspark_internals import is_connect, unlogged_errors
from sparkml_infer.spark.destination import Destination
from sparkml_infer.spark.outcomes import (
    DEVICE,
    REASON,
    Outcome,
    device_text,
    measures,
    no_rows_error,
)
from sparkml_infer.spark.parquet.writing import write_by_spark, write_parquet
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import (
    RESULTS,
    STREAM,
    NotReplaceable,
    OutputKind,
    check_may_write,
    check_outside_tables,
    table_noun,
)
from sparkml_infer.storage.table_logs import read_table, table_at
from sparkml_infer.storage.uris import Uri, overlaps


def check_apart(
    spark: SparkSession,
    source: DatasetLocation,
    output: DatasetLocation,
    checkpoint: str | None,
    files: Iterable[str],
) -> None:
    """Refuse an output or a checkpoint that overlaps the input.

    `files` are those that the input is known to read, which a view's name does not show.
    """
    source_uri, target = (_uri(spark, place) for place in (source, output))
    read = [*filter(None, [source_uri]), *map(unquote, files)]
    if source.format == TABLE:
        read += locations_under_view(spark, source.location)
    is_same_table = output.format == TABLE and output.location.lower() == source.location.lower()
    if is_same_table or overlaps(target, read):
        raise ParamError(f"The output {output} overlaps the input {source}. Choose another.")
    if checkpoint and overlaps(
        spark_path(spark, checkpoint).qualified(), [*read, *filter(None, [target])]
    ):
        raise ParamError("The checkpoint overlaps the input or the output. Choose another.")


def _uri(spark: SparkSession, place: DatasetLocation) -> str | None:
    if place.format == TABLE:
        return table_location(spark, place.location)
    path = spark_path(spark, place.location)
    uri = Uri.parse(place.location)
    if uri and not path.has_connector():
        return str(uri)
    return path.qualified()


def exists(spark: SparkSession, output: DatasetLocation) -> bool:
    if output.format == TABLE:
        return spark.catalog.tableExists(output.location)
    return spark_path(spark, output.location).exists()


def with_format_of_table(spark: SparkSession, output: DatasetLocation) -> DatasetLocation:
    """Return the output with the format of the table that lies there, if Spark can read it."""
    table = table_at(spark, output.location)
    if table is None or table.format == STREAM:
        return output
    try:
        read_table(spark, table, {})
    except DataError:  # The output is then refused, as any folder of other things is.
        return output
    return replace(output, format=table.format)


def check_writable(
    spark: SparkSession,
    output: DatasetLocation,
    overwrite: bool,
    model: str,
    staging_dir: str | None,
) -> None:
    """Refuse what shows before the job, which may take hours."""
    if is_plain_files(output.format):
        destination = Destination(spark, output.location, overwrite, staging_dir)
        destination.check_spares_model(model)
        destination.check_is_free()
        return
    if not overwrite and exists(spark, output):
        raise ParamError(f"The output {output} already exists. Add --overwrite to replace it.")
    if output.format != TABLE:
        check_path(spark, output)
    elif getattr(find_table(spark, output.location), "is_view", False):
        raise ParamError(f"The output {output} is a view. Choose another.")


def check_path(spark: SparkSession, output: DatasetLocation) -> None:
    """Refuse a path at which a format's own writer could delete or hide other things."""
    path = spark_path(spark, output.location)
    table = table_at(spark, output.location)
    kind = RESULTS
    if output.format in TRANSACTIONAL:
        kind = OutputKind(f"a {table_noun(output.format)}", content="")
    try:
        # A format that writes a single file shows its earlier output by reading it.
        is_own_file = path.exists() and path.entries() is None and _earlier(spark, output)
        if is_own_file or (table and table.format == output.format):
            check_outside_tables(path)
        else:
            check_may_write(path, kind, overwrite=True)
    except NotReplaceable as error:
        raise ParamError(f"The output {output} {error}") from None


def _earlier(spark: SparkSession, output: DatasetLocation) -> DataFrame | None:
    """Return the rows that the output holds now, or None if its format finds none there."""
    if output.format == TABLE:
        if not exists(spark, output):
            return None
        return spark.table(output.location)
    try:
        with unlogged_errors():
            rows = spark.read.options(**output.options).load(output.location, output.format)
            _ = rows.schema  # Spark Connect reads nothing until it is asked.
        return rows
    except Exception:  # Each format has its own error for a missing output.
        return None


def _check_is_earlier_output(
    spark: SparkSession, output: DatasetLocation, results: Sequence[str]
) -> None:
    if output.format != TABLE:
        check_path(spark, output)
    earlier = _earlier(spark, output)
    if earlier is None:
        return
    present = {name.lower() for name in earlier.columns}
    if missing := [name for name in results if name.lower() not in present]:
        raise ParamError(
            f"The output {output} lacks the result column(s) {format_names(missing)}, so it is not "
            "an earlier output of this job. Nothing was changed. Choose another, or drop it "
            "yourself."
        )


def _check_loses_no_rows(spark: SparkSession, output: DatasetLocation, outcome: Outcome) -> None:
    earlier = None
    if not outcome.scored:
        earlier = _earlier(spark, output)
    if earlier is not None and not earlier.isEmpty():
        raise no_rows_error(output, outcome)


def write(scoring: Scoring, output: DatasetLocation, overwrite: bool) -> Outcome:
    if is_plain_files(output.format):
        return _write_folder(scoring, output, overwrite)
    marked = scoring.marked(streams=False)
    results = scoring.result_columns(marked)
    check = partial(_check_is_earlier_output, marked.sparkSession, output, results)
    check()
    if output.format in (TABLE, *TRANSACTIONAL):
        return _write_table(scoring, marked, results, output, overwrite, check)
    return _score_then_write(scoring, marked, output, overwrite, check)


def _write_folder(scoring: Scoring, output: DatasetLocation, overwrite: bool) -> Outcome:
    def save(frame: DataFrame, uri: str) -> None:
        cast_for_format(frame, output.format).write.options(**output.options).save(
            uri, output.format
        )

    scored = scoring.prepared(streams=False)
    user_request = scoring.request
    spark = scoring.data.raw.sparkSession
    destination = Destination(spark, output.location, overwrite, user_request.staging_dir)
    if is_connect(spark):  # Only this check knows where the server's paths and links lead.
        source = scoring.data.place
        destination.check_apart(source.location, list(map(unquote, source.files)))
    with destination.committing():
        if output.format == "parquet" and not output.options:
            outcome = write_parquet(scored, user_request, destination).checked()
        else:
            outcome = write_by_spark(scored, user_request, destination, save).checked()
        destination.check_loses_no_rows(outcome, output.format, output.options)
    return outcome


def _write_table(
    scoring: Scoring,
    marked: DataFrame,
    results: Sequence[str],
    output: DatasetLocation,
    overwrite: bool,
    check_again: Callable[[], None],
) -> Outcome:
    """Write a table, which changes in one step.

    Nothing is cached, which serverless sessions forbid.

    Delta, Iceberg and Hudi report no observed metrics, so the rows are counted in the table.
    """
    spark = marked.sparkSession
    is_scored = F.col(REASON).isNull()
    frame = scoring.finished(marked)
    first = marked.where(is_scored).select(DEVICE).first()
    if first is None:
        _check_loses_no_rows(spark, output, _measured(marked))
    check_again()
    if output.format == TABLE:
        write_table(frame, output.location, output.options, overwrite, check_again)
        written = spark.table(output.location)
    else:
        # Where there is no table yet, one that appears during the job must not be replaced.
        _save(frame, output, overwrite and _earlier(spark, output) is not None)
        written = spark.read.load(output.location, output.format)
    # A row has all of its results or none.
    ((rows, scored),) = written.agg(F.count("*"), F.count(column(results[-1]))).collect()
    if scoring.request.handle_invalid == "skip":
        rows = scoring.count_rows()
    example = None
    if rows > scored:
        example = marked.where(~is_scored).select(REASON).first()
    devices = {first[0]} if first else set()
    return Outcome(scored, rows - scored, example[0] if example else None, device_text(devices))


def _measured(marked: DataFrame) -> Outcome:
    return Outcome.of(row.asDict() for row in marked.agg(*measures()).collect()).checked()


def _save(frame: DataFrame, output: DatasetLocation, overwrite: bool) -> None:
    mode = "overwrite" if overwrite else "error"
    frame.write.options(**output.options).save(output.location, output.format, mode)


def _score_then_write(
    scoring: Scoring,
    marked: DataFrame,
    output: DatasetLocation,
    overwrite: bool,
    check_again: Callable[[], None],
) -> Outcome:
    """Score every row before the write starts, since only the format knows how to undo one."""
    frame = scoring.finished(marked.persist())
    try:
        outcome = _measured(marked)
        _check_loses_no_rows(marked.sparkSession, output, outcome)
        check_again()
        _save(frame, output, overwrite)
    finally:
        marked.unpersist()
    return outcome
