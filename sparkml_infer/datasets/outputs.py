"""Checking an output, and writing it in one go, so that a failure leaves the earlier one whole."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkml_infer.datasets.flattening import cast_for_format
from sparkml_infer.datasets.places import TABLE, DatasetLocation, is_plain_files
from sparkml_infer.datasets.scoring import Scoring, adding_hint
from sparkml_infer.errors import DataError, ParamError, format_names
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.pyspark_internals import is_connect, unlogged_errors
from sparkml_infer.spark.catalog import (
    TRANSACTIONAL,
    find_table,
    locations_under_view,
    replace_plain_table,
    table_location,
)
from sparkml_infer.spark.destination import Destination
from sparkml_infer.spark.outcomes import (
    REASON,
    Outcome,
    device_text,
    no_rows_error,
)
from sparkml_infer.spark.parquet.route import kept_fields
from sparkml_infer.spark.parquet.writing import write_by_spark, write_parquet
from sparkml_infer.spark.tables.job import SCORED_BY, TableJob
from sparkml_infer.spark.tables.route import (
    counted_in_table,
    device_of_first_rows,
    first_device,
    measured,
    write_scores,
)
from sparkml_infer.spark.tables.target import Target, naming_missing_formats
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


def write(
    scoring: Scoring, output: DatasetLocation, overwrite: bool, partition_by: Sequence[str]
) -> Outcome:
    if is_plain_files(output.format):
        return _write_folder(scoring, output, overwrite, partition_by)
    if partition_by:
        raise ParamError(f"--partition-by is for files and tables, and not for {output.format}.")
    marked = scoring.marked(streams=False)
    results = scoring.result_columns(marked)
    check = partial(_check_is_earlier_output, marked.sparkSession, output, results)
    check()
    if output.format in (TABLE, *TRANSACTIONAL):
        return _write_table(scoring, marked, output, overwrite, check)
    return _score_then_write(scoring, marked, output, overwrite, check)


def _write_folder(
    scoring: Scoring, output: DatasetLocation, overwrite: bool, partition_by: Sequence[str]
) -> Outcome:
    def save(frame: DataFrame, uri: str) -> None:
        names = [field.name for field in kept_fields(Columns.of(frame), partition_by)]
        writer = cast_for_format(frame, output.format).write.options(**output.options)
        writer.save(uri, output.format, partitionBy=names or None)

    scored = scoring.prepared(streams=False)
    user_request = scoring.request
    spark = scoring.data.raw.sparkSession
    destination = Destination(spark, output.location, overwrite, user_request.staging_dir)
    if is_connect(spark):  # Only this check knows where the server's paths and links lead.
        source = scoring.data.place
        destination.check_apart(source.location, list(map(unquote, source.files)))
    with destination.committing():
        if output.format == "parquet" and not (output.options or partition_by):
            outcome = write_parquet(scored, user_request, destination).checked()
        else:
            outcome = write_by_spark(scored, user_request, destination, save).checked()
        destination.check_loses_no_rows(outcome, output.format, output.options)
    return outcome


def _write_table(
    scoring: Scoring,
    marked: DataFrame,
    output: DatasetLocation,
    overwrite: bool,
    check_again: Callable[[], None],
) -> Outcome:
    """Write a table, which changes in one step.

    Nothing is cached, which serverless sessions forbid.
    """
    spark = marked.sparkSession
    frame = scoring.finished(marked)
    device = first_device(marked)
    if device is None:
        _check_loses_no_rows(spark, output, measured(marked).checked())
    check_again()
    if output.format == TABLE:
        _save_by_name(frame, output, overwrite, check_again)
        written = spark.table(output.location)
    else:
        # Where there is no table yet, one that appears during the job must not be replaced.
        _save(frame, output, overwrite and _earlier(spark, output) is not None)
        written = spark.read.load(output.location, output.format)
    count_rows = scoring.count_rows if scoring.request.handle_invalid == "skip" else None
    return _with_example(counted_in_table(marked, written, device, count_rows), marked)


def _with_example(outcome: Outcome, marked: DataFrame) -> Outcome:
    example = None
    if outcome.unscored:
        example = marked.where(F.col(REASON).isNotNull()).select(REASON).first()
    return replace(outcome, reason=example[0] if example else None)


def _save_by_name(
    frame: DataFrame, output: DatasetLocation, overwrite: bool, check_again: Callable[[], None]
) -> None:
    name = output.location
    writer = frame.write.options(**output.options)
    earlier = find_table(frame.sparkSession, name) if overwrite else None
    if earlier is None:
        writer.saveAsTable(name)
    elif earlier.format not in TRANSACTIONAL:
        replace_plain_table(earlier, frame, output.options, check_again)
    elif set(frame.dtypes) == set(frame.sparkSession.table(name).dtypes):
        # It then keeps its partitioning.
        frame.writeTo(name).options(**output.options).overwrite(F.lit(True))
    else:
        writer.saveAsTable(name, earlier.provider, "overwrite", overwriteSchema="true")


def takes_table_job(spark: SparkSession, output: DatasetLocation, has_table_flags: bool) -> bool:
    """Return whether an output is written as `scoreTable` writes it."""
    if output.format not in (TABLE, "delta", "iceberg"):
        return False
    if has_table_flags:
        return True
    earlier = _earlier(spark, output)
    return earlier is not None and SCORED_BY in earlier.columns


def write_table_job(scoring: Scoring, output: DatasetLocation, job: TableJob) -> Outcome:
    spark = scoring.data.raw.sparkSession
    location = output.location
    if output.format != TABLE:
        location = spark_path(spark, location).qualified()
    with naming_missing_formats(spark), adding_hint(scoring.data):
        target = Target(spark, location, output.options)
        if output.format not in (TABLE, target.format):
            raise ParamError(
                f"The output {output} {'is' if target.exists else 'would be'} a {target.format} "
                "table. For a new Iceberg table, give its name and --write-format table."
            )
        source = scoring.as_table_source()
        outcome = write_scores(source, target, replace(job, keep=scoring.kept_names(source.rows)))
        if job.keys:
            return outcome
        return replace(outcome, device=device_text({device_of_first_rows(source)}))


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
        outcome = measured(marked).checked()
        _check_loses_no_rows(marked.sparkSession, output, outcome)
        check_again()
        _save(frame, output, overwrite)
    finally:
        marked.unpersist()
    return outcome
