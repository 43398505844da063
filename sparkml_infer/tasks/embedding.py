"""Deciding which tensor is the embedding and how it is pooled, from the graph and its configs.

An export may have left some steps of a sentence-transformers model out of the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from sparkml_infer.errors import ModelError, ParamError, format_names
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
from sparkml_infer.model.bundle import ModelBundle, PinnedGraph
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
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
    """The task of embedding.

    Its tensor is the one that is pooled, and its head reads the result.
    """

    model: PinnedGraph
    #: The configs beside the model, with the user's tokenizer in place of its own.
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

    def rewrite(self, inputs: Sequence[InputPlan], probe_result: ProbeResult) -> Rewrite:
        layout = probe_result.outputs[self.tensor]
        shape = layout.row_shape or ()
        axes = _pooled_axes(layout)
        mode = _mode(self, layout, axes)
        is_masked = len(axes) == 1 and mode in ("mean", "max")
        mask = None
        if is_masked:
            mask = _mask(self.model.bundle, inputs)
        if any(plan.holds_tokens for plan in inputs):
            if has_unstated_chat_template(self.text_configs):
                raise chat_template_error()
            _check_prompt_is_pooled(self, inputs, mode)
        kept_width = _truncated_width(self.configs, layout)
        normalizes = self.normalizes
        if normalizes is None:
            # encode() cuts an embedding after it has scaled it, and leaves single tokens unscaled.
            is_embedding = kept_width is None and (mode != "none" or not axes)
            normalizes = is_embedding and _ends_with_normalize(self.configs)
        pooling = Pooling(layout.name, shape, mode, axes, mask, normalizes, kept_width)
        task = OutputTask(EMBEDDING, self.column, self.format)
        return Rewrite(
            bundle=add_pooling(self.model.bundle, pooling),
            task=ChunksTask(task) if self.chunks else task,
            output_shapes={EMBEDDING: pooling.result_shape} if layout.stated else {},
            # Without a mask, padding would be pooled with the rest.
            allows_padding=mode not in ("mean", "max") or mask is not None,
        )


def choose_tensor(model: PinnedGraph, pooling: PoolingMode | None) -> str:
    """Choose a finished embedding, or the hidden states if there is none or `pooling` is set."""
    bundle = model.bundle
    noted = None
    if any(variable.name == configs.POOLER_OUTPUT for variable in bundle.outputs):
        config = Configs(model.companions).read(configs.MODEL)
        noted = (config.get(configs.EXPORT_NOTES) or {}).get("embedding")
    floats = [variable for variable in bundle.outputs if str(variable.dtype).startswith("float")]
    finished = [variable.name for variable in floats if variable.name in (*FINISHED, noted)]
    features = [variable for variable in floats if not variable.name.startswith(("logits", "prob"))]
    hidden = [variable.name for variable in features if len(variable.shape or ()) > 2]
    if finished and not (hidden and pooling not in (None, "none")):
        if len(finished) > 1:
            raise ModelError(
                f"The model gives {format_names(finished)}. Choose one with modelOutput."
            )
        return finished[0]
    if fitting := hidden or [variable.name for variable in features]:
        usual = [name for name in fitting if name in _HIDDEN_STATES]
        if len(usual or fitting) > 1:
            raise ModelError(
                f"The model gives {format_names(fitting)}. Choose one with modelOutput."
            )
        return (usual or fitting)[0]
    inner = features_before(read_graph(bundle).graph, bundle.outputs[0].name)
    raise ModelError(
        f"The model gives {format_names(variable.name for variable in bundle.outputs)} and no "
        "embedding. Name an "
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
    if channels_last:
        return (0, 1)
    return (1, 2)


def _mode(task: EmbeddingTask, layout: OutputLayout, axes: tuple[int, ...]) -> PoolingMode:
    requested = task.pooling
    if (requested not in (None, "none") and not axes) or (requested == "cls" and len(axes) > 1):
        raise ParamError(
            f"pooling={requested!r} needs a tensor with an axis of tokens, but a row of "
            f"{layout.name!r} has the shape {shape_text(layout.row_shape)}. Unset pooling, or "
            "choose another tensor with modelOutput."
        )
    if len(axes) != 1:
        if not axes:
            return "none"
        return requested or "mean"
    if requested == "none":
        return requested
    _check_ends_with_pooling(task.configs)
    if mode := requested or _configured_pooling(task.configs):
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
    """Return the attention mask among the inputs, if there is one.

    The tensor may not depend on the mask, and a text model may have none.
    """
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
    if task.prompt is None:
        prompt = default_prompt(task.configs)
    else:
        prompt = task.prompt
    follows_config = task.tensor == WHOLE_OUTPUT or (mode != "none" and task.pooling is None)
    has_mask = roles.with_role(roles.POOLED, [plan.variable for plan in inputs]) is not None
    if prompt and follows_config and not has_mask and not pools_prompt(task.configs):
        raise ModelError(
            f"The model's pooling is without the prompt, which its graph cannot do. {_EXPORT_WHOLE}"
        )


def _truncated_width(files: Configs, layout: OutputLayout) -> int | None:
    """Return sentence-transformers' truncate_dim, which it applies after the steps of an export."""
    if layout.name != WHOLE_OUTPUT:
        return None
    width = files.read(configs.SENTENCE_SETTINGS).get("truncate_dim")
    whole = (layout.usual_shape or (width,))[-1]
    if width and width <= whole:
        return int(width)
    return None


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
            f"The model has the step {format_names(steps)} outside its graph, so pooling alone "
            f"would give another embedding. {_EXPORT_WHOLE}"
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
    configured = config.get("pooling_mode") or [_OLD_FLAGS.get(flag, flag) for flag in flags]
    if isinstance(configured, str):
        modes = [configured]
    else:
        modes = list(configured)
    if len(modes) > 1 or not set(modes) <= set(_OLD_FLAGS.values()):
        raise ModelError(
            f"The model's pooling is {format_names(modes)}, which is outside its graph and not one "
            f"of {format_names(_OLD_FLAGS.values())}. {_EXPORT_WHOLE}"
        )
    if not modes:
        return None
    return cast(PoolingMode, modes[0])
