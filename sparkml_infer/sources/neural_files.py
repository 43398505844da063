"""Telling the files of PyTorch and Keras, and loading them with their libraries."""

import importlib
import io
import json
import re
import tempfile
import zipfile
from pathlib import Path
from typing import Any, Literal

from sparkml_infer.engines.python.loading import missing_module
from sparkml_infer.errors import ModelError, first_line
from sparkml_infer.importers.files import needs_permission
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.model.limits import Limits

NEURAL_SUFFIXES = (".h5", ".keras", ".pt", ".pt2", ".pth")

#: Each is written as it stands in a message.
FileKind = Literal[
    "HDF5", "Keras", "Keras with code of its own", "TorchScript", "a pickle of PyTorch",
    "a program of torch.export",
]  # fmt: skip
_HDF5 = b"\x89HDF"
#: A Keras config that names anything else could run it.
_FOREIGN_CODE = re.compile(
    rb'"(Lambda|__lambda__|TorchModuleWrapper|TFSMLayer)"|"module": *"(?!keras[."]|builtins")'
)


def load_neural_file(data: bytes, origin: str, limits: Limits, allows_pickle: bool) -> Any:
    """Return the model that a file holds, or None if it is no such file."""
    kind = _kind_of(data, origin, limits)
    if kind is None:
        return None
    if kind != "Keras" and not allows_pickle:
        raise needs_permission(origin, f"is {kind}")
    try:
        with quietly():
            return _load(data, kind, allows_pickle)
    except ImportError as error:
        raise missing_module(error) from None
    except Exception as error:  # The libraries raise errors of many kinds.
        raise ModelError(
            f"The model {origin} is {kind}, and cannot be loaded ({first_line(error)})."
        ) from error


def _kind_of(data: bytes, origin: str, limits: Limits) -> FileKind | None:
    if data.startswith(_HDF5):
        return "HDF5"
    if not (data.startswith(b"PK") and zipfile.is_zipfile(io.BytesIO(data))):
        return None
    archive = zipfile.ZipFile(io.BytesIO(data))
    limits.check_model(sum(entry.file_size for entry in archive.infolist()), origin)
    names = {name.rpartition("/")[2] for name in archive.namelist()}
    if {"config.json", "metadata.json"} <= set(archive.namelist()):
        # Parsing and writing it again undoes any escapes.
        config = json.dumps(json.loads(archive.read("config.json"))).encode()
        if _FOREIGN_CODE.search(config):
            return "Keras with code of its own"
        return "Keras"
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "a program of torch.export"
    if "constants.pkl" in names:
        return "TorchScript"
    if "data.pkl" in names:
        return "a pickle of PyTorch"
    return None


def _load(data: bytes, kind: FileKind, allows_pickle: bool) -> Any:
    if kind == "HDF5" or kind.startswith("Keras"):
        keras = importlib.import_module("keras")
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.h5" if kind == "HDF5" else "model.keras")
            path.write_bytes(data)
            return keras.saving.load_model(path, compile=False, safe_mode=not allows_pickle)
    torch = importlib.import_module("torch")
    if kind == "TorchScript":
        return torch.jit.load(io.BytesIO(data), map_location="cpu")
    if kind == "a program of torch.export":
        return torch.export.load(io.BytesIO(data))
    loaded = torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
    if isinstance(loaded, dict):
        raise ValueError("it holds only weights. Load them into their module, and pass that")
    return loaded
