"""Pinning a model from wherever the user holds it."""

import os
import posixpath
import tempfile
from pathlib import Path, PurePath
from typing import NoReturn, TypeAlias

import onnx

from sparkml_infer.errors import ModelError, listing
from sparkml_infer.model import store
from sparkml_infer.model.bundling import bundle_file
from sparkml_infer.sources import mlflow_models
from sparkml_infer.sources.files import Files, LocalFiles, open_location
from sparkml_infer.sources.reference import ModelReference, make_reference
from sparkml_infer.sources.uris import Uri

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

CONFIG = "config.json"


def pin_model(source: ModelSource) -> ModelReference:
    """Check the model and take a private copy, so that later changes to `source` do not matter."""
    if isinstance(source, ModelReference):
        return source
    if isinstance(source, onnx.ModelProto):
        return _pin_bytes(source.SerializeToString(), "<ModelProto>")
    if isinstance(source, bytes | bytearray | memoryview):
        return _pin_bytes(bytes(source), "<bytes>")
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"A model is a path, a URI, bytes or an onnx.ModelProto, not a "
            f"{type(source).__name__}. Export it to ONNX first."
        )
    location = os.fspath(source)
    uri = Uri.parse(location)
    if uri is not None and uri.scheme in mlflow_models.SCHEMES:
        with tempfile.TemporaryDirectory() as scratch:
            origin, local = mlflow_models.download(uri, Path(scratch))
            return _pin_path(LocalFiles(), local, origin)
    with open_location(location) as (files, path):
        return _pin_path(files, path, str(uri or location))


def _pin_bytes(data: bytes, origin: str) -> ModelReference:
    def no_weights(location: str) -> NoReturn:
        raise ModelError(
            f"The model {origin} keeps its weights in the file {location!r}. "
            "Give the model's path, so that the file can be found beside it."
        )

    return make_reference(origin, bundle_file(data, origin, no_weights))


def _pin_path(files: Files, path: PurePath, origin: str) -> ModelReference:
    signature = None
    if (names := files.names(path)) is not None:
        if "MLmodel" in names:
            described = mlflow_models.read_mlmodel(_fetch(files, path / "MLmodel", origin), origin)
            path, signature = _inside(path, described.graph, origin), described.signature
        else:
            path = path / _graph_in_folder(files, path, names, origin)
    graph = _fetch(files, path, origin)

    def fetch_weights(location: str) -> Path:
        weights = _fetch(files, _inside(path.parent, location, origin), origin)
        # A hub's cache keeps the graph and its weights as links into one other folder.
        homes = (graph.parent.resolve(), graph.resolve().parent)
        if not any(weights.resolve().is_relative_to(home) for home in homes):
            raise _outside(location, origin)
        return weights

    bundle = bundle_file(graph.read_bytes(), origin, fetch_weights)
    return make_reference(origin, bundle, _companions(files, path.parent), signature)


def _graph_in_folder(files: Files, folder: PurePath, names: list[str], origin: str) -> str:
    nested = files.names(folder / "onnx") if "onnx" in names else None
    listed = [*names, *(f"onnx/{name}" for name in nested or [])]
    graphs = [name for name in listed if name.lower().endswith(".onnx") and "/._" not in f"/{name}"]
    for usual in ("onnx/model.onnx", "model.onnx"):
        if usual in graphs:
            return usual
    if len(graphs) == 1:
        return graphs[0]
    if graphs:
        raise ModelError(f"The folder {origin} holds the models {listing(graphs)}. Name one.")
    advice = "Open a saved stage with its class's load()." if "metadata" in names else "Export one."
    raise ModelError(f"The folder {origin} holds no .onnx file, only {listing(names)}. {advice}")


def _companions(files: Files, folder: PurePath) -> dict[str, Path]:
    """Exports from a hub keep the graph in onnx/ and its config one level up."""
    for place in [folder, folder.parent] if folder.name == "onnx" else [folder]:
        if config := files.fetch(place / CONFIG):
            return {CONFIG: store.put_file(config, ".json")}
    return {}


def _fetch(files: Files, path: PurePath, origin: str) -> Path:
    local = files.fetch(path)
    if local is None:
        raise ModelError(f"Cannot read the model {origin}: there is no file {path.name!r} there.")
    return local


def _inside(folder: PurePath, relative: str, origin: str) -> PurePath:
    plain = posixpath.normpath(relative.replace("\\", "/"))
    if plain.split("/")[0] in ("", "..") or PurePath(plain).drive:
        raise _outside(relative, origin)
    return folder / plain


def _outside(location: str, origin: str) -> ModelError:
    return ModelError(
        f"The model {origin} names the file {location!r}, which is outside its folder. "
        "Save the model again with its files beside it."
    )
