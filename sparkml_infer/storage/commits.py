"""The commit of a job's files, on the driver or in a last task.

A run writes into a hidden folder beside its output. Only the files that it then names are moved to
the output, so those of failed and duplicate attempts never get there.
"""

import contextlib
import itertools
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Generic

import pyarrow as pa

from sparkml_infer.errors import FastPathClosed, UnsharedPath
from sparkml_infer.storage.arrow import ArrowPath
from sparkml_infer.storage.overwriting import RESULTS, check_may_write
from sparkml_infer.storage.swaps import (
    SUCCESS,
    AnyPath,
    discard,
    hidden_name,
    move_each,
    outgoing_of,
    swap,
)

#: Where tasks write. Spark's readers pass over it, even if they are given the run's folder.
ATTEMPTS = "_attempts"
#: The driver makes this file there. A worker that does not find it sees another place at that path.
MARKER = "marker"

_CLAIM = "_claim-"
_RENEW_SECONDS = 5
_MOST_PAUSE_SECONDS = 0.5
#: A claim that has not been renewed for this long is that of a run that was killed.
ABANDONED_SECONDS = 30


@dataclass(frozen=True)
class Commit(Generic[AnyPath]):
    target: AnyPath
    run: str
    overwrite: bool

    @property
    def folder(self) -> AnyPath:
        return self.target.sibling(hidden_name(self.target.name, "incoming", self.run))

    @property
    def attempts(self) -> AnyPath:
        return self.folder / ATTEMPTS

    def check_is_free(self) -> None:
        check_may_write(self.target, RESULTS, self.overwrite)

    def prepare(self) -> None:
        """Check the output, and close the run's folder to those who may not read the output."""
        self.check_is_free()
        self.folder.make_folder_like(self.target)

    def start(self) -> None:
        self.prepare()
        (self.attempts / MARKER).touch()

    def finish(self, files: Mapping[str, str]) -> None:
        """Commit the files.

        `files` is {name in the output: path among the attempts}. No other run has those names.

        If a task dies here, its next attempt goes on from where it stopped.
        """
        target = self.target
        ready = self.folder / "_ready"

        def move_in() -> None:
            if target.renames_at_once:
                ready.move_to(target)
            else:
                self._fill(target, files)

        with self._turn():
            if files.keys().isdisjoint(target.names() or ()):
                if target.renames_at_once:
                    ready.make_folder_like(target)
                    self._fill(ready, files)
                self.check_is_free()
                swap(target, self.run, move_in, [*files, SUCCESS])
            else:
                self._fill(target, files)
            discard(outgoing_of(target, self.run))
        self.abort()

    def abort(self) -> None:
        with contextlib.suppress(OSError):  # Then no late attempt starts a file.
            (self.attempts / MARKER).delete()
        discard(self.folder)

    def _fill(self, folder: AnyPath, files: Mapping[str, str]) -> None:
        missing = sorted(files.keys() - set(folder.names() or ()))
        move_each((self.attempts / files[name], folder / name) for name in missing)
        (folder / SUCCESS).touch()

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Keep other runs from committing to the same output meanwhile.

        Object stores have no lock that both Hadoop and pyarrow could take. So a run makes a claim
        and then looks for others. Of two that claim at once, at least one sees the other.
        """
        claim_name = f"{_CLAIM}{uuid.uuid4().hex}"
        stop = threading.Event()

        def renew() -> None:
            for count in itertools.count():
                if stop.wait(_RENEW_SECONDS):
                    return
                with contextlib.suppress(OSError):
                    (self.folder / f"{claim_name}-{count}").touch()

        self._wait_for_turn(claim_name)
        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            stop.set()
            renewing.join()

    def _wait_for_turn(self, claim_name: str) -> None:
        seen: set[str] = set()
        since = time.monotonic()
        while True:
            (self.folder / claim_name).touch()
            others = {name: path for name, path in self._claims() if name != claim_name}
            if not others:
                return
            (self.folder / claim_name).delete()
            if others.keys() - seen:
                seen = seen | others.keys()
                since = time.monotonic()
            elif time.monotonic() - since > ABANDONED_SECONDS:
                for claim in others.values():
                    claim.delete()
            time.sleep(random.uniform(0, _MOST_PAUSE_SECONDS))

    def _claims(self) -> Iterator[tuple[str, AnyPath]]:
        for folder in self.target.siblings(hidden_name(self.target.name, "incoming")):
            try:
                names = folder.names() or []
            except OSError:
                if folder.exists():  # Otherwise its run has just ended.
                    raise
                continue
            yield from ((name, folder / name) for name in names if name.startswith(_CLAIM))


@contextlib.contextmanager
def create_attempt(attempts: ArrowPath, name: str) -> Iterator[pa.NativeFile]:
    """Create a file on a worker. Nothing is made unless the worker sees the driver's folder."""
    with _on_worker():
        _check_sees(attempts / MARKER)
        sink = (attempts / name).create()
    try:
        with sink:
            yield sink
    finally:
        # In an object store a file appears when it is closed, which may be after the run's end.
        with contextlib.suppress(OSError):
            if not (attempts / MARKER).exists():
                attempts.parent.delete()


def try_writing(attempts: ArrowPath) -> None:
    with _on_worker(), create_attempt(attempts, f"trial-{uuid.uuid4().hex}"):
        pass


def adopt_marker(attempts: ArrowPath) -> None:
    """Turn Spark's _SUCCESS into the marker of the attempts.

    Spark's writer can make no other file. Moving it also shows that a worker can commit.
    """
    with _on_worker():
        if not (attempts / MARKER).exists():
            _check_sees(attempts / SUCCESS)
            (attempts / SUCCESS).move_to(attempts / MARKER)


def _check_sees(marker: ArrowPath) -> None:
    if not marker.exists():
        raise UnsharedPath(
            f"the worker on {socket.gethostname()} does not see what the driver wrote there"
        )


@contextlib.contextmanager
def _on_worker() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FastPathClosed(f"a worker cannot write there ({error})") from None
