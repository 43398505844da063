"""Writing a task's rows and results as one Parquet file, which Spark reads as it would its own."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sparkml_infer.batching.arrays import bounds_of
from sparkml_infer.errors import Obstacle
from sparkml_infer.inputs.arrow import convert_elements, list_lengths
from sparkml_infer.model.variables import DOUBLE
from sparkml_infer.scoring.plan import DEVICE_FIELD, REASON_FIELD, ScoringPlan, wire_name
from sparkml_infer.spark.job import TaskScorer
from sparkml_infer.storage.files import locate
from sparkml_infer.tasks.base import ResultColumn

#: The driver makes this file. A worker that does not find it sees another folder at that path.
MARKER = "marker"
#: What a task reports. `reason` is that of one unscored row, and the last two are devices.
RECEIPT = pa.schema(
    {
        "obstacle": pa.string(),
        "file": pa.string(),
        "written": pa.int64(),
        "rows": pa.int64(),
        "unscored": pa.int64(),
        "reason": pa.string(),
        "lowest": pa.int16(),
        "highest": pa.int16(),
    }
)

_ROW_GROUP_BYTES = 64 << 20
_SAMPLED_ROWS = 1024
_CHECKSUMS = {"write_page_checksum": True} if pa.cpp_version_info.major >= 15 else {}


@dataclass(frozen=True)
class WriteTask:
    score: Callable[[TaskScorer, Iterable[pa.RecordBatch]], Iterator[pa.RecordBatch]]
    schema: pa.Schema
    #: The URI of the folder for attempts.
    folder: str
    codec: str
    skips: bool
    gives_reasons: bool

    def __call__(
        self, scorer: TaskScorer, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        suffix = {"none": "", "gzip": ".gz"}.get(self.codec, f".{self.codec}")
        name = f"part-{scorer.partition:05}-{uuid.uuid4()}-c000{suffix}.parquet"
        receipt: dict[str, Any] = {"file": name, "written": 0, "rows": 0, "unscored": 0}
        try:
            sink = self._open(name)
        except (Obstacle, OSError, pa.ArrowException) as error:
            receipt["obstacle"] = f"a worker cannot write there: {error}"
        else:
            scored = self.score(scorer, batches)
            self._write(sink, (self._finished(scorer.plan, each, receipt) for each in scored))
        yield pa.RecordBatch.from_pylist([receipt], RECEIPT)

    def _open(self, name: str) -> pa.NativeFile:
        files, folder = locate(self.folder)
        if not files.get_file_info(f"{folder}/{MARKER}").is_file:
            raise Obstacle("it does not see the driver's folder")
        return files.open_output_stream(f"{folder}/{name}")

    def _write(self, sink: pa.NativeFile, batches: Iterable[pa.RecordBatch]) -> None:
        groups = _row_groups(batches)
        with sink:
            group = next(groups, None)
            is_long = group is not None and len(group) >= _SAMPLED_ROWS
            repeating = _repeating_columns(group) if is_long else False
            options = {"compression": self.codec, "use_dictionary": repeating, **_CHECKSUMS}
            with pq.ParquetWriter(sink, self.schema, **options) as file:
                while group is not None:
                    file.write_table(group)
                    del group  # Or two would be held at once.
                    group = next(groups, None)

    def _finished(
        self, plan: ScoringPlan, batch: pa.RecordBatch, receipt: dict[str, Any]
    ) -> pa.RecordBatch:
        *kept, packed = batch.columns
        results = dict(zip((field.name for field in packed.type), packed.flatten(), strict=True))
        reasons = results[REASON_FIELD]
        arrays = kept + [
            _column(column, [results[wire_name(index, field)] for field in column.fields])
            for index, head in enumerate(plan.heads)
            for column in head.columns
        ]
        arrays += [reasons] if self.gives_reasons else []
        pairs = zip(arrays, self.schema.types, strict=True)
        typed = [array if array.type == kind else array.cast(kind) for array, kind in pairs]
        finished = pa.RecordBatch.from_arrays(typed, schema=self.schema)
        if self.skips:
            finished = finished.filter(reasons.is_null())
        _count(receipt, results, len(finished))
        return finished


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _repeating_columns(rows: pa.Table) -> list[str]:
    """Those that a dictionary makes smaller. For the others it would only take time."""
    sample = rows[:_SAMPLED_ROWS]
    flat = (field.name for field in sample.schema if not pa.types.is_nested(field.type))
    return [name for name in flat if len(sample[name].unique()) * 2 <= len(sample)]


def _count(receipt: dict[str, Any], results: Mapping[str, pa.Array], written: int) -> None:
    reasons = results[REASON_FIELD]
    receipt["written"] += written
    receipt["rows"] += len(reasons)
    receipt["unscored"] += len(reasons) - reasons.null_count
    receipt["reason"] = receipt.get("reason") or pc.min(reasons).as_py()
    if (device := pc.min(results[DEVICE_FIELD]).as_py()) is not None:  # A task has only one.
        receipt["lowest"] = receipt["highest"] = device


def _column(column: ResultColumn, parts: list[pa.Array]) -> pa.Array:
    """What Spark would make of the fields."""
    if column.form == "plain":
        return parts[0]
    offsets, nulls = pa.array(bounds_of(list_lengths(parts[0])), pa.int32()), parts[0].is_null()
    if column.form == "pairs":
        pairs = pa.StructArray.from_arrays([part.flatten() for part in parts], column.fields)
        return pa.ListArray.from_arrays(offsets, pairs, mask=nulls)
    values, count = pa.array(convert_elements(parts[0].flatten(), DOUBLE)[0]), len(nulls)
    dense = {
        "type": pa.array(np.ones(count, np.int8)),
        "size": pa.nulls(count, pa.int32()),
        "indices": pa.nulls(count, pa.list_(pa.int32())),
        "values": pa.ListArray.from_arrays(offsets, values),
    }
    return pa.StructArray.from_arrays(list(dense.values()), list(dense), mask=nulls)
