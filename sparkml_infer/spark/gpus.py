"""Which GPU a task uses: the one that Spark assigned it, or else its worker's turn."""

import functools
import itertools
import os
import sys
import tempfile
from pathlib import Path

from sparkml_infer.engines import nvidia
from sparkml_infer.errors import DeviceError

RESOURCE = "gpu"
TASK_AMOUNT = f"spark.task.resource.{RESOURCE}.amount"
EXECUTOR_AMOUNT = f"spark.executor.resource.{RESOURCE}.amount"
_MIG = "MIG-"


def assigned_address() -> str | None:
    from pyspark import TaskContext

    task = TaskContext.get()
    assigned = None
    if task:
        assigned = (task.resources() or {}).get(RESOURCE)
    if assigned and assigned.addresses:
        return str(assigned.addresses[0])
    return None


def index_of(address: str) -> int:
    """Return CUDA's number for a GPU's address, as Spark's discovery script gave it."""
    # nvidia-smi, which discovery scripts ask, counts in this order. CUDA puts the fastest first.
    os.environ.setdefault(nvidia.DEVICE_ORDER, "PCI_BUS_ID")
    limited = os.environ.get(nvidia.VISIBLE_DEVICES)
    visible = [entry.strip() for entry in (limited or "").split(",") if entry.strip()]
    if address.startswith(_MIG) and [entry for entry in visible if entry.startswith(_MIG)] != [
        address
    ]:
        return _index_of_mig_instance(address)
    if address in visible:
        return visible.index(address)
    if address.isdecimal() and (limited is None or int(address) < len(visible)):
        return int(address)
    if address in nvidia.uuids():
        return nvidia.uuids().index(address)
    raise DeviceError(
        f"Cannot find the GPU {address!r} among those that CUDA sees, with CUDA_VISIBLE_DEVICES="
        f"{limited!r}. Make the discovery script and that variable agree."
    )


def _index_of_mig_instance(address: str) -> int:
    """Choose a MIG instance, and return its index.

    CUDA may show a process only the first instance, so it is told of no other.
    """
    if not nvidia.has_started():
        os.environ[nvidia.VISIBLE_DEVICES] = address
        return 0
    if address in nvidia.uuids("MIG"):
        return nvidia.uuids("MIG").index(address)
    raise DeviceError(
        "CUDA has already started in this worker without that MIG instance. Give each executor "
        "one instance, or set spark.python.worker.reuse=false."
    )


def index_by_turn() -> int:
    """Choose a GPU by turn.

    A worker stays on one, since each that it touches costs memory there.
    """
    count = nvidia.gpu_count()
    if count > 1:
        return _worker_number() % count
    return 0


@functools.cache
def _worker_number() -> int:
    """Lock the lowest number that no live worker on this machine has, until the process ends."""
    if sys.platform == "win32":
        return os.getpid() // 4
    import fcntl

    for number in itertools.count():
        path = Path(tempfile.gettempdir(), f"sparkml_infer-{os.getuid()}-worker-{number}.lock")
        file = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(file)
        else:
            break
    return number
