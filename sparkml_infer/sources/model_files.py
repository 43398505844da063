"""Finding a model's file in bytes, at a path or a URI, in MLflow or on the hub."""

import contextlib
import hashlib
import io
import os
import posixpath
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any, NoReturn, TypeAlias

import onnx

from sparkml_infer.engines.python.loading import load_stored
from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.importers.files import NATIVE_SUFFIXES, load_file, needs_permission
from sparkml_infer.model.limits import Limits
from sparkml_infer.sources import mlflow_models
from sparkml_infer.sources.base_models import note_base_model
from sparkml_infer.sources.exporting.cache import can_be_exported, exported_folder
from sparkml_infer.sources.hub import HubFiles
from sparkml_infer.sources.locations import open_location
from sparkml_infer.sources.neural_files import NEURAL_SUFFIXES, load_neural_file
from sparkml_infer.sources.preprocessors import pin_companions
from sparkml_infer.storage import store
from sparkml_infer.storage.files import Files, LocalFiles, MergedFiles
from sparkml_infer.storage.uris import Uri

OnnxSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


_OBJECT_SUFFIXES = (".joblib", ".pickle", ".pkl", *NEURAL_SUFFIXES)
#: A repository's name has no file suffix, though it may have a version such as 1.5.
_HUB_NAME = re.compile(r"([\w-]+/)?[\w-]+(\.(?!(onnx|json|txt|pkl|pt2?)$)[\w.-]*\d[\w.-]*)?")
#: How boosters are saved by hand, and by Spark's text writer for SynapseML.
_USUAL_NAME = re.compile(r"model\.(json|txt)|part-[-\w]+\.txt")


@dataclass(frozen=True)
class ModelFile:
    """The content of a file that the user gave as a model, and what was found around it."""

    content: bytes
    origin: str
    limits: Limits
    #: Returns the local path of a file that the content names, such as its weights.
    fetch: Callable[[str], Path]
    #: Returns stored copies of the configs that lie beside it.
    pin_companions: Callable[[], Mapping[str, Path]] = dict
    #: What MLflow recorded about it.
    logged: mlflow_models.MLmodel | None = None
    #: Whether a graph may hold a pickle, as one that this package has written itself may.
    allows_pickle: bool = False

    @property
    def signature(self) -> Sequence[str] | None:
        return self.logged.signature if self.logged else None


@dataclass(frozen=True)
class ModelObject:
    """A Python object that the user gave as a model, or that their file holds."""

    value: Any
    origin: str
    limits: Limits
    logged: mlflow_models.MLmodel | None = None
    #: The hash of the file that it came from.
    digest: str | None = None
    #: The stored folder of an MLflow model that only its own loader can load.
    archive: Path | None = None

    @property
    def signature(self) -> Sequence[str] | None:
        return self.logged.signature if self.logged else None


@contextlib.contextmanager
def open_source(
    source: object, limits: Limits, allows_pickle: bool
) -> Iterator[ModelFile | ModelObject]:
    """Give the object that a source is or holds, or else its file, which lasts until the exit."""
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | onnx.ModelProto):
        title = getattr(source, "__name__", type(source).__name__).strip("<>")
        yield ModelObject(source, f"<{title}>", limits)
        return
    with _open_file(source, limits, allows_pickle) as file:
        yield _object_in(file, allows_pickle) or file


def _object_in(file: ModelFile, allows_pickle: bool) -> ModelObject | None:
    logged = file.logged
    archive = None
    if logged and logged.graph is None:
        archive = store.put_bytes(file.content, ".zip")
        value = load_stored(archive, "mlflow")
    else:
        class_name = logged.class_name if logged else None
        value = load_file(file.content, file.origin, file.limits, allows_pickle, class_name)
    if value is None:
        value = load_neural_file(file.content, file.origin, file.limits, allows_pickle)
    if value is None:
        return None
    digest = hashlib.sha256(file.content).hexdigest()
    return ModelObject(value, file.origin, file.limits, logged, digest, archive)


@contextlib.contextmanager
def _open_file(source: OnnxSource, limits: Limits, allows_pickle: bool) -> Iterator[ModelFile]:
    if isinstance(source, onnx.ModelProto):
        yield _from_bytes(source.SerializeToString(), "<ModelProto>", limits)
        return
    if isinstance(source, bytes | bytearray | memoryview):
        yield _from_bytes(bytes(source), "<bytes>", limits)
        return
    location = os.fspath(source)
    if page := re.match(r"https?://(?:www\.)?(?:huggingface|hf)\.co/([\w.-]+/[\w.-]+)", location):
        raise ModelError(f"That is the address of a page on the hub. Write 'hf://{page[1]}'.")
    uri = Uri.parse(location)
    if uri is not None and uri.scheme in mlflow_models.SCHEMES:
        with tempfile.TemporaryDirectory() as scratch:
            origin, local = mlflow_models.download(uri, Path(scratch))
            yield _from_path(LocalFiles(), local, origin, limits, allows_pickle)
    else:
        with open_location(location) as (files, path, origin):
            yield _from_path(files, path, origin, limits, allows_pickle)


def _from_bytes(data: bytes, origin: str, limits: Limits) -> ModelFile:
    def no_weights(location: str) -> NoReturn:
        raise ModelError(
            f"The model {origin} keeps its weights in the file {location!r}. "
            "Give the model's path, so that the file can be found beside it."
        )

    limits.check_graph(len(data), origin)
    return ModelFile(data, origin, limits, no_weights)


def _from_path(
    files: Files, path: PurePath, origin: str, limits: Limits, allows_pickle: bool
) -> ModelFile:
    logged = None
    if (names := files.names(path)) is not None:
        if "MLmodel" in names:
            logged = mlflow_models.read_mlmodel(_fetch(files, path / "MLmodel", origin), origin)
            logged = mlflow_models.with_present_file(logged, files, path)
            if logged.graph is None:
                if not allows_pickle:
                    raise needs_permission(origin, "has code or a loader of its own")
                archive = _zipped(files, path, origin, limits)
                return ModelFile(archive, origin, limits, Path, logged=logged)
            if logged.folders:
                parts = MergedFiles(files, [_inside(path, name, origin) for name in logged.folders])
                return own_graph(exported_folder(parts, PurePath(), origin, limits), origin, limits)
            path = _inside(path, logged.graph, origin)
        elif graph_name := _graph_in_folder(files, path, names, origin):
            path = path / graph_name
        else:
            return own_graph(exported_folder(files, path, origin, limits), origin, limits)
    graph = _fetch(files, path, origin)
    sizes = [graph.stat().st_size]
    if path.name.lower().endswith((*NATIVE_SUFFIXES, *_OBJECT_SUFFIXES)):
        limits.check_model(sizes[0], origin)
    else:
        limits.check_graph(sizes[0], origin)

    def fetch_weights(location: str) -> Path:
        weights = _fetch(files, _inside(path.parent, location, origin), origin)
        if not any(weights.resolve().is_relative_to(home) for home in _homes_of(graph)):
            raise _outside(location, origin)
        sizes.append(weights.stat().st_size)
        limits.check_model(sum(sizes), origin)
        return weights

    def pin_configs() -> dict[str, Path]:
        companions = pin_companions(files, path.parent)
        if isinstance(files, HubFiles):
            companions |= note_base_model(files, companions)
        return companions

    content = graph.read_bytes()
    return ModelFile(content, origin, limits, fetch_weights, pin_configs, logged)


def own_graph(folder: Path, origin: str, limits: Limits) -> ModelFile:
    """Open what an export has written."""
    file = _from_path(LocalFiles(), folder / "model.onnx", origin, limits, allows_pickle=False)
    return replace(file, allows_pickle=True)


def _zipped(files: Files, folder: PurePath, origin: str, limits: Limits) -> bytes:
    """Return a folder as a zip archive that holds no times, so that equal folders have one hash."""
    content = io.BytesIO()
    pending = [PurePath()]
    with zipfile.ZipFile(content, "w") as archive:
        for relative in pending:
            if (names := files.names(folder / relative)) is not None:
                pending += [relative / name for name in sorted(names) if name != "__pycache__"]
                continue
            local = _fetch(files, folder / relative, origin)
            limits.check_model(content.tell() + local.stat().st_size, origin)
            archive.writestr(zipfile.ZipInfo(relative.as_posix()), local.read_bytes())
    return content.getvalue()


def _homes_of(graph: Path) -> list[Path]:
    """Return the folders that links to a graph's weights may lead into.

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
    """Return the name of the model's file in a folder, or None if there is a model to export."""
    nested = None
    if "onnx" in names:
        nested = files.names(folder / "onnx")
    all_names = [*names, *(f"onnx/{name}" for name in nested or [])]
    graphs = [
        name for name in all_names if name.lower().endswith(".onnx") and "/._" not in f"/{name}"
    ]
    graphs = graphs or [name for name in names if name.lower().endswith(NATIVE_SUFFIXES)]
    if not (graphs or can_be_exported(names)):
        graphs = [
            name for name in names if _USUAL_NAME.fullmatch(name) or name.endswith(_OBJECT_SUFFIXES)
        ]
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
        raise ModelError(f"The folder {origin} holds the models {format_names(graphs)}. Name one.")
    if can_be_exported(names):
        return None
    advice = "Export one."
    if "metadata" in names:
        advice = "Open a saved stage with its class's load()."
    if _sees_only_cache(files):
        advice = "That is the cache: the hub is out of reach."
    raise ModelError(
        f"The folder {origin} holds no .onnx file, only {format_names(names)}. {advice}"
    )


def _sees_only_cache(files: Files) -> bool:
    return isinstance(files, HubFiles) and files.is_offline


def _fetch(files: Files, path: PurePath, origin: str) -> Path:
    local = files.fetch(path)
    if local is None:
        where = "there"
        if _sees_only_cache(files):
            where = "in the cache, and the hub is out of reach"
        advice = ""
        if isinstance(files, LocalFiles) and _HUB_NAME.fullmatch(origin):
            name = origin if "/" in origin else f"OWNER/{origin}"
            advice = f" For a model on the Hugging Face Hub, write 'hf://{name}'."
        raise ModelError(
            f"Cannot read the model {origin}: there is no file {path.name!r} {where}.{advice}"
        )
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
