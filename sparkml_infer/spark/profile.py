"""Profiling a DataFrame, in one pass or two."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.errors import ParamError, raising_worker_errors
from sparkml_infer.graph.nodes import read_weights
from sparkml_infer.inputs.columns import Columns, column_form, holds_numbers
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.monitoring.advice import bottleneck
from sparkml_infer.monitoring.histogram import Bins, StatsType, bins_of, counted, finite_span
from sparkml_infer.monitoring.measurements import Distribution
from sparkml_infer.monitoring.report import ScoringReport
from sparkml_infer.monitoring.tallies import (
    TALLY_TYPE,
    CountedColumn,
    Sums,
    Tally,
    distinct,
    result_sources,
)
from sparkml_infer.pyspark_internals import from_arrow_type as from_arrow_type
from sparkml_infer.scoring.plan import ScoringPlan, wire_name
from sparkml_infer.scoring.planner import ScoringRequest
from sparkml_infer.scoring.schemas import result_type
from sparkml_infer.spark.frames import prepare_job
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.profile_task import COLUMNS, ProfileTask
from sparkml_infer.spark.transports import pack
from sparkml_infer.tasks.base import Task


@dataclass(frozen=True)
class ProfileRequest:
    #: As the report names it.
    model: str
    baseline: ScoringReport | None
    tensors: Sequence[Task]
    weights: bool
    bins: int


def profile_frame(
    frame: DataFrame, scoring: ScoringRequest, asked: ProfileRequest
) -> ScoringReport:
    if frame.isStreaming:
        raise ParamError("A stream has no end to report on. Call profile inside foreachBatch.")
    columns, own_heads = Columns.of(frame), len(scoring.tasks)
    tasks = [*scoring.tasks, *asked.tensors]
    request = replace(scoring, tasks=tasks, handle_invalid="keep", error_column=None)
    job = prepare_job(frame.sparkSession, request, columns)
    plan = job.plan

    roles: dict[str, str] = {}
    sources = [*_input_sources(plan, columns), *result_sources(plan, own_heads)]
    named = [(each, [_claim(name, each.role, roles) for name in each.names]) for each in sources]
    earlier = asked.baseline.histograms if asked.baseline else {}
    known = {name: bins_of(histogram) for name, histogram in earlier.items()}
    bins = {name: known[name] for name in roles if name in known}
    if asked.baseline is not None and not (bins and asked.baseline.rows):
        raise ParamError(
            "The baseline has no rows, or none of this stage's columns. Make it with this stage."
        )

    sent, packing = pack(frame, plan.columns)
    inputs = frame.select(*(part.alias(f"input{at}") for at, (part, _) in enumerate(sent)))
    fields = [wire_name(at, name) for at in range(own_heads) for name in plan.heads[at].fields]
    task = ProfileTask(packing, named, bins, fields, is_timed=True)
    timed = sums = _run_pass(inputs, job, task)
    if len(bins) < len(roles):
        bins = {name: bins.get(name) or Bins.over(timed.span(name), asked.bins) for name in roles}
        sums = _run_pass(inputs, job, replace(task, bins=bins, is_timed=False))

    distributions = {name: sums.distribution(name, roles[name], bins[name]) for name in roles}
    if asked.weights:
        distributions |= _weights(scoring.bundle, known, asked.bins, roles)
    return ScoringReport(
        model=asked.model,
        rows_scored=sums.total("scored"),
        rows_null=sums.total("null"),
        rows_invalid=sums.total("invalid"),
        rows_truncated=sums.total("truncated"),
        reasons=sums.reasons,
        padding_share=sums.padding_share,
        partitions=timed.partitions,
        bottleneck=bottleneck(timed.partitions, timed.padding_share, plan),
        distributions=distributions,
        baseline=asked.baseline and replace(asked.baseline, baseline=None),
    )


def _input_sources(plan: ScoringPlan, columns: Columns) -> Iterable[CountedColumn]:
    sources: dict[str, CountedColumn] = {}
    for each in plan.inputs:
        is_fixed = len(each.columns) == 1 and each.pad_value is None
        whole = math.prod(size or 0 for size in each.row_shape) if is_fixed else None
        for field in (columns.get(column.name) for column in each.columns):
            if holds_numbers(field.dataType):
                width = column_form(field, each.variable).size or whole or None
                sources.setdefault(
                    field.name, CountedColumn("input", field.name, field.name, width)
                )
    return sources.values()


def _claim(name: str, role: str, roles: dict[str, str]) -> str:
    name = distinct(name, roles)
    roles[name] = role
    return name


def _run_pass(inputs: DataFrame, job: Job, task: ProfileTask) -> Sums:
    run = job.on_worker(task)

    def profile_onnx(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return run(batches)

    results = T.StructType([result_type(job.plan)[name] for name in task.result_fields])
    schema = T.StructType(list(map(T.StructField, COLUMNS, [results, from_arrow_type(TALLY_TYPE)])))
    tallies = inputs.mapInArrow(profile_onnx, schema).where("tally is not null").select("tally.*")
    summed = tallies.groupBy("kind", "key", "slot").agg(
        F.sum("total"), F.min("text"), F.min("low"), F.max("high")
    )
    with raising_worker_errors():
        return Sums(map(Tally._make, summed.collect()))


def _weights(
    bundle: ModelBundle, known: Mapping[str, Bins], count: int, roles: dict[str, str]
) -> dict[str, Distribution]:
    distributions = {}
    for own_name, values in read_weights(bundle):
        name = _claim(own_name, "weight", roles)
        bins = known.get(name) or Bins.over(finite_span(values), count)
        distributions[name] = Distribution("weight", counted(StatsType.PARAMETERS, bins, values))
    return distributions
