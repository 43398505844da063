"""Probing an ONNX graph for a request, and choosing the engine that runs it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from sparkml_infer.engines.base import CONVERTED, Device, EngineSpec, Precision
from sparkml_infer.engines.onnx_runtime import cuda
from sparkml_infer.engines.onnx_runtime.engine import plan_runtime
from sparkml_infer.engines.onnx_runtime.options import CPU_PROVIDER, GPU_PRECISIONS, RuntimeOptions
from sparkml_infer.engines.trees.onnx_trees import OnnxTreesSpec
from sparkml_infer.graph.library_calls import plan_library_call
from sparkml_infer.graph.precision import convert
from sparkml_infer.graph.probe import LoadOptions, probe
from sparkml_infer.graph.selection import Selection
from sparkml_infer.graph.trees import plan_trees
from sparkml_infer.inputs.binding import Binding
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.probe_result import ProbeResult
from sparkml_infer.model.variables import tensor_dtype
from sparkml_infer.scoring.model import Analysis, EnginePlan, ScoringRequest
from sparkml_infer.tasks.base import RewritingTask

#: The first that gives a spec runs the graph. The last takes any.
ENGINES: Sequence[Callable[[ModelBundle, Device, RuntimeOptions], EngineSpec | None]] = (
    plan_trees,
    plan_runtime,
)

#: The tree engine takes as long for one row as for hundreds, so below this the runtime is faster.
_SMALL_BATCH = 64
_DYNAMIC_QUANTISERS = ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul")


def load_options(request: ScoringRequest) -> LoadOptions:
    """Return how the driver can load the graph for trial runs."""
    options = request.options
    libraries = tuple(path for path in options.custom_ops if Path(path).is_file())
    has_other_providers = bool(set(options.providers) - {CPU_PROVIDER})
    return LoadOptions(
        libraries,
        lacks_libraries=libraries != options.custom_ops or has_other_providers,
        on_gpu=options.resolve_device(request.device).kind == "cuda",
    )


def probe_selection(request: ScoringRequest, selection: Selection, binding: Binding) -> ProbeResult:
    probe_result = probe(
        selection.bundle,
        tuple(bound.known_shape for bound in binding.inputs),
        tuple(sorted(request.output_shapes.items())),
        load_options(request),
        padded=binding.pads_dynamic_axis,
        # A request that is rewritten is probed again, and warned about then.
        warns=not isinstance(request.tasks[0], RewritingTask),
        sampled=any(task.needs_samples for task in request.tasks),
    )
    layouts = {
        name: replace(layout, map_keys=selection.map_keys.get(name))
        for name, layout in probe_result.outputs.items()
    }
    is_quantised = not selection.bundle.operators.isdisjoint(_DYNAMIC_QUANTISERS)
    return replace(probe_result, outputs=layouts, is_dynamically_quantised=is_quantised)


def plan_engine(bundle: ModelBundle, analysis: Analysis, has_gpus: bool) -> EnginePlan:
    request = analysis.request
    precision = request.options.precision
    encoders = analysis.binding.encoders
    if _is_tuned_for_cuda(request, has_gpus) and not bundle.calls_library:
        bundle, encoders = analysis.binding.for_gpu(bundle, precision)
    if precision in CONVERTED:
        bundle = convert(bundle, precision)
    good_batch = analysis.probe_result.good_batch
    if good_batch:  # The graph that is run may take its images as bytes.
        good_batch = replace(good_batch, dtypes=tuple(map(tensor_dtype, bundle.inputs)))
    return EnginePlan(
        _choose_engine(request, bundle),
        encoders,
        good_batch,
        has_convolutions="Conv" in bundle.operators,
        speed_advice=_speed_advice(bundle, precision),
    )


def uses_tree_engine(request: ScoringRequest, bundle: ModelBundle) -> bool:
    return isinstance(_choose_engine(request, bundle), OnnxTreesSpec)


def device_text(request: ScoringRequest) -> str:
    device = request.options.resolve_device(request.device)
    if device.kind != "auto":
        return str(device)
    if cuda.cuda_unavailable_reason(0):
        return "auto (cpu on this machine)"
    return "auto (a GPU is visible on this machine)"


def _choose_engine(request: ScoringRequest, bundle: ModelBundle) -> EngineSpec:
    if bundle.calls_library:
        return plan_library_call(bundle, request.device)
    engines = ENGINES
    if request.engine != "auto" or (request.batch_size or _SMALL_BATCH) < _SMALL_BATCH:
        engines = [plan_runtime]
    device = request.options.resolve_device(request.device)
    specs = (plan(bundle, device, request.options) for plan in engines)
    return next(spec for spec in specs if spec is not None)


def _is_tuned_for_cuda(request: ScoringRequest, has_gpus: bool) -> bool:
    """Return whether a GPU is expected. The driver cannot see the workers' cards."""
    options = request.options
    kind = options.resolve_device(request.device).kind
    is_expected = kind == "cuda" or has_gpus or options.precision in GPU_PRECISIONS
    # TensorRT takes only the standard operators.
    return is_expected and kind != "cpu" and cuda.TENSORRT_PROVIDER not in options.providers


def _speed_advice(bundle: ModelBundle, precision: Precision) -> dict[str, list[str]]:
    if any(operator.startswith("TreeEnsemble") for operator in bundle.operators):
        return {}  # Trees run only on a CPU.
    advice = {"cpu": ["more cores", "a GPU"], "cuda": ["more GPUs"]}
    if precision == "model" and not bundle.operators.isdisjoint({"MatMul", "Gemm"}):
        advice["cpu"].append("precision='int8'")
        advice["cuda"].append("precision='fp16'")
    return advice
