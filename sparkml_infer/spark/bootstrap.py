"""What a worker runs first: finding the shipped files, and the driver's code among them.

This module is pickled into the task whole, so it may import nothing of this package.
"""

import hashlib
import importlib
import os
import pickle
import socket
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

_PACKAGE = "sparkml_infer"
_INSTALLED_AS = {"onnxruntime": "onnxruntime (onnxruntime-gpu for a GPU)"}


def run(
    archive: str, files: Sequence[str], staging_dir: str | None, pickled: bytes, *arguments: Any
) -> Any:
    """Call the pickled function with the folder that holds `files`, and `arguments`."""
    folder = _find_folder([archive, *files], staging_dir)
    if not _has_code(archive):
        _use_code(folder / archive)
    try:
        function = pickle.loads(pickled)
    except ImportError as error:
        library = str(error.name).partition(".")[0]
        raise _error(
            f"The worker on {socket.gethostname()} cannot import a library that scoring needs "
            f"({error}). Install {_INSTALLED_AS.get(library, library)} for {sys.executable} on "
            "every worker. `sparkml-infer doctor` checks them."
        ) from None
    return function(folder, *arguments)


def _find_folder(names: Sequence[str], staging_dir: str | None) -> Path:
    for folder in [Path(staging_dir)] if staging_dir else _shipping_folders():
        if all(os.access(folder / name, os.R_OK) for name in names):
            return folder
    cause = (
        "that Spark should have shipped. Set stagingDir to a folder that the driver and the "
        "workers share, such as one in /Volumes."
    )
    if staging_dir:
        cause = (
            f"in stagingDir {staging_dir!r}. The driver and every worker must see it at that path."
        )
    raise _error(f"The worker on {socket.gethostname()} cannot read the files {cause}")


def _shipping_folders() -> Iterator[Path]:
    from pyspark import TaskContext

    task: Any = TaskContext.get()
    if hasattr(task, "artifactDir"):  # Databricks' Connect.
        yield Path(task.artifactDir(), "files")
    from pyspark import SparkFiles

    root = Path(SparkFiles.getRootDirectory())
    yield root
    yield from root.glob("*/")  # A stream's session is a clone, with a folder of its own.
    yield Path.cwd()


def _has_code(archive: str) -> bool:
    """Return whether the installed package has the same code as the archive.

    An installed copy starts faster, but another release might read the plan differently.
    """
    try:
        return bool(importlib.import_module(f"{_PACKAGE}.spark.package").archive_name() == archive)
    except ImportError:
        return False


def _use_code(archive: Path) -> None:
    if hashlib.sha256(archive.read_bytes()).hexdigest() != archive.stem:
        raise _error(f"The file {archive} does not match its hash. Call transform() again.")
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    sys.path.insert(0, str(archive))
    importlib.invalidate_caches()


def _error(message: str) -> Exception:
    """Make an error whose text is that of the real ModelError. The driver gets only the text."""
    kind = type("ModelError", (Exception,), {"__module__": f"{_PACKAGE}.errors"})
    error: Exception = kind(message)
    return error
