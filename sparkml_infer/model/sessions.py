"""Making a runtime session on the device that was asked for, and on no other."""

import logging
from collections.abc import Callable

import onnxruntime

from sparkml_infer.errors import DeviceError, ModelError, OutOfMemoryError, listing
from sparkml_infer.model import cuda, nvidia
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import CPU, Device
from sparkml_infer.model.options import GPU_PROVIDERS, RuntimeOptions
from sparkml_infer.model.runtime_errors import load_failure, reason

logger = logging.getLogger(__name__)

RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"


def open_session(
    bundle: ModelBundle, device: Device, options: RuntimeOptions, make_room: Callable[[], bool]
) -> tuple[onnxruntime.InferenceSession, Device]:
    """A new session, and the device that it is on. `make_room` says if it freed any memory."""
    _refuse_faulty_runtime(bundle)
    device = options.settle(device)
    if device.kind == "cpu":
        return _create(bundle, CPU, options), CPU
    gpu = Device("cuda", options.default_gpu if device.index is None else device.index)
    try:
        session = _create_on_gpu(bundle, gpu, options, make_room)
    except DeviceError as error:
        if device.kind == "cuda":
            raise
        # A GPU that sits idle is worth a warning. Having none is not.
        level = logging.WARNING if nvidia.gpu_count() else logging.INFO
        logger.log(level, "Device auto chose cpu. %s", error)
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
    if obstacle := cuda.obstacle(gpu.index or 0):
        raise DeviceError(f"Cannot use {gpu}: {obstacle}")
    cuda.preload_libraries()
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
    providers = options.for_providers(device)
    available = onnxruntime.get_available_providers()
    if unknown := [name for name in providers if name not in available]:
        raise DeviceError(
            f"This ONNX Runtime has no provider {listing(unknown)}. It has {listing(available)}."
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
        cause = f"{listing(absent)} did not start. Check its libraries and providerOptions."
        if cuda.CUDA_PROVIDER in absent:
            cause = cuda.missing_libraries()
        raise DeviceError(f"Cannot use {device}: {cause}")
    return session


def _warn_of_work_left_on_cpu(session: onnxruntime.InferenceSession, gpu: Device) -> None:
    """Tree ensembles and string operators have no CUDA kernels, and the runtime does not say."""
    if not hasattr(session, "get_provider_graph_assignment_info"):  # From 1.24.
        return
    parts = session.get_provider_graph_assignment_info()
    on_cpu = [node for p in parts if p.ep_name not in GPU_PROVIDERS for node in p.get_nodes()]
    # Shape arithmetic stays on the CPU by design, so other nodes count only if they are all.
    if any(part.ep_name in GPU_PROVIDERS for part in parts):
        on_cpu = [node for node in on_cpu if node.domain == "ai.onnx.ml"]
    if on_cpu:
        operators = listing(sorted({node.op_type for node in on_cpu}))
        logger.warning("The operators %s cannot run on %s, so they run on the CPU.", operators, gpu)
