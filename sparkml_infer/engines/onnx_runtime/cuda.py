"""Finding out why CUDA cannot be used. The runtime lists it as available either way."""

import contextlib
import ctypes
import functools
import importlib
import io
import sys
from importlib import metadata

import onnxruntime

from sparkml_infer.engines import nvidia
from sparkml_infer.errors import format_names

CUDA_PROVIDER = "CUDAExecutionProvider"
TENSORRT_PROVIDER = "TensorrtExecutionProvider"
CUDNN_VERSION = 9
_NEED_CUDNN = frozenset(
    [
        *("Conv", "ConvTranspose", "FusedConv", "NhwcConv", "LSTM", "GRU", "RNN", "LRN"),
        *("AveragePool", "MaxPool", "GlobalAveragePool", "GlobalMaxPool"),
        *("BatchNormalization", "InstanceNormalization", "ReduceL2"),
    ]
)


def cuda_unavailable_reason(index: int) -> str | None:
    """Return why GPU `index` cannot be used, as far as is known without making a session."""
    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        return wheel_conflict() or (
            "the installed ONNX Runtime is built without CUDA. "
            "Run `pip uninstall onnxruntime`, then `pip install onnxruntime-gpu`."
        )
    if nvidia.gpu_count() == 0:
        return _with_conflict(
            "no NVIDIA driver or no GPU is visible to CUDA. "
            "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES."
        )
    if index >= nvidia.gpu_count():
        return f"only {nvidia.gpu_count()} GPU(s) are visible to CUDA, numbered from 0."
    return None


def missing_libraries() -> str:
    """Return the likely cause when there is a GPU and the runtime still made a CPU session."""
    return _with_conflict(
        f"ONNX Runtime {onnxruntime.__version__} could not load its CUDA libraries. Install them "
        f"with `pip install 'onnxruntime-gpu[cuda,cudnn]'`. {preload_libraries()}".strip()
    )


def missing_cudnn(operators: frozenset[str]) -> str | None:
    """Return a message if these operators need cuDNN and it is missing.

    Newer runtimes make a session without it, and fail only when such an operator runs.
    """
    if not (needing := operators & _NEED_CUDNN) or loads(library_name("cudnn", CUDNN_VERSION)):
        return None
    return _with_conflict(
        f"the operators {format_names(sorted(needing))} need cuDNN {CUDNN_VERSION}, which cannot "
        "be loaded. Install it with `pip install 'onnxruntime-gpu[cuda,cudnn]'`."
    )


def library_name(name: str, version: int) -> str:
    if sys.platform == "win32":
        return f"{name}64_{version}.dll"
    return f"lib{name}.so.{version}"


def loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


@functools.cache
def preload_libraries() -> str:
    """Load NVIDIA's libraries from their pip packages. Returns the runtime's complaints."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if hasattr(onnxruntime, "preload_dlls"):  # From 1.21.
            onnxruntime.preload_dlls()
    return " ".join(printed.getvalue().split())


def preload_tensorrt() -> None:
    """Load TensorRT's libraries from its pip package. Without that, the system's are used."""
    with contextlib.suppress(ImportError):
        importlib.import_module("tensorrt_libs")


def wheel_conflict() -> str | None:
    try:
        versions = [metadata.version(name) for name in ("onnxruntime", "onnxruntime-gpu")]
    except metadata.PackageNotFoundError:
        return None
    return (
        f"both onnxruntime {versions[0]} and onnxruntime-gpu {versions[1]} are installed, and they "
        "overwrite each other. Uninstall both, then install only onnxruntime-gpu."
    )


def _with_conflict(cause: str) -> str:
    conflict = wheel_conflict()
    if conflict:
        return f"{cause} Also, {conflict}"
    return cause
