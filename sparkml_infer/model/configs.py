"""The JSON files that Hugging Face's libraries keep beside a model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sparkml_infer.errors import ModelError, ParamError, format_names

MODEL = "config.json"
TOKENIZER = "tokenizer.json"
TOKENIZER_SETTINGS = "tokenizer_config.json"
SPECIAL_TOKENS = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
#: Only its presence matters. It is no JSON.
CHAT_TEMPLATE = "chat_template.jinja"
PREPROCESSOR = "preprocessor_config.json"
PROCESSOR = "processor_config.json"
SENTENCE_MODULES = "modules.json"
SENTENCE_TEXT = "sentence_bert_config.json"
SENTENCE_SETTINGS = "config_sentence_transformers.json"
#: Kept under this name, wherever modules.json says that it lies.
SENTENCE_POOLING = "1_Pooling/config.json"

#: Early releases of sentence-transformers named SENTENCE_TEXT after the architecture.
OLD_SENTENCE_TEXTS = tuple(
    f"sentence_{name}_config.json"
    for name in ("roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)

#: The key of MODEL under which our own export notes what its graph cannot say.
EXPORT_NOTES = "sparkml_infer"
#: The output that those notes may name as the embedding.
POOLER_OUTPUT = "pooler_output"
#: The input by which such an export leaves a prompt out of its pooling.
POOLING_MASK = "pooling_mask"
#: The key of MODEL under which timm keeps its image settings.
TIMM_SETTINGS = "pretrained_cfg"

#: The names of this package's own notes beside a model start so.
NOTE_PREFIX = "sparkml_infer/"
#: The base models that a repository's card names, until their configs have been fetched.
BASE_MODELS = f"{NOTE_PREFIX}base_models.json"
#: The categorical features of a booster that knows only their codes.
CODED_FEATURES = f"{NOTE_PREFIX}coded_features.json"

BESIDE_TOKENIZER = (TOKENIZER_SETTINGS, SPECIAL_TOKENS, ADDED_TOKENS)
NAMES = (
    MODEL,
    TOKENIZER,
    *BESIDE_TOKENIZER,
    CHAT_TEMPLATE,
    PREPROCESSOR,
    PROCESSOR,
    SENTENCE_MODULES,
    SENTENCE_TEXT,
    SENTENCE_SETTINGS,
    SENTENCE_POOLING,
)

#: A length from this on means that there is no limit. transformers writes 1e30.
NO_LIMIT = 10**9
# These number their positions from just after the padding id.
_OFFSET_POSITIONS = ("roberta", "camembert", "mpnet", "longformer", "luke", "data2vec-text", "xmod")


@dataclass(frozen=True)
class Configs:
    """A model's config files. Each is read only when needed, so an unrelated file does no harm."""

    #: Stored copies, by their own names.
    files: Mapping[str, Path]
    #: False if the user gave another tokenizer.
    is_own_tokenizer: bool = True
    #: False if that came without settings, so that those here are about the model's own.
    describes_tokenizer: bool = True

    def __contains__(self, name: str) -> bool:
        return name in self.files

    def read(self, name: str) -> dict[str, Any]:
        """Read one config, which is empty if there is no such file."""
        if name not in self:
            return {}
        config: dict[str, Any] = read_json(self.files[name], name, dict)
        return config

    def with_tokenizer(self, files: Mapping[str, Path]) -> "Configs":
        """Return the configs with the user's tokenizer and its settings in place of the model's."""
        lists = (SPECIAL_TOKENS, ADDED_TOKENS)
        other_files = {name: path for name, path in self.files.items() if name not in lists}
        return Configs(other_files | dict(files), False, TOKENIZER_SETTINGS in files)

    def tokenizer_settings(self) -> dict[str, Any]:
        """Return the settings from every file that transformers or sentence-transformers reads."""
        settings = self.read(TOKENIZER_SETTINGS)
        if "added_tokens_decoder" not in settings:
            settings |= self.read(SPECIAL_TOKENS)
            if added := self.read(ADDED_TOKENS):
                settings["added_tokens"] = added
        sentence = self.read(SENTENCE_TEXT)
        if sentence.get("max_seq_length"):
            settings["model_max_length"] = sentence["max_seq_length"]
        return settings | (sentence.get("tokenizer_args") or sentence.get("processor_kwargs") or {})

    def image_settings(self) -> dict[str, Any] | None:
        """Return the image processor's settings, if there are any.

        transformers 5 saves them inside the config of a processor of both texts and images.
        """
        nested = self.read(PROCESSOR).get("image_processor")
        if isinstance(nested, dict):
            return nested
        if PREPROCESSOR in self:
            return self.read(PREPROCESSOR)
        model = self.read(MODEL)
        if TIMM_SETTINGS not in model:
            return None
        return model

    def labels(self, origin: str) -> tuple[str, ...]:
        """Return the labels that the config names, if any."""
        try:
            labels = self.read(MODEL).get("id2label") or {}
            return tuple(str(labels[str(index)]) for index in range(len(labels)))
        except (KeyError, TypeError) as error:
            raise ModelError(
                f"The {MODEL} beside {origin} has no id2label numbered from 0 "
                f"({error!r}). Correct or remove it."
            ) from None

    def named_prompt(self, name: str) -> str:
        """Return one of the prompts of a sentence-transformers model."""
        prompts = self.read(SENTENCE_SETTINGS).get("prompts") or {}
        if name not in prompts:
            raise ParamError(
                f"promptName is {name!r}, but the model's prompts are {format_names(prompts)}. "
                "Choose one of those, or give the text itself with prompt."
            )
        return str(prompts[name] or "")

    def sentence_modules(self) -> list[tuple[str, str]]:
        """Return the class name and folder of each step of a sentence-transformers model."""
        if SENTENCE_MODULES not in self:
            return []
        steps = read_json(self.files[SENTENCE_MODULES], SENTENCE_MODULES, list)
        try:
            return [(step["type"].rpartition(".")[2], str(step["path"])) for step in steps]
        except (KeyError, TypeError, AttributeError):
            raise ModelError(
                f"Each entry of {SENTENCE_MODULES} must have a type and a path. Correct it."
            ) from None


def first_length(*values: Any) -> int | None:
    """Return the first of some settings that states a length."""
    lengths = (
        int(value) for value in values if isinstance(value, int | float) and 0 < value < NO_LIMIT
    )
    return next(lengths, None)


def position_count(model: Mapping[str, Any]) -> int | None:
    """Return how many tokens a model's config has positions for."""
    count = first_length(model.get("max_position_embeddings"), model.get("n_positions"))
    if count and any(name in str(model.get("model_type")) for name in _OFFSET_POSITIONS):
        return count - int(model.get("pad_token_id") or 1) - 1
    return count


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
