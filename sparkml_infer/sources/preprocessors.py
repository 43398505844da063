"""Pinning the tokenizer and the configs that lie beside a model, or are given apart from it."""

import json
import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from sparkml_infer.errors import ModelError, ParamError
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import TokenizerReference, make_tokenizer_reference
from sparkml_infer.sources.locations import open_location
from sparkml_infer.sources.torchvision_steps import is_of_torchvision, read_transforms
from sparkml_infer.storage import store
from sparkml_infer.storage.files import Files


def pin_companions(files: Files, folder: PurePath) -> dict[str, Path]:
    """Pin the configs beside a model.

    Exports from a hub keep the graph in onnx/ and its configs one level up.
    """
    if folder.name == "onnx":
        places = [folder, folder.parent]
    else:
        places = [folder]

    def pinned(name: str) -> Path | None:
        file = next(filter(None, (files.fetch(place / name) for place in places)), None)
        return file and store.put_file(file, ".json")

    companions = {name: path for name in configs.NAMES if (path := pinned(name))}
    if configs.TOKENIZER not in companions:
        return companions
    folders = {
        kind: inner
        for kind, inner in configs.Configs(companions).sentence_modules()
        if PurePath(inner).parts == (inner,) and inner != ".."
    }
    elsewhere = {
        configs.SENTENCE_POOLING: [f"{folders['Pooling']}/config.json"]
        if "Pooling" in folders
        else [],
        configs.SENTENCE_TEXT: list(configs.OLD_SENTENCE_TEXTS),
    }
    if "Transformer" in folders:
        names = (configs.SENTENCE_TEXT, *configs.OLD_SENTENCE_TEXTS)
        elsewhere[configs.SENTENCE_TEXT] = [f"{folders['Transformer']}/{name}" for name in names]
    for name, others in elsewhere.items():
        if name not in companions and (path := next(filter(None, map(pinned, others)), None)):
            companions[name] = path
    return companions


def pin_tokenizer(source: Any) -> TokenizerReference:
    """Pin a tokenizer.json, its folder or repository, or a tokenizer that is in memory."""
    if isinstance(source, TokenizerReference):
        return source
    in_memory = getattr(source, "backend_tokenizer", source)
    if hasattr(in_memory, "to_str"):
        stored = store.put_bytes(in_memory.to_str().encode(), ".json")
        return make_tokenizer_reference("<Tokenizer>", {configs.TOKENIZER: stored})
    if not isinstance(source, str | os.PathLike):
        raise ParamError(
            f"tokenizer must be a {configs.TOKENIZER}, its folder, a URI or a Tokenizer, not a "
            f"{type(source).__name__}."
        )
    beside = (*configs.BESIDE_TOKENIZER, configs.SENTENCE_TEXT)
    return make_tokenizer_reference(*_pin(os.fspath(source), configs.TOKENIZER, beside))


def pin_image_config(source: Any) -> dict[str, Any]:
    """Return the settings of an image config as plain JSON values."""
    if isinstance(source, str | os.PathLike):
        source = _read_image_config(os.fspath(source))
    elif is_of_torchvision(source):
        source = read_transforms(source)
    elif hasattr(source, "to_json_string"):  # An image processor of transformers.
        source = json.loads(source.to_json_string())
    if isinstance(source, Mapping):
        try:
            settings = dict(source.get("image_processor", source))
            return dict(json.loads(json.dumps(settings, default=lambda value: value.tolist())))
        except (AttributeError, TypeError, ValueError):
            pass
    raise ParamError(
        f"imageConfig must be a dict of JSON values, a {configs.PREPROCESSOR}, an image processor "
        "or torchvision's transforms."
    )


def _read_image_config(location: str) -> dict[str, Any]:
    with open_location(location) as (files, path, _):
        whole = None
        if files.names(path) is not None:
            whole = files.fetch(path / configs.PROCESSOR)
        if whole and (nested := configs.Configs({configs.PROCESSOR: whole}).image_settings()):
            return nested
    return configs.Configs(_pin(location, configs.PREPROCESSOR)[1]).read(configs.PREPROCESSOR)


def _pin(location: str, name: str, beside: tuple[str, ...] = ()) -> tuple[str, dict[str, Path]]:
    """Return the origin, and the file `name` with those `beside` it.

    `location` may be their folder.
    """
    with open_location(location) as (files, path, origin):
        if files.names(path) is not None:
            path = path / name
        fetched = {name: files.fetch(path)} | {
            name: files.fetch(path.parent / name) for name in beside
        }
        if fetched[name] is None:
            raise ModelError(
                f"Cannot read {origin}: there is no file {path.name!r} there. In transformers, "
                f"save_pretrained(folder) writes {name}."
            )
        return origin, {
            name: store.put_file(file, ".json") for name, file in fetched.items() if file
        }
