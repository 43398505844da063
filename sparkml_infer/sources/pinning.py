"""Pinning a model from wherever the user holds it, and loading it without Spark."""

import json
import os
import posixpath
import tempfile
from pathlib import Path, PurePath
from typing import Any, NoReturn, Protocol, TypeAlias

import onnx

from sparkml_infer.engines.base import Device, Placement
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel, OnnxRuntimeSpec
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import ModelError, listing
from sparkml_infer.graph.loading import bundle_file
from sparkml_infer.graph.repairs import repaired
from sparkml_infer.importers.files import load_native
from sparkml_infer.importers.importing import import_model, library_of
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import ModelBundle, ModelReference, make_reference
from sparkml_infer.model.limits import DEFAULT_LIMITS, Limits
from sparkml_infer.sources import mlflow_models
from sparkml_infer.sources.base_models import note_base_model
from sparkml_infer.sources.exporting.cache import can_be_exported, exported_folder
from sparkml_infer.sources.hub import HubFiles
from sparkml_infer.sources.locations import open_location
from sparkml_infer.sources.preprocessors import pin_companions
from sparkml_infer.storage import store
from sparkml_infer.storage.files import Files, LocalFiles
from sparkml_infer.storage.uris import Uri

#: The names under which LightGBM, XGBoost, CatBoost and skops usually save a model.
_NATIVE_SUFFIXES = (".cb", ".cbm", ".lgb", ".skops", ".ubj", ".xgb")


class Predicts(Protocol):
    predict: Any


class Transforms(Protocol):
    transform: Any


OnnxSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto
ModelSource: TypeAlias = OnnxSource | Predicts | Transforms


def load_model(
    source: OnnxSource, device: str | Device = "auto", *, num_threads: int | None = None
) -> LoadedModel:
    """Load an ONNX model on a device, for use without Spark.

    Models with equal content on the same device share one session of the runtime.

    Parameters
    ----------
    source : str, path, bytes or onnx.ModelProto
        The model, from any place that a stage can read it from.
    device : str or Device, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    num_threads : int, optional
        The threads of the runtime. By default it uses every core.

    Returns
    -------
    LoadedModel

    Examples
    --------
    >>> import onnx
    >>> graph = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["" : 17]>'
    ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    ... )
    >>> load_model(graph, device="cpu")
    LoadedModel('x' -> 'y', cpu)
    """
    device = Device.parse(device)
    model = pin_model(source)
    if model.bundle.native is not None:
        raise ModelError(f"load_model takes ONNX, and {model.origin} is not. Give it to a stage.")
    bundle = repaired(model.bundle)
    spec = OnnxRuntimeSpec(bundle, device, RuntimeOptions())
    return spec.open(bundle.folder, Placement(num_threads))


def load_model_from_bytes(
    data: bytes, device: str | Device = "auto", *, num_threads: int | None = None
) -> LoadedModel:
    """Load the bytes of an ONNX file on a device, as `load_model` does.

    Parameters
    ----------
    data : bytes
        The content of the file.
    device : str or Device, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    num_threads : int, optional
        The threads of the runtime. By default it uses every core.

    Returns
    -------
    LoadedModel

    Examples
    --------
    >>> import onnx
    >>> graph = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["" : 17]>'
    ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    ... )
    >>> load_model_from_bytes(graph.SerializeToString(), "cpu").inputs[0].shape
    ('N', 2)
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ModelError(f"Expected bytes, not a {type(data).__name__}. Use load_model for that.")
    return load_model(data, device, num_threads=num_threads)


def pin_model(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> ModelReference:
    """Check the model and take a private copy, so that later changes to `source` do not matter."""
    if isinstance(source, ModelReference):
        return source
    if isinstance(source, onnx.ModelProto):
        return _pin_bytes(source.SerializeToString(), "<ModelProto>", limits)
    if isinstance(source, bytes | bytearray | memoryview):
        return _pin_bytes(bytes(source), "<bytes>", limits)
    if library_of(source):
        return _pin_native(source, f"<{type(source).__name__}>", limits)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            "A model is a path, a URI, bytes, an onnx.ModelProto or a model of LightGBM, XGBoost, "
            f"CatBoost or scikit-learn, not a {type(source).__name__}. Export it to ONNX first."
        )
    location = os.fspath(source)
    uri = Uri.parse(location)
    if uri is not None and uri.scheme in mlflow_models.SCHEMES:
        with tempfile.TemporaryDirectory() as scratch:
            origin, local = mlflow_models.download(uri, Path(scratch))
            return _pin_path(LocalFiles(), local, origin, limits)
    with open_location(location) as (files, path, origin):
        return _pin_path(files, path, origin, limits)


def _pin_native(
    source: object, origin: str, limits: Limits, names: list[str] | None = None
) -> ModelReference:
    model, coded_features = import_model(source, origin, names)
    bundle = ModelBundle.of_native(model, store.put_bytes(model.to_bytes(), ".json"))
    limits.check_model(bundle.size, origin)
    if not coded_features:
        return make_reference(origin, bundle)
    note = store.put_bytes(json.dumps(coded_features).encode(), ".json")
    return make_reference(origin, bundle, {configs.CODED_FEATURES: note})


def _pin_bytes(data: bytes, origin: str, limits: Limits) -> ModelReference:
    def no_weights(location: str) -> NoReturn:
        raise ModelError(
            f"The model {origin} keeps its weights in the file {location!r}. "
            "Give the model's path, so that the file can be found beside it."
        )

    limits.check_graph(len(data), origin)
    if (native := load_native(data, origin, limits)) is not None:
        return _pin_native(native, origin, limits)
    return make_reference(origin, bundle_file(data, origin, no_weights))


def _pin_path(files: Files, path: PurePath, origin: str, limits: Limits) -> ModelReference:
    signature = None
    class_name = None
    if (names := files.names(path)) is not None:
        if "MLmodel" in names:
            described = mlflow_models.read_mlmodel(_fetch(files, path / "MLmodel", origin), origin)
            path, signature = _inside(path, described.graph, origin), described.signature
            class_name = described.class_name
        elif found := _graph_in_folder(files, path, names, origin):
            path = path / found
        else:
            files, path = LocalFiles(), exported_folder(files, path, origin, limits) / "model.onnx"
    graph = _fetch(files, path, origin)
    sizes = [graph.stat().st_size]
    limits.check_graph(sizes[0], origin)
    data = graph.read_bytes()
    if (native := load_native(data, origin, limits, class_name)) is not None:
        return _pin_native(native, origin, limits, signature)

    def fetch_weights(location: str) -> Path:
        weights = _fetch(files, _inside(path.parent, location, origin), origin)
        if not any(weights.resolve().is_relative_to(home) for home in _homes_of(graph)):
            raise _outside(location, origin)
        sizes.append(weights.stat().st_size)
        limits.check_model(sum(sizes), origin)
        return weights

    bundle = bundle_file(data, origin, fetch_weights)
    companions = pin_companions(files, path.parent)
    if isinstance(files, HubFiles):
        companions |= note_base_model(files, companions)
    return make_reference(origin, bundle, companions, signature)


def _homes_of(graph: Path) -> list[Path]:
    """The folders that links to a graph's weights may lead into.

    A hub's cache links a snapshot's files to the blobs of its repository, and the large ones on to
    blobs that all repositories share.
    """
    folder = graph.parent.resolve()
    homes = [folder, graph.resolve().parent]
    for snapshots in folder.parents:
        if snapshots.name == "snapshots" and snapshots.parent.name.startswith("models--"):
            homes += [snapshots.parent / "blobs", snapshots.parent.parent / "blobs"]
    return homes


def _graph_in_folder(files: Files, folder: PurePath, names: list[str], origin: str) -> str | None:
    """None if there is a model to export."""
    nested = files.names(folder / "onnx") if "onnx" in names else None
    listed = [*names, *(f"onnx/{name}" for name in nested or [])]
    graphs = [name for name in listed if name.lower().endswith(".onnx") and "/._" not in f"/{name}"]
    graphs = graphs or [name for name in names if name.lower().endswith(_NATIVE_SUFFIXES)]
    for usual in ("onnx/model.onnx", "model.onnx"):
        if usual in graphs:
            return usual
    if len(graphs) == 1 and _sees_only_cache(files):
        raise ModelError(
            f"The hub is out of reach, and its cache holds only {graphs[0]!r} of {origin}, which "
            "may not be the model that the repository gives. To use it, add it to the address."
        )
    if len(graphs) == 1:
        return graphs[0]
    if graphs:
        raise ModelError(f"The folder {origin} holds the models {listing(graphs)}. Name one.")
    if can_be_exported(names):
        return None
    advice = "Open a saved stage with its class's load()." if "metadata" in names else "Export one."
    if _sees_only_cache(files):
        advice = "That is the cache: the hub is out of reach."
    raise ModelError(f"The folder {origin} holds no .onnx file, only {listing(names)}. {advice}")


def _sees_only_cache(files: Files) -> bool:
    return isinstance(files, HubFiles) and files.is_offline


def _fetch(files: Files, path: PurePath, origin: str) -> Path:
    local = files.fetch(path)
    if local is None:
        where = "in the cache, and the hub is out of reach" if _sees_only_cache(files) else "there"
        raise ModelError(f"Cannot read the model {origin}: there is no file {path.name!r} {where}.")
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
