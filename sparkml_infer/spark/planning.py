"""From a request and a schema to the plan that the workers follow. Needs no SparkSession."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path

from sparkml_infer.columns.input_plan import InputPlan
from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.images.encoder import ImageEncoder
from sparkml_infer.model.batch_axis import batch_first
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.options import CONVERTED, CPU_PROVIDER
from sparkml_infer.model.precision import convert
from sparkml_infer.model.probe import Loading, probe
from sparkml_infer.model.selection import Selection, select
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.rounding import Rounding
from sparkml_infer.spark.binding import Binding, bind
from sparkml_infer.spark.column_types import may_be_rounded
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import Findings, ScoringRequest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    #: As rewritten by its head, if it was.
    request: ScoringRequest
    #: The part of the model that is run.
    bundle: ModelBundle
    binding: Binding
    behaviour: Behaviour
    #: Where the model has its batch, if that is not the first axis.
    batch_axis: str


def make_plan(request: ScoringRequest, columns: Columns) -> ScoringPlan:
    request.options.check(request.device)
    studied = study(request, columns, checks=True)
    request, binding, behaviour = studied.request, studied.binding, studied.behaviour
    _check_params_apply(request, binding)
    batch_size = behaviour.fixed_batch_size or request.batch_size
    for layout in behaviour.outputs.values():
        _check_is_per_row(layout, behaviour, batch_size)

    heads = [wanted.make(behaviour) for wanted in request.heads]
    results = [column.name for head in heads for column in head.columns]
    columns.check_free([*results, request.error_column] if request.error_column else results)

    precision = request.options.precision
    return ScoringPlan(
        bundle=convert(studied.bundle, precision) if precision in CONVERTED else studied.bundle,
        device=request.device,
        options=request.options,
        inputs=_input_plans(binding, behaviour, batch_size),
        encoders=binding.encoders,
        heads=tuple(heads),
        batch_size=batch_size,
        fewest_rows=behaviour.fixed_batch_size or (2 if behaviour.fails_on_one_row else 1),
        cost=behaviour.cost,
        raises_on_invalid=request.handle_invalid == "error",
        gives_reasons=request.handle_invalid == "skip" or request.error_column is not None,
        gives_device=request.device_column is not None,
        log_every=request.log_every,
        rounding=Rounding(_rounded_columns(binding, behaviour, columns), request.stage),
    )


def select_for(request: ScoringRequest) -> Selection:
    wanted = frozenset(name for head in request.heads for name in head.tensors)
    return select(request.bundle, wanted, request.locale)


def study(request: ScoringRequest, columns: Columns | None, *, checks: bool) -> Study:
    selection = select_for(request)
    fed = batch_first(selection.bundle, _loading(request).custom_ops)
    selection = replace(selection, bundle=fed.bundle)
    binding = bind(request, selection.bundle, columns, checks=checks)
    rewrite = request.heads[0].rewrite
    behaviour = _probe(request, selection, binding)
    if rewrite is not None:
        found = Findings([each.plan for each in binding.inputs], behaviour.outputs)
        return study(rewrite(request, found), columns, checks=checks)
    if binding.text:
        behaviour = binding.text.refine(behaviour)
    return Study(request, selection.bundle, binding, behaviour, fed.explanation)


def _loading(request: ScoringRequest) -> Loading:
    options = request.options
    libraries = tuple(path for path in options.custom_ops if Path(path).is_file())
    return Loading(
        libraries,
        lacks_libraries=libraries != options.custom_ops
        or bool(set(options.providers) - {CPU_PROVIDER}),
        on_gpu=options.settle(request.device).kind == "cuda",
    )


def _probe(request: ScoringRequest, selection: Selection, binding: Binding) -> Behaviour:
    shapes = tuple(each.known_shape for each in binding.inputs)
    stated = tuple(sorted(request.output_shapes.items()))
    # A request that is rewritten is probed again, and warned about then.
    padded, warns = _pads_dynamic_axis(binding), request.heads[0].rewrite is None
    behaviour = probe(
        selection.bundle,
        shapes,
        stated,
        _loading(request),
        padded=padded,
        warns=warns,
        sampled=any(head.needs_samples for head in request.heads),
    )
    layouts = {
        name: replace(layout, map_keys=selection.map_keys.get(name))
        for name, layout in behaviour.outputs.items()
    }
    return replace(behaviour, outputs=layouts)


def _pads_dynamic_axis(binding: Binding) -> bool:
    return any(b.plan.pad_value is not None and None in b.known_shape for b in binding.inputs)


def _input_plans(
    binding: Binding, behaviour: Behaviour, batch_size: int | None
) -> tuple[InputPlan, ...]:
    plans = [
        replace(each.plan, table_size=behaviour.table_sizes.get(each.plan.variable.name))
        for each in binding.inputs
    ]
    if batch_size == 1 or not _pads_dynamic_axis(binding):
        return tuple(plans)
    if (binding.text is None or binding.text.may_be_padded()) and _padding_can_be_undone(behaviour):
        return tuple(plans)
    return tuple(replace(p, pad_value=None) if None in p.row_shape else p for p in plans)


def _rounded_columns(binding: Binding, behaviour: Behaviour, columns: Columns) -> tuple[str, ...]:
    plans = (each.plan for each in binding.inputs if each.plan.dtype.kind in "fiu")
    fed = (plan for plan in plans if plan.variable.name in behaviour.rounded_for_trees)
    names = dict.fromkeys(column.name for plan in fed for column in plan.columns)
    return tuple(name for name in names if may_be_rounded(columns.get(name).dataType))


def _check_params_apply(request: ScoringRequest, binding: Binding) -> None:
    if request.max_length is not None and binding.text is None:
        raise ParamError("maxLength is set, but no string column feeds token ids. Unset it.")
    has_images = any(isinstance(encoder, ImageEncoder) for encoder in binding.encoders)
    if request.image_config is not None and not has_images:
        raise ParamError("imageConfig is set, but no column of images feeds an input. Unset it.")


def _check_is_per_row(layout: OutputLayout, behaviour: Behaviour, batch_size: int | None) -> None:
    if layout.mixes_rows and (batch_size != 1 or behaviour.fails_on_one_row):
        can_run_singly = not (behaviour.fixed_batch_size or behaviour.fails_on_one_row)
        fix = "Set" if can_run_singly else "Export the model with a dynamic batch axis and set"
        raise ModelError(
            f"The output {layout.name!r} has no batch axis: it is one result for the whole batch, "
            f"or lists the findings of all rows together. {fix} batchSize=1 to get it for each "
            "row, or leave it out with `outputs`."
        )


def _padding_can_be_undone(behaviour: Behaviour) -> bool:
    stuck = [name for name, layout in behaviour.outputs.items() if layout.follows is None]
    if stuck:
        logger.warning(
            "Padding could not be cut from the output %s, so rows are grouped by shape instead.",
            listing(stuck),
        )
    return not stuck
