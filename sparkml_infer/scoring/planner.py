"""Making the plan that workers follow, from a stage's request and a schema."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace

from sparkml_infer.errors import ModelError, ParamError, SchemaError, format_names
from sparkml_infer.inputs.base import InputPlan
from sparkml_infer.inputs.binding import Binding
from sparkml_infer.inputs.columns import Columns, may_be_rounded
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.scoring.keyed_planner import join_plans, key_field
from sparkml_infer.scoring.keyed_scorer import for_each_key
from sparkml_infer.scoring.model import Analysis, ScoringRequest
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.rounding import Float32CollisionCheck
from sparkml_infer.tasks.base import Head, MergingHead

logger = logging.getLogger(__name__)


def make_plan(request: ScoringRequest, columns: Columns, *, has_gpus: bool = False) -> ScoringPlan:
    """Plan a job. `has_gpus` says whether Spark assigns GPUs to its tasks."""
    if request.members:
        key_field(request, columns)
        plan_member = functools.partial(make_plan, columns=columns, has_gpus=has_gpus)
        return join_plans(request, columns, for_each_key(plan_member, request.by_key()))
    request.model.check_request(request)
    request.options.check(request.device)
    analysis = request.model.analyse(request, columns, checks=True)
    request = analysis.request
    binding = analysis.binding
    probe_result = analysis.probe_result
    batch_size = probe_result.fixed_batch_size or request.batch_size
    for layout in probe_result.outputs.values():
        _check_is_per_row(layout, probe_result, batch_size)
    if batch_size != 1 and request.batch_size is None and _runs_rows_alone(analysis):
        batch_size = 1

    heads = [task.make_head(probe_result) for task in request.tasks]
    _check_heads_are_served(request, binding, heads)
    results = [column.name for head in heads for column in head.columns]
    if request.error_column:
        results.append(request.error_column)
    if request.appends_results:
        beside = columns
    else:
        beside = columns.retyped([])
    beside.check_free(results)

    engine = analysis.model.plan_engine(analysis, columns, has_gpus)
    return ScoringPlan(
        engine=engine.spec,
        engine_for_columns=engine.for_columns,
        folder=analysis.model.paths[0].parent,
        threads=request.options.num_threads,
        shares_model=request.shares_model,
        precision=request.options.precision,
        has_convolutions=engine.has_convolutions,
        speed_advice=engine.speed_advice,
        inputs=_input_plans(binding, probe_result, batch_size),
        struct_paths=_struct_paths(binding, columns),
        encoders=tuple(engine.encoders),
        heads=tuple(heads),
        batch_size=batch_size,
        fewest_rows=probe_result.fixed_batch_size or (2 if probe_result.fails_on_one_row else 1),
        merges_equal_rows=not probe_result.mixed_outputs
        and any(encoder.merges_equal_rows for encoder in engine.encoders),
        cost=probe_result.cost,
        good_batch=engine.good_batch,
        raises_on_invalid=request.handle_invalid == "error",
        gives_reasons=request.handle_invalid == "skip" or request.error_column is not None,
        gives_device=request.device_column is not None,
        log_every=request.log_every,
        rounding=Float32CollisionCheck(
            _rounded_columns(binding, probe_result, columns), request.stage_uid
        ),
    )


def _input_plans(
    binding: Binding, probe_result: ProbeResult, batch_size: int | None
) -> tuple[InputPlan, ...]:
    plans = [
        replace(bound.plan, table_size=probe_result.table_sizes.get(bound.plan.variable.name))
        for bound in binding.inputs
    ]
    if batch_size == 1 or not binding.pads_dynamic_axis:
        return tuple(plans)
    if binding.may_be_padded() and _padding_can_be_undone(probe_result):
        return tuple(plans)
    return tuple(
        replace(input_plan, pad_value=None) if None in input_plan.row_shape else input_plan
        for input_plan in plans
    )


def _struct_paths(binding: Binding, columns: Columns) -> dict[str, tuple[str, ...]]:
    names = (column.name for bound in binding.inputs for column in bound.plan.columns)
    return {name: columns.path(name) for name in names if name not in columns}


def _rounded_columns(
    binding: Binding, probe_result: ProbeResult, columns: Columns
) -> tuple[str, ...]:
    plans = (bound.plan for bound in binding.inputs if bound.plan.dtype.kind in "fiu")
    rounded_plans = (plan for plan in plans if plan.variable.name in probe_result.rounded_for_trees)
    names = dict.fromkeys(column.name for plan in rounded_plans for column in plan.columns)
    return tuple(name for name in names if may_be_rounded(columns.get(name).dataType))


def _check_heads_are_served(
    request: ScoringRequest, binding: Binding, heads: Sequence[Head]
) -> None:
    noted = {name for encoder in binding.encoders for name in encoder.extras}
    for task in request.tasks:
        for name in task.needs_extras.keys() - noted:
            raise SchemaError(task.needs_extras[name])
    if request.splitting and not all(isinstance(head, MergingHead) for head in heads):
        raise ParamError(
            f"{request.splitting.asker} reads a text in pieces, so the row has no single value of "
            "another output or tensor. Ask for none."
        )


def _check_is_per_row(
    layout: OutputLayout, probe_result: ProbeResult, batch_size: int | None
) -> None:
    if layout.mixes_rows and (batch_size != 1 or probe_result.fails_on_one_row):
        can_run_singly = not (probe_result.fixed_batch_size or probe_result.fails_on_one_row)
        fix = "Export the model with a dynamic batch axis and set"
        if can_run_singly:
            fix = "Set"
        raise ModelError(
            f"The output {layout.name!r} has no batch axis: it is one result for the whole batch, "
            f"or lists the findings of all rows together. {fix} batchSize=1 to get it for each "
            "row, or leave it out with `outputs`."
        )


def _runs_rows_alone(analysis: Analysis) -> bool:
    """Return whether other rows would change a row's results, and log what that costs."""
    probe_result = analysis.probe_result
    if probe_result.is_dynamically_quantised:
        if analysis.request.options.precision != "model":
            return False
        # A batch that is filled with copies of one row is quantised as that row alone would be.
        cause = "The model is dynamically quantised"
    elif probe_result.mixed_outputs:
        cause = f"The output {format_names(probe_result.mixed_outputs)} mixes rows or is random"
        if probe_result.fixed_batch_size or probe_result.fails_on_one_row:
            raise ModelError(
                f"{cause}, and the model cannot run one row alone. Export it in evaluation mode, "
                "with a dynamic batch axis. To accept results that depend on the other rows, set "
                "batchSize."
            )
    else:
        return False
    logger.warning(
        "%s, so each row is scored alone. That is up to hundreds of times slower for a light "
        "model. To batch rows and accept results that depend on the others, set batchSize.",
        cause,
    )
    return True


def _padding_can_be_undone(probe_result: ProbeResult) -> bool:
    stuck = [name for name, layout in probe_result.outputs.items() if layout.follows is None]
    if stuck:
        logger.warning(
            "Padding could not be cut from the output %s, so rows are grouped by shape instead.",
            format_names(stuck),
        )
    return not stuck
