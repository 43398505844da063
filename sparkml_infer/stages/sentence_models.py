"""The steps of a sentence-transformers model that an export may have left out of the graph."""

import logging

from sparkml_infer.errors import ModelError, listing
from sparkml_infer.model import configs
from sparkml_infer.model.behaviour import OutputLayout
from sparkml_infer.model.configs import Configs
from sparkml_infer.text.settings import (
    chat_template_error,
    default_prompt,
    has_unstated_chat_template,
)

logger = logging.getLogger(__name__)

#: An export that holds every step gives this output.
WHOLE_OUTPUT = "sentence_embedding"

_KNOWN_STEPS = ("Transformer", "Pooling", "Normalize", "Dropout")
_OLD_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_EXPORT_WHOLE = (
    "Export the whole model, with `optimum-cli export onnx --library-name sentence_transformers`."
)


def check_texts(files: Configs, *, knows_length: bool) -> None:
    """For an embedder of texts."""
    if has_unstated_chat_template(files):
        raise chat_template_error()
    if not knows_length and configs.SENTENCE_TEXT not in files:
        logger.warning(
            "No %s lies beside the model, so the length at which texts are cut was guessed from "
            "its other files. Long texts may then get another embedding than from "
            "sentence-transformers. Set maxLength to the model's max_seq_length.",
            configs.SENTENCE_TEXT,
        )


def truncated_width(files: Configs, layout: OutputLayout) -> int | None:
    """sentence-transformers applies truncate_dim after the steps that an export holds."""
    if layout.name != WHOLE_OUTPUT:
        return None
    width = files.read(configs.SENTENCE_SETTINGS).get("truncate_dim")
    whole = (layout.usual_shape or (width,))[-1]
    return int(width) if width and width <= whole else None


def cross_encoder_activation(files: Configs) -> str | None:
    """What CrossEncoder.predict applies to the logits, if a config says."""
    model = files.read(configs.MODEL)
    named = (
        files.read(configs.SENTENCE_SETTINGS).get("activation_fn")
        or (model.get("sentence_transformers") or {}).get("activation_fn")
        or model.get("sbert_ce_default_activation_function")
    )
    return str(named).rpartition(".")[2] if named else None


def check_ends_with_pooling(files: Configs) -> None:
    steps = [kind for kind, _ in files.sentence_modules() if kind not in _KNOWN_STEPS]
    if files.read(configs.SENTENCE_SETTINGS).get("truncate_dim"):
        steps.append("truncate_dim")
    modalities = files.read(configs.SENTENCE_TEXT).get("modality_config") or {}
    taken = (modalities.get("text") or {}).get("method_output_name")
    if taken not in (None, "last_hidden_state"):
        steps.append(taken)
    if steps:
        raise ModelError(
            f"The model has the step {listing(steps)} outside its graph, so pooling alone would "
            f"give another embedding. {_EXPORT_WHOLE}"
        )


def configured_pooling(files: Configs) -> str | None:
    if configs.SENTENCE_POOLING not in files:
        if "Pooling" in dict(files.sentence_modules()):
            raise ModelError(
                f"{configs.SENTENCE_MODULES} lists a pooling step, but its config is missing. Copy "
                "its folder beside the model, or set pooling."
            )
        return None
    config = files.read(configs.SENTENCE_POOLING)
    flags = [
        key.removeprefix("pooling_mode_")
        for key, on in config.items()
        if on is True and key.startswith("pooling_mode_")
    ]
    named = config.get("pooling_mode") or [_OLD_FLAGS.get(flag, flag) for flag in flags]
    modes = [named] if isinstance(named, str) else list(named)
    if default_prompt(files) and config.get("include_prompt") is False:
        modes.append("without the prompt")
    if len(modes) > 1 or not set(modes) <= set(_OLD_FLAGS.values()):
        raise ModelError(
            f"The model's pooling is {listing(modes)}, which is outside its graph and not one of "
            f"{listing(_OLD_FLAGS.values())}. {_EXPORT_WHOLE}"
        )
    return modes[0] if modes else None
