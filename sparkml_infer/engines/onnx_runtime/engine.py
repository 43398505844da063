"""Running a model with ONNX Runtime, on the device that was asked for and on no other."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines import nvidia
from sparkml_infer.engines.base import CPU, Device, Placement, cached_engine, release
from sparkml_infer.engines.onnx_runtime import cuda
from sparkml_infer.engines.onnx_runtime.internals import (
    RECORD_ASSIGNMENT,
    assigned_nodes,
    load_failure,
    reason,
    run_failure,
)
from sparkml_infer.engines.onnx_runtime.options import GPU_PROVIDERS, RuntimeOptions
from sparkml_infer.errors import (
    DeviceError,
    InvalidRowError,
    ModelError,
    OutOfMemoryError,
    ParamError,
    format_names,
)
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    OUTPUT_PREFIX,
    STRING,
    Variable,
    convert_numbers,
    find_variable,
    names_text,
    tensor_dtype,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnnxRuntimeSpec:
    bundle: ModelBundle
    device: Device
    options: RuntimeOptions

    @property
    def files(self) -> list[str]:
        return [path.name for path in self.bundle.paths]

    def open(self, folder: Path, placement: Placement) -> "LoadedModel":
        bundle = replace(self.bundle, folder=folder)
        device = placement.assigned_gpu or self.device
        options = replace(
            self.options,
            num_threads=placement.threads,
            default_gpu=placement.default_gpu,
            gpu_share=placement.gpu_share,
        )

        def open_engine() -> LoadedModel:
            # The runtime applies the limit to each session, and a session keeps what it has used.
            if options.limits_gpu_memory and options.resolve_device(device) != CPU:
                release(lambda engine: engine.device != CPU)
            return LoadedModel(bundle, device, options, lambda: release(lambda _: True))

        return cached_engine((bundle, device, options.cache_key()), bundle.size, open_engine)


def plan_runtime(bundle: ModelBundle, device: Device, options: RuntimeOptions) -> OnnxRuntimeSpec:
    # `open` is given the folder, which is another one on each machine.
    return OnnxRuntimeSpec(replace(bundle, folder=Path()), device, options)


class LoadedModel:
    """A model that is ready to run. Get one from `load_model`.

    Attributes
    ----------
    inputs, outputs : list of Variable
        As the graph declares them.
    device : Device
        Where the model runs. It is never "auto".

    Examples
    --------
    >>> import onnx
    >>> graph = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["" : 17]>'
    ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    ... )
    >>> from sparkml_infer import load_model
    >>> [variable.name for variable in load_model(graph).outputs]
    ['y']
    """

    def __init__(
        self,
        bundle: ModelBundle,
        device: Device,
        options: RuntimeOptions,
        make_room: Callable[[], bool] = lambda: False,
    ) -> None:
        self._bundle = bundle
        self._session, self.device = _open_session(bundle, device, options, make_room)

    def __repr__(self) -> str:
        return (
            f"LoadedModel({names_text(self.inputs)} -> {names_text(self.outputs)}, {self.device})"
        )

    @property
    def inputs(self) -> list[Variable]:
        return list(self._bundle.inputs)

    @property
    def outputs(self) -> list[Variable]:
        return list(self._bundle.outputs)

    def run(self, batch: DataBatch, outputs: Sequence[str] | None = None) -> dict[str, Any]:
        """Score one batch. A batch that is short of the model's fixed batch size is padded.

        Parameters
        ----------
        batch : DataBatch
            Its arrays go to the inputs that their descriptors name, or else to the inputs in order.
            A tabular model also takes a pandas DataFrame, or one matrix of all its features.
        outputs : list of str, optional
            The outputs to compute. By default all are.

        Returns
        -------
        dict
            ``{output name: array}``, without the filler rows.

        Examples
        --------
        >>> import onnx
        >>> graph = onnx.parser.parse_model(
        ...     '<ir_version: 8, opset_import: ["" : 17]>'
        ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
        ... )
        >>> import numpy as np
        >>> from sparkml_infer import DataBatch, load_model
        >>> load_model(graph).run(DataBatch(np.array([[1, 2]])))["y"].tolist()
        [[-1.0, -2.0]]
        """
        inputs = self._inputs_fed_by(batch)
        if outputs is None:
            wanted = self.outputs
        else:
            wanted = list(map(self._output, outputs))
        batch_dims = [
            variable.shape[axis]
            for variable, axis in zip(inputs, batch.batch_axes, strict=True)
            if variable.shape and axis < len(variable.shape)
        ]
        fixed_size = max((size for size in batch_dims if isinstance(size, int)), default=0)
        if 0 < batch.size < fixed_size:
            batch = batch.padded(fixed_size)
        feed = {
            variable.name: _as_input(array, variable)
            for variable, array in zip(inputs, batch.data, strict=True)
        }
        results = self._compute([variable.name for variable in wanted], feed)
        return {
            variable.name: _without_filler(result, variable, batch, batch_dims)
            for variable, result in zip(wanted, results, strict=True)
        }

    def _compute(self, names: list[str], feed: Mapping[str, Array]) -> list[Any]:
        try:
            return list(self._session.run(names, feed))
        except Exception as error:
            raise run_failure(error, self.device) from None

    def _inputs_fed_by(self, batch: DataBatch) -> list[Variable]:
        inputs = self.inputs
        if batch.data_desc is None:
            names = [f"array {index}" for index in range(len(batch.data))]
            chosen_inputs = inputs
        else:
            names = [desc.name for desc in batch.data_desc]
            matches = (find_variable(name, inputs, ARGUMENT_PREFIX) for name in names)
            chosen_inputs = [variable for variable in matches if variable is not None]
        if not len(names) == len({variable.name for variable in chosen_inputs}) == len(inputs):
            raise ParamError(
                f"The model's inputs are {names_text(inputs)}, but the batch holds "
                f"{format_names(names)}. Give one array for each input."
            )
        return chosen_inputs

    def _output(self, key: str) -> Variable:
        variable = find_variable(key, self.outputs, OUTPUT_PREFIX)
        if variable is None:
            raise ParamError(f"The model has no output {key!r}. It has {names_text(self.outputs)}.")
        return variable


def _as_input(array: Array, variable: Variable) -> Array:
    dtype = tensor_dtype(variable)
    if variable.shape == () and array.size == 1:
        array = array.reshape(())
    if dtype == STRING:
        # The runtime would score None or 1.5 as the text "None" or "1.5".
        if not all(issubclass(kind, str) for kind in set(map(type, array.flat))):
            raise InvalidRowError(f"The input {variable} takes only strings. Replace the others.")
        return array.astype(STRING, copy=False)
    if array.dtype.kind not in "biuf":
        raise InvalidRowError(f"The input {variable} takes numbers, not {array.dtype}.")
    converted, unfit = convert_numbers(array, dtype)
    if unfit is not None:
        raise InvalidRowError(
            f"The input {variable} cannot hold the value {array[unfit][0]}.",
            f"The input {variable} cannot hold a value.",
        )
    return converted


def _without_filler(
    result: Any, variable: Variable, batch: DataBatch, batch_dims: list[int | str | None]
) -> Any:
    if not batch.pad:
        return result
    real = batch.size - batch.pad
    if isinstance(result, list) and len(result) != batch.size:  # A sequence of batched tensors.
        return [_without_filler(item, variable, batch, batch_dims) for item in result]
    if isinstance(result, np.ndarray):
        shape = np.shape(result)
    else:
        shape = (len(result),)
    axes = [axis for axis, size in enumerate(shape) if size == batch.size]
    if not axes:
        raise ModelError(
            f"The output {variable} came with shape {list(shape)} for {batch.size} rows, so the "
            "filler rows cannot be cut from it. Run it without padding, or leave it out."
        )
    declared = dict(enumerate(variable.shape or ()))
    named_axes = [
        axis
        for axis in axes
        if isinstance(declared.get(axis), str) and declared[axis] in batch_dims
    ]
    axis = (named_axes or [axis for axis in axes if axis in batch.batch_axes] or axes)[0]
    if axis:
        return result[(slice(None),) * axis + (slice(real),)]
    return result[:real]


def _open_session(
    bundle: ModelBundle, device: Device, options: RuntimeOptions, make_room: Callable[[], bool]
) -> tuple[onnxruntime.InferenceSession, Device]:
    """Return a new session, and the device that it is on.

    `make_room` says if it freed any memory.
    """
    _refuse_faulty_runtime(bundle)
    device = options.resolve_device(device)
    if device.kind == "cpu":
        return _create(bundle, CPU, options), CPU
    gpu = Device("cuda", options.default_gpu if device.index is None else device.index)
    try:
        session = _create_on_gpu(bundle, gpu, options, make_room)
    except DeviceError as error:
        if device.kind == "cuda":
            raise
        if nvidia.gpu_count():  # Having no GPU is nothing to speak of.
            logger.warning("Device auto chose cpu. %s", error)
        if options.precision == "fp16":
            logger.warning("On a CPU, precision='fp16' loses accuracy and gains no speed.")
        return _create(bundle, CPU, options), CPU
    if device.kind == "auto":
        logger.info("Device auto chose %s, because CUDA loaded and that GPU is visible.", gpu)
    return session, gpu


def _refuse_faulty_runtime(bundle: ModelBundle) -> None:
    has_trees = any(operator.startswith("TreeEnsemble") for operator in bundle.operators)
    if has_trees and onnxruntime.__version__ == "1.26.0":
        raise ModelError(
            "ONNX Runtime 1.26.0 gives wrong results for some tree ensembles. Install 1.25.1 (for "
            "CUDA 12), or 1.27 or later."
        )


def _create_on_gpu(
    bundle: ModelBundle, gpu: Device, options: RuntimeOptions, make_room: Callable[[], bool]
) -> onnxruntime.InferenceSession:
    if cuda_unavailable_reason := cuda.cuda_unavailable_reason(gpu.index or 0):
        raise DeviceError(f"Cannot use {gpu}: {cuda_unavailable_reason}")
    cuda.preload_libraries()
    if cuda_unavailable_reason := cuda.missing_cudnn(bundle.operators):
        raise DeviceError(f"Cannot use {gpu}: {cuda_unavailable_reason}")
    if cuda.TENSORRT_PROVIDER in options.providers:
        cuda.preload_tensorrt()
    try:
        session = _create(bundle, gpu, options)
    except OutOfMemoryError:
        if not make_room():
            raise
        session = _create(bundle, gpu, options)
    _warn_of_work_left_on_cpu(session, gpu)
    return session


def _create(
    bundle: ModelBundle, device: Device, options: RuntimeOptions
) -> onnxruntime.InferenceSession:
    providers = options.for_providers(device, is_fp16=bundle.is_fp16)
    available = onnxruntime.get_available_providers()
    if unknown := [name for name in providers if name not in available]:
        raise DeviceError(
            f"This ONNX Runtime has no provider {format_names(unknown)}. It has "
            f"{format_names(available)}."
        )
    settings = options.for_session()
    for library in options.custom_ops:
        try:
            settings.register_custom_ops_library(library)
        except Exception as error:
            raise ModelError(
                f"Cannot load the customOps library {library!r}, which must be at that path on "
                f"every worker: {reason(error)}"
            ) from None
    if device.kind == "cuda":
        settings.add_session_config_entry(RECORD_ASSIGNMENT, "1")
    try:
        session = onnxruntime.InferenceSession(
            str(bundle.graph_path), settings, list(providers.items()), enable_fallback=False
        )
    except Exception as error:
        raise load_failure(error, device) from None
    session.disable_fallback()
    # When a provider's libraries are missing, the runtime only warns and goes on without it.
    if absent := [name for name in providers if name not in session.get_providers()]:
        cause = f"{format_names(absent)} did not start. Check its libraries and providerOptions."
        if cuda.CUDA_PROVIDER in absent:
            cause = cuda.missing_libraries()
        raise DeviceError(f"Cannot use {device}: {cause}")
    return session


def _warn_of_work_left_on_cpu(session: onnxruntime.InferenceSession, gpu: Device) -> None:
    """Warn of operators that have no CUDA kernel, such as tree ensembles. The runtime does not."""
    assigned = assigned_nodes(session)
    on_cpu = [node for provider, node in assigned if provider not in GPU_PROVIDERS]
    # Shape arithmetic stays on the CPU by design, so other nodes count only if they are all.
    if len(on_cpu) < len(assigned):
        on_cpu = [node for node in on_cpu if node.domain == "ai.onnx.ml"]
    if on_cpu:
        operators = format_names(sorted({node.op_type for node in on_cpu}))
        logger.warning("The operators %s cannot run on %s, so they run on the CPU.", operators, gpu)
