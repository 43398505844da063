"""Saving and loading a stage. docs/saving.md describes the format.

The model's files are rows of Parquet, so that any Spark can read and write them in pieces.
"""

import contextlib
import itertools
import json
import os
import re
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml.util import MLReader, MLWriter

from sparkml_infer.errors import PersistenceError, SparkMLInferError
from sparkml_infer.model.bundle import (
    TokenizerReference,
    make_tokenizer_reference,
)
from sparkml_infer.model_kinds import registry
from sparkml_infer.pyspark_internals import default_values, given_values, reset_uid
from sparkml_infer.redaction import redacted
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.storage import store
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import SAVED_STAGE, NotReplaceable, check_may_write
from sparkml_infer.storage.paths import SparkPath
from sparkml_infer.storage.uris import Uri, check_query_is_public

FORMAT_VERSION = 3

_PACKAGE = "sparkml_infer"
_SIGNS_OF_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, pa.ArrowException)

_PIECE_BYTES = 4 << 20
# Spark Connect moves a part in one go, through the server's heap.
_PIECES_IN_A_PART = 4
_SCHEMA = pa.schema([("file", pa.string()), ("offset", pa.int64()), ("bytes", pa.binary())])
_STORED_NAME = re.compile(r"[0-9a-f]{64}\.[a-z]+")

#: Their keys are the runtime's, and some of those take a credential.
_FREE_OPTIONS = ("providerOptions", "sessionOptions")
_RISKY_KEY = re.compile(
    r"path|file|dir|folder|lib|prefix|profil|dump|cache|context|external|stream"
)
# The runtime keeps adding options, so any other text counts as a possible path.
_PLAIN_VALUE = re.compile(r"-?[\d.]+|true|false|True|False|ORT_[A-Z_]+|k[A-Z][A-Za-z]+|[A-Z]+")


def class_path(stage_class: type) -> str:
    """Return the public name of our own classes, so that their files can move."""
    is_ours = stage_class.__module__.startswith(f"{_PACKAGE}.")
    return f"{_PACKAGE if is_ours else stage_class.__module__}.{stage_class.__name__}"


class StageWriter(MLWriter):
    def __init__(self, stage: Any) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the stage.

        Unlike Spark's writers, this keeps what it overwrites until it succeeds.
        """
        path = os.fspath(path)
        try:
            check_query_is_public(path)
            target = spark_path(self.sparkSession, path)
            check_may_write(target, SAVED_STAGE, self.shouldOverwrite)
            with tempfile.TemporaryDirectory() as scratch:
                self._write_locally(Path(scratch))
                target.replace_with(Path(scratch), self.shouldOverwrite)
            return
        except NotReplaceable as error:
            reason = f"it {error}"
        except FileExistsError:
            reason = "it already exists. Use write().overwrite().save(path)."
        except OSError as error:
            reason = str(error)
        raise _failure("Cannot save the stage to", path, reason)

    def _write_locally(self, folder: Path) -> None:
        stage = self._stage
        params = given_values(stage)
        model = params.pop("model", None)
        with contextlib.suppress(SparkMLInferError):  # It may have no model yet, or no network.
            # That exports a module, or fetches a base model's configs.
            model = stage._pinned_model()
        tokenizer = params.pop("tokenizer", None)
        params.pop("allowPickle", None)
        params |= {name: redacted(params[name]) for name in _FREE_OPTIONS if name in params}
        (folder / "model").mkdir()
        entries = write_files(model, tokenizer, folder / "model")
        metadata = {
            "class": class_path(type(stage)),
            "timestamp": round(time.time() * 1000),
            "sparkVersion": self.sparkSession.version,
            "uid": stage.uid,
            "paramMap": params,
            "defaultParamMap": default_values(stage),
            "formatVersion": FORMAT_VERSION,
            **entries,
        }
        (folder / "metadata").mkdir()
        (folder / "metadata" / "part-00000").write_text(json.dumps(metadata) + "\n")


class StageReader(MLReader[Any]):
    def __init__(self, stage_class: type) -> None:
        super().__init__()
        self._class = stage_class

    def load(self, path: str | os.PathLike[str]) -> Any:
        path = os.fspath(path)
        try:
            with tempfile.TemporaryDirectory() as scratch:
                return self._read(spark_path(self.sparkSession, path), Path(scratch))
        except PersistenceError as error:
            reason = str(error)
        except _SIGNS_OF_DAMAGE as error:
            reason = f"it is damaged ({error}). Restore or save it again."
        except OSError as error:
            reason = f"it is damaged or cannot be read ({error})."
        raise _failure("Cannot load the stage from", path, reason)

    def _read(self, source: SparkPath, scratch: Path) -> Any:
        parts = _download_parts(source, "metadata", scratch)
        if not parts:
            raise PersistenceError("there is no saved stage there.")
        # An overwrite through Spark Connect that was interrupted leaves the earlier one too.
        versions = [json.loads(text) for text in map(Path.read_bytes, parts) if text.strip()]
        metadata = max(versions, key=lambda version: version.get("timestamp", 0))
        if metadata["class"] != class_path(self._class):
            raise PersistenceError(f"it is a {metadata['class']}. Use that class's load().")
        if metadata["formatVersion"] > FORMAT_VERSION:
            raise PersistenceError(
                f"it has format version {metadata['formatVersion']}, which is newer than this "
                f"release's {FORMAT_VERSION}. Upgrade sparkml_infer."
            )
        pinned = read_files(metadata, _download_parts(source, "model", scratch), scratch)
        stage = self._class()
        reset_uid(stage, metadata["uid"])
        stage._restore(_plain(metadata["defaultParamMap"]), _plain(metadata["paramMap"]) | pinned)
        return stage


def _plain(params: dict[str, Any]) -> dict[str, Any]:
    """Return the Params other than the model and the tokenizer.

    Setting one of these to a text would read whatever address it names.
    """
    for name in ("model", "tokenizer", "imageConfig"):
        if isinstance(params.get(name), str):
            raise ValueError(f"{name} is an address in place of its content")
    return params


def _download_parts(source: SparkPath, folder: str, scratch: Path) -> list[Path]:
    names = [name for name in (source / folder).names() or [] if name.startswith("part-")]
    local = [scratch / f"{folder}-{number}" for number in range(len(names))]
    for name, target in zip(names, local, strict=True):
        (source / folder / name).download(target)
    return local


def _failure(action: str, path: str, reason: str) -> PersistenceError:
    uri = Uri.parse(path)
    return PersistenceError(f"{action} {uri or path}: {uri.scrub(reason) if uri else reason}")


def write_files(
    model: ModelReference | None, tokenizer: TokenizerReference | None, folder: Path
) -> dict[str, Any]:
    """Write the files as Parquet, and return their entries for the metadata."""
    entries: dict[str, Any] = {"model": None, "tokenizer": None}
    paths: list[Path] = []
    if model is not None:
        paths += [*model.model.for_saving().paths, *model.companions.values()]
        graph = {"graph": paths[0].name, "signature": model.signature}
        entries["model"] = _entry(model, paths) | graph
    if tokenizer is not None:
        paths += tokenizer.companions.values()
        entries["tokenizer"] = _entry(tokenizer, tokenizer.companions.values())
    pieces = _pieces(dict.fromkeys(paths))
    for number in itertools.count():
        part = list(itertools.islice(pieces, _PIECES_IN_A_PART))
        if number and not part:
            break
        table = pa.Table.from_pylist(part, _SCHEMA)
        target = folder / f"part-{number:05}.parquet"
        pq.write_table(table, target, compression="none", write_statistics=False)
    return entries


def _pieces(paths: Iterable[Path]) -> Iterator[dict[str, Any]]:
    for path in paths:
        with path.open("rb") as file:
            for offset in range(0, path.stat().st_size, _PIECE_BYTES):
                yield {"file": path.name, "offset": offset, "bytes": file.read(_PIECE_BYTES)}


def _entry(pinned: ModelReference | TokenizerReference, paths: Iterable[Path]) -> dict[str, Any]:
    return {
        "origin": pinned.origin,
        "files": {path.name: path.stat().st_size for path in paths},
        "companions": {name: path.name for name, path in pinned.companions.items()},
    }


def read_files(metadata: Mapping[str, Any], parts: list[Path], scratch: Path) -> dict[str, Any]:
    """Pin the Params that `metadata` describes. Raises ValueError or KeyError if it is damaged."""
    model = metadata["model"]
    tokenizer = metadata.get("tokenizer")
    sizes = {
        name: size for entry in (model, tokenizer) if entry for name, size in entry["files"].items()
    }
    files = _join_pieces(sizes, parts, scratch)
    pinned: dict[str, Any] = {}
    if model is not None:
        pinned["model"] = registry.restore(model, files)
    if tokenizer is not None:
        companions = {name: files[stored] for name, stored in tokenizer["companions"].items()}
        pinned["tokenizer"] = make_tokenizer_reference(tokenizer["origin"], companions)
    return pinned


def _join_pieces(sizes: Mapping[str, int], parts: list[Path], scratch: Path) -> dict[str, Path]:
    """Return the stored copy of each file."""
    if not all(map(_STORED_NAME.fullmatch, sizes)):
        raise ValueError("a file is not named by its hash")
    files = {name: scratch / name for name in sizes}
    for path in files.values():
        path.touch()
    for part in parts:
        with pq.ParquetFile(part) as table:
            for group in range(table.num_row_groups):
                for piece in table.read_row_group(group).to_pylist():
                    if piece["file"] not in sizes:  # Left by an overwrite that was interrupted.
                        continue
                    if not 0 <= piece["offset"] < sizes[piece["file"]]:
                        raise ValueError(f"a piece lies outside {piece['file']}")
                    with files[piece["file"]].open("r+b") as file:
                        file.seek(piece["offset"])
                        file.write(piece["bytes"])
    stored = {name: store.put_file(path, path.suffix) for name, path in files.items()}
    for name, path in stored.items():
        if path.name != name:
            raise ValueError(f"the content of {name} does not match its hash")
    return stored


def risky_params(params: Mapping[str, Any]) -> frozenset[str]:
    per_provider = (params.get("providerOptions") or {}).values()
    risky = {
        "customOps": bool(params.get("customOps")),
        "stagingDir": bool(params.get("stagingDir")),
        "pathRoot": "://" in (root := params.get("pathRoot") or "") and "?" in root,
        "sessionOptions": _has_risky_option(params.get("sessionOptions") or {}),
        "providerOptions": any(map(_has_risky_option, per_provider)),
    }
    return frozenset(name for name, is_risky in risky.items() if is_risky)


def _has_risky_option(options: Mapping[str, Any]) -> bool:
    return any(
        value is not False and (_RISKY_KEY.search(key) or not _PLAIN_VALUE.fullmatch(str(value)))
        for key, value in options.items()
    )
