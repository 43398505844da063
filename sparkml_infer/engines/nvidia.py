"""What NVIDIA's driver says of this machine's GPUs. Asking takes none of their memory."""

import ctypes
import functools
import sys
import uuid
from typing import Any


def gpu_count() -> int:
    count = ctypes.c_int()
    return count.value if _ask("cuDeviceGetCount", ctypes.byref(count)) else 0


def newest_cuda() -> int | None:
    """The major version of the newest CUDA that the driver runs."""
    version = ctypes.c_int()
    return version.value // 1000 if _ask("cuDriverGetVersion", ctypes.byref(version)) else None


def memory(index: int) -> int | None:
    """A GPU's bytes in all."""
    size = ctypes.c_size_t()
    return size.value if _ask("cuDeviceTotalMem_v2", ctypes.byref(size), _handle(index)) else None


def uuids() -> list[str]:
    """As nvidia-smi writes them."""
    found = []
    for index in range(gpu_count()):
        raw = ctypes.create_string_buffer(16)
        _ask("cuDeviceGetUuid", raw, _handle(index))
        found.append(f"GPU-{uuid.UUID(bytes=raw.raw)}")
    return found


def _handle(index: int) -> ctypes.c_int:
    handle = ctypes.c_int(-1)
    _ask("cuDeviceGet", ctypes.byref(handle), index)
    return handle


def _ask(function: str, *arguments: Any) -> bool:
    driver = _driver()
    return driver is not None and getattr(driver, function)(*arguments) == 0


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    return None if driver.cuInit(0) else driver
