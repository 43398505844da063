"""Profiling as it runs inside Spark's tasks: counting a partition, and merging the counts.

A task sends its pickled summaries as rows. Spark keeps the output of only one attempt of each
task, so a retry does not count rows twice, as it would with accumulators.
"""

import itertools
import pickle
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from sparkml_infer.batching.gathering import gathered_batches
from sparkml_infer.monitoring.histogram import Bins, SlotCounter
from sparkml_infer.monitoring.measurements import PHASES, PartitionTimes
from sparkml_infer.monitoring.sketches import CategorySketch, NumberSketch
from sparkml_infer.monitoring.tallies import CountedColumn, RowCounter
from sparkml_infer.spark.job import TaskScorer
from sparkml_infer.spark.transports import ColumnPacking

COLUMNS = ["results", "chunk"]
#: The key of a task's `RowCounter`. Each summary of a column has its position for a key.
ROWS_KEY = -1

#: Spark 3.5 sends 10,000 rows at once, whatever their size.
_CHUNK_BYTES = 16 << 10
#: A task keeps the exact counts of so many distinct values, of all columns and of one.
_MOST_DISTINCT = 1 << 21
_MOST_DISTINCT_IN_COLUMN = 1 << 17
_LEAST_DISTINCT_IN_COLUMN = 1 << 11


class Chunk(NamedTuple):
    """A piece of one task's pickled summary."""

    key: int
    partition: int
    offset: int
    content: bytes


CHUNK_TYPE = pa.struct(zip(Chunk._fields, [pa.int32()] * 3 + [pa.binary()], strict=True))


@dataclass(frozen=True)
class ProfileTask:
    packing: ColumnPacking
    columns: Sequence[CountedColumn]
    #: The bins that are known, by the key of their summary.
    bins: Mapping[int, Bins]
    #: The fields that a real job would send back.
    result_fields: Sequence[str]
    #: The first pass is timed and makes every summary. The second only counts into `bins`.
    is_first_pass: bool

    def __call__(
        self, task: TaskScorer, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        clock = _Clock()
        rows = RowCounter()
        summaries = self.new_summaries(task.partition)
        owners = [column for column in self.columns for _ in column.names]
        scores = self.is_first_pass or any(owners[key].role != "input" for key in summaries)
        sent_type = None
        for batch in gathered_batches(filter(len, batches), task.plan.gathered_rows):
            clock.charge("waiting")
            if self.is_first_pass and not rows.counts:
                task.scorer.observers.append(rows)
                clock.charge("loading")
            inputs = self.packing.unpack(batch.columns)
            clock.charge("converting")
            self._count(summaries, dict(zip(task.columns, inputs, strict=True)), are_inputs=True)
            clock.charge("counting")
            for results in task.score(inputs) if scores else ():
                clock.charge("converting")
                fields = {field.name: results.field(field.name) for field in results.type}
                self._count(summaries, fields, are_inputs=False)
                clock.charge("counting")
                if self.is_first_pass:  # Taking the results is a large part of Spark's work.
                    names = list(self.result_fields)
                    sent = pa.StructArray.from_arrays([fields[name] for name in names], names)
                    sent_type = sent.type
                    yield pa.record_batch([sent, pa.nulls(len(sent), CHUNK_TYPE)], COLUMNS)
                clock.charge("waiting")
            clock.charge("converting")
        clock.charge("waiting")
        if not self.is_first_pass:
            yield from _as_batches(summaries, task.partition)
        elif sent_type is not None:
            rows.partitions.append(_times(task, clock, rows))
            for key, summary in {ROWS_KEY: rows, **summaries}.items():
                chunks = _chunks(key, task.partition, summary)
                yield pa.record_batch([pa.nulls(len(chunks), sent_type), chunks], COLUMNS)

    def new_summaries(self, seed: int = 0) -> dict[int, Any]:
        if not self.is_first_pass:
            return {key: SlotCounter(bins) for key, bins in self.bins.items()}
        owners = [column for column in self.columns for _ in column.names]
        capacity = min(_MOST_DISTINCT // max(len(owners), 1), _MOST_DISTINCT_IN_COLUMN)
        capacity = max(capacity, _LEAST_DISTINCT_IN_COLUMN)
        summaries: dict[int, Any] = {}
        for key, column in enumerate(owners):
            if column.kind == "categories":
                summaries[key] = CategorySketch(column.known)
            else:
                summaries[key] = NumberSketch(self.bins.get(key), capacity, seed)
        return summaries

    def _count(
        self, summaries: Mapping[int, Any], arrays: Mapping[str, pa.Array], *, are_inputs: bool
    ) -> None:
        end = 0
        for column in self.columns:
            keys = range(end, end + len(column.names))
            end = keys.stop
            if (column.role == "input") == are_inputs and any(key in summaries for key in keys):
                for key, values in zip(keys, column.read(arrays[column.key]), strict=True):
                    if key in summaries:
                        summaries[key].add(values)


def merge_chunks(_folder: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Merge the summaries that have the same key. Their chunks come in order."""
    chunks = (Chunk(**row) for batch in batches for row in batch.to_pylist())
    for key, group in itertools.groupby(read_summaries(chunks), lambda pair: pair[0]):
        summaries = (summary for _, summary in group)
        merged = next(summaries)
        for summary in summaries:
            merged.merge(summary)
        yield from _as_batches({key: merged}, partition=0)


def read_summaries(chunks: Iterable[Chunk]) -> Iterator[tuple[int, Any]]:
    """Yield each summary with its key, from chunks that come in order."""
    for (key, _), pieces in itertools.groupby(chunks, lambda chunk: chunk[:2]):
        yield key, pickle.loads(b"".join(piece.content for piece in pieces))


def _as_batches(summaries: Mapping[int, Any], partition: int) -> Iterator[pa.RecordBatch]:
    for key, summary in summaries.items():
        yield pa.RecordBatch.from_struct_array(_chunks(key, partition, summary))


def _chunks(key: int, partition: int, summary: object) -> pa.StructArray:
    content = pickle.dumps(summary)
    offsets = range(0, len(content), _CHUNK_BYTES)
    chunks = [(key, partition, start, content[start : start + _CHUNK_BYTES]) for start in offsets]
    return pa.array(chunks, CHUNK_TYPE)


class _Clock:
    def __init__(self) -> None:
        self.nanoseconds: Counter[str] = Counter()
        self._since = time.perf_counter_ns()

    def charge(self, phase: str) -> None:
        """Count the time since the last charge for `phase`."""
        now = time.perf_counter_ns()
        self.nanoseconds[phase] += now - self._since
        self._since = now


def _times(task: TaskScorer, clock: _Clock, rows: RowCounter) -> PartitionTimes:
    nanoseconds = clock.nanoseconds.copy()
    nanoseconds["model"] = task.scorer.model_nanoseconds
    nanoseconds["converting"] -= nanoseconds["model"]
    return PartitionTimes(
        partition=task.partition,
        device=str(task.scorer.device),
        rows=rows.counts["rows"],
        batches=rows.counts["batches"],
        **{phase: nanoseconds[phase] / 1e9 for phase in PHASES},
    )
