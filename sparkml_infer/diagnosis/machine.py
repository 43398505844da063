"""What is installed on one machine, and which GPUs it sees."""

import contextlib
import ctypes
import platform
import socket
import sys
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from sparkml_infer.errors import DeviceError
from sparkml_infer.model import nvidia
from sparkml_infer.spark import gpus

CPU_WHEEL, GPU_WHEEL = "onnxruntime", "onnxruntime-gpu"
_PACKAGES = (CPU_WHEEL, GPU_WHEEL, "onnx", "numpy", "pandas", "pyarrow", "tokenizers", "pillow")


@dataclass(frozen=True)
class Runtime:
    version: str
    #: The major version of the CUDA that the wheel was built for. None: it has no CUDA.
    cuda: int | None
    #: Those of CUDA and cuDNN that it needs and cannot load. Looked for only beside a GPU.
    missing_libraries: list[str]


@dataclass(frozen=True)
class Machine:
    host: str = field(compare=False)
    python: str
    executable: str
    #: {package: version}, of those that are installed.
    packages: dict[str, str]
    #: The runtime, or why it cannot be imported.
    runtime: Runtime | str
    #: Why Spark would refuse this pandas or pyarrow.
    spark_refusal: str | None
    #: The bytes of each visible GPU.
    gpus: list[int]
    #: The major version of the newest CUDA that NVIDIA's driver runs.
    newest_cuda: int | None
    is_assigned_gpu: bool
    #: Why the GPU that Spark assigned cannot be used.
    assignment_fault: str | None
    java: int | None = None


def inspect_machine(*_: Any) -> Machine:
    address = gpus.assigned_address()
    fault = None if address is None else _assignment_fault(address)  # Before CUDA starts.
    packages = {}
    for name in _PACKAGES:
        with contextlib.suppress(metadata.PackageNotFoundError):
            packages[name] = metadata.version(name)
    return Machine(
        host=socket.gethostname(),
        python=platform.python_version(),
        executable=sys.executable,
        packages=packages,
        runtime=_runtime(),
        spark_refusal=_spark_refusal(),
        gpus=[nvidia.memory(index) or 0 for index in range(nvidia.gpu_count())],
        newest_cuda=nvidia.newest_cuda(),
        is_assigned_gpu=address is not None,
        assignment_fault=fault,
    )


def _assignment_fault(address: str) -> str | None:
    try:
        index = gpus.index_of(address)
    except DeviceError as error:
        return str(error)
    return None if index < nvidia.gpu_count() else f"CUDA sees {nvidia.gpu_count()} GPU(s)."


def _runtime() -> Runtime | str:
    try:
        import onnxruntime

        from sparkml_infer.model import cuda

        has_cuda = cuda.CUDA_PROVIDER in onnxruntime.get_available_providers()
    except Exception as error:  # Half of a wheel, left by removing the other, fails in many ways.
        return f"{type(error).__name__}: {error}"
    if not has_cuda:
        return Runtime(onnxruntime.__version__, None, [])
    # The wheels that do not say are all for CUDA 12.
    major = int((getattr(onnxruntime, "cuda_version", None) or "12").partition(".")[0])
    if not nvidia.gpu_count():
        return Runtime(onnxruntime.__version__, major, [])
    cuda.preload_libraries()
    needed = {"cudart": major, "cublas": major, "cublasLt": major, "cudnn": 9}
    pattern = "{}64_{}.dll" if sys.platform == "win32" else "lib{}.so.{}"
    names = (pattern.format(*library) for library in needed.items())
    return Runtime(onnxruntime.__version__, major, [name for name in names if not _loads(name)])


def _loads(library: str) -> bool:
    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True


def _spark_refusal() -> str | None:
    from pyspark.sql.pandas import utils

    try:
        utils.require_minimum_pandas_version()
        utils.require_minimum_pyarrow_version()
    except Exception as error:  # A wheel built for another numpy raises a ValueError.
        return str(error)
    return None
