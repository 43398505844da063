"""Reading a task's pieces, in batches of bounded size."""

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkml_infer.batching.gathering import gathered_batches
from sparkml_infer.batching.streams import prefetch
from sparkml_infer.errors import FastPathClosed, SparkMLInferError
from sparkml_infer.spark.job import TaskScorer
from sparkml_infer.spark.parquet.footers import (
    Piece,
    WantedColumns,
    checked_row_groups,
    columns_with_values,
    open_parquet,
)

#: From 8 MiB on, the allocator of older pyarrows takes new pages from the system for every batch.
BATCH_BYTES = (12 if pa.default_memory_pool().backend_name == "mimalloc" else 4) << 20
_MOST_ROWS = 40_000
_FIRST_ROWS = 32
_GROWTH = 32
#: Null and empty rows do not show how large the others are.
_ROWS_OF_UNSEEN_SIZE = 512


@dataclass(frozen=True)
class ReadTask:
    wanted: WantedColumns
    #: The pieces of each task, pickled apart, so that it builds the objects of only its own.
    pieces: Sequence[bytes]
    #: A task is sent its number times this.
    step: int
    kept: Sequence[str]

    def __call__(
        self, scorer: TaskScorer, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        numbers = [mark // self.step for batch in batches for mark in batch[0].to_pylist()]
        pieces = [piece for number in numbers for piece in pickle.loads(self.pieces[number])]
        read = PieceReader(self.wanted).read(pieces)
        if pieces and scorer.overlaps(is_remote=not pieces[0].file.uri.startswith("file:")):
            read = prefetch(read)
        for batch in gathered_batches(read, scorer.plan.gathered_rows):
            kept_columns = [batch[name] for name in self.kept]
            inputs = scorer.plan.pick_columns(batch)
            yield from scorer.score_beside(kept_columns, inputs, [*self.kept, "results"])


class PieceReader:
    """Reads the pieces of a task in batches.

    A footer does not show how large dictionary-encoded values are, so batches start small.
    """

    def __init__(self, wanted: WantedColumns) -> None:
        self._wanted = wanted
        self._rows = _FIRST_ROWS

    def read(self, pieces: Iterable[Piece]) -> Iterator[pa.RecordBatch]:
        for piece in pieces:
            try:
                yield from self._read(piece)
            except (FastPathClosed, OSError, pa.ArrowException) as error:
                raise SparkMLInferError(
                    f"Cannot read {piece.file.uri}: {error}. If the file has changed since "
                    "transformParquet or scoreParquet was called, call it again. Otherwise it may "
                    "be damaged."
                ) from None

    def _read(self, piece: Piece) -> Iterator[pa.RecordBatch]:
        wanted = self._wanted
        data = piece.file
        partition = pa.ipc.read_record_batch(data.partition, wanted.partitions)
        names = [*wanted.stored.names, *wanted.partitions.names]
        with open_parquet(data.uri, data.size) as file:
            if checked_row_groups(file, wanted) != (data.group_rows, data.group_bytes):
                raise FastPathClosed("its row groups are not those that were planned for")
            for batch in self._batches(file, piece):
                stored = [_as_type(batch.column(field.name), field.type) for field in wanted.stored]
                constants = partition.take(np.zeros(len(batch), np.int32)).columns
                yield pa.RecordBatch.from_arrays([*stored, *constants], names)

    def _batches(self, file: pq.ParquetFile, piece: Piece) -> Iterator[pa.RecordBatch]:
        data = piece.file
        wanted = piece.rows
        edges = np.cumsum([0, *data.group_rows]).tolist()
        groups = [
            group
            for group, count in enumerate(data.group_rows)
            if count and edges[group] < wanted.stop and edges[group + 1] > wanted.start
        ]
        widest = max(data.group_bytes[group] // data.group_rows[group] for group in groups)
        most = _rows_that_fit(widest)
        position = edges[groups[0]]
        names: Sequence[str] = self._wanted.stored.names
        unsized = [
            field.name for field in self._wanted.stored if not pa.types.is_primitive(field.type)
        ]
        filled: set[str] = set()
        if unsized:
            filled = columns_with_values(file, groups).intersection(unsized)
        for batch in file.iter_batches(min(self._rows, most), groups, names, use_threads=False):
            row_bytes = batch.get_total_buffer_size() // max(len(batch), 1)
            self._rows = min(self._rows * _GROWTH, _rows_that_fit(row_bytes))
            if any(_is_blank(batch.column(name)) for name in filled):
                self._rows = min(self._rows, _ROWS_OF_UNSEEN_SIZE)
            file.reader.set_batch_size(min(self._rows, most))
            start = max(wanted.start - position, 0)
            stop = min(wanted.stop - position, len(batch))
            if start < stop:
                yield batch.slice(start, stop - start)
            position += len(batch)
            if position >= wanted.stop:
                return
        raise FastPathClosed("it holds fewer rows than its footer says")


def _is_blank(array: pa.Array) -> bool:
    if array.null_count == len(array):
        return True
    return isinstance(array, pa.ListArray | pa.LargeListArray) and not len(array.values)


def _rows_that_fit(row_bytes: int) -> int:
    return min(max(BATCH_BYTES // max(row_bytes, 1), 1), _MOST_ROWS)


def _as_type(array: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    if array.type == arrow_type:
        return array
    return array.cast(arrow_type)
