"""Making the plan that workers follow, from a stage's request and a schema."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from sparkml_infer.errors import ModelError, ParamError, SchemaError, listing
from sparkml_infer.inputs.base import InputPlan
from sparkml_infer.inputs.binding import Binding
from sparkml_infer.inputs.columns import Columns, may_be_rounded
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.scoring.model import Analysis, ScoringRequest
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.rounding import Rounding
from sparkml_infer.tasks.base import Head, MergingHead

logger = logging.getLogger(__name__)


def make_plan(request: ScoringRequest, columns: Columns, *, has_gpus: bool = False) -> ScoringPlan:
    """Plan a job. `has_gpus` says whether Spark assigns GPUs to its tasks."""
    request.model.check_request(request)
    request.options.check(request.device)
    analysis = request.model.analyse(request, columns, checks=True)
    request = analysis.request
    binding = analysis.binding
    behaviour = analysis.behaviour
    batch_size = behaviour.fixed_batch_size or request.batch_size
    for layout in behaviour.outputs.values():
        _check_is_per_row(layout, behaviour, batch_size)
    if batch_size != 1 and request.batch_size is None and _runs_rows_alone(analysis):
        batch_size = 1

    heads = [task.make_head(behaviour) for task in request.tasks]
    _check_heads_are_served(request, binding, heads)
    results = [column.name for head in heads for column in head.columns]
    if request.error_column:
        results.append(request.error_column)
    beside = columns if request.appends_results else columns.retyped([])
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
        inputs=_input_plans(binding, behaviour, batch_size),
        struct_paths=_struct_paths(binding, columns),
        encoders=tuple(engine.encoders),
        heads=tuple(heads),
        batch_size=batch_size,
        fewest_rows=behaviour.fixed_batch_size or (2 if behaviour.fails_on_one_row else 1),
        cost=behaviour.cost,
        good_batch=engine.good_batch,
        raises_on_invalid=request.handle_invalid == "error",
        gives_reasons=request.handle_invalid == "skip" or request.error_column is not None,
        gives_device=request.device_column is not None,
        log_every=request.log_every,
        rounding=Rounding(_rounded_columns(binding, behaviour, columns), request.stage_uid),
    )


def _input_plans(
    binding: Binding, behaviour: Behaviour, batch_size: int | None
) -> tuple[InputPlan, ...]:
    plans = [
        replace(each.plan, table_size=behaviour.table_sizes.get(each.plan.variable.name))
        for each in binding.inputs
    ]
    if batch_size == 1 or not binding.pads_dynamic_axis:
        return tuple(plans)
    if binding.may_be_padded() and _padding_can_be_undone(behaviour):
        return tuple(plans)
    return tuple(replace(p, pad_value=None) if None in p.row_shape else p for p in plans)


def _struct_paths(binding: Binding, columns: Columns) -> dict[str, tuple[str, ...]]:
    names = (column.name for each in binding.inputs for column in each.plan.columns)
    return {name: columns.path(name) for name in names if name not in columns}


def _rounded_columns(binding: Binding, behaviour: Behaviour, columns: Columns) -> tuple[str, ...]:
    plans = (each.plan for each in binding.inputs if each.plan.dtype.kind in "fiu")
    fed = (plan for plan in plans if plan.variable.name in behaviour.rounded_for_trees)
    names = dict.fromkeys(column.name for plan in fed for column in plan.columns)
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


def _check_is_per_row(layout: OutputLayout, behaviour: Behaviour, batch_size: int | None) -> None:
    if layout.mixes_rows and (batch_size != 1 or behaviour.fails_on_one_row):
        can_run_singly = not (behaviour.fixed_batch_size or behaviour.fails_on_one_row)
        fix = "Set" if can_run_singly else "Export the model with a dynamic batch axis and set"
        raise ModelError(
            f"The output {layout.name!r} has no batch axis: it is one result for the whole batch, "
            f"or lists the findings of all rows together. {fix} batchSize=1 to get it for each "
            "row, or leave it out with `outputs`."
        )


def _runs_rows_alone(analysis: Analysis) -> bool:
    """Return whether other rows would change a row's results, and log what that costs."""
    behaviour = analysis.behaviour
    if behaviour.is_dynamically_quantised:
        if analysis.request.options.precision != "model":
            return False
        # A batch that is filled with copies of one row is quantised as that row alone would be.
        cause = "The model is dynamically quantised"
    elif behaviour.mixed_outputs:
        cause = f"The output {listing(behaviour.mixed_outputs)} mixes rows or is random"
        if behaviour.fixed_batch_size or behaviour.fails_on_one_row:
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


def _padding_can_be_undone(behaviour: Behaviour) -> bool:
    stuck = [name for name, layout in behaviour.outputs.items() if layout.follows is None]
    if stuck:
        logger.warning(
            "Padding could not be cut from the output %s, so rows are grouped by shape instead.",
            listing(stuck),
        )
    return not stuck
