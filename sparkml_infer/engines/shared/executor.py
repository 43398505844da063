"""The executor that a shared process belongs to, and the socket at which its workers meet it."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from sparkml_infer.errors import FastPathClosed

#: An executor's own scratch folders, which Spark removes when the application stops.
SCRATCH_VARIABLE = "SPARK_LOCAL_DIRS"
SOCKET = "socket"


@dataclass(frozen=True)
class Process:
    """A process, which its start time tells from a later one with the same number."""

    pid: int
    started: int

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid, _status(pid).started)

    def lives(self) -> bool:
        try:
            status = _status(self.pid)
        except (FileNotFoundError, ProcessLookupError):
            return False
        return status.started == self.started and status.state not in "ZX"


@dataclass(frozen=True)
class Executor:
    process: Process
    scratch: Path


def this_workers_executor() -> Executor:
    if sys.platform != "linux":
        raise FastPathClosed("It needs Linux.")
    pid = os.getppid()
    while pid and (status := _status(pid)).name != "java":
        pid = status.parent
    scratch = os.environ.get(SCRATCH_VARIABLE, "").split(",")[0]
    if not (pid and scratch):
        raise FastPathClosed(
            "The worker cannot see its executor, so it could not tell when that ends."
        )
    return Executor(Process.of(pid), Path(scratch).absolute())


def connect(folder: Path, start: Callable[[socket.socket], None]) -> socket.socket:
    """Connect to the socket in `folder`. If nobody listens there, `start` is given a new one."""
    with _locked(folder) as address, contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        if connection.connect_ex(address):
            Path(address).unlink(missing_ok=True)
            with socket.socket(socket.AF_UNIX) as listener:
                listener.bind(address)
                Path(address).chmod(0o600)
                # It listens before the process runs, so other workers queue up and start none.
                listener.listen(socket.SOMAXCONN)
                connection.connect(address)
                start(listener)
        on_failure.pop_all()
    return connection


def withdraw(folder: Path) -> None:
    """Remove the socket. A worker may be making the next one, and then the folder stays."""
    with contextlib.suppress(OSError):
        (folder / SOCKET).unlink()
    with contextlib.suppress(OSError):
        folder.rmdir()


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[str]:
    """Lock the folder, and give the socket's address by a path that is short at any depth."""
    import fcntl

    folder.mkdir(mode=0o700, exist_ok=True)
    file = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        status = os.fstat(file)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise FastPathClosed(f"The folder {folder} is open to other users.")
        fcntl.flock(file, fcntl.LOCK_EX)
        yield f"/proc/self/fd/{file}/{SOCKET}"
    finally:
        os.close(file)


@dataclass(frozen=True)
class _Status:
    name: str
    state: str
    parent: int
    started: int


def _status(pid: int) -> _Status:
    head, _, tail = os.fsdecode(Path(f"/proc/{pid}/stat").read_bytes()).rpartition(")")
    fields = tail.split()
    return _Status(head.partition("(")[2], fields[0], int(fields[1]), int(fields[19]))
