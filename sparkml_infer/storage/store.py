"""Private copies of model files, named by content and removed when the process ends.

A copy pins a model against later changes to its source. Content names let equal files share one
copy, and let any files sit side by side in the flat folder that Spark ships them to.
The next process removes the copies of one that was killed. A staging folder, which the driver and
the workers share, holds further copies under the same names.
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
import uuid
import zipfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from sparkml_infer.errors import ModelError, ParamError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_CHUNK_BYTES = 1 << 22
_PREFIX = "sparkml_infer-"
_OWNER = "owner.lock"
_lock = threading.Lock()


@contextlib.contextmanager
def _scratch_file(folder: Path) -> Iterator[Path]:
    path = folder / f".{uuid.uuid4().hex}"
    try:
        yield path
    finally:
        path.unlink(missing_ok=True)


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give the path at which to write a local file that then replaces `target` in one step."""
    with _scratch_file(target.parent) as partial:
        yield partial
        partial.replace(target)


def copy_permissions(source: Path, target: Path) -> None:
    """Give `target` the group, the mode and any access control lists of `source`."""
    group = source.stat().st_gid
    if target.stat().st_gid != group:
        os.chown(target, -1, group)
    shutil.copystat(source, target)
    os.utime(target)


def _chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(lambda: file.read(_CHUNK_BYTES), b"")


def put_bytes(data: bytes, suffix: str) -> Path:
    stored = own_folder() / f"{hashlib.sha256(data).hexdigest()}{suffix}"
    if stored.exists():
        return stored
    return _put([data], suffix)


def put_file(source: Path, suffix: str) -> Path:
    if source.parent == own_folder() and source.suffix == suffix:
        return source
    return _put(_chunks(source), suffix)


def _put(content: Iterable[bytes], suffix: str) -> Path:
    digest = hashlib.sha256()
    with _scratch_file(own_folder()) as partial:
        with partial.open("wb") as file:
            for chunk in content:
                digest.update(chunk)
                file.write(chunk)
        stored = own_folder() / f"{digest.hexdigest()}{suffix}"
        if not stored.exists():
            partial.replace(stored)
    return stored


def cached(
    paths_of: Callable[[Any], Iterable[Path]],
) -> Callable[[Callable[Arguments, Result]], Callable[Arguments, Result]]:
    """Cache a function that stores files. It runs again once a cleaner has removed one of them."""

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


def lasting_folder() -> Path:
    """Return a folder that this user's processes share.

    Code is run from it, so no other may write.
    """
    # There each has a temporary folder.
    user = ""
    if sys.platform != "win32":
        user = str(os.getuid())
    folder = Path(tempfile.gettempdir(), f"{_PREFIX}{user}-compiled")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        if _is_own(folder) and (sys.platform == "win32" or not folder.stat().st_mode & 0o022):
            return folder
    return own_folder()


def own_folder() -> Path:
    """Return this process's private folder.

    If it was removed, it is made again under the same name, since Spark remembers the paths.
    """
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
    """Lock a folder for this process.

    The lock ends with the process, even a killed one. It has its name only once it is held.
    """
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


def copy_to_staging(paths: Iterable[Path], folder: Path) -> None:
    """Copy the files that are missing or damaged. A reader never sees a part of one."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            if not _is_intact(folder / path.name):
                with replacing(folder / path.name) as partial:
                    shutil.copyfile(path, partial)
    except OSError as error:
        raise ParamError(f"Cannot write to stagingDir {str(folder)!r}: {error}") from None


def check_staged(paths: Iterable[Path]) -> None:
    for path in paths:
        if not _is_intact(path):
            raise ModelError(
                f"The file {path} in stagingDir does not match its hash, so something has changed "
                "it. Call transform() again, which replaces it."
            )


def _is_intact(path: Path) -> bool:
    return path.is_file() and content_hash(path) == path.stem


def content_hash(path: Path) -> str:
    status = path.stat()
    return _hash(path, status.st_size, status.st_ctime_ns)


@functools.lru_cache(maxsize=1024)
def _hash(path: Path, *_version: int) -> str:
    digest = hashlib.sha256()
    for chunk in _chunks(path):
        digest.update(chunk)
    return digest.hexdigest()


def put_archive(paths: Iterable[Path]) -> Path:
    """Store a zip archive of stored files. It holds no times, so equal files give an equal one."""
    with _scratch_file(own_folder()) as partial:
        with zipfile.ZipFile(partial, "w") as archive:
            for path in dict.fromkeys(paths):
                member = archive.open(zipfile.ZipInfo(path.name), "w", force_zip64=True)
                with path.open("rb") as file, member:
                    shutil.copyfileobj(file, member)
        return _put(_chunks(partial), ".zip")


def put_member(archive: zipfile.ZipFile, name: str) -> Path:
    """Store one file of such an archive, or raise ValueError if it is not what its name says."""
    stored = own_folder() / Path(name).name
    if not stored.exists():
        with archive.open(name) as file:
            stored = _put(iter(lambda: file.read(_CHUNK_BYTES), b""), Path(name).suffix)
    if stored.name != name:
        raise ValueError(f"the content of {name} does not match its hash")
    return stored
