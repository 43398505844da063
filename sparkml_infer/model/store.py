"""Private copies of model files, named by content and removed when the process ends.

A copy pins a model against later changes to its source. Content names let equal files share one
copy, and let any files sit side by side in the flat folder that Spark ships them to.
"""

import atexit
import functools
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

_CHUNK_BYTES = 1 << 22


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


@functools.cache
def _folder() -> Path:
    folder = Path(tempfile.mkdtemp(prefix="sparkml_infer-"))
    atexit.register(_remove, folder, os.getpid())
    return folder


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave its parent's files alone.
        shutil.rmtree(folder, ignore_errors=True)
