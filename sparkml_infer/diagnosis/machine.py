"""What is installed on one machine, and which GPUs it sees."""

import contextlib
import os
import platform
import re
import socket
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

import pyspark

from sparkml_infer.engines import nvidia
from sparkml_infer.errors import DeviceError, SparkMLInferError
from sparkml_infer.pyspark_internals import spark_refusal
from sparkml_infer.spark import gpus

CPU_WHEEL = "onnxruntime"
GPU_WHEEL = "onnxruntime-gpu"
TENSORRT_WHEELS = ("tensorrt", "tensorrt-cu12", "tensorrt-cu13")
#: Each installs a `pyspark` package of its own, which can only talk to a server.
THIN_CLIENTS = ("databricks-connect", "pyspark-client")
_PACKAGES = (
    CPU_WHEEL,
    GPU_WHEEL,
    "onnx",
    "numpy",
    "pandas",
    "pyarrow",
    "tokenizers",
    "pillow",
    "numba",
    *TENSORRT_WHEELS,
)


@dataclass(frozen=True)
class Runtime:
    version: str
    #: The major version of the CUDA that the wheel was built for. None: it has no CUDA.
    cuda: int | None
    #: The libraries of CUDA and cuDNN that it cannot load. They are checked only with a GPU.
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
    # Before CUDA starts.
    fault = None
    if address is not None:
        fault = _assignment_fault(address)
    return Machine(
        host=socket.gethostname(),
        python=platform.python_version(),
        executable=sys.executable,
        packages=_installed(_PACKAGES),
        runtime=_runtime(),
        spark_refusal=spark_refusal(),
        gpus=[nvidia.memory(index) or 0 for index in range(nvidia.gpu_count())],
        newest_cuda=nvidia.newest_cuda(),
        is_assigned_gpu=address is not None,
        assignment_fault=fault,
    )


def spark_packages() -> dict[str, str]:
    """Return {package: version} for the packages that provide `pyspark` on this machine."""
    return _installed(("pyspark", *THIN_CLIENTS))


def _installed(names: Sequence[str]) -> dict[str, str]:
    versions = {}
    for name in names:
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _assignment_fault(address: str) -> str | None:
    try:
        index = gpus.index_of(address)
    except DeviceError as error:
        return str(error)
    if index < nvidia.gpu_count():
        return None
    return f"CUDA sees {nvidia.gpu_count()} GPU(s)."


def _runtime() -> Runtime | str:
    try:
        import onnxruntime

        from sparkml_infer.engines.onnx_runtime import cuda, internals

        has_cuda = cuda.CUDA_PROVIDER in onnxruntime.get_available_providers()
    except Exception as error:  # Half of a wheel, left by removing the other, fails in many ways.
        return f"{type(error).__name__}: {error}"
    if not has_cuda:
        return Runtime(onnxruntime.__version__, None, [])
    major = internals.built_for_cuda()
    if not nvidia.gpu_count():
        return Runtime(onnxruntime.__version__, major, [])
    cuda.preload_libraries()
    needed = {"cudart": major, "cublas": major, "cublasLt": major, "cudnn": cuda.CUDNN_VERSION}
    names = (cuda.library_name(*library) for library in needed.items())
    return Runtime(onnxruntime.__version__, major, [name for name in names if not cuda.loads(name)])


def java_version(home: str | None) -> int | None:
    """Return the major version of the Java in `home`, or else of that on the PATH."""
    java: str | Path = "java"
    if home:
        java = Path(home, "bin", "java")
    try:
        printed = subprocess.run([java, "-version"], capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    match = re.search(r'version "(?:1\.)?(\d+)', printed.stderr)
    if not match:
        return None
    return int(match[1])


def is_usable_java(version: int | None) -> bool:
    oldest = 8 if pyspark.__version__.startswith("3.") else 17
    return version is not None and version >= oldest


def java_fault() -> tuple[str, str] | None:
    """Return what is wrong with this machine's Java, and the fix."""
    home = os.environ.get("JAVA_HOME")
    version = java_version(home)
    if is_usable_java(version):
        return None
    place = "the PATH"
    if home:
        place = f"JAVA_HOME ({home})"
    java_text = "no Java"
    if version is not None:
        java_text = f"Java {version}"
    return (
        f"Spark needs Java 17 or later, and {place} has {java_text}.",
        f"{'Correct or unset JAVA_HOME, or install' if home else 'Install'} OpenJDK 17 with your "
        "package manager, or with `conda install -c conda-forge openjdk=17`.",
    )


def local_spark_fault() -> tuple[str, str] | None:
    """Return why this machine cannot start a Spark of its own, and the fix."""
    installed = spark_packages()
    clients = [name for name in installed if name in THIN_CLIENTS]
    if clients and installed.get("pyspark") != installed[clients[0]]:
        return (
            f"{clients[0]} can only connect to a server, and no session with one is running.",
            "Start one, or set SPARK_REMOTE to the server's sc:// address.",
        )
    return java_fault()


def require_local_spark() -> None:
    if fault := local_spark_fault():
        raise SparkMLInferError(" ".join(fault))
