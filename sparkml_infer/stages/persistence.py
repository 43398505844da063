"""Saving and loading a stage. docs/saving.md describes the format."""

import json
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.ml.util import MLReader, MLWriter

from sparkml_infer.errors import PersistenceError
from sparkml_infer.sources.uris import Uri
from sparkml_infer.spark.storage import SparkPath, spark_path
from sparkml_infer.stages.saved_model import read_files, write_files

FORMAT_VERSION = 1

_PACKAGE = "sparkml_infer"
_SIGNS_OF_DAMAGE = (ValueError, KeyError, TypeError, AttributeError, pa.ArrowException)


def class_path(stage_class: type) -> str:
    """The public name of our own classes, so that their files can move."""
    is_ours = stage_class.__module__.startswith(f"{_PACKAGE}.")
    return f"{_PACKAGE if is_ours else stage_class.__module__}.{stage_class.__name__}"


class StageWriter(MLWriter):
    def __init__(self, stage: Any) -> None:
        super().__init__()
        self._stage = stage

    def save(self, path: str | os.PathLike[str]) -> None:
        """Unlike Spark's writers, this keeps what it overwrites until it has succeeded."""
        path = os.fspath(path)
        try:
            target = spark_path(self.sparkSession, path)
            if target.exists() and not self.shouldOverwrite:
                raise OSError("it already exists. Use write().overwrite().save(path).")
            with tempfile.TemporaryDirectory() as scratch:
                self._write_locally(Path(scratch))
                target.replace_with(Path(scratch))
        except OSError as error:
            raise _failure("Cannot save the stage to", path, str(error)) from None

    def _write_locally(self, folder: Path) -> None:
        stage = self._stage
        params = {param.name: value for param, value in stage._paramMap.items()}
        model, tokenizer = params.pop("model", None), params.pop("tokenizer", None)
        (folder / "model").mkdir()
        entries = write_files(model, tokenizer, folder / "model")
        metadata = {
            "class": class_path(type(stage)),
            "timestamp": round(time.time() * 1000),
            "sparkVersion": self.sparkSession.version,
            "uid": stage.uid,
            "paramMap": params,
            "defaultParamMap": {param.name: v for param, v in stage._defaultParamMap.items()},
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
        stage = self._class()._resetUid(metadata["uid"])
        stage._restore(_plain(metadata["defaultParamMap"]), _plain(metadata["paramMap"]) | pinned)
        return stage


def _plain(params: dict[str, Any]) -> dict[str, Any]:
    """Setting one of these to a text would read whatever address it names."""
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


def _failure(what: str, path: str, reason: str) -> PersistenceError:
    uri = Uri.parse(path)
    return PersistenceError(f"{what} {uri or path}: {uri.scrub(reason) if uri else reason}")
