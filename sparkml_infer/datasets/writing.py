"""Writing results in one go, so that a failure leaves the earlier output whole."""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql import functions as F

from sparkml_infer.datasets.flattening import fitted
from sparkml_infer.datasets.outcome import DEVICE, REASON, Outcome, device_text, measures
from sparkml_infer.datasets.places import TABLE, Place, is_plain_files
from sparkml_infer.datasets.scoring import Scoring
from sparkml_infer.datasets.tables import TRANSACTIONAL, find_table, write_table
from sparkml_infer.errors import DataError, ParamError
from sparkml_infer.spark.frames import ScoredBatches
from sparkml_infer.spark.names import column
from sparkml_infer.spark.parquet.layout import Obstacle
from sparkml_infer.spark.parquet.output import write_parquet
from sparkml_infer.spark.storage import spark_path

logger = logging.getLogger(__name__)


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
