"""Spark lists a data set's files, and workers try each with their own credentials and mounts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from sparkml_infer.spark.names import column
from sparkml_infer.spark.parquet.files import open_parquet
from sparkml_infer.spark.parquet.footers import checked_row_groups
from sparkml_infer.spark.parquet.layout import DataFile, Obstacle, Wanted
from sparkml_infer.spark.shipping import Shipment

#: Every task is sent the list.
MOST_FILES = 100_000

#: A listing's own columns, which hide partitions of the same name.
_OWN_COLUMNS = ("path", "modificationTime", "length", "content")
_HIDDEN_PARTITION = re.compile(f"/({'|'.join(_OWN_COLUMNS)})=", re.IGNORECASE)

_FINDINGS = (
    "uri string, size long, partition binary, rows array<long>, bytes array<long>, why string"
)
_ARROW_FINDINGS = pa.schema(
    {
        "uri": pa.string(),
        "size": pa.int64(),
        "partition": pa.binary(),
        "rows": pa.list_(pa.int64()),
        "bytes": pa.list_(pa.int64()),
        "why": pa.string(),
    }
)


class Listing:
    """A row for each file that the Parquet reader would read, with its partition values.

    Every file source finds both in the same way, and this one opens no file.
    """

    def __init__(self, spark: SparkSession, path: str) -> None:
        self._frame = spark.read.load(path, "binaryFile")

    @property
    def partition_names(self) -> list[str]:
        return self._frame.columns[len(_OWN_COLUMNS) :]

    def select(self, partitions: Sequence[str]) -> DataFrame:
        chosen = self._frame.select(
            "_metadata.file_path", "_metadata.file_size", *map(column, partitions)
        )
        return chosen.toDF(*(f"column{position}" for position in range(2 + len(partitions))))


def survey(listing: Listing, wanted: Wanted, shipment: Shipment, tasks: int) -> list[DataFile]:
    examine = shipment.carry(partial(_examine, wanted))

    def survey_parquet(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        findings: Iterator[pa.RecordBatch] = examine(batches)
        return findings

    listed = listing.select(wanted.partitions.names).coalesce(tasks)
    findings = sorted(listed.mapInArrow(survey_parquet, _FINDINGS).collect(), key=lambda f: f.uri)
    for finding in findings:
        if finding.why is not None:
            raise Obstacle(f"for the file {finding.uri.rpartition('/')[2]}, {finding.why}")
    if len(findings) > MOST_FILES:
        raise Obstacle(f"there are more than {MOST_FILES:,} files")
    return [
        DataFile(uri, size, bytes(partition), tuple(rows), tuple(sizes))
        for uri, size, partition, rows, sizes, _ in findings
    ]


def _examine(
    wanted: Wanted, _: Path, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    why = None
    for batch in batches:
        findings = []
        for row in range(len(batch)):
            if why is not None:  # One is enough, and a file system may be slow to refuse.
                break
            uri, size = (batch[position][row].as_py() for position in range(2))
            finding = {"uri": uri, "size": size}
            try:
                if hidden := _HIDDEN_PARTITION.search(uri):
                    raise Obstacle(f"a partition is named {hidden[1]!r}, as a file's property is")
                with open_parquet(uri, size) as file:
                    finding["rows"], finding["bytes"] = checked_row_groups(file, wanted)
                finding["partition"] = _serialised(batch.columns[2:], row, wanted.partitions)
            except Obstacle as obstacle:
                why = str(obstacle)
            except (OSError, pa.ArrowException) as error:
                why = f"a worker's pyarrow failed: {error}"
            findings.append(finding | {"why": why})
        yield pa.RecordBatch.from_pylist(findings, _ARROW_FINDINGS)


def _serialised(columns: Sequence[pa.Array], row: int, schema: pa.Schema) -> bytes:
    values = [
        array.take([row]).cast(field.type) for array, field in zip(columns, schema, strict=True)
    ]
    return bytes(pa.RecordBatch.from_arrays(values, schema=schema).serialize())
