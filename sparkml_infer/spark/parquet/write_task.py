"""Writing a task's rows and results as Parquet files, which Spark reads as it would its own."""

import contextlib
import itertools
import uuid
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkml_infer.batching.arrays import bounds_of
from sparkml_infer.batching.streams import prefetch
from sparkml_infer.errors import DataError, advice_on_files
from sparkml_infer.inputs.arrow import list_lengths
from sparkml_infer.scoring.plan import DEVICE_FIELD, REASON_FIELD, ScoringPlan
from sparkml_infer.spark.job import TaskScorer
from sparkml_infer.storage.arrow import ArrowPath
from sparkml_infer.storage.commits import create_attempt

#: What a task reports. `reason` is that of one unscored row, and the last two are devices.
RECEIPT = pa.schema(
    {
        "files": pa.list_(pa.string()),
        "written": pa.int64(),
        "rows": pa.int64(),
        "unscored": pa.int64(),
        "reason": pa.string(),
        "lowest": pa.int16(),
        "highest": pa.int16(),
    }
)
#: A file's name ends so until it is committed, so that nothing takes it for a result.
UNFINISHED = ".attempt"

#: The commit copies each file on S3, which takes at most 5 GB at once.
FILE_BYTES = 1 << 30
#: A row group is held in memory. Many columns need a larger one, or their chunks would be tiny.
_GROUP_BYTES = 16 << 20
_CHUNK_BYTES = 128 << 10
_MOST_GROUP_BYTES = 128 << 20
_SAMPLED_VALUES = 1024
#: A page then stays in the cache while it is encoded, compressed and summed.
_PAGE_BYTES = 256 << 10
_VALUES_AT_ONCE = 8192
_CHECKSUMS = {"write_page_checksum": True} if pa.cpp_version_info.major >= 15 else {}


@dataclass(frozen=True)
class WriteTask:
    score: Callable[[TaskScorer, Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
    schema: pa.Schema
    codec: str
    folder: ArrowPath
    skips: bool
    gives_reasons: bool

    def __call__(
        self, scorer: TaskScorer, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        receipt: dict[str, Any] = {"files": [], "written": 0, "rows": 0, "unscored": 0}
        scored = self.score(scorer, batches)
        finished = (self._finished(scorer.plan, batch, receipt) for batch in scored)
        groups = _row_groups(finished, self.schema)
        if scorer.overlaps(is_remote=self.folder.uri.scheme != "file"):
            groups = prefetch(groups)
        suffix = {"none": "", "gzip": ".gz"}.get(self.codec, f".{self.codec}")
        stem = f"part-{scorer.partition:05}-{uuid.uuid4()}"
        with contextlib.closing(groups):
            for number in itertools.count():
                name = f"{stem}-c{number:03}{suffix}.parquet"
                receipt["files"].append(name)
                if not self._write_file(name + UNFINISHED, groups):
                    break
        yield pa.RecordBatch.from_pylist([receipt], RECEIPT)

    def _write_file(self, name: str, groups: Iterator[tuple[pa.Table, bool]]) -> bool:
        """Write one file, and return whether rows are left for another."""
        with self._explaining(), create_attempt(self.folder, name) as sink:
            file = None
            with contextlib.ExitStack() as closing:
                for group, has_more in groups:
                    file = file or closing.enter_context(self._open(sink, group))
                    file.write_table(group)
                    del group  # Or two would be held at once.
                    if has_more and sink.tell() >= FILE_BYTES:
                        return True
        return False

    def _open(self, sink: pa.NativeFile, first: pa.Table) -> pq.ParquetWriter:
        return pq.ParquetWriter(
            sink,
            self.schema,
            compression=self.codec,
            data_page_size=_PAGE_BYTES,
            write_batch_size=_VALUES_AT_ONCE,
            **_encodings(first),
            **_CHECKSUMS,
        )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cause = self.folder.uri.scrub(str(error)).rstrip(".")
            raise DataError(
                f"A worker cannot write the output: {cause}. {advice_on_files(cause)}".strip()
            ) from None

    def _finished(
        self, plan: ScoringPlan, batch: pa.RecordBatch, receipt: dict[str, Any]
    ) -> pa.RecordBatch:
        *kept_columns, packed = batch.columns
        results = dict(zip((field.name for field in packed.type), packed.flatten(), strict=True))
        reasons = results[REASON_FIELD]
        arrays = kept_columns + [
            _as_vectors(array) if column.form == "vector" else array
            for column, array in plan.result_arrays(results)
        ]
        if self.gives_reasons:
            arrays += [reasons]
        pairs = zip(arrays, self.schema.types, strict=True)
        typed = [array if array.type == kind else array.cast(kind) for array, kind in pairs]
        finished = pa.RecordBatch.from_arrays(typed, schema=self.schema)
        if self.skips and reasons.null_count < len(reasons):
            finished = finished.filter(reasons.is_null())
        _count(receipt, results, len(finished))
        return finished


def leaf_types(kind: pa.DataType) -> list[pa.DataType]:
    """Return the type of each of Parquet's columns, in their order."""
    inner = (kind.field(index).type for index in range(kind.num_fields))
    return [leaf for member in inner for leaf in leaf_types(member)] or [kind]


def _row_groups(
    batches: Iterable[pa.RecordBatch], schema: pa.Schema
) -> Generator[tuple[pa.Table, bool], None, None]:
    """Yield `(row_group, has_more)`. There is always one row group, which may be empty."""
    chunks = len(leaf_types(pa.struct(schema)))
    most = min(max(_GROUP_BYTES, chunks * _CHUNK_BYTES), _MOST_GROUP_BYTES)
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        if size >= most:
            yield pa.Table.from_batches(held), True
            held = []
            size = 0
        held.append(batch)
        size += batch.nbytes
    yield pa.Table.from_batches(held, schema), False


def _encodings(rows: pa.Table) -> dict[str, list[str]]:
    """Return which columns get a dictionary and which get statistics. Both take time.

    pyarrow's statistics leave NaN out, and Spark, for which it is the largest number, would skip
    rows that a filter should keep. So floats get none.
    """
    empty = pa.BufferOutputStream()
    pq.write_metadata(rows.schema, empty)
    columns = pq.read_metadata(pa.BufferReader(empty.getvalue())).schema
    samples = [leaf for column in rows[:_SAMPLED_VALUES].columns for leaf in _leaves(column)]
    repeating = [
        column.path
        for column, sample in zip(columns, samples, strict=True)
        if len(sample) >= _SAMPLED_VALUES and len(sample.unique()) * 2 <= len(sample)
    ]
    unfit = {
        column.path
        for column in columns
        if column.max_repetition_level or column.physical_type in ("FLOAT", "DOUBLE")
    }
    summarised = [column.path for column in columns if column.path not in unfit]
    return {"use_dictionary": repeating, "write_statistics": summarised}


def _leaves(column: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """Return some values for each of Parquet's columns."""
    kind = column.type
    if pa.types.is_struct(kind):
        return [leaf for field in column.flatten() for leaf in _leaves(field)]
    if pa.types.is_nested(kind):
        inner = (chunk.values[chunk.offsets[0].as_py() :] for chunk in column.chunks if len(chunk))
        return _leaves(pa.chunked_array(inner, kind.field(0).type))
    return [column[:_SAMPLED_VALUES]]


def _count(receipt: dict[str, Any], results: Mapping[str, pa.Array], written: int) -> None:
    reasons = results[REASON_FIELD]
    receipt["written"] += written
    receipt["rows"] += len(reasons)
    receipt["unscored"] += len(reasons) - reasons.null_count
    receipt["reason"] = receipt.get("reason") or pc.min(reasons).as_py()
    if (device := pc.min(results[DEVICE_FIELD]).as_py()) is not None:  # A task has only one.
        receipt["lowest"] = receipt["highest"] = device


def _as_vectors(arrays: pa.ListArray) -> pa.StructArray:
    count = len(arrays)
    offsets = pa.array(bounds_of(list_lengths(arrays)), pa.int32())
    dense = {
        "type": pa.array(np.ones(count, np.int8)),
        "size": pa.nulls(count, pa.int32()),
        "indices": pa.nulls(count, pa.list_(pa.int32())),
        "values": pa.ListArray.from_arrays(offsets, arrays.flatten()),
    }
    return pa.StructArray.from_arrays(list(dense.values()), list(dense), mask=arrays.is_null())
