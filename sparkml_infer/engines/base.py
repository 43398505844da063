"""The engine seam: devices, what every engine offers, and the engines that a process holds."""

from __future__ import annotations

import gc
import os
import re
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol, TypeVar
from weakref import WeakValueDictionary

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.errors import ParamError

Precision = Literal["model", "int8", "tf32", "fp16"]
#: The precisions for which the graph is converted.
CONVERTED = ("int8", "fp16")

MAX_MODELS = 8
MAX_BYTES = 2 << 30

_Opened = TypeVar("_Opened", bound="OnDevice")

_lock = threading.RLock()
#: Each with its bytes, the least recently used first. A worker keeps them across tasks and jobs.
_engines: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
#: One that was evicted while a task held it must not be loaded a second time.
_held: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()


@dataclass(frozen=True)
class Device:
    """A place to run a model.

    Parameters
    ----------
    kind : str
        "auto", "cpu" or "cuda".
    index : int, optional
        Which of the visible GPUs is meant.

    Examples
    --------
    >>> str(Device("cuda", 1))
    'cuda:1'
    """

    kind: str
    index: int | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", str(self)) or ":" in self.kind:
            raise ParamError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not '{self}'.")

    def __str__(self) -> str:
        if self.index is None:
            return self.kind
        return f"{self.kind}:{self.index}"

    @classmethod
    def parse(cls, device: str | Device) -> Device:
        """Read a device from its name, in any letter case.

        Parameters
        ----------
        device : str or Device
            "auto", "cpu", "cuda" or "cuda:N".

        Returns
        -------
        Device

        Examples
        --------
        >>> Device.parse("CUDA:1")
        Device(kind='cuda', index=1)
        """
        text = str(device).strip().lower()
        kind, _, index = text.partition(":")
        if index.isdecimal():
            return cls(kind, int(index))
        return cls(text)


CPU = Device("cpu")


@dataclass(frozen=True)
class Placement:
    """The GPU and the threads that a task has to run a model with."""

    #: None: every core.
    threads: int | None = None
    #: The GPU that Spark assigned, and the task's part of its memory.
    assigned_gpu: Device | None = None
    gpu_share: float = 1.0
    #: The GPU for a device that names none, if Spark assigned none either.
    default_gpu: int = 0

    @property
    def thread_count(self) -> int:
        return self.threads or os.cpu_count() or 1


class OnDevice(Protocol):
    #: Where it runs, so never "auto".
    device: Device


class Engine(OnDevice, Protocol):
    def run(self, batch: DataBatch) -> Mapping[str, Any]:
        """Return each output by name.

        InvalidRowError and OutOfMemoryError have the batch halved.
        """


class EngineSpec(Protocol):
    """The settings that an engine is opened from.

    It travels in the task, so it holds no weights.
    """

    @property
    def files(self) -> Sequence[str]:
        """The stored files that a worker needs."""

    @property
    def device(self) -> Device:
        """The device that it asks for. With CPU, no GPU is touched."""

    def open(self, folder: Path, placement: Placement) -> Engine:
        """Open the engine. `folder` holds the files on this machine."""


def cached_engine(key: Hashable, size: int, open_engine: Callable[[], _Opened]) -> _Opened:
    with _lock:
        if key not in _engines:
            # Evict first, so that the new engine can use the memory of the old ones.
            while _engines and (len(_engines) >= MAX_MODELS or _bytes() + size > MAX_BYTES):
                _engines.popitem(last=False)
            _held[key] = opened = _held.get(key) or open_engine()
            _engines[key] = opened, size
        _engines.move_to_end(key)
        engine: _Opened = _engines[key][0]
        return engine


def release(unwanted: Callable[[Engine], bool]) -> bool:
    """Drop the unwanted engines from the cache, and return whether there were any."""
    with _lock:
        keys = [key for key, (engine, _) in _engines.items() if unwanted(engine)]
        for key in keys:
            del _engines[key]
    if keys:
        gc.collect()  # A traceback may still hold a finished task's scorer.
    return bool(keys)


def _bytes() -> int:
    return sum(size for _, size in _engines.values())
