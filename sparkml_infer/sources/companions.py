"""Pinning the tokenizer and the configs that lie beside a model."""

from pathlib import Path, PurePath

from sparkml_infer.model import configs, store
from sparkml_infer.sources.files import Files


def pin_companions(files: Files, folder: PurePath) -> dict[str, Path]:
    """Exports from a hub keep the graph in onnx/ and its configs one level up."""
    places = [folder, folder.parent] if folder.name == "onnx" else [folder]

    def pinned(name: str) -> Path | None:
        found = next(filter(None, (files.fetch(place / name) for place in places)), None)
        return found and store.put_file(found, ".json")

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
