"""Profiling a DataFrame: one pass over its rows, and another only for bins that need it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ParamError, raising_worker_errors
from sparkml_infer.inputs.base import ColumnUse
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.tensors.numbers import Numbers
from sparkml_infer.monitoring.advice import bottleneck
from sparkml_infer.monitoring.histogram import Bins, SlotCounter, StatsType, bins_of, finite_span
from sparkml_infer.monitoring.measurements import Distribution
from sparkml_infer.monitoring.report import ScoringReport
from sparkml_infer.monitoring.sketches import NumberSketch, datasketches
from sparkml_infer.monitoring.tallies import RowCounter
from sparkml_infer.pyspark_internals import from_arrow_type as from_arrow_type
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.scoring.plan import wire_name
from sparkml_infer.scoring.schemas import result_type
from sparkml_infer.spark.frames import prepare_job
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.profile_coverage import Coverage, distinct_name, plan_coverage
from sparkml_infer.spark.profile_task import (
    CHUNK_TYPE,
    COLUMNS,
    ROWS_KEY,
    Chunk,
    ProfileTask,
    merge_chunks,
    read_summaries,
)
from sparkml_infer.spark.transports import pack
from sparkml_infer.tasks.base import Task

_MOST_DISTINCT_WEIGHTS = 1 << 17


@dataclass(frozen=True)
class ProfileRequest:
    #: The model's name in the report.
    model: str
    baseline: ScoringReport | None
    tensors: Sequence[Task]
    #: The model's weights by name, if they are asked for.
    weights: Iterable[tuple[str, Array]]
    bins: int


def profile_frame(
    frame: DataFrame, scoring: ScoringRequest, profile_request: ProfileRequest
) -> ScoringReport:
    if frame.isStreaming:
        raise ParamError("A stream has no end to report on. Call profile inside foreachBatch.")
    datasketches()  # Its absence is reported before any job starts.
    columns = Columns.of(frame)
    request = replace(
        scoring,
        tasks=[*scoring.tasks, *profile_request.tensors],
        handle_invalid="keep",
        error_column=None,
        appends_results=False,
    )
    job = prepare_job(frame.sparkSession, request, columns)
    heads = job.plan.heads[: len(scoring.tasks)]
    coverage = plan_coverage(job.plan, _column_uses(request, columns), len(heads))

    sent, packing = pack(frame, job.plan.columns)
    inputs = frame.select(*(part.alias(f"input{index}") for index, (part, _) in enumerate(sent)))
    fields = [wire_name(index, name) for index, head in enumerate(heads) for name in head.fields]
    bins = _bins_of_baseline(coverage, profile_request.baseline)
    task = ProfileTask(packing, coverage.columns, bins, fields, is_first_pass=True)
    summaries = _run_pass(inputs, job, task)
    rows = summaries.pop(ROWS_KEY, RowCounter())
    counters = _count_bins(inputs, job, task, summaries, profile_request.bins)

    by_kind: dict[str, dict[str, Any]] = {"numbers": {}, "categories": {}, "text": {}}
    for key, (name, column) in enumerate(coverage.summaries):
        if column.kind == "categories":
            summary = summaries[key].categories(column.role)
        else:
            summary = summaries[key].distribution(column.role, counters[key])
        by_kind[column.kind][name] = summary
    by_kind["numbers"] |= _weights(profile_request, coverage)
    partitions = tuple(sorted(rows.partitions, key=lambda times: times.partition))
    return ScoringReport(
        model=profile_request.model,
        rows_scored=rows.counts["scored"],
        rows_null=rows.counts["null"],
        rows_invalid=rows.counts["invalid"],
        rows_truncated=rows.counts["truncated"],
        reasons=rows.reasons,
        padding_share=rows.padding_share,
        partitions=partitions,
        bottleneck=bottleneck(partitions, rows.padding_share, job.plan),
        distributions=by_kind["numbers"],
        categories=by_kind["categories"],
        text_lengths=by_kind["text"],
        not_covered=coverage.not_covered,
        baseline=profile_request.baseline and replace(profile_request.baseline, baseline=None),
    )


def _column_uses(
    request: ScoringRequest, columns: Columns
) -> Iterator[tuple[str, ColumnUse | str]]:
    if not request.members:
        yield from request.model.analyse(request, columns, checks=True).binding.column_uses()
        return
    keys = list(request.members)
    if isinstance(keys[0], str | int):
        yield columns.get(str(request.key_column)).name, ColumnUse("categories", known=keys)
    for _, member in request.by_key():
        for name, use in _column_uses(member, columns):
            # A category that one model has not seen may be known to the others.
            yield name, use if isinstance(use, str) else replace(use, known=None)


def _bins_of_baseline(coverage: Coverage, baseline: ScoringReport | None) -> dict[int, Bins]:
    """Return the baseline's bins by the key of each summary, and check that it has a use."""
    if baseline is None:
        return {}
    earlier: dict[str, Mapping[str, object]] = {
        "numbers": baseline.distributions,
        "text": baseline.text_lengths,
        "categories": baseline.categories,
    }
    shared = {
        key: earlier[column.kind][name]
        for key, (name, column) in enumerate(coverage.summaries)
        if name in earlier[column.kind]
    }
    if not (shared and baseline.rows):
        raise ParamError(
            "The baseline has no rows, or none of this stage's columns. Make it with this stage."
        )
    return {
        key: bins_of(summary.histogram)
        for key, summary in shared.items()
        if isinstance(summary, Distribution)
    }


def _count_bins(
    inputs: DataFrame, job: Job, task: ProfileTask, summaries: Mapping[int, Any], bin_count: int
) -> dict[int, SlotCounter]:
    """Return each histogram's exact counts, with a second pass for those that the first lacks."""
    counters = {}
    uncounted = {}
    for key, sketch in summaries.items():
        if isinstance(sketch, NumberSketch):
            bins = Bins.over(sketch.span, bin_count)
            if counter := sketch.slot_counter(bins):
                counters[key] = counter
            else:
                uncounted[key] = bins
    if uncounted:
        counters |= _run_pass(inputs, job, replace(task, bins=uncounted, is_first_pass=False))
    return counters


def _run_pass(inputs: DataFrame, job: Job, task: ProfileTask) -> dict[int, Any]:
    """Return the merged summaries by key. Workers merge them, so the driver gets one of each."""
    count = job.on_worker(task)
    merge = job.shipment.carry(merge_chunks)

    def profile_onnx(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return count(batches)

    def merge_profiles(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield from merge(batches)

    chunk_type: Any = from_arrow_type(CHUNK_TYPE)
    if task.is_first_pass:
        results = T.StructType([result_type(job.plan)[name] for name in task.result_fields])
        schema = T.StructType(list(map(T.StructField, COLUMNS, [results, chunk_type])))
        counted = inputs.mapInArrow(profile_onnx, schema)
        chunks = counted.where("chunk is not null").select("chunk.*")
    else:
        chunks = inputs.mapInArrow(profile_onnx, chunk_type)
    ordered = chunks.repartition("key").sortWithinPartitions("key", "partition", "offset")
    with raising_worker_errors():
        merged = ordered.mapInArrow(merge_profiles, chunk_type).collect()
    return task.new_summaries() | dict(read_summaries(map(Chunk._make, merged)))


def _weights(profile_request: ProfileRequest, coverage: Coverage) -> dict[str, Distribution]:
    earlier = {}
    if profile_request.baseline:
        earlier = profile_request.baseline.histograms
    taken = {name for name, _ in coverage.summaries}
    distributions = {}
    for weight_name, values in profile_request.weights:
        name = distinct_name(weight_name, taken)
        taken.add(name)
        if name in earlier:
            bins = bins_of(earlier[name])
        else:
            bins = Bins.over(finite_span(values), profile_request.bins)
        sketch = NumberSketch(bins, _MOST_DISTINCT_WEIGHTS)
        sketch.add(Numbers(values, null_rows=0))
        counter = sketch.slot_counter(bins)
        assert counter is not None
        distributions[name] = sketch.distribution("weight", counter, StatsType.PARAMETERS)
    return distributions
