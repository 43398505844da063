"""This package's code as one archive, for workers that lack it or have another release."""

import functools
import hashlib
import io
import zipfile
from collections.abc import Iterator
from importlib import resources
from typing import Any

_PACKAGE = "sparkml_infer"
_UNIX = 3


def archive() -> bytes:
    """Return the package as a zip archive. The same code gives the same bytes on every machine."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as zipped:
        for name, source in sorted(_sources(resources.files(_PACKAGE), _PACKAGE)):
            entry = zipfile.ZipInfo(name)
            entry.create_system = _UNIX
            zipped.writestr(entry, source)
    return content.getvalue()


@functools.cache
def archive_name() -> str:
    """Return the archive's name, which holds its hash.

    Workers call this in whatever release they have, so it must stay where it is.
    """
    return f"{hashlib.sha256(archive()).hexdigest()}.zip"


def _sources(folder: Any, prefix: str) -> Iterator[tuple[str, bytes]]:
    for entry in folder.iterdir():
        if entry.name.endswith(".py"):
            yield f"{prefix}/{entry.name}", entry.read_bytes()
        elif entry.is_dir() and entry.name != "__pycache__":
            yield from _sources(entry, f"{prefix}/{entry.name}")
