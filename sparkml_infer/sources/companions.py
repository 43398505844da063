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
    if configs.SENTENCE_POOLING not in companions and configs.TOKENIZER in companions:
        for kind, inner in configs.Configs(companions).sentence_modules():
            is_inside = PurePath(inner).parts == (inner,) and inner != ".."
            if kind == "Pooling" and is_inside and (path := pinned(f"{inner}/config.json")):
                companions[configs.SENTENCE_POOLING] = path
    return companions
