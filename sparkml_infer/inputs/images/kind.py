"""Planning how images reach a model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import TensorProto

from sparkml_infer.engines.base import Precision
from sparkml_infer.errors import ParamError, SchemaError
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import ADDED, NodeBuilder, read_graph
from sparkml_infer.inputs.arguments import ArgumentType
from sparkml_infer.inputs.base import ColumnPlan, Encoder, InputPlan
from sparkml_infer.inputs.binding import (
    BindContext,
    Binding,
    BoundInput,
    Claim,
    InputKind,
    InputRequest,
    checked_claim,
    named_by_inputs,
    names_for,
)
from sparkml_infer.inputs.columns import Columns, is_image, is_text
from sparkml_infer.inputs.images.arguments import IMAGE, IMAGE_OR_PATH
from sparkml_infer.inputs.images.encoder import PIXEL_MASK, ImageEncoder
from sparkml_infer.inputs.images.recipes import IMAGE_PIXELS, Recipe, read_recipe
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import STRING, Variable, row_shape, tensor_dtype
from sparkml_infer.storage import store

#: Before this one, Add does not broadcast.
_OLDEST_OPSET = 7


@dataclass(frozen=True)
class ImageBinding(Binding):
    encoders: Sequence[ImageEncoder]

    def for_gpu(
        self, bundle: ModelBundle, precision: Precision
    ) -> tuple[ModelBundle, Sequence[Encoder]]:
        encoders = []
        opset = dict(bundle.opsets).get("ai.onnx", _OLDEST_OPSET)
        for encoder in self.encoders:
            (pixel_input,) = (
                variable for variable in bundle.inputs if variable.name == encoder.input
            )
            if moves := tensor_dtype(pixel_input).kind == "f" and opset >= _OLDEST_OPSET:
                bundle = _taking_bytes(bundle, pixel_input, encoder.recipe)
            encoders.append(replace(encoder, sends_bytes=moves))
        return bundle, encoders


@dataclass(frozen=True)
class ImageOptions:
    config: Mapping[str, Any] | None
    path_root: str | None

    @property
    def set_params(self) -> list[str]:
        values = {"imageConfig": self.config, "pathRoot": self.path_root}
        return [name for name, value in values.items() if value is not None]


class ImageKind(InputKind):
    """A picture's file, its path or Spark's image struct, which is decoded and resized."""

    decodes = True
    limits = (IMAGE_PIXELS,)

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> list[Claim]:
        tensors = (variable for variable in needed if not isinstance(variable.dtype, str))
        leads = [variable for variable in tensors if len(variable.shape or "NCHW") == 4]
        if request.input_columns and len(leads) > 1:
            return []
        chosen_columns = named_by_inputs(request, needed)
        claims = []
        masks = [variable for variable in needed if variable.name == PIXEL_MASK and len(leads) == 1]
        for lead in leads:
            names = names_for(lead, request, chosen_columns, columns)
            if len(names) == 1 and _holds_images(names[0], lead, request, columns):
                claims.append(checked_claim(Claim(names, lead, masks), chosen_columns, columns))
        return claims

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        options = context.request.options_of(ImageOptions)
        if context.columns and options.config is not None and not claims:
            raise ParamError(
                "imageConfig is set, but no column of images feeds an input. Unset it."
            )
        if context.columns and options.path_root is not None:
            kinds = [context.columns.get(claimed.names[0]).dataType for claimed in claims]
            if not any(is_text(kind) or "path" in getattr(kind, "names", ()) for kind in kinds):
                raise ParamError(
                    "pathRoot is set, but no column of paths feeds an image input. Unset it."
                )
        parts = [_bind_column(context.request, claimed) for claimed in claims]
        bound = [BoundInput(plan, plan.row_shape) for _, plans in parts for plan in plans]
        return ImageBinding(bound, [encoder for encoder, _ in parts])

    def argument_types(
        self, request: InputRequest, needed: Sequence[Variable]
    ) -> dict[Variable, ArgumentType]:
        if not _has_image_config(request):
            return {}
        takes_paths = request.options_of(ImageOptions).path_root is not None
        leads = (variable for variable in needed if len(variable.shape or "NCHW") == 4)
        return dict.fromkeys(leads, IMAGE_OR_PATH if takes_paths else IMAGE)

    def column_uses(self, context: BindContext, binding: Binding) -> Iterator[tuple[str, str]]:
        for bound in binding.inputs:
            yield bound.plan.columns[0].name, "It holds pictures."


def _has_image_config(request: InputRequest) -> bool:
    config = request.options_of(ImageOptions).config
    return config is not None or request.configs.image_settings() is not None


def _holds_images(
    name: str, lead: Variable, request: InputRequest, columns: Columns | None
) -> bool:
    """Return whether a column holds pictures. Without `columns`, a config for images means so."""
    if columns is None:
        return _has_image_config(request)
    path_root = request.options_of(ImageOptions).path_root
    kind = columns.get(name).dataType
    holds_paths = is_text(kind) and tensor_dtype(lead) != STRING
    if holds_paths and path_root is None and lead.shape:
        raise SchemaError(
            f"Column {name!r} is string, but the model takes pixels. If it holds the paths of "
            "image files, set pathRoot to the folder that they lie in."
        )
    return is_image(kind) or (holds_paths and path_root is not None)


def _bind_column(request: InputRequest, claimed: Claim) -> tuple[ImageEncoder, list[InputPlan]]:
    recipe = _recipe(request, claimed)
    columns = (ColumnPlan(claimed.names[0]),)
    sizes = zip(row_shape(claimed.lead) or recipe.row_shape, recipe.row_shape, strict=True)
    plans = [InputPlan(claimed.lead, columns, tuple(fixed or size for fixed, size in sizes))]
    for mask in claimed.followers:
        sizes = zip(row_shape(mask) or (None, None), recipe.size, strict=True)
        plans.append(InputPlan(mask, columns, tuple(fixed or size for fixed, size in sizes)))
    encoder = ImageEncoder(
        claimed.names[0],
        claimed.lead.name,
        bool(claimed.followers),
        recipe,
        request.limits,
        request.options_of(ImageOptions).path_root,
    )
    return encoder, plans


def _recipe(request: InputRequest, claimed: Claim) -> Recipe:
    config = request.options_of(ImageOptions).config
    if config is not None:
        return read_recipe(config, None, claimed.lead)
    settings = request.configs.image_settings()
    if settings is None:
        raise SchemaError(
            f"Column {claimed.names[0]!r} holds images, but no {configs.PREPROCESSOR} lies beside "
            "the model to say how they were prepared for it. Set imageConfig to the steps of "
            "training, such as torchvision's weights.transforms(), or {'size': {'shortest_edge': "
            "256}, 'crop_size': 224, 'image_mean': [0.485, 0.456, 0.406], 'image_std': [0.229, "
            "0.224, 0.225]}."
        )
    model_type = request.configs.read(configs.MODEL).get("model_type")
    sentence = request.configs.read(configs.SENTENCE_TEXT)
    in_call = (sentence.get("processing_kwargs") or {}).get("image") or {}
    return read_recipe(settings | in_call, model_type, claimed.lead)


@store.cached(lambda bundle: bundle.paths)
def _taking_bytes(bundle: ModelBundle, pixel_input: Variable, recipe: Recipe) -> ModelBundle:
    """Return a graph that takes pixels as bytes.

    The graph looks each byte up in the table that a worker would use, so no value changes.
    """
    model = read_graph(bundle)
    (info,) = (info for info in model.graph.input if info.name == pixel_input.name)
    info.name = f"{ADDED}{pixel_input.name}_bytes"
    info.type.tensor_type.elem_type = TensorProto.UINT8
    levels = recipe.levels(tensor_dtype(pixel_input))
    nodes = NodeBuilder(model, 0)
    starts = np.arange(recipe.channels) * levels.shape[1]
    if not recipe.channels_last:
        starts = starts.reshape(-1, 1, 1)
    widened = nodes.add("Cast", info.name, to=TensorProto.INT32)
    places = nodes.add("Add", widened, nodes.constant(starts, np.int32))
    nodes.add(
        "Gather", nodes.constant(levels.ravel(), levels.dtype.type), places, output=pixel_input.name
    )
    return bundle_graph(model, model.SerializeToString())
