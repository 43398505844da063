"""An engine in a worker that has the shared process run its batches, and starts it if need be."""

import hashlib
import logging
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from sparkml_infer import errors
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines import nvidia
from sparkml_infer.engines.base import CPU, Device, Engine, EngineSpec, Placement
from sparkml_infer.engines.shared import server
from sparkml_infer.engines.shared.executor import Executor, connect, this_workers_executor
from sparkml_infer.engines.shared.wire import Channel
from sparkml_infer.errors import FastPathClosed

logger = logging.getLogger(__name__)

_ATTEMPTS = 6
_PAUSE_SECONDS = 0.02
_STANDARD_ERROR = 2
_START = (
    "import importlib, os, sys; sys.path[:] = os.environ['PYTHONPATH'].split(os.pathsep); "
    "importlib.import_module(sys.argv[1]).main(*sys.argv[2:])"
)

#: Why this worker gave up on a process. It then has its own copy, so later tasks use that too.
_given_up: dict[Path, str] = {}


@dataclass(frozen=True)
class SharedSpec:
    engine: EngineSpec
    #: Tells apart releases of this package, which must not share a process.
    code: str
    #: The runtime's threads in the process, which all tasks share.
    threads: int
    find_executor: Callable[[], Executor] = this_workers_executor

    @property
    def files(self) -> Sequence[str]:
        return self.engine.files

    @property
    def device(self) -> Device:
        return self.engine.device

    def open(self, folder: Path, placement: Placement) -> "SharedEngine":
        return SharedEngine(self, folder, placement)


class SharedEngine:
    """An engine that sends its batches to the shared process. It serves one task."""

    def __init__(self, spec: SharedSpec, folder: Path, placement: Placement) -> None:
        self._spec = spec
        self._folder = folder
        self._placement = placement
        self._channel: Channel | None = None
        self._own: Engine | None = None
        self.device = CPU
        try:
            self._executor = spec.find_executor()
            self._meeting = self._executor.scratch / _process_name(spec, placement)
            self._ask(lambda channel, is_retry: None)
        except (FastPathClosed, OSError) as reason:
            _warn_of_own_copy(reason)
        if self._channel is None:
            self._open_own()

    def run(self, batch: DataBatch) -> Mapping[str, Any]:
        if self._own is not None:
            return self._own.run(batch)
        try:
            outputs: Mapping[str, Any] = self._ask(partial(_run, batch))
            return outputs
        except FastPathClosed as reason:
            _warn_of_own_copy(reason)
        return self._open_own().run(batch)

    def _open_own(self) -> Engine:
        self._channel = None
        self._own = self._spec.engine.open(self._folder, self._placement)
        self.device = self._own.device
        return self._own

    def _ask(self, exchange: Callable[[Channel, bool], Any]) -> Any:
        """Try again with a new process for as long as one is lost."""
        for attempt in range(_ATTEMPTS):
            if reason := _given_up.get(self._meeting):
                raise FastPathClosed(reason)
            try:
                self._channel = self._channel or self._connect()
                return exchange(self._channel, attempt > 0)
            except OSError as error:
                self._channel = None
                failure = str(error)
                time.sleep(_PAUSE_SECONDS * attempt)
        _given_up[self._meeting] = (
            f"The shared process cannot be started, or keeps ending ({failure}). The executor's "
            "log may say why."
        )
        raise FastPathClosed(_given_up[self._meeting])

    def _connect(self) -> Channel:
        channel = Channel.offered(connect(self._meeting, self._start))
        # The process works for all of a card's tasks, so it is not held to one task's share.
        placement = replace(self._placement, threads=self._spec.threads, gpu_share=1.0)
        folder = self._folder.absolute()
        channel.send({"spec": self._spec.engine, "folder": folder, "placement": placement})
        self.device = _answer(channel)
        return channel

    def _start(self, listener: socket.socket) -> None:
        owner = self._executor.process
        arguments = listener.fileno(), self._meeting, owner.pid, owner.started, server.IDLE_SECONDS
        process = subprocess.Popen(
            [sys.executable, "-c", _START, server.__name__, *map(str, arguments)],
            # The worker may have this package only from an archive that it put on its own path.
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            stdin=subprocess.DEVNULL,
            stdout=_STANDARD_ERROR,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        threading.Thread(target=process.wait, daemon=True).start()
        logger.info("Started process %d to hold the models of this executor.", process.pid)


def _warn_of_own_copy(reason: Exception) -> None:
    logger.warning("shareModel is set, but this worker loads the model itself. %s", reason)


def _run(batch: DataBatch, channel: Channel, is_retry: bool) -> Any:
    """Run a batch in the shared process.

    A batch that is sent again runs alone. If it ends the process, it is the one at fault.
    """
    channel.send({"data": batch.data, "alone": is_retry})
    if not is_retry:
        return _answer(channel)
    _answer(channel)  # Its turn has come.
    try:
        return _answer(channel)
    except ConnectionError:
        raise FastPathClosed(
            "The shared process ended while it ran only this task's batch."
        ) from None


def _answer(channel: Channel) -> Any:
    answer = channel.receive(copies=True)
    if "error" in answer:
        raise getattr(errors, answer["error"])(answer["text"])
    return answer["result"]


def _process_name(spec: SharedSpec, placement: Placement) -> str:
    device = placement.assigned_gpu or spec.device
    if device.index is None and device != CPU:
        if nvidia.gpu_count():
            device = Device("cuda", placement.default_gpu)
        else:
            device = CPU
    numbering = []
    if device != CPU:
        numbering = list(map(os.environ.get, nvidia.NUMBERING_VARIABLES))
    digest = hashlib.sha256(repr([spec.code, sys.executable, numbering]).encode()).hexdigest()
    return f"sparkml_infer-{device.kind}{device.index or ''}-{digest[:16]}"
