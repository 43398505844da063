"""What a text model's configs say about its input."""

from dataclasses import dataclass
from typing import Any

from sparkml_infer.errors import ModelError
from sparkml_infer.inputs.text.tokenizer import Tokenizer
from sparkml_infer.model import configs
from sparkml_infer.model.configs import Configs

# The attention of a longer text would not fit any machine's memory.
_LONGEST_WITHOUT_LIMIT = 1 << 16
_HARMLESS_IN_A_CALL = ("max_length", "pad_to_multiple_of", "padding", "return_tensors")
_USUAL_IN_A_CALL = {"add_special_tokens": (True,), "truncation": (True, "longest_first")}
_GIVE_IDS = "Tokenise the texts yourself, and give the ids as arrays."


@dataclass(frozen=True)
class TextSettings:
    #: The length that the model's makers chose.
    usual_length: int | None
    #: The most tokens that the model can place.
    positions: int | None
    #: The most tokens for which our own export equals its library, if it differs for more.
    longest_exact: int | None
    pad_id: int
    #: The model was trained on rows padded to full length, and counts that padding.
    needs_full_length: bool
    pads_start: bool
    keeps_end: bool
    prompt: str
    #: False where the tokenizer gives no token types, so that the model takes them all for 0.
    has_types: bool


def read_settings(files: Configs, tokenizer: Tokenizer, reads_past_positions: bool) -> TextSettings:
    """Read the configs. `reads_past_positions` is explained in `TextOptions`."""
    whole = files.read(configs.MODEL)
    model = {**whole, **(whole.get("text_config") or {})}
    tokenizer_config = files.tokenizer_settings()
    call = _call_settings(files)
    usual_length = configs.first_length(
        call.get("max_length"), tokenizer_config.get("model_max_length")
    )
    positions = configs.position_count(model)
    if model.get("position_biased_input") is False:  # DeBERTa's relative positions have no end.
        is_named = files.read(configs.SENTENCE_TEXT).get("max_seq_length") or call.get("max_length")
        if not (reads_past_positions or is_named):
            usual_length = min(filter(None, (usual_length, positions)), default=None)
        usual_length = usual_length or _LONGEST_WITHOUT_LIMIT
        positions = configs.NO_LIMIT
    return TextSettings(
        usual_length=usual_length,
        positions=positions,
        longest_exact=(whole.get(configs.EXPORT_NOTES) or {}).get("longest_exact"),
        pad_id=_pad_id(tokenizer_config, model, tokenizer),
        needs_full_length=str(model.get("model_type")).startswith("siglip"),
        pads_start=tokenizer_config.get("padding_side", tokenizer.stored_sides["padding"])
        == "left",
        keeps_end=tokenizer_config.get("truncation_side", tokenizer.stored_sides["truncation"])
        == "left",
        prompt=default_prompt(files),
        has_types="token_type_ids" in tokenizer_config.get("model_input_names", ["token_type_ids"]),
    )


def _call_settings(files: Configs) -> dict[str, Any]:
    """Return what sentence-transformers passes to the tokenizer with every text."""
    sentence = files.read(configs.SENTENCE_TEXT)
    if "message" in (sentence.get("modality_config") or {}):
        raise chat_template_error()
    groups = sentence.get("processing_kwargs") or {}
    call = {**(groups.get("text") or {}), **(groups.get("common") or {})}
    for key, value in call.items():
        if key not in _HARMLESS_IN_A_CALL and value not in _USUAL_IN_A_CALL.get(key, ()):
            raise ModelError(
                f"The setting {key}={value!r} of processing_kwargs in {configs.SENTENCE_TEXT} is "
                f"not supported. {_GIVE_IDS}"
            )
    return call


def chat_template_error() -> ModelError:
    return ModelError(
        "sentence-transformers puts this model's texts into its chat template, which is not "
        f"supported. {_GIVE_IDS}"
    )


def has_unstated_chat_template(files: Configs) -> bool:
    """Return whether sentence-transformers would apply a chat template that it has not saved.

    It does so for a model that it did not save itself.
    """
    has_template = configs.CHAT_TEMPLATE in files or files.tokenizer_settings().get("chat_template")
    return bool(has_template) and configs.SENTENCE_MODULES not in files


def default_prompt(files: Configs) -> str:
    """Return what sentence-transformers puts before every text."""
    settings = files.read(configs.SENTENCE_SETTINGS)
    return str((settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "")


def pools_prompt(files: Configs) -> bool:
    return files.read(configs.SENTENCE_POOLING).get("include_prompt") is not False


def _pad_id(tokenizer_config: dict[str, Any], model: dict[str, Any], tokenizer: Tokenizer) -> int:
    token = tokenizer_config.get("pad_token")
    if isinstance(token, dict):
        token = token.get("content")
    known = [
        tokenizer.id_of(token) if isinstance(token, str) else None,
        model.get("pad_token_id"),
        tokenizer.stored_pad_id,
        *map(tokenizer.id_of, ("[PAD]", "<pad>")),
    ]
    return next((value for value in known if isinstance(value, int) and value >= 0), 0)
