"""The JSON files that Hugging Face's libraries keep beside a model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparkml_infer.errors import ModelError

MODEL = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_SETTINGS = "tokenizer_config.json"
PREPROCESSOR = "preprocessor_config.json"
SENTENCE_MODULES = "modules.json"
SENTENCE_TEXT = "sentence_bert_config.json"
SENTENCE_SETTINGS = "config_sentence_transformers.json"
#: Kept under this name, wherever modules.json says that it lies.
SENTENCE_POOLING = "1_Pooling/config.json"

NAMES = (
    MODEL,
    TOKENIZER,
    TOKENIZER_SETTINGS,
    PREPROCESSOR,
    SENTENCE_MODULES,
    SENTENCE_TEXT,
    SENTENCE_SETTINGS,
    SENTENCE_POOLING,
)


@dataclass(frozen=True)
class Configs:
    """Each is read only when needed, so a stranger's file beside a model does no harm."""

    #: Stored copies, by their own names.
    files: Mapping[str, Path]

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def read(self, name: str) -> dict[str, Any]:
        """Empty if there is no such file."""
        return read_json(self.files[name], name, dict) if name in self else {}

    def sentence_modules(self) -> list[tuple[str, str]]:
        """The class name and folder of each step of a sentence-transformers model."""
        if SENTENCE_MODULES not in self:
            return []
        steps = read_json(self.files[SENTENCE_MODULES], SENTENCE_MODULES, list)
        try:
            return [(step["type"].rpartition(".")[2], str(step["path"])) for step in steps]
        except (KeyError, TypeError, AttributeError):
            raise ModelError(
                f"Each entry of {SENTENCE_MODULES} must have a type and a path. Correct it."
            ) from None


def read_json(path: Path, name: str, kind: type) -> Any:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ModelError(
            f"The {name} beside the model is not JSON ({error}). Correct or remove it."
        ) from None
    if not isinstance(content, kind):
        raise ModelError(
            f"The {name} beside the model is no JSON {kind.__name__}. Correct or remove it."
        )
    return content
