"""From what a stage asks for and a schema to the plan that workers follow."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparkml_infer.engines.base import CONVERTED, Device, EngineSpec
from sparkml_infer.engines.onnx_runtime.cuda import TENSORRT_PROVIDER
from sparkml_infer.engines.onnx_runtime.engine import plan_runtime
from sparkml_infer.engines.onnx_runtime.options import CPU_PROVIDER, GPU_PRECISIONS, RuntimeOptions
from sparkml_infer.errors import ModelError, ParamError, SchemaError, listing
from sparkml_infer.graph.batch_axis import batch_first
from sparkml_infer.graph.precision import convert
from sparkml_infer.graph.probe import Loading, probe
from sparkml_infer.graph.selection import Selection, select
from sparkml_infer.graph.trees import plan_trees
from sparkml_infer.inputs.base import InputPlan
from sparkml_infer.inputs.binding import Binding, InputRequest
from sparkml_infer.inputs.columns import Columns, may_be_rounded
from sparkml_infer.inputs.registry import bind_inputs
from sparkml_infer.model.behaviour import Behaviour, GoodBatch, OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import RowShape, tensor_dtype
from sparkml_infer.scoring import native
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.rounding import Rounding
from sparkml_infer.tasks.base import Head, MergingHead, RewritingTask, Task

logger = logging.getLogger(__name__)

#: The tree engine takes as long for one row as for hundreds, so below this the runtime is faster.
_SMALL_BATCH = 64
_DYNAMIC_QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")
#: The first that gives a spec runs the model. The last takes any.
ENGINES: Sequence[Callable[[ModelBundle, Device, RuntimeOptions], EngineSpec | None]] = (
    plan_trees,
    plan_runtime,
)


@dataclass(frozen=True)
class ScoringRequest(InputRequest):
    """What a stage asks for, before it has met a DataFrame."""

    #: The stage's uid.
    stage: str
    device: Device
    engine: str
    shares_model: bool
    locale: str | None
    tasks: Sequence[Task]
    output_shapes: Mapping[str, RowShape]
    batch_size: int | None
    handle_invalid: str
    error_column: str | None
    transport: str
    staging_dir: str | None
    log_every: int
    #: A column for each row's DEVICE_FIELD, which only the command line asks for.
    device_column: str | None = None
    #: Whether the results join the input's columns, so that their names must be free.
    appends_results: bool = True


@dataclass(frozen=True)
class Analysis:
    #: As rewritten by its first task, if it was.
    request: ScoringRequest
    #: The part of the model that is run.
    bundle: ModelBundle
    binding: Binding
    behaviour: Behaviour
    #: Where the model has its batch, if that is not the first axis.
    batch_axis: str


def make_plan(request: ScoringRequest, columns: Columns, *, has_gpus: bool = False) -> ScoringPlan:
    """`has_gpus` says that Spark assigns them to tasks."""
    if request.bundle.native is not None:
        native.check_params(request, request.device, request.engine)
    request.options.check(request.device)
    analysis = analyse(request, columns, checks=True)
    request, binding, behaviour = analysis.request, analysis.binding, analysis.behaviour
    batch_size = behaviour.fixed_batch_size or request.batch_size
    for layout in behaviour.outputs.values():
        _check_is_per_row(layout, behaviour, batch_size)
    if batch_size != 1 and request.batch_size is None and _runs_rows_alone(analysis):
        batch_size = 1

    heads = [task.make_head(behaviour) for task in request.tasks]
    _check_heads_are_served(request, binding, heads)
    results = [column.name for head in heads for column in head.columns]
    beside = columns if request.appends_results else columns.retyped([])
    beside.check_free([*results, request.error_column] if request.error_column else results)

    precision, bundle, encoders = request.options.precision, analysis.bundle, binding.encoders
    if _is_tuned_for_cuda(request, has_gpus):
        bundle, encoders = binding.for_gpu(bundle, precision)
    bundle = convert(bundle, precision) if precision in CONVERTED else bundle
    return ScoringPlan(
        engine=choose_engine(request, bundle)
        if bundle.native is None
        else native.plan_native(bundle, binding, columns),
        folder=bundle.folder,
        threads=request.options.num_threads,
        shares_model=request.shares_model,
        precision=precision,
        operators=bundle.operators,
        inputs=_input_plans(binding, behaviour, batch_size),
        struct_paths=_struct_paths(binding, columns),
        encoders=tuple(encoders),
        heads=tuple(heads),
        batch_size=batch_size,
        fewest_rows=behaviour.fixed_batch_size or (2 if behaviour.fails_on_one_row else 1),
        cost=behaviour.cost,
        good_batch=_good_batch(behaviour.good_batch, bundle),
        raises_on_invalid=request.handle_invalid == "error",
        gives_reasons=request.handle_invalid == "skip" or request.error_column is not None,
        gives_device=request.device_column is not None,
        log_every=request.log_every,
        rounding=Rounding(_rounded_columns(binding, behaviour, columns), request.stage),
    )


def _good_batch(probed: GoodBatch | None, bundle: ModelBundle) -> GoodBatch | None:
    """Return the probe's batch for the graph that is run, which may take its images as bytes."""
    if probed is None:
        return None
    return replace(probed, dtypes=tuple(map(tensor_dtype, bundle.inputs)))


def select_for(request: ScoringRequest) -> Selection:
    wanted = frozenset(name for task in request.tasks for name in task.tensors)
    if request.bundle.native is not None:
        return Selection(native.with_outputs(request.bundle, wanted), {})
    return select(request.bundle, wanted, request.locale)


def analyse(request: ScoringRequest, columns: Columns | None, *, checks: bool) -> Analysis:
    selection = select_for(request)
    if (bundle := selection.bundle).native is not None:
        binding = bind_inputs(request, bundle, columns, checks=checks)
        return Analysis(
            request, bundle, binding, binding.refine(native.native_behaviour(bundle)), ""
        )
    fed = batch_first(selection.bundle, _loading(request).custom_ops)
    selection = replace(selection, bundle=fed.bundle)
    binding = bind_inputs(request, selection.bundle, columns, checks=checks)
    behaviour = _probe(request, selection, binding)
    first, *others = request.tasks
    if not isinstance(first, RewritingTask):
        refined = binding.refine(behaviour)
        return Analysis(request, selection.bundle, binding, refined, fed.explanation)
    rewrite = first.rewrite([each.plan for each in binding.inputs], behaviour)
    rewritten = replace(
        request,
        bundle=rewrite.bundle,
        tasks=[rewrite.task, *others],
        output_shapes={**request.output_shapes, **rewrite.output_shapes},
        pad_value=request.pad_value if rewrite.allows_padding else None,
    )
    return analyse(rewritten, columns, checks=checks)


def choose_engine(request: ScoringRequest, bundle: ModelBundle) -> EngineSpec:
    """For the part of an ONNX model that is run."""
    is_tiny = (request.batch_size or _SMALL_BATCH) < _SMALL_BATCH
    options, engines = request.options, ENGINES
    if request.engine != "auto" or is_tiny:
        engines = [plan_runtime]
    specs = (
        plan_engine(bundle, options.settle(request.device), options) for plan_engine in engines
    )
    return next(spec for spec in specs if spec is not None)


def _is_tuned_for_cuda(request: ScoringRequest, has_gpus: bool) -> bool:
    """The driver cannot see the workers' cards. TensorRT takes only the standard operators."""
    options, kind = request.options, request.options.settle(request.device).kind
    is_expected = kind == "cuda" or has_gpus or options.precision in GPU_PRECISIONS
    return is_expected and kind != "cpu" and TENSORRT_PROVIDER not in options.providers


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
    padded, warns = _pads_dynamic_axis(binding), not isinstance(request.tasks[0], RewritingTask)
    behaviour = probe(
        selection.bundle,
        shapes,
        stated,
        _loading(request),
        padded=padded,
        warns=warns,
        sampled=any(task.needs_samples for task in request.tasks),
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
    if not analysis.bundle.operators.isdisjoint(_DYNAMIC_QUANTISERS):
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
