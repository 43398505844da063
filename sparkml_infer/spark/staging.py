"""Files in a folder that the driver and the workers share. Each is named by its hash."""

import functools
import hashlib
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from sparkml_infer.errors import ModelError, ParamError

_CHUNK_BYTES = 1 << 22


def stage(paths: Iterable[Path], folder: Path) -> None:
    """Copy those that are missing or damaged. A reader never sees a part of one."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            if not _is_intact(folder / path.name):
                partial = folder / f".{uuid.uuid4().hex}"
                try:
                    shutil.copyfile(path, partial)
                    partial.replace(folder / path.name)
                finally:
                    partial.unlink(missing_ok=True)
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
    if not path.is_file():
        return False
    status = path.stat()
    return _hash(path, status.st_size, status.st_ctime_ns) == path.stem


@functools.lru_cache(maxsize=1024)
def _hash(path: Path, *_version: int) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
