"""Making this machine look like a worker: another Python, or one with GPUs."""

import os
import shutil
import subprocess
import venv
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest

from sparkml_infer import Device
from sparkml_infer.errors import OutOfMemoryError

ARROW_PACKAGES = ("numpy", "pandas", "pyarrow", "python-dateutil", "six", "pytz", "setuptools")
WORKER_PACKAGES = (
    *ARROW_PACKAGES,
    *("datasketches", "onnxruntime", "onnxruntime-gpu", "pillow", "tokenizers"),
)
TREE_PACKAGES = (
    *("numba", "llvmlite", "lightgbm", "narwhals", "scipy"),
    *("cloudpickle", "joblib", "scikit-learn", "threadpoolctl"),
)
GPU_BYTES = 16 << 30

_DRIVER = """
#include <string.h>
static int started;
int cuInit(unsigned flags) { started = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = 13000; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return started ? 0 : 3; }
int cuDeviceGet(int *device, int index) { *device = index; return index > 1; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 16UL << 30; return device > 1; }
int cuDeviceGetUuid(char *uuid, int device) { memset(uuid, 0xa0 + device, 16); return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0xb0 + device, 16); return 0; }
"""


def python_with(folder, packages):
    """An environment that holds only those of `packages` that this one has, as links."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for package in (found for name in packages for found in metadata.distributions(name=name)):
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / name).exists():
                (site / name).symlink_to(package.locate_file(name))
    return str(folder / "bin" / "python")


def pretend_gpus(folder):
    """The variables under which a driver and nvidia-smi tell of two GPUs, that nothing runs on."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    library = ["cc", "-shared", "-fPIC", "-x", "c", "-o", folder / "libcuda.so.1", "-"]
    subprocess.run(library, input=_DRIVER, text=True, check=True)
    tool = Path(folder, "nvidia-smi")
    tool.write_text("#!/bin/sh\necho 0; echo 1\n")
    tool.chmod(0o755)
    return {
        name: os.pathsep.join(filter(None, [str(folder), os.environ.get(name)]))
        for name in ("LD_LIBRARY_PATH", "PATH")
    }


class PretendedGpu:
    """An engine that says it is on a GPU, runs on the CPU, and adds each run's inputs to `runs`."""

    device = Device("cuda", 0)

    def __init__(self, runs, spec, most_rows=None):
        self._runs, self._spec, self._most_rows = runs, spec, most_rows

    def open(self, folder, placement):
        self._engine = replace(self._spec, device=Device("auto")).open(folder, placement)
        return self

    def run(self, batch):
        if batch.size > (self._most_rows or batch.size):
            raise OutOfMemoryError("The batch does not fit.")
        self._runs.append(batch.data)
        return self._engine.run(batch)
