"""Checking an output, and writing it in one go, so that a failure leaves the earlier one whole."""

import logging
import os
import posixpath
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import unquote

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from sparkml_infer.datasets.flattening import fitted
from sparkml_infer.datasets.places import TABLE, TRANSACTIONAL, Place, is_plain_files
from sparkml_infer.datasets.scoring import DEVICE, REASON, Outcome, Scoring, device_text, measures
from sparkml_infer.datasets.tables import find_table, table_location, write_table
from sparkml_infer.errors import DataError, Obstacle, ParamError
from sparkml_infer.inputs.columns import column
from sparkml_infer.spark.frames import ScoredBatches
from sparkml_infer.spark.parquet.commit import write_parquet
from sparkml_infer.storage.paths import spark_path
from sparkml_infer.storage.uris import Uri

logger = logging.getLogger(__name__)


def check_apart(
    spark: SparkSession, source: Place, output: Place, checkpoint: str | None, files: Iterable[str]
) -> None:
    """`files` are those that the input is known to read, which a view's name does not show."""
    own, target = (_uri(spark, place) for place in (source, output))
    read = [*filter(None, [own]), *map(unquote, files)]
    is_same_table = output.format == TABLE and output.location.lower() == source.location.lower()
    if is_same_table or _overlaps(target, read):
        raise ParamError(f"The output {output} overlaps the input {source}. Choose another.")
    if checkpoint and _overlaps(
        spark_path(spark, checkpoint).qualified(), [*read, *filter(None, [target])]
    ):
        raise ParamError("The checkpoint overlaps the input or the output. Choose another.")


def check_spares_model(spark: SparkSession, output: Place, model: str) -> None:
    is_local = Uri.parse(model) is None
    if is_local and _overlaps(
        _uri(spark, output), [f"file:{Path(model).expanduser().resolve()}"], inside=False
    ):
        raise ParamError(f"The output {output} holds the model. Choose another.")


def _uri(spark: SparkSession, place: Place) -> str | None:
    if place.format == TABLE:
        return table_location(spark, place.location)
    return spark_path(spark, place.location).qualified()


def _overlaps(written: str | None, patterns: Iterable[str], *, inside: bool = True) -> bool:
    """Whether `written` holds what a pattern matches, or lies `inside` that."""
    if written is None:
        return False
    own = _parts(written)
    return any(
        (inside or len(own) <= len(other))
        and all(a == b or fnmatchcase(a, b) for a, b in zip(own, other, strict=False))
        for other in map(_parts, patterns)
    )


def _parts(location: str) -> list[str]:
    """In lower case, since some file systems ignore it."""
    uri = Uri.parse(location.replace("?", "*"))
    path = uri.path if uri else location
    if uri and uri.scheme == "file":
        path = os.path.realpath(path)
    host = (uri and uri.host) or ""
    return [host.lower(), *posixpath.normpath(path or "/").lower().rstrip("/").split("/")]


def exists(spark: SparkSession, output: Place) -> bool:
    if output.format == TABLE:
        return spark.catalog.tableExists(output.location)
    return spark_path(spark, output.location).exists()


def check_writable(spark: SparkSession, output: Place, overwrite: bool) -> None:
    """Before the job, which may take hours."""
    if not exists(spark, output):
        return
    if not overwrite:
        raise ParamError(f"The output {output} already exists. Add --overwrite to replace it.")
    if output.format == TABLE and getattr(find_table(spark, output.location), "is_view", False):
        raise ParamError(f"The output {output} is a view. Choose another.")
    if is_plain_files(output.format) and not spark_path(spark, output.location).can_rename:
        raise ParamError(
            f"Spark Connect cannot rename files, so it cannot replace {output} safely. Write to a "
            "new folder, or to a table."
        )


def write(scoring: Scoring, output: Place, overwrite: bool) -> Outcome:
    if is_plain_files(output.format):
        return _swap_folder(scoring, output, overwrite)
    write_as_fits = _write_table if output.format in (TABLE, *TRANSACTIONAL) else _score_then_write
    return write_as_fits(scoring, scoring.marked(streams=False), output, overwrite)


def _swap_folder(scoring: Scoring, output: Place, overwrite: bool) -> Outcome:
    prepared = scoring.prepared(streams=False)
    target = spark_path(scoring.data.raw.sparkSession, output.location)
    try:
        with target.replacement(overwrite=overwrite) as path:
            return _write_folder(scoring, prepared, replace(output, location=path)).checked()
    except OSError as error:
        raise DataError(f"Cannot write the output {output}: {error}.") from None


def _write_folder(scoring: Scoring, prepared: DataFrame | ScoredBatches, folder: Place) -> Outcome:
    if isinstance(prepared, ScoredBatches) and folder.format == "parquet" and not folder.options:
        try:
            return Outcome.of(write_parquet(prepared, scoring.request, folder.location))
        except Obstacle as obstacle:
            logger.info("Spark writes the output, which is slower: %s.", obstacle)
    marked = prepared.frame() if isinstance(prepared, ScoredBatches) else prepared
    observation = Observation()
    frame = fitted(scoring.finished(marked.observe(observation, *measures())), folder.format)
    frame.write.options(**folder.options).save(folder.location, folder.format)
    return Outcome.of([observation.get])


def _write_table(scoring: Scoring, marked: DataFrame, output: Place, overwrite: bool) -> Outcome:
    """A table changes in one step, so nothing is cached, which serverless sessions forbid.

    Delta, Iceberg and Hudi report no observed metrics, so the rows are counted in the table.
    """
    spark, is_scored = marked.sparkSession, F.col(REASON).isNull()
    frame, first = scoring.finished(marked), marked.where(is_scored).select(DEVICE).first()
    if first is None:
        Outcome.of(row.asDict() for row in marked.agg(*measures()).collect()).checked()
    if output.format == TABLE:
        write_table(frame, output.location, output.options, overwrite)
        written = spark.table(output.location)
    else:
        _save(frame, output, overwrite)
        written = spark.read.load(output.location, output.format)
    # A row has all of its results or none.
    ((rows, scored),) = written.agg(F.count("*"), F.count(column(marked.columns[-3]))).collect()
    if scoring.request.handle_invalid == "skip":
        rows = scoring.count_rows()
    example = marked.where(~is_scored).select(REASON).first() if rows > scored else None
    devices = {first[0]} if first else set()
    return Outcome(scored, rows - scored, example[0] if example else None, device_text(devices))


def _save(frame: DataFrame, output: Place, overwrite: bool) -> None:
    mode = "overwrite" if overwrite else "error"
    frame.write.options(**output.options).save(output.location, output.format, mode)


def _score_then_write(
    scoring: Scoring, marked: DataFrame, output: Place, overwrite: bool
) -> Outcome:
    """Only the format knows how to undo a write, so none starts before every row is scored."""
    frame = scoring.finished(marked.persist())
    try:
        outcome = Outcome.of(row.asDict() for row in marked.agg(*measures()).collect()).checked()
        _save(frame, output, overwrite)
    finally:
        marked.unpersist()
    return outcome
