"""Telling which errors of a model's own code are a row's fault."""

import re

from sparkml_infer.engines.python.loading import missing_module
from sparkml_infer.errors import (
    DeviceError,
    InvalidRowError,
    ModelError,
    OutOfMemoryError,
    first_line,
)

_LONGEST_ERROR = 500
_DEVICE_FAILURE = re.compile(r"CUDA (error|driver|runtime)|cudaError|cu(DNN|BLAS)|CU(DNN|BLAS)_")


def row_error(error: Exception) -> InvalidRowError:
    """Return the error that blames the rows, unless it cannot be about them."""
    raise_if_fatal(error)
    summary = f"The model raised {type(error).__name__}."
    return InvalidRowError(f"The model raised {error_text(error)}.", summary)


def error_text(error: BaseException) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:_LONGEST_ERROR].rstrip('.')}"


def raise_if_fatal(error: Exception) -> None:
    """Raise an error of ours if this one is about an import, the memory or the device."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, FileNotFoundError) and cause.filename == "ffmpeg":
            raise ModelError("The model needs ffmpeg. Install it on every worker.") from error
        if isinstance(cause, ImportError):
            raise missing_module(cause) from error
        if _is_out_of_memory(cause):
            raise OutOfMemoryError(f"The model ran out of memory: {first_line(cause)}.") from error
        # A row's own text may be quoted in the errors that are about values.
        if not isinstance(cause, ValueError | LookupError) and _DEVICE_FAILURE.search(str(cause)):
            raise DeviceError(f"The model's device failed: {error_text(cause)}.") from error
        cause = cause.__cause__


def _is_out_of_memory(error: BaseException) -> bool:
    is_of_torch = type(error).__name__ == "OutOfMemoryError" or "DefaultCPUAllocator" in str(error)
    return isinstance(error, MemoryError) or is_of_torch
