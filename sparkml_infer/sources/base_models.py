"""Completing a hub repository that holds only an export, from the model that its card names."""

import json
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath

import yaml

from sparkml_infer.errors import ModelError
from sparkml_infer.model import configs
from sparkml_infer.sources.hub import SCHEME, HubFiles
from sparkml_infer.sources.preprocessors import pin_companions
from sparkml_infer.storage import store

_CARD = PurePosixPath("/README.md")
_FRONT_MATTER = re.compile(r"\s*---\s*\n(.*?)\n---", re.DOTALL)
_OWN_WEIGHTS = (".safetensors", ".bin", ".h5", ".msgpack")
#: These describe one tokenizer together, so none is taken for a copy that has its own.
_OF_THE_TOKENIZER = (configs.TOKENIZER, *configs.BESIDE_TOKENIZER, configs.CHAT_TEMPLATE)


def note_base_model(files: HubFiles, companions: Mapping[str, Path]) -> dict[str, Path]:
    """Return a note that names the base model, if the repository may lack configs of it."""
    has_weights = any(name.endswith(_OWN_WEIGHTS) for name in files.names(_CARD.parent) or ())
    if has_weights or configs.SENTENCE_MODULES in companions:
        return {}
    card = files.fetch(_CARD)
    names = [] if card is None else _named_in(card)
    if not names and not (card is None and files.is_offline):
        return {}
    return {configs.BASE_MODELS: store.put_bytes(json.dumps(names).encode(), ".json")}


def with_base_configs(companions: Mapping[str, Path], origin: str, advice: str) -> dict[str, Path]:
    """Return a model's configs, with those of its base model that it lacks itself."""
    names = configs.read_json(companions[configs.BASE_MODELS], configs.BASE_MODELS, list)
    problem = f"The model {origin} is an export without all of its configs"
    if len(names) != 1:
        cause = "is not in the hub's cache"
        if names:
            cause = "names several base models"
        raise ModelError(f"{problem}, and its card {cause}. {advice}")
    try:
        base = _configs_of(names[0])
    except ModelError as error:
        raise ModelError(
            f"{problem}, and those of its base model {names[0]} cannot be fetched. {advice} {error}"
        ) from None
    if configs.TOKENIZER in companions:
        base = {name: path for name, path in base.items() if name not in _OF_THE_TOKENIZER}
    model_files = {name: path for name, path in companions.items() if name != configs.BASE_MODELS}
    return base | model_files


def _named_in(card: Path) -> list[str]:
    front_matter = _FRONT_MATTER.match(card.read_text("utf-8-sig", "replace"))
    try:
        fields = None
        if front_matter:
            fields = yaml.safe_load(front_matter[1])
    except yaml.YAMLError:  # The hub itself then shows no base model.
        return []
    base_models = None
    if isinstance(fields, dict):
        base_models = fields.get("base_model")
    return [
        str(name)
        for name in (base_models if isinstance(base_models, list) else [base_models])
        if name
    ]


@store.cached(lambda files: files.values())
def _configs_of(repository: str) -> dict[str, Path]:
    files = HubFiles(f"{SCHEME}://{repository}")
    return pin_companions(files, files.path)
