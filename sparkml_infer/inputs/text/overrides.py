"""The settings beside tokenizer.json that transformers and sentence-transformers put over it.

Each is written into a copy of the file, or else refused where it disagrees with the file.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NoReturn

from sparkml_infer.errors import ModelError
from sparkml_infer.model import configs
from sparkml_infer.model.configs import Configs
from sparkml_infer.storage import store

Json = dict[str, Any]

# Tokenizer classes and model types, in lower case and without a suffix or punctuation.
_LIKE_BERT = {
    *("bert", "convbert", "distilbert", "electra", "ernie", "funnel", "layoutlm", "layoutlmv2"),
    *("lxmert", "megatronbert", "mobilebert", "mpnet", "nomicbert", "splinter", "squeezebert"),
}
#: {family: whether it puts a space before a text, where the config is silent}
_LIKE_GPT2 = dict.fromkeys(("blenderbot", "layoutlmv3"), True) | dict.fromkeys(
    ("bart", "deberta", "gpt2", "gptneox", "led", "longformer", "luke", "mvp", "qwen2", "roberta"),
    False,
)
_WITH_CASE_FLAG = {"albert", "debertav2", "fnet", "rembert", "xlnet"}
_WITH_PREFIX_FLAG = {
    *("albert", "barthez", "bigbird", "camembert", "debertav2", "fnet", "llama", "rembert"),
    *("xglm", "xlmroberta"),
}
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def effective_tokenizer(files: Configs) -> Path:
    """Return the tokenizer as the model's library would use it."""
    tokenizer_config = {}
    if files.describes_tokenizer:
        tokenizer_config = files.tokenizer_settings()
    if files.is_own_tokenizer and (
        other := files.read(configs.SENTENCE_TEXT).get("tokenizer_name_or_path")
    ):
        raise ModelError(
            f"{configs.SENTENCE_TEXT} names the tokenizer {other!r}. Give that as tokenizer."
        )
    class_name = tokenizer_config.get("tokenizer_class")
    if configs.TOKENIZER_SETTINGS not in files:
        class_name = "unknown"  # A part of a model's folder, so the class's defaults prove nothing.
    elif class_name is None:
        model = files.read(configs.MODEL)
        class_name = model.get("tokenizer_class") or model.get("model_type")
    family = re.sub(r"tokenizer|fast$|[-_]", "", str(class_name or "").lower())
    lowercases = bool(files.read(configs.SENTENCE_TEXT).get("do_lower_case"))
    # As text, so that the work is done once.
    return _rewritten(
        files.files[configs.TOKENIZER], json.dumps(tokenizer_config), family, lowercases
    )


@store.cached(lambda path: [path])
def _rewritten(path: Path, settings: str, family: str, lowercases: bool) -> Path:
    stored = configs.read_json(path, configs.TOKENIZER, dict)
    tokenizer_config = json.loads(settings)
    parts = ("normalizer", "pre_tokenizer", "added_tokens")
    before = json.dumps([stored.get(part) for part in parts], sort_keys=True)
    try:
        _refuse_what_needs_code(tokenizer_config)
        if tokenizer_config:
            _follow_flags(stored, tokenizer_config, family)
        _add_tokens(stored, tokenizer_config)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(
            f"{configs.TOKENIZER} and {configs.TOKENIZER_SETTINGS} cannot be read together "
            f"({error!r}). Save the tokenizer again."
        ) from None
    if lowercases:
        steps = [{"type": "Lowercase"}, *filter(None, [stored.get("normalizer")])]
        stored["normalizer"] = {"type": "Sequence", "normalizers": steps}
    if json.dumps([stored.get(part) for part in parts], sort_keys=True) == before:
        return path
    return store.put_bytes(json.dumps(stored).encode(), ".json")


def _refuse(
    key: str, tokenizer_config: Json, problem: str = f"disagrees with {configs.TOKENIZER}"
) -> NoReturn:
    raise ModelError(
        f"The setting {key}={tokenizer_config[key]!r} in {configs.TOKENIZER_SETTINGS} {problem}. "
        "If it does not matter for your texts, remove it. Otherwise load the tokenizer with "
        "transformers and give that as tokenizer, or tokenise the texts yourself and give the ids "
        "as arrays."
    )


def _refuse_what_needs_code(tokenizer_config: Json) -> None:
    for key in ("split_special_tokens", "fix_mistral_regex"):
        if tokenizer_config.get(key):
            _refuse(key, tokenizer_config, "is not supported")
    classes = tokenizer_config.get("auto_map")
    if isinstance(classes, list) or "AutoTokenizer" in (classes or {}):
        _refuse("auto_map", tokenizer_config, "names code of the model's own, which is never run")


def _follow_flags(stored: Json, tokenizer_config: Json, family: str) -> None:
    """Apply the flags of the tokenizer's class, from which transformers builds these steps."""
    steps = [*_steps(stored.get("normalizer")), *_steps(stored.get("pre_tokenizer"))]
    by_type = {step["type"]: step for step in steps}
    prefix = tokenizer_config.get("add_prefix_space")
    is_word_piece = (
        "continuing_subword_prefix" in stored["model"] and "merges" not in stored["model"]
    )
    if is_word_piece and (family in _LIKE_BERT or family.startswith("dpr")):
        stored["normalizer"] = {
            "type": "BertNormalizer",
            "clean_text": tokenizer_config.get("clean_text", True) if family == "funnel" else True,
            "handle_chinese_chars": tokenizer_config.get("tokenize_chinese_chars", True),
            "strip_accents": tokenizer_config.get("strip_accents"),
            "lowercase": tokenizer_config.get("do_lower_case", family in _LIKE_BERT),
        }
    elif family in _LIKE_GPT2 and "ByteLevel" in by_type:
        if prefix is None:
            by_type["ByteLevel"]["add_prefix_space"] = _LIKE_GPT2[family]
        else:
            by_type["ByteLevel"]["add_prefix_space"] = prefix
    else:
        _check_flags(by_type, tokenizer_config, family)

    has_own_template = family in _LIKE_BERT | _WITH_CASE_FLAG | {"roberta", "xlmroberta"}
    template = json.dumps(stored.get("post_processor"))
    language: tuple[str, ...] = ()
    if family.startswith(("mbart", "nllb")):
        language = ("src_lang",)
    for key in ("cls_token", "sep_token") if has_own_template else language:
        if (
            tokenizer_config.get(key)
            and json.dumps(_text_of(tokenizer_config[key])) not in template
        ):
            _refuse(key, tokenizer_config)


def _check_flags(steps: dict[str, Json], tokenizer_config: Json, family: str) -> None:
    """Refuse flags that differ from the steps. Where no class is named, any flag may be meant."""
    bert = steps.get("BertNormalizer", {})
    in_file = {}
    if family in _WITH_CASE_FLAG or not family:
        in_file = {
            "do_lower_case": "Lowercase" in steps or bool(bert.get("lowercase")),
            "keep_accents": "StripAccents" not in steps,
            "split_by_punct": "Punctuation" in steps,
        }
        in_file.pop("keep_accents" if family == "debertav2" else "split_by_punct")
    if bert and not family:
        in_file["strip_accents"] = bert["strip_accents"]
        in_file["tokenize_chinese_chars"] = bert["handle_chinese_chars"]
    step = steps.get("Metaspace") or steps.get("ByteLevel")
    if (step or "Prepend" in steps) and (family in _WITH_PREFIX_FLAG or not family):
        without = "first" if family == "debertav2" else "never"
        adds = (step or {}).get("add_prefix_space", True)
        in_file["add_prefix_space"] = adds and (step or {}).get("prepend_scheme") != without
    for key, value in in_file.items():
        if tokenizer_config.get(key) not in (None, value):
            _refuse(key, tokenizer_config)


def _steps(step: Json | None) -> Iterator[Json]:
    if step:
        yield step
        for inner in step.get("normalizers") or step.get("pretokenizers") or ():
            yield from _steps(inner)


def _text_of(token: Any) -> str:
    return str(token["content"] if isinstance(token, dict) else token)


def _add_tokens(stored: Json, tokenizer_config: Json) -> None:
    """Add the tokens that only the config lists, which are matched whole in a text."""
    added = {token["content"]: token for token in stored.get("added_tokens") or ()}
    added_tokens = sorted(
        (int(key), token) for key, token in tokenizer_config.get("added_tokens_decoder", {}).items()
    )
    for number, token in added_tokens:
        usual = dict.fromkeys(_TOKEN_FLAGS, False) | {"normalized": not token.get("special")}
        flags = {flag: token.get(flag, usual[flag]) for flag in _TOKEN_FLAGS}
        added.setdefault(token["content"], {"id": number, "content": token["content"]}).update(
            flags
        )

    for text, number in sorted(
        tokenizer_config.get("added_tokens", {}).items(), key=lambda item: item[1]
    ):
        flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"normalized": True}
        added.setdefault(text, {"id": number, "content": text, **flags})

    more = (
        tokenizer_config.get("extra_special_tokens")
        or tokenizer_config.get("additional_special_tokens")
        or []
    )
    special_tokens = [value for key, value in tokenizer_config.items() if key.endswith("_token")]
    specials = [*special_tokens, *(more.values() if isinstance(more, dict) else more)]
    texts = [_text_of(token) for token in specials if isinstance(token, str | dict)]
    if missing := [text for text in texts if text not in added]:
        vocabulary = stored["model"].get("vocab") or {}
        if isinstance(vocabulary, list):
            vocabulary = {piece: number for number, (piece, _) in enumerate(vocabulary)}
        flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"special": True}
        for text in filter(vocabulary.__contains__, missing):  # The model cannot embed any other.
            added[text] = {"id": vocabulary[text], "content": text, **flags}
    stored["added_tokens"] = list(added.values())
