"""Writing scored rows: by the workers where Spark would read the same, and else by Spark."""

import logging
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, Observation, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from sparkml_infer.errors import FastPathClosed, raising_worker_errors, shortened
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.pyspark_internals import from_arrow_schema as from_arrow_schema
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.scoring.schemas import column_field
from sparkml_infer.sessions import matching_settings, setting
from sparkml_infer.spark.destination import Destination
from sparkml_infer.spark.frames import ScoredBatches, as_frame
from sparkml_infer.spark.outcomes import Outcome, measures, without_status_columns
from sparkml_infer.spark.parquet.footers import arrow_field
from sparkml_infer.spark.parquet.write_task import RECEIPT, UNFINISHED, WriteTask, leaf_types

logger = logging.getLogger(__name__)

#: {Spark's name: pyarrow's}
_CODECS = {"uncompressed": "none", **{name: name for name in ("none", "snappy", "gzip", "zstd")}}
#: Settings that only Spark's writer follows. The patterns are read by Java too.
_OF_FILES = (
    r"parquet\.(block\.size|bloom\..*|crypto\..*|encryption\..*|writer\.version)"
    r"|fs\..*(encryption.*|acl\.default)"
    r"|spark\.sql\.(parquet\.writeLegacyFormat|files\.maxRecordsPerFile)"
)
_OF_TIMES = r"spark\.sql\.(legacy\.)?parquet\.(outputTimestampType|.*RebaseModeInWrite)"
_ASK_FOR_NOTHING = ("", "0", "false", "corrected", "exception", "timestamp_micros")
_SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"
#: Without it, Spark 3 would not know the calendar of old dates, and refuse them.
_SPARK_VERSION = "org.apache.spark.version"


def write_parquet(
    scored: DataFrame | ScoredBatches, user_request: ScoringRequest, destination: Destination
) -> Outcome:
    """Write rows that were scored with `with_status_columns(asked)`."""
    why_closed = None
    if isinstance(scored, ScoredBatches):
        try:
            return _write_by_workers(scored, user_request, destination)
        except FastPathClosed as found:
            why_closed = found
            logger.warning(
                "Spark writes the output, on the ordinary, slower route: %s.", shortened(found)
            )
    return write_by_spark(
        scored, user_request, destination, lambda frame, uri: frame.write.parquet(uri), why_closed
    )


def write_by_spark(
    scored: DataFrame | ScoredBatches,
    user_request: ScoringRequest,
    destination: Destination,
    save: Callable[[DataFrame, str], None],
    why_closed: FastPathClosed | None = None,
) -> Outcome:
    observation = Observation()
    frame = without_status_columns(as_frame(scored).observe(observation, *measures()), user_request)
    destination.write_by_spark(lambda uri: save(frame, uri), why_closed)
    return Outcome.of([observation.get])


def _write_by_workers(
    scored: ScoredBatches, user_request: ScoringRequest, destination: Destination
) -> Outcome:
    spark = scored.source.sparkSession
    schema = _schema(spark, _fields(scored, user_request))
    _check_settings(spark, schema)
    task = WriteTask(
        score=scored.score,
        schema=schema,
        codec=_codec(spark),
        folder=destination.attempts(),
        skips=user_request.handle_invalid == "skip",
        gives_reasons=user_request.error_column is not None,
    )
    write = scored.job.on_worker(task)

    def score_and_write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return write(batches)

    with raising_worker_errors():
        # Spark keeps the output of only one attempt of each task, so a retry doubles no row.
        receipts = scored.source.mapInArrow(score_and_write, from_arrow_schema(RECEIPT)).collect()
    if not receipts:
        raise FastPathClosed("there is no input")
    # An empty output still needs a file for its schema.
    accepted = [receipt for receipt in receipts if receipt.written] or receipts[:1]
    destination.accept({name: name + UNFINISHED for receipt in accepted for name in receipt.files})
    return Outcome.of(receipt.asDict() for receipt in receipts)


def _fields(scored: ScoredBatches, user_request: ScoringRequest) -> list[StructField]:
    heads = scored.job.plan.heads
    results = [column_field(column, head.fields) for head in heads for column in head.columns]
    fields = [*scored.kept, *results]
    if user_request.error_column is not None:
        Columns.of(scored.source).retyped(fields).check_free([user_request.error_column])
        fields.append(StructField(user_request.error_column, StringType()))
    return fields


def _schema(spark: SparkSession, fields: list[StructField]) -> pa.Schema:
    notes = {_SPARK_SCHEMA: StructType(fields).json(), _SPARK_VERSION: spark.version}
    schema = pa.schema(map(arrow_field, fields), notes)
    for field in schema:
        if any(
            pa.types.is_null(inner_type) or pa.types.is_struct(inner_type)
            for inner_type in leaf_types(field.type)
        ):
            raise FastPathClosed(f"the column {field.name!r} has a type that holds no values")
    return schema


def _check_settings(spark: SparkSession, schema: pa.Schema) -> None:
    has_times = any(pa.types.is_temporal(leaf) for leaf in leaf_types(pa.struct(schema)))
    if has_times:
        pattern = f"{_OF_FILES}|{_OF_TIMES}"
    else:
        pattern = _OF_FILES
    for key, value in sorted(matching_settings(spark, pattern).items()):
        if value.strip().lower() not in _ASK_FOR_NOTHING:
            raise FastPathClosed(f"{key} is set")


def _codec(spark: SparkSession) -> str:
    codec = (setting(spark, "spark.sql.parquet.compression.codec") or "snappy").lower()
    if codec not in _CODECS:
        raise FastPathClosed(f"the compression is {codec}")
    return _CODECS[codec]
