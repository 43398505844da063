"""What NVIDIA's driver says of this machine's GPUs. Asking takes none of their memory."""

import ctypes
import functools
import sys
import uuid
from typing import Any

#: These variables decide which GPU a number stands for. CUDA reads them once, when it starts.
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES"
DEVICE_ORDER = "CUDA_DEVICE_ORDER"
NUMBERING_VARIABLES = (VISIBLE_DEVICES, DEVICE_ORDER)


def gpu_count() -> int:
    count = ctypes.c_int()
    if not _ask("cuDeviceGetCount", ctypes.byref(count)):
        return 0
    return count.value


def newest_cuda() -> int | None:
    """Return the major version of the newest CUDA that the driver runs."""
    version = ctypes.c_int()
    if not _ask("cuDriverGetVersion", ctypes.byref(version)):
        return None
    return version.value // 1000


def memory(index: int) -> int | None:
    """Return a GPU's bytes in all."""
    size = ctypes.c_size_t()
    if not _ask("cuDeviceTotalMem_v2", ctypes.byref(size), _handle(index)):
        return None
    return size.value


def uuids(kind: str = "GPU") -> list[str]:
    """Return the UUIDs of the cards, or with "MIG" of their parts, as nvidia-smi writes them."""
    identifiers = []
    for index in range(gpu_count()):
        raw = ctypes.create_string_buffer(16)
        _ask("cuDeviceGetUuid_v2" if kind == "MIG" else "cuDeviceGetUuid", raw, _handle(index))
        identifiers.append(f"{kind}-{uuid.UUID(bytes=raw.raw)}")
    return identifiers


def has_started() -> bool:
    """Return whether any library has started CUDA in this process. Asking does not start it."""
    library = _library()
    return library is not None and library.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0


def _handle(index: int) -> ctypes.c_int:
    handle = ctypes.c_int(-1)
    _ask("cuDeviceGet", ctypes.byref(handle), index)
    return handle


def _ask(function: str, *arguments: Any) -> bool:
    driver = _driver()
    return driver is not None and getattr(driver, function)(*arguments) == 0


@functools.cache
def _driver() -> ctypes.CDLL | None:
    library = _library()
    if library is None or library.cuInit(0):
        return None
    return library


@functools.cache
def _library() -> ctypes.CDLL | None:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
