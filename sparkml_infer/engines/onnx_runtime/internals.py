"""What this package relies on in ONNX Runtime, though its documentation does not promise it.

That is the names and texts of its exceptions, which share no base class, its report of where each
node runs, its fp16 converter and its optimizer for transformers. The tests check them on ONNX
Runtime 1.19.2 and 1.32, apart from what only a GPU shows.
"""

import re
from pathlib import Path
from typing import Any

import onnxruntime

from sparkml_infer.errors import (
    DeviceError,
    InvalidRowError,
    ModelError,
    OutOfMemoryError,
    SparkMLInferError,
    UnknownOperatorError,
)

# Not just "cuda": a bad value's message holds the source path of the kernel that refused it.
_DEVICE_FAULT = re.compile(
    r"(CUDA|CUBLAS|CUDNN|CUDNN_FE|CUFFT|CURAND|NCCL) (failure|error)|cudaError|TensorRT EP"
    r"|Failed to load|cannot open shared object|is unavailable|handle is required",
    re.IGNORECASE,
)
_NO_MEMORY = re.compile(
    r"Failed to allocate|Available memory of|bad_alloc|bad allocation|out of memory"
    r"|ALLOC_FAILED|ALLOCATION_FAILED|allocation failed|cudaErrorMemoryAllocation",
    re.IGNORECASE,
)
#: The session option for `assigned_nodes`.
RECORD_ASSIGNMENT = "session.record_ep_graph_assignment_info"

_REFUSED_VALUES = {"InvalidArgument", "Fail", "RuntimeException"}
_FREE_UP = "Run fewer tasks on it at once, or use a smaller model or input."


def reason(error: Exception) -> str:
    """Return the runtime's message on one line."""
    return " ".join(str(error).split())


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or _NO_MEMORY.search(str(error)) is not None


def _is_device_fault(error: Exception) -> bool:
    return type(error).__name__ == "EPFail" or _DEVICE_FAULT.search(str(error)) is not None


def load_failure(error: Exception, device: object) -> SparkMLInferError:
    """Return our error for a session that could not be made."""
    text = reason(error)
    if "locale" in text:
        return ModelError(
            "The model's string operators need a locale that this machine lacks. Install it "
            "(`locale-gen en_US.UTF-8`) on the driver and every worker, or set the Param "
            f"locale='C.UTF-8'. ({text})"
        )
    if _is_out_of_memory(error):
        return OutOfMemoryError(f"Cannot use {device}: the model does not fit. {_FREE_UP} ({text})")
    if _is_device_fault(error):
        return DeviceError(f"Cannot use {device}: {text}")
    if "not a registered function/op" in text or "No Op registered" in text:
        return UnknownOperatorError(
            f"ONNX Runtime cannot load the model: {text}. If it is a custom operator, give its "
            "library with customOps."
        )
    return ModelError(f"ONNX Runtime cannot load the model: {text}")


def run_failure(error: Exception, device: object) -> SparkMLInferError:
    """Return our error for a failed run. Only an InvalidRowError may be blamed on the rows."""
    if _is_out_of_memory(error):
        return OutOfMemoryError(
            f"The device {device} ran out of memory. {_FREE_UP} ({reason(error)})"
        )
    if _is_device_fault(error):
        return DeviceError(f"The device {device} failed: {reason(error)}")
    if type(error).__name__ in _REFUSED_VALUES:
        return InvalidRowError(
            f"The model refused its input: {reason(error)}", "The model refused its input."
        )
    return ModelError(f"The model cannot run on {device}: {reason(error)}")


def assigned_nodes(session: onnxruntime.InferenceSession) -> list[tuple[str, Any]]:
    """Return (provider, node) for each node. The list is empty before version 1.24."""
    parts: list[Any] = getattr(session, "get_provider_graph_assignment_info", list)()
    return [(part.ep_name, node) for part in parts for node in part.get_nodes()]


def built_for_cuda() -> int:
    """Return the runtime's major CUDA version. The GPU wheels that do not say are for CUDA 12."""
    return int((getattr(onnxruntime, "cuda_version", None) or "12").partition(".")[0])


def float16_model(graph: Path) -> Any:
    """Convert an onnx.ModelProto to float16. Its inputs and outputs keep their types."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    return convert_float_to_float16(str(graph), keep_io_types=True)


def fused_model(model: Any) -> Any:
    """Fuse each layer of a BERT-like encoder in an onnx.ModelProto into single operators."""
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    fused = optimize_by_fusion(model, "bert").model
    if all(opset.domain != "com.microsoft" for opset in fused.opset_import):
        fused.opset_import.add(domain="com.microsoft", version=1)
    return fused
