"""Profiling as it runs inside a Spark task."""

import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from sparkml_infer.monitoring.histogram import Bins
from sparkml_infer.monitoring.tallies import (
    TALLY_TYPE,
    TASK,
    CountedColumn,
    RowCounter,
    Tally,
    ValueCounter,
    to_arrow,
)
from sparkml_infer.spark.job import TaskScorer
from sparkml_infer.spark.transports import Packing

COLUMNS = ["results", "tally"]


@dataclass(frozen=True)
class ProfileTask:
    packing: Packing
    #: Each with the names of its histograms in the report.
    sources: Sequence[tuple[CountedColumn, Sequence[str]]]
    #: Of the histograms whose edges are known.
    bins: Mapping[str, Bins]
    #: The fields that a real job would send back.
    result_fields: Sequence[str]
    #: Then they are sent, since taking them is a large part of Spark's work.
    is_timed: bool

    def __call__(
        self, task: TaskScorer, batches: Iterable[pa.RecordBatch]
    ) -> Iterator[pa.RecordBatch]:
        clock, rows, values, sent = _Clock(), RowCounter(), ValueCounter(self.bins), None
        for batch in filter(len, batches):
            clock.charge("waiting")
            if sent is None:
                task.scorer.observers.append(rows)
                clock.charge("loading")
            columns = self.packing.unpack(batch.columns)
            clock.charge("converting")
            self._count(values, dict(zip(task.columns, columns, strict=True)), are_inputs=True)
            clock.charge("counting")
            for results in task.score(columns):
                clock.charge("converting")
                fields = {field.name: results.field(field.name) for field in results.type}
                self._count(values, fields, are_inputs=False)
                clock.charge("counting")
                names = list(self.result_fields)
                sent = pa.StructArray.from_arrays([fields[name] for name in names], names)
                if self.is_timed:
                    yield pa.record_batch([sent, pa.nulls(len(sent), TALLY_TYPE)], COLUMNS)
                clock.charge("waiting")
            clock.charge("converting")
        clock.charge("waiting")
        if sent is not None:
            tallies = to_arrow([*_measures(task, clock, rows), *rows.reasons(), *values.tallies()])
            yield pa.record_batch([pa.nulls(len(tallies), sent.type), tallies], COLUMNS)

    def _count(
        self, counter: ValueCounter, arrays: Mapping[str, pa.Array], *, are_inputs: bool
    ) -> None:
        for source, names in self.sources:
            if (source.role == "input") == are_inputs:
                for name, numbers in zip(names, source.read(arrays[source.key]), strict=True):
                    counter.add(name, numbers)


class _Clock:
    def __init__(self) -> None:
        self.nanoseconds: Counter[str] = Counter()
        self._since = time.perf_counter_ns()

    def charge(self, phase: str) -> None:
        """The time since the last charge went into `phase`."""
        before, self._since = self._since, time.perf_counter_ns()
        self.nanoseconds[phase] += self._since - before


def _measures(task: TaskScorer, clock: _Clock, rows: RowCounter) -> Iterator[Tally]:
    in_model = task.scorer.model_nanoseconds
    measures = {**rows.counts, **clock.nanoseconds, "model": in_model}
    measures["converting"] -= in_model
    for name, total in measures.items():
        yield Tally(TASK, name, task.partition, total, str(task.scorer.device))
