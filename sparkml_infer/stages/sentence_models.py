"""The steps of a sentence-transformers model that an export may have left out of the graph."""

from sparkml_infer.errors import ModelError, listing
from sparkml_infer.model import configs
from sparkml_infer.model.configs import Configs
from sparkml_infer.text.settings import default_prompt

#: An export that holds every step gives this output.
WHOLE_OUTPUT = "sentence_embedding"

_KNOWN_STEPS = ("Transformer", "Pooling", "Normalize", "Dropout")
_OLD_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_EXPORT_WHOLE = (
    "Export the whole model, with `optimum-cli export onnx --library-name sentence_transformers`."
)


def check_ends_with_pooling(files: Configs) -> None:
    steps = [kind for kind, _ in files.sentence_modules() if kind not in _KNOWN_STEPS]
    if files.read(configs.SENTENCE_SETTINGS).get("truncate_dim"):
        steps.append("truncate_dim")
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
