"""Having workers write Parquet, and committing the attempts that Spark accepted."""

import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import quote

import pyarrow as pa
from pyspark.sql import SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from sparkml_infer.errors import Obstacle
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.pyspark_internals import from_arrow_schema as from_arrow_schema
from sparkml_infer.scoring.planner import ScoringRequest
from sparkml_infer.scoring.schemas import column_field
from sparkml_infer.sessions import setting
from sparkml_infer.spark.frames import ScoredBatches
from sparkml_infer.spark.parquet.footers import arrow_field
from sparkml_infer.spark.parquet.writer import MARKER, RECEIPT, WriteTask
from sparkml_infer.storage.paths import spark_path

#: {Spark's name: pyarrow's}
_CODECS = {"uncompressed": "none", **{name: name for name in ("none", "snappy", "gzip", "zstd")}}
_CHANGES_WHAT_IS_WRITTEN = re.compile(
    r"(spark\.hadoop\.)?(parquet\.|fs\..*encryption)"
    r"|spark\.sql\.(parquet\.writeLegacyFormat|files\.maxRecordsPerFile)"
)
_SPARK_SCHEMA = "org.apache.spark.sql.parquet.row.metadata"


def write_parquet(scored: ScoredBatches, asked: ScoringRequest, uri: str) -> list[dict[str, Any]]:
    """Write into the new folder `uri`, and give each task's RECEIPT.

    `asked` says what becomes of rows without a result. After an Obstacle the folder is gone.
    """
    spark = scored.source.sparkSession
    folder, schema = spark_path(spark, uri), _schema(scored, asked)
    if not folder.can_rename:
        raise Obstacle("Spark Connect cannot rename files")
    attempts = folder / "_attempts"
    task = WriteTask(
        score=scored.score,
        schema=pa.schema(map(arrow_field, schema.fields), {_SPARK_SCHEMA: schema.json()}),
        folder=quote(attempts.qualified(), safe=":/@"),
        codec=_codec(spark),
        skips=asked.handle_invalid == "skip",
        gives_reasons=asked.error_column is not None,
    )
    write = scored.job.on_worker(task)

    def score_and_write(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return write(batches)

    (attempts / MARKER).touch()
    # Spark keeps the output of only one attempt of each task, so a retry doubles no row.
    receipts = scored.source.mapInArrow(score_and_write, from_arrow_schema(RECEIPT)).collect()
    obstacles = [receipt.obstacle for receipt in receipts if receipt.obstacle]
    if obstacles or not receipts:
        folder.delete()
        raise Obstacle(obstacles[0] if obstacles else "there is no input")
    # An empty output still needs a file for its schema.
    for receipt in [receipt for receipt in receipts if receipt.written] or receipts[:1]:
        (attempts / receipt.file).move_to(folder / receipt.file)
    attempts.delete()
    (folder / "_SUCCESS").touch()
    return [receipt.asDict() for receipt in receipts]


def _schema(scored: ScoredBatches, asked: ScoringRequest) -> StructType:
    if any(field.dataType != StringType() for field in scored.kept):
        raise Obstacle("not all of the kept columns are strings")
    heads = scored.job.plan.heads
    results = [column_field(column, head.fields) for head in heads for column in head.columns]
    fields = [*scored.kept, *results]
    if asked.error_column is not None:
        Columns.of(scored.source).retyped(fields).check_free([asked.error_column])
        fields.append(StructField(asked.error_column, StringType()))
    return StructType(fields)


def _codec(spark: SparkSession) -> str:
    for key, _ in spark.sql("SET").collect():
        if _CHANGES_WHAT_IS_WRITTEN.match(key):
            raise Obstacle(f"{key} is set")
    codec = (setting(spark, "spark.sql.parquet.compression.codec") or "snappy").lower()
    if codec not in _CODECS:
        raise Obstacle(f"the compression is {codec}")
    return _CODECS[codec]
