"""What a text model's configs say about its input."""

from dataclasses import dataclass
from typing import Any

from sparkml_infer.model import configs
from sparkml_infer.model.configs import Configs
from sparkml_infer.text.tokenizer import Tokenizer

# transformers writes 1e30 for "no limit".
_LONGEST_MEANT = 10**9
# These number their positions from just after the padding id.
_OFFSET_POSITIONS = ("roberta", "camembert", "mpnet", "longformer", "luke", "data2vec-text", "xmod")


@dataclass(frozen=True)
class TextSettings:
    #: The length that the model's makers chose.
    usual_length: int | None
    #: The most tokens that the model can place.
    positions: int | None
    pad_id: int
    #: The model was trained on rows padded to full length, and counts that padding.
    needs_full_length: bool
    pads_start: bool
    keeps_end: bool
    prompt: str
    lowercases: bool


def read_settings(files: Configs, tokenizer: Tokenizer) -> TextSettings:
    whole = files.read(configs.MODEL)
    model = {**whole, **(whole.get("text_config") or {})}
    own, sentence = files.read(configs.TOKENIZER_SETTINGS), files.read(configs.SENTENCE_TEXT)
    return TextSettings(
        usual_length=_first_length(sentence.get("max_seq_length"), own.get("model_max_length")),
        positions=_positions(model),
        pad_id=_pad_id(own, model, tokenizer),
        needs_full_length=str(model.get("model_type")).startswith("siglip"),
        pads_start=own.get("padding_side") == "left",
        keeps_end=own.get("truncation_side") == "left",
        prompt=default_prompt(files),
        lowercases=bool(sentence.get("do_lower_case")),
    )


def default_prompt(files: Configs) -> str:
    """What sentence-transformers puts before every text."""
    settings = files.read(configs.SENTENCE_SETTINGS)
    return str((settings.get("prompts") or {}).get(settings.get("default_prompt_name")) or "")


def _first_length(*values: Any) -> int | None:
    lengths = (int(v) for v in values if isinstance(v, int | float) and 0 < v < _LONGEST_MEANT)
    return next(lengths, None)


def _positions(model: dict[str, Any]) -> int | None:
    count = _first_length(model.get("max_position_embeddings"), model.get("n_positions"))
    if count and any(name in str(model.get("model_type")) for name in _OFFSET_POSITIONS):
        return count - int(model.get("pad_token_id") or 1) - 1
    return count


def _pad_id(own: dict[str, Any], model: dict[str, Any], tokenizer: Tokenizer) -> int:
    token = own.get("pad_token")
    token = token.get("content") if isinstance(token, dict) else token
    known = [
        tokenizer.id_of(token) if isinstance(token, str) else None,
        model.get("pad_token_id"),
        tokenizer.stored_pad_id,
        *map(tokenizer.id_of, ("[PAD]", "<pad>")),
    ]
    return next((value for value in known if isinstance(value, int) and value >= 0), 0)
