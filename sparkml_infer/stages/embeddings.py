"""Deciding which tensor is the embedding and how it is pooled, from the graph and its configs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkml_infer.columns.input_plan import InputPlan
from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.model.analysis import features_before
from sparkml_infer.model.behaviour import OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.graph import read_graph
from sparkml_infer.model.pooling import EMBEDDING, Pooling, add_pooling
from sparkml_infer.model.variables import Variable, shape_text
from sparkml_infer.spark.request import Findings, ScoringRequest
from sparkml_infer.stages import sentence_models
from sparkml_infer.stages.outputs import output_request
from sparkml_infer.text import roles

logger = logging.getLogger(__name__)

_FINISHED = (sentence_models.WHOLE_OUTPUT, "text_embeds", "image_embeds")


@dataclass(frozen=True)
class EmbeddingSettings:
    tensor: str
    configs: Configs
    pooling: str | None
    normalizes: bool
    column: str
    format: str


def choose_tensor(bundle: ModelBundle, pooling: str | None) -> str:
    """A finished embedding, unless the user asks for pooling, and else the hidden states."""
    floats = [v for v in bundle.outputs if str(v.dtype).startswith("float")]
    finished = [v.name for v in floats if v.name in _FINISHED]
    features = [v for v in floats if not v.name.startswith(("logits", "prob"))]
    hidden = [v.name for v in features if len(v.shape or ()) > 2]
    if finished and not (hidden and pooling not in (None, "none")):
        if len(finished) > 1:
            raise ModelError(f"The model gives {listing(finished)}. Choose one with modelOutput.")
        return finished[0]
    if features:
        return hidden[0] if hidden else features[0].name
    inner = features_before(read_graph(bundle).graph, bundle.outputs[0].name)
    raise ModelError(
        f"The model gives {listing(v.name for v in bundle.outputs)} and no embedding. Name an "
        "inner tensor with modelOutput" + (f", such as {inner!r}." if inner else ".")
    )


def with_pooling(
    settings: EmbeddingSettings, request: ScoringRequest, found: Findings
) -> ScoringRequest:
    """The request for the embedding itself, now that the shape of its tensor is known."""
    layout = found.layouts[settings.tensor]
    shape, axes = layout.row_shape or (), _pooled_axes(layout)
    mode = _mode(settings, layout, axes)
    is_masked = len(axes) == 1 and mode in ("mean", "max")
    mask = _mask(request.bundle, found.inputs) if is_masked else None
    if tokens := next((plan for plan in found.inputs if plan.holds_tokens), None):
        is_settled = request.max_length or tokens.row_shape[0] or layout.name == "text_embeds"
        sentence_models.check_texts(request.configs, knows_length=bool(is_settled))
    kept = sentence_models.truncated_width(settings.configs, layout)
    pooling = Pooling(layout.name, shape, mode, axes, mask, settings.normalizes, kept)
    bundle = add_pooling(request.bundle, pooling)
    stated = dict(request.output_shapes)
    if layout.name in stated:
        stated[EMBEDDING] = pooling.result_shape
    return replace(
        request,
        bundle=bundle,
        heads=[
            output_request(bundle, EMBEDDING, settings.column, settings.format),
            *request.heads[1:],
        ],
        output_shapes=stated,
        # Without a mask, padding would be pooled with the rest.
        pad_value=None if mode in ("mean", "max") and mask is None else request.pad_value,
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


def _mode(settings: EmbeddingSettings, layout: OutputLayout, axes: tuple[int, ...]) -> str:
    asked = settings.pooling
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
    sentence_models.check_ends_with_pooling(settings.configs)
    if mode := asked or sentence_models.configured_pooling(settings.configs):
        return mode
    logger.warning(
        "No config beside the model names its pooling, so the mean over tokens is taken. Some "
        "models need 'cls'. Set pooling to what the model's makers state."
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
