"""Writing results in commits, as a stream that ends, so that a killed job can go on."""

import posixpath
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from pyspark.sql import SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from sparkml_infer.datasets.checkpoint import Checkpoint
from sparkml_infer.datasets.flattening import fitted
from sparkml_infer.datasets.outcome import Outcome, measures
from sparkml_infer.datasets.places import TABLE, Place
from sparkml_infer.datasets.scoring import Scoring
from sparkml_infer.datasets.tables import find_table, table_location
from sparkml_infer.datasets.writing import exists
from sparkml_infer.errors import ParamError
from sparkml_infer.spark.listing import list_files, literal
from sparkml_infer.spark.sessions import observed
from sparkml_infer.spark.storage import spark_path

_MEASURES = "sparkml_infer"
_POLL_SECONDS = 1


def write_resumably(
    scoring: Scoring, output: Place, location: str, settings: Mapping[str, Any]
) -> Outcome:
    """`settings` are those that decide the results. The outcome is that of this run's rows."""
    spark, source = scoring.data.raw.sparkSession, scoring.data.place
    whole_name = _whole_name(spark, output)
    if output.format != TABLE and literal(whole_name) != whole_name:
        # Spark would take it for a pattern, and so miss the log of the files that count.
        raise ParamError(f"With a checkpoint, the path {whole_name} cannot hold any of []{{}}*?\\.")
    marked = scoring.marked(streams=True).observe(_MEASURES, *measures())
    frame = fitted(scoring.finished(marked), output.format)
    job = {
        "input": [_whole_name(spark, source), source.format],
        "output": [whole_name, output.format],
        "columns": frame.schema.simpleString(),
        **settings,
    }
    checkpoint = Checkpoint(spark, location)
    resumes, has_output = checkpoint.resumes(job), exists(spark, output)
    if has_output and not resumes:
        raise ParamError(
            f"The output {output} already exists, and a job with a new checkpoint cannot keep it "
            "whole until the end. Choose another, or remove it."
        )
    if checkpoint.has_commits() and not has_output:
        raise ParamError(
            f"The checkpoint {location} has finished rows, but the output {output} is gone. "
            "Restore it, or remove the checkpoint to start again."
        )
    if not resumes:
        checkpoint.start(job)

    writer = frame.writeStream.options(**output.options, checkpointLocation=checkpoint.uri)
    writer = writer.trigger(availableNow=True)
    if output.format == TABLE:
        outcome = _await(writer.toTable(output.location))
        folder = table_location(spark, output.location)
    else:
        folder = spark_path(spark, output.location).qualified()
        outcome = _await(writer.start(folder, output.format))
    if folder:
        _remove_uncommitted(spark, folder)
    if outcome.is_failure and not has_output:  # Or a second try would find it done, and succeed.
        _delete(spark, output)
        spark_path(spark, location).delete()
    return outcome.checked()


def _delete(spark: SparkSession, output: Place) -> None:
    if output.format != TABLE:
        spark_path(spark, output.location).delete()
    elif table := find_table(spark, output.location):
        spark.sql(f"DROP TABLE {table.name}")


def _whole_name(spark: SparkSession, place: Place) -> str:
    if place.format == TABLE:
        return place.location.lower()
    return spark_path(spark, str(place)).qualified().rstrip("/")


def _await(query: StreamingQuery) -> Outcome:
    measured: dict[int, Mapping[str, Any]] = {}
    try:
        is_done = False
        while not is_done:  # Spark remembers only the latest batches.
            is_done = bool(query.awaitTermination(_POLL_SECONDS))
            measured |= observed(query, _MEASURES)
    finally:
        query.stop()
    return Outcome.of(measured.values())


def _remove_uncommitted(spark: SparkSession, folder: str) -> None:
    """A killed run leaves files that Spark's log does not list, but other readers would read."""
    path = spark_path(spark, folder)
    if not (path / "_spark_metadata").exists():
        return
    committed = set(map(posixpath.basename, spark.read.load(folder, "binaryFile").inputFiles()))
    for name in map(posixpath.basename, list_files(spark, f"{literal(folder)}/part-*") or ()):
        if name not in committed:
            (path / unquote(name)).delete()
