"""Deciding which tensor is the embedding and how it is pooled, from the graph and its configs.

An export may have left some steps of a sentence-transformers model out of the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.graph.analysis import features_before
from sparkml_infer.graph.nodes import read_graph
from sparkml_infer.graph.pooling import EMBEDDING, Pooling, PoolingMode, add_pooling
from sparkml_infer.inputs.base import InputPlan
from sparkml_infer.inputs.text.pieces import IntoChunks
from sparkml_infer.inputs.text.settings import (
    chat_template_error,
    default_prompt,
    has_unstated_chat_template,
    pools_prompt,
)
from sparkml_infer.model import configs, roles
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.bundle import ModelBundle, PinnedGraph
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.variables import Variable, shape_text
from sparkml_infer.tasks.base import Rewrite, RewritingTask
from sparkml_infer.tasks.chunks import ChunksTask
from sparkml_infer.tasks.raw import OutputTask

#: An export that holds every step gives this output.
WHOLE_OUTPUT = "sentence_embedding"
FINISHED = (WHOLE_OUTPUT, "text_embeds", "image_embeds")

_HIDDEN_STATES = ("last_hidden_state", "token_embeddings")

_KNOWN_STEPS = ("Transformer", "Pooling", "Normalize", "Dropout")
_OLD_FLAGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
_EXPORT_WHOLE = (
    "Give a folder of the original model without ONNX files, which is then exported with all its "
    "steps, and leave pooling unset."
)


@dataclass(frozen=True)
class EmbeddingTask(OutputTask, RewritingTask):
    """Its tensor is the one that is pooled. The head is that of the finished embedding."""

    model: PinnedGraph
    #: Those beside the model, with the user's tokenizer in place of its own.
    text_configs: Configs
    pooling: PoolingMode | None
    #: None: as the model does.
    normalizes: bool | None
    #: None: that of the configs.
    prompt: str | None
    chunks: IntoChunks | None

    @property
    def splitting(self) -> IntoChunks | None:
        return self.chunks

    @property
    def configs(self) -> Configs:
        return Configs(self.model.companions)

    def rewrite(self, inputs: Sequence[InputPlan], behaviour: Behaviour) -> Rewrite:
        layout = behaviour.outputs[self.tensor]
        shape, axes = layout.row_shape or (), _pooled_axes(layout)
        mode = _mode(self, layout, axes)
        is_masked = len(axes) == 1 and mode in ("mean", "max")
        mask = _mask(self.model.bundle, inputs) if is_masked else None
        if any(plan.holds_tokens for plan in inputs):
            if has_unstated_chat_template(self.text_configs):
                raise chat_template_error()
            _check_prompt_is_pooled(self, inputs, mode)
        kept = _truncated_width(self.configs, layout)
        normalizes = self.normalizes
        if normalizes is None:
            # encode() cuts an embedding after it has scaled it, and leaves single tokens unscaled.
            is_embedding = kept is None and (mode != "none" or not axes)
            normalizes = is_embedding and _ends_with_normalize(self.configs)
        pooling = Pooling(layout.name, shape, mode, axes, mask, normalizes, kept)
        task = OutputTask(EMBEDDING, self.column, self.format)
        return Rewrite(
            bundle=add_pooling(self.model.bundle, pooling),
            task=ChunksTask(task) if self.chunks else task,
            output_shapes={EMBEDDING: pooling.result_shape} if layout.stated else {},
            # Without a mask, padding would be pooled with the rest.
            allows_padding=mode not in ("mean", "max") or mask is not None,
        )


def choose_tensor(model: PinnedGraph, pooling: PoolingMode | None) -> str:
    """A finished embedding, unless the user asks for pooling, and else the hidden states."""
    bundle, noted = model.bundle, None
    if any(v.name == configs.POOLER_OUTPUT for v in bundle.outputs):
        config = Configs(model.companions).read(configs.MODEL)
        noted = (config.get(configs.EXPORT_NOTES) or {}).get("embedding")
    floats = [v for v in bundle.outputs if str(v.dtype).startswith("float")]
    finished = [v.name for v in floats if v.name in (*FINISHED, noted)]
    features = [v for v in floats if not v.name.startswith(("logits", "prob"))]
    hidden = [v.name for v in features if len(v.shape or ()) > 2]
    if finished and not (hidden and pooling not in (None, "none")):
        if len(finished) > 1:
            raise ModelError(f"The model gives {listing(finished)}. Choose one with modelOutput.")
        return finished[0]
    if fitting := hidden or [v.name for v in features]:
        usual = [name for name in fitting if name in _HIDDEN_STATES]
        if len(usual or fitting) > 1:
            raise ModelError(f"The model gives {listing(fitting)}. Choose one with modelOutput.")
        return (usual or fitting)[0]
    inner = features_before(read_graph(bundle).graph, bundle.outputs[0].name)
    raise ModelError(
        f"The model gives {listing(v.name for v in bundle.outputs)} and no embedding. Name an "
        "inner tensor with modelOutput" + (f", such as {inner!r}." if inner else ".")
    )


def _pooled_axes(layout: OutputLayout) -> tuple[int, ...]:
    shape = layout.usual_shape or layout.row_shape or ()
    if (
        layout.dtype.kind != "f"
        or layout.batch_axis != 0
        or layout.folded
        or len(shape) not in (1, 2, 3)
    ):
        raise ModelError(
            f"The tensor {layout.name!r} is not of floats shaped [rows, width], [rows, tokens, "
            f"width] or as feature maps: a row's shape is {shape_text(layout.row_shape)}. Choose "
            "another with modelOutput, or give its shape with outputShapes."
        )
    if len(shape) < 3:
        return (0,) * (len(shape) - 1)
    channels_last = shape[0] is not None and shape[0] == shape[1] != shape[2]
    return (0, 1) if channels_last else (1, 2)


def _mode(task: EmbeddingTask, layout: OutputLayout, axes: tuple[int, ...]) -> PoolingMode:
    asked = task.pooling
    if (asked not in (None, "none") and not axes) or (asked == "cls" and len(axes) > 1):
        raise ParamError(
            f"pooling={asked!r} needs a tensor with an axis of tokens, but a row of "
            f"{layout.name!r} has the shape {shape_text(layout.row_shape)}. Unset pooling, or "
            "choose another tensor with modelOutput."
        )
    if len(axes) != 1:
        return (asked or "mean") if axes else "none"
    if asked == "none":
        return asked
    _check_ends_with_pooling(task.configs)
    if mode := asked or _configured_pooling(task.configs):
        return mode
    # sentence-transformers takes the mean for a folder without its configs, but the last token for
    # a model that was made to generate text.
    model = task.configs.read(configs.MODEL)
    generates = str((model.get("architectures") or [""])[0]).endswith("ForCausalLM")
    if generates and model.get("is_causal", True):
        raise ModelError(
            "sentence-transformers would take this model's last token as its embedding, which is "
            f"outside its graph. {_EXPORT_WHOLE}"
        )
    return "mean"


def _mask(bundle: ModelBundle, inputs: Sequence[InputPlan]) -> Variable | None:
    """The tensor may not depend on the mask, and a text model may have none."""
    variables = [plan.variable for plan in inputs]
    has_ids = roles.ids_input(variables) is not None
    if mask := roles.with_role(roles.MASK, bundle.inputs if has_ids else variables):
        return mask
    ids = next((plan.variable for plan in inputs if plan.holds_tokens), None)
    return ids and Variable("attention_mask", "int64", ids.shape)


def _ends_with_normalize(files: Configs) -> bool:
    steps = [kind for kind, _ in files.sentence_modules() if kind != "Dropout"]
    return steps[-1:] == ["Normalize"]


def _check_prompt_is_pooled(
    task: EmbeddingTask, inputs: Sequence[InputPlan], mode: PoolingMode
) -> None:
    prompt = default_prompt(task.configs) if task.prompt is None else task.prompt
    follows_config = task.tensor == WHOLE_OUTPUT or (mode != "none" and task.pooling is None)
    has_mask = roles.with_role(roles.POOLED, [plan.variable for plan in inputs]) is not None
    if prompt and follows_config and not has_mask and not pools_prompt(task.configs):
        raise ModelError(
            f"The model's pooling is without the prompt, which its graph cannot do. {_EXPORT_WHOLE}"
        )


def _truncated_width(files: Configs, layout: OutputLayout) -> int | None:
    """sentence-transformers applies truncate_dim after the steps that an export holds."""
    if layout.name != WHOLE_OUTPUT:
        return None
    width = files.read(configs.SENTENCE_SETTINGS).get("truncate_dim")
    whole = (layout.usual_shape or (width,))[-1]
    return int(width) if width and width <= whole else None


def _check_ends_with_pooling(files: Configs) -> None:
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


def _configured_pooling(files: Configs) -> PoolingMode | None:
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
    if len(modes) > 1 or not set(modes) <= set(_OLD_FLAGS.values()):
        raise ModelError(
            f"The model's pooling is {listing(modes)}, which is outside its graph and not one of "
            f"{listing(_OLD_FLAGS.values())}. {_EXPORT_WHOLE}"
        )
    return cast(PoolingMode, modes[0]) if modes else None
