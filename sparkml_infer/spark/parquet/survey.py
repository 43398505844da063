"""Finding a data set's files and rows, and dealing them out to tasks evenly by size.

Spark lists the files, and workers try each with their own credentials and mounts.
"""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql.types import StructType

from sparkml_infer.errors import FastPathClosed
from sparkml_infer.inputs.columns import quoted
from sparkml_infer.sessions import is_local
from sparkml_infer.spark.parquet.footers import (
    DataFile,
    Piece,
    WantedColumns,
    check_iceberg_fields,
    check_int96_range,
    checked_row_groups,
    damaged_file_error,
    open_parquet,
)
from sparkml_infer.spark.shipping import Shipment
from sparkml_infer.storage.files import locate

#: Every task is sent the list.
MOST_FILES = 100_000
_FEW_FILES = 32

#: A listing's own columns, which hide partitions of the same name.
_OWN_COLUMNS = ("path", "modificationTime", "length", "content")
_HIDDEN_PARTITION = re.compile(f"/({'|'.join(_OWN_COLUMNS)})=", re.IGNORECASE)

_NO_FOOTER = re.compile("magic bytes not found in footer|smaller than the minimum file footer")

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

#: A row takes time however well it compresses.
_BYTES_FOR_A_ROW = 64
#: A task that starts inside a row group must decode the rows before, so this bounds the waste.
_MOST_TASKS_IN_A_GROUP = 16
_FEWEST_ROWS = 100
#: A cut moves to the end of a row group if that is within this part of a task's share.
_SLACK = 0.05


class Listing(Protocol):
    def select(self, partitions: Sequence[str]) -> DataFrame:
        """Return each file's URI, its size, the rows that count if known, and these values."""


class FileListing:
    """A row for each file that the Parquet reader would read, with its partition values.

    Every file source finds both in the same way, and this one opens no file.
    """

    def __init__(self, spark: SparkSession, path: str) -> None:
        self._frame = spark.read.load(path, "binaryFile")

    @property
    def partitions(self) -> StructType:
        return StructType(self._frame.schema.fields[len(_OWN_COLUMNS) :])

    def keep_only(self, where: str | Column) -> None:
        self._frame = self._frame.where(where)

    def select(self, partitions: Sequence[str]) -> DataFrame:
        names = ["_metadata.file_path", "_metadata.file_size", "bigint(NULL)"]
        names += map(quoted, partitions)
        return self._frame.selectExpr(
            *(f"{name} AS column{position}" for position, name in enumerate(names))
        )


def few_local_files(frame: DataFrame) -> list[str] | None:
    """Return the URIs of a few files without partitions, if the workers run on this machine.

    The driver reads their footers in far less time than it takes to start a job.
    """
    uris = []
    if is_local(frame.sparkSession):
        uris = frame.inputFiles()
    uris = [uri for uri in uris if not uri.rpartition("/")[2].startswith("_")]  # Summary files.
    are_plain = all(uri.startswith("file:") and "=" not in unquote(uri) for uri in uris)
    if are_plain and 0 < len(uris) <= _FEW_FILES:
        return sorted(uris)
    return None


def survey_on_driver(uris: Sequence[str], wanted: WantedColumns) -> list[DataFile]:
    sizes = [Path(locate(uri)[1]).stat().st_size for uri in uris]
    file_batch = pa.record_batch([uris, sizes, pa.nulls(len(uris))], ["uri", "size", "count"])
    (findings,) = _examine(
        wanted, Path(), [file_batch.filter(np.array(sizes) > 0)]
    )  # As Spark does.
    return _files(findings.to_pylist())


def survey(
    listing: Listing, wanted: WantedColumns, shipment: Shipment, tasks: int
) -> list[DataFile]:
    examine = shipment.carry(partial(_examine, wanted))

    def survey_parquet(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        findings: Iterator[pa.RecordBatch] = examine(batches)
        return findings

    file_rows = listing.select(wanted.partitions.names).coalesce(tasks)
    return _files(
        [row.asDict() for row in file_rows.mapInArrow(survey_parquet, _FINDINGS).collect()]
    )


def _files(findings: list[dict[str, Any]]) -> list[DataFile]:
    findings.sort(key=lambda finding: finding["uri"])
    for finding in findings:
        if finding["why"] is not None:
            raise FastPathClosed(
                f"for the file {finding['uri'].rpartition('/')[2]}, {finding['why']}"
            )
    if len(findings) > MOST_FILES:
        raise FastPathClosed(f"there are more than {MOST_FILES:,} files")
    return [
        DataFile(
            finding["uri"],
            finding["size"],
            bytes(finding["partition"]),
            tuple(finding["rows"]),
            tuple(finding["bytes"]),
        )
        for finding in findings
    ]


def _examine(
    wanted: WantedColumns, _: Path, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    why = None
    for batch in batches:
        findings = []
        for row in range(len(batch)):
            if why is not None:  # One is enough, and a file system may be slow to refuse.
                break
            uri, size, count = (batch[position][row].as_py() for position in range(3))
            finding = {"uri": uri, "size": size}
            try:
                if count is not None and not uri.endswith(".parquet"):
                    raise FastPathClosed("it is not named as Parquet")
                if count is None and (hidden := _HIDDEN_PARTITION.search(uri)):
                    raise FastPathClosed(
                        f"a partition is named {hidden[1]!r}, as a file's property is"
                    )
                with open_parquet(uri, size) as file:
                    finding["rows"], finding["bytes"] = checked_row_groups(file, wanted)
                    check_int96_range(uri, size, file, wanted)
                    check_iceberg_fields(file, wanted)
                if count not in (None, sum(finding["rows"])):
                    raise FastPathClosed("some of its rows are deleted or do not meet where")
                finding["partition"] = _serialised(batch.columns[3:], row, wanted.partitions)
            except FastPathClosed as why_closed:
                why = str(why_closed)
            except (OSError, pa.ArrowException) as error:
                if _NO_FOOTER.search(str(error)):
                    raise damaged_file_error(unquote(uri)) from None
                why = f"pyarrow failed: {error}"
            findings.append(finding | {"why": why})
        yield pa.RecordBatch.from_pylist(findings, _ARROW_FINDINGS)


def _serialised(columns: Sequence[pa.Array], row: int, schema: pa.Schema) -> bytes:
    values = [
        array.take([row]).cast(field.type) for array, field in zip(columns, schema, strict=True)
    ]
    return bytes(pa.RecordBatch.from_arrays(values, schema=schema).serialize())


def split(files: Sequence[DataFile], slots: int, task_bytes: int) -> list[list[Piece]]:
    """Return each task's pieces. Tasks come in whole waves of `slots`, where the data allows."""
    rows = np.array([count for file in files for count in file.group_rows], np.int64)
    sizes = np.array([size for file in files for size in file.group_bytes], np.int64)
    weights = (sizes + rows * _BYTES_FOR_A_ROW)[rows > 0]
    if not len(weights):
        return []
    total = int(weights.sum())
    count = min(
        math.ceil(total / task_bytes / slots) * slots,
        total * _MOST_TASKS_IN_A_GROUP // int(weights.max()),
        math.ceil(rows.sum() / _FEWEST_ROWS),
    )
    weight_edges = np.cumsum([0, *weights])
    row_edges = np.cumsum([0, *rows[rows > 0]])
    cuts = np.linspace(0, total, count + 1)
    nearest = weight_edges[np.interp(cuts, weight_edges, range(len(row_edges))).round().astype(int)]
    cuts = np.where(abs(nearest - cuts) <= _SLACK * total / count, nearest, cuts)
    row_cuts = np.interp(cuts, weight_edges, row_edges).round().astype(int)
    return _pieces(files, np.unique(row_cuts).tolist())


def _pieces(files: Sequence[DataFile], cuts: Sequence[int]) -> list[list[Piece]]:
    """Cut the files into pieces. `cuts` count the rows of all files end to end."""
    tasks: list[list[Piece]] = [[] for _ in cuts[1:]]
    task = 0
    offset = 0
    for file in files:
        start = offset
        end = offset + sum(file.group_rows)
        while start < end:
            stop = min(end, cuts[task + 1])
            tasks[task].append(Piece(file, range(start - offset, stop - offset)))
            start = stop
            task = task + int(stop == cuts[task + 1])
        offset = end
    return tasks
