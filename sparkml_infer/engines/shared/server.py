"""The shared process. It has a thread for each connected task, and ends with its executor."""

import contextlib
import logging
import os
import signal
import socket
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import Engine, release
from sparkml_infer.engines.shared.executor import SOCKET, Process, withdraw
from sparkml_infer.engines.shared.wire import Channel
from sparkml_infer.errors import DeviceError, FastPathClosed, OutOfMemoryError, SparkMLInferError

logger = logging.getLogger("sparkml_infer")

#: Spark keeps an idle worker, and so its models, for as long.
IDLE_SECONDS = 60
_WATCH_SECONDS = 0.5
#: On a GPU one run copies while another computes. More would only take its memory.
_RUNS_AT_ONCE = {"cpu": 1 << 16, "cuda": 2}
_ALL_TURNS = max(_RUNS_AT_ONCE.values())


class RunLock:
    """A fair lock that lets several runs go at once, or one alone."""

    def __init__(self) -> None:
        self._entrance = threading.Lock()
        self._freed = threading.Condition()
        self._free = _ALL_TURNS

    @contextlib.contextmanager
    def one_of(self, count: int) -> Iterator[None]:
        share = _ALL_TURNS // count
        with self._entrance, self._freed:
            self._freed.wait_for(lambda: self._free >= share)
            self._free -= share
        try:
            yield
        finally:
            with self._freed:
                self._free += share
                self._freed.notify()


class Server:
    def __init__(self, listener: socket.socket, folder: Path, executor: Process) -> None:
        self._listener = listener
        self._folder = folder
        self._executor = executor
        self._turns = RunLock()

    def serve(self, idle_seconds: float) -> NoReturn:
        self._listener.settimeout(_WATCH_SECONDS)
        tasks: list[threading.Thread] = []
        last_used = time.monotonic()
        while self._is_wanted() and time.monotonic() - last_used < idle_seconds:
            with contextlib.suppress(TimeoutError):
                connection = self._listener.accept()[0]
                tasks.append(threading.Thread(target=self._attend, args=[connection], daemon=True))
                tasks[-1].start()
            if tasks:
                last_used = time.monotonic()
            tasks = [task for task in tasks if task.is_alive()]
        self.end()

    def end(self, *_: object) -> NoReturn:
        """End the process at once, since a run may be stuck. Workers then start another."""
        withdraw(self._folder)
        os._exit(0)

    def _is_wanted(self) -> bool:
        return self._executor.lives() and (self._folder / SOCKET).exists()

    def _attend(self, connection: socket.socket) -> None:
        with connection, contextlib.suppress(ConnectionError):
            channel = Channel.accepted(connection)
            if engine := self._open(channel):
                while True:
                    self._run(channel, engine, **channel.receive(copies=False))

    def _open(self, channel: Channel) -> Engine | None:
        request = channel.receive(copies=False)
        with _sending_errors(channel):
            engine: Engine = request["spec"].open(request["folder"], request["placement"])
            channel.send({"result": engine.device})
            return engine
        return None

    def _run(self, channel: Channel, engine: Engine, data: Sequence[Array], alone: bool) -> None:
        turn = self._turns.one_of(1 if alone else _RUNS_AT_ONCE[engine.device.kind])
        # The answer leaves within the turn, or a crash of the next batch would be blamed on this.
        with turn, _sending_errors(channel):
            if alone:
                channel.send({"result": None})
            try:
                outputs = _run_making_room(engine, DataBatch(data))
            except OutOfMemoryError:
                raise
            except DeviceError as error:  # CUDA then fails every later call of this process.
                logger.error("The shared process ends. %s", error)
                self.end()
            channel.send({"result": outputs})


def _run_making_room(engine: Engine, batch: DataBatch) -> Mapping[str, Any]:
    try:
        return engine.run(batch)
    except OutOfMemoryError:
        if not release(lambda other: other is not engine):
            raise
    logger.warning("Out of memory, so the models that no task is using were unloaded.")
    return engine.run(batch)


@contextlib.contextmanager
def _sending_errors(channel: Channel) -> Iterator[None]:
    """Send this package's errors to the worker, which meets any other error for itself."""
    try:
        yield
    except SparkMLInferError as error:
        channel.send({"error": type(error).__name__, "text": str(error)})
    except Exception as error:
        channel.send({"error": FastPathClosed.__name__, "text": f"It failed with {error!r}."})


def main(listener: str, folder: str, pid: str, started: str, idle_seconds: str) -> NoReturn:
    logging.basicConfig(format="%(asctime)s %(levelname)s sparkml_infer (shared): %(message)s")
    logger.setLevel(logging.INFO)
    executor = Process(int(pid), int(started))
    server = Server(socket.socket(fileno=int(listener)), Path(folder), executor)
    signal.signal(signal.SIGTERM, server.end)
    server.serve(float(idle_seconds))
