"""Choosing the files that an export may read, and keeping the export for later processes."""

import contextlib
import hashlib
import importlib.metadata
import importlib.util
import json
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.model import configs
from sparkml_infer.model.limits import Limits
from sparkml_infer.sources.hub import HubFiles
from sparkml_infer.storage import store
from sparkml_infer.storage.files import Files

#: Raise it when a change makes other exports, so that the earlier ones are not used.
_EXPORT_VERSION = 3
_LIBRARIES = (
    *("filelock", "huggingface_hub", "onnxscript", "sentence_transformers"),
    *("torch", "transformers"),
)
#: The libraries are shown no other files, so they can load neither a pickle nor code.
_SAFE_FILE = re.compile(
    r"model(-\d+-of-\d+)?\.safetensors|(?!adapter_|pytorch_|\.)[^/]*\.(json|txt|model|jinja|codes)"
)
_WEIGHTS = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_ADAPTER = "adapter_config.json"
_GENERATES = re.compile(r"(CausalLM|LMHeadModel|ConditionalGeneration|EncoderDecoderModel)$")
_HEARS = re.compile(r"CTC|Audio|Speech|XVector|Wav2Vec2|Whisper|Hubert")

_AS_PIPELINE = "Give a transformers.pipeline of it to OnnxTransformer."
#: torch exports one model at a time in a process.
_exporting = threading.Lock()


def can_be_exported(names: list[str]) -> bool:
    return not {configs.MODEL, configs.SENTENCE_MODULES, _ADAPTER}.isdisjoint(names)


def exported_folder(files: Files, folder: PurePath, origin: str, limits: Limits) -> Path:
    """Return a local folder with `model.onnx` and the configs of the model in `folder`."""
    names = list(_safe_names(files, folder))
    _check_is_supported(files, folder, names, origin)
    config = _configs(files, folder).read(configs.MODEL)
    if not importlib.util.find_spec("huggingface_hub"):
        _check_has_libraries(config, origin)
    fetched = {}
    if not isinstance(files, HubFiles):
        fetched = _fetch(files, folder, names, origin, limits)
    # A hub's address holds the commit. Any other folder may change, so its content counts.
    source = {name: store.content_hash(path) for name, path in fetched.items()} or origin

    def export_to(work: Path, target: Path) -> bool:
        from sparkml_infer.sources.exporting.conversion import export
        from sparkml_infer.sources.exporting.originals import load_original

        for name, path in (fetched or _fetch(files, folder, names, origin, limits)).items():
            (work / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, work / name)
        return export(lambda: load_original(work), work, target, origin)

    with contextlib.suppress(OSError):  # The export then says what is wrong with the cache.
        if _kept(source) is None:
            _check_has_libraries(config, origin)
    return cached_export(source, origin, export_to)


def cached_export(source: object, origin: str, export_to: Callable[[Path, Path], bool]) -> Path:
    """Return the kept folder for a JSON value that names a model, and export that if need be.

    `export_to` is given an empty folder to work in and the one to make. A second process waits for
    the first, and the folder gets its name only when it is whole.
    """
    try:
        if kept := _kept(source):
            return kept
        from filelock import FileLock

        of_export, of_library = _folders(source)
        with _exporting, FileLock(of_export.with_suffix(".lock")):
            if kept := _kept(source):
                return kept
            prefix = f"{of_export.name}.partial"
            for abandoned in of_export.parent.glob(f"{prefix}*"):
                shutil.rmtree(abandoned, ignore_errors=True)
            with tempfile.TemporaryDirectory(prefix=prefix, dir=of_export.parent) as work:
                Path(work, "source").mkdir()
                is_export = export_to(Path(work, "source"), Path(work, "result"))
                return Path(work, "result").rename(of_export if is_export else of_library)
    except OSError as error:
        raise ModelError(
            f"Cannot write the export of {origin}: {error}. Set HF_ASSETS_CACHE to a folder with "
            "room for it."
        ) from None


def _kept(source: object) -> Path | None:
    return next(filter(Path.exists, _folders(source)), None)


def _folders(source: object) -> list[Path]:
    """Return the folder of an export, and that of a pickle, which holds only for these versions."""
    from huggingface_hub import cached_assets_path

    versions = [sys.version, *(_version(name) for name in ("torch", "transformers", "pyspark"))]
    keys = (json.dumps([_EXPORT_VERSION, source, *more]).encode() for more in ([], versions))
    cache = Path(cached_assets_path("sparkml_infer", "exports"))
    return [cache / hashlib.sha256(key).hexdigest() for key in keys]


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def _safe_names(files: Files, folder: PurePath) -> Iterator[str]:
    """Yield the files that may be read: in the folder, and in sentence-transformers' modules."""
    modules = _configs(files, folder).sentence_modules()
    for inner in dict.fromkeys(["", *(path for _, path in modules)]):
        if (
            PurePosixPath(inner).parts not in ((), (inner,))
            or inner in ("..", "/")
            or "\\" in inner
        ):
            raise ModelError(
                f"{configs.SENTENCE_MODULES} names the folder {inner!r}, which is not directly in "
                "the model's. Save the model again."
            )
        for name in filter(_SAFE_FILE.fullmatch, files.names(folder / inner) or ()):
            yield str(PurePosixPath(inner, name))


def _configs(files: Files, folder: PurePath) -> configs.Configs:
    wanted = (configs.MODEL, configs.PREPROCESSOR, configs.SENTENCE_MODULES)
    return configs.Configs({name: path for name in wanted if (path := files.fetch(folder / name))})


def _check_is_supported(files: Files, folder: PurePath, names: list[str], origin: str) -> None:
    """Refuse a model that its configs show to be unsupported, before any weights are downloaded."""
    model_configs = _configs(files, folder)
    modules = model_configs.sentence_modules()
    inner = modules[0][1] if modules else ""
    config = _configs(files, folder / inner).read(configs.MODEL)
    kind = str((config.get("architectures") or [config.get("model_type")])[0])
    if any(_ADAPTER in (files.names(place) or ()) for place in (folder, folder / inner)):
        problem = (
            "has an adapter, such as LoRA, which cannot be exported apart from its base model. "
            "Load it with peft, and pass the object as the model."
        )
    elif _HEARS.search(kind) or "sampling_rate" in model_configs.read(configs.PREPROCESSOR):
        problem = f"is an audio model ({kind}). {_AS_PIPELINE}"
    elif _GENERATES.search(kind) and not modules:
        problem = f"generates text ({kind}). {_AS_PIPELINE}"
    elif config.get("auto_map"):
        problem = "needs code from its own repository, which is never run. Export it yourself."
    elif config.get("quantization_config") or config.get("transformers_weights"):
        problem = "has quantised or renamed weights, which cannot be exported. Use the plain ones."
    elif not {str(PurePosixPath(inner, name)) for name in (_WEIGHTS, _INDEX)} & set(names):
        contents = format_names(files.names(folder / inner) or ())
        problem = (
            f"has no ONNX file and no {_WEIGHTS}, only {contents}. "
            "Other weights are pickles, which are never loaded. If you trust them, load the "
            "model yourself and save it again, which writes safetensors."
        )
        if isinstance(files, HubFiles) and files.is_offline:
            problem = "is not whole in the cache, and the hub is out of reach."
    else:
        return
    raise ModelError(f"The model {origin} {problem}")


def _fetch(
    files: Files, folder: PurePath, names: list[str], origin: str, limits: Limits
) -> dict[str, Path]:
    fetched = {}
    size = 0
    for name in names:
        if (path := files.fetch(folder / name)) is not None:
            fetched[name] = path
            size += path.stat().st_size
            limits.check_model(size, origin)
    for name in (name for name in fetched if name.endswith(_INDEX)):
        index: dict[str, Any] = configs.read_json(fetched[name], _INDEX, dict)
        for shard in set(map(str, (index.get("weight_map") or {}).values())):
            is_fetched = name.removesuffix(_INDEX) + shard in fetched
            if not (is_fetched and shard.endswith(".safetensors")):
                raise ModelError(
                    f"The model {origin} names the weights {shard!r}, which are not among its "
                    "safetensors files. Copy or save it again."
                )
    return fetched


def _check_has_libraries(config: Mapping[str, Any], origin: str) -> None:
    libraries = list(_LIBRARIES)
    extra = "export"
    if _needs_timm(config):
        libraries.append("timm")
        extra = "timm"
    if missing := [name for name in libraries if not importlib.util.find_spec(name)]:
        raise ModelError(
            f"The model {origin} has no ONNX file. It can be exported here, but that needs "
            f"{format_names(missing)}. Run `pip install 'sparkml_infer[{extra}]'` on the driver."
        )


def _needs_timm(config: Mapping[str, Any]) -> bool:
    """Return whether a model is timm's, or has a backbone of timm as DETR does."""
    if configs.TIMM_SETTINGS in config:
        return True
    if backbone := config.get("backbone_config"):
        return isinstance(backbone, dict) and backbone.get("model_type") == "timm_backbone"
    return bool(config.get("use_timm_backbone", config.get("backbone")))
