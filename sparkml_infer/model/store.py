"""Private copies of model files, named by content and removed when the process ends.

A copy pins a model against later changes to its source. Content names let equal files share one
copy, and let any files sit side by side in the flat folder that Spark ships them to.
The next process removes the copies of one that was killed.
"""

import atexit
import contextlib
import functools
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from sparkml_infer.errors import ModelError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_CHUNK_BYTES = 1 << 22
_PREFIX, _OWNER = "sparkml_infer-", "owner.lock"
_lock = threading.Lock()


def put_bytes(data: bytes, suffix: str) -> Path:
    stored = _folder() / f"{hashlib.sha256(data).hexdigest()}{suffix}"
    return stored if stored.exists() else _put([data], suffix)


def put_file(source: Path, suffix: str) -> Path:
    if source.parent == _folder() and source.suffix == suffix:
        return source
    with source.open("rb") as file:
        return _put(iter(lambda: file.read(_CHUNK_BYTES), b""), suffix)


def _put(content: Iterable[bytes], suffix: str) -> Path:
    digest = hashlib.sha256()
    with tempfile.TemporaryDirectory(dir=_folder()) as scratch:
        partial = Path(scratch, "partial")
        with partial.open("wb") as file:
            for chunk in content:
                digest.update(chunk)
                file.write(chunk)
        stored = _folder() / f"{digest.hexdigest()}{suffix}"
        if not stored.exists():
            partial.replace(stored)
    return stored


def cached(
    paths_of: Callable[[Any], Iterable[Path]],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """For a function that stores files. It runs again once a cleaner has removed one of them."""

    def decorate(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
        remembered: Any = functools.lru_cache(maxsize=128)(function)

        @functools.wraps(function)
        def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            result: Result = remembered(*args, **kwargs)
            if not all(map(Path.exists, paths_of(result))):
                remembered.cache_clear()
                result = remembered(*args, **kwargs)
            return result

        return call

    return decorate


def _folder() -> Path:
    """Made again under the same name if it was removed, since Spark remembers the paths."""
    with _lock:
        folder = _own_name()
        if not (folder / _OWNER).exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_own(folder):
                raise ModelError(f"The folder {folder} is no longer this user's. Start again.")
            _claim(folder)
    return folder


@functools.cache
def _own_name() -> Path:
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    atexit.register(_remove, folder, os.getpid())
    for other in folder.parent.glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            if _is_own(other):
                os.close(_locked(other / _OWNER, os.O_RDWR))  # Fails while its process lives.
                shutil.rmtree(other)
    return folder


def _is_own(folder: Path) -> bool:
    status = folder.lstat()
    is_mine = sys.platform == "win32" or status.st_uid == os.getuid()
    return stat.S_ISDIR(status.st_mode) and is_mine


def _claim(folder: Path) -> None:
    """The lock ends with the process, even a killed one. It has its name only once it is held."""
    unnamed = folder / f"{_OWNER}.new"
    try:
        _locked(unnamed, os.O_RDWR | os.O_CREAT)
    except OSError:  # Without locks, no other process can take the folder for stale either.
        unnamed.touch()
    unnamed.replace(folder / _OWNER)


def _locked(path: Path, flags: int) -> int:
    if sys.platform == "win32":
        raise OSError("There is no flock.")
    import fcntl

    file = os.open(path, flags, 0o600)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(file)
        raise
    return file


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)
