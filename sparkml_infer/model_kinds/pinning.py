"""Pinning a model of any kind, from wherever the user holds it."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol, TypeAlias

from sparkml_infer.errors import ModelError
from sparkml_infer.model.limits import DEFAULT_LIMITS, Limits
from sparkml_infer.model_kinds import registry
from sparkml_infer.model_kinds.keyed import KeyedModel
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.sources.model_files import ModelFile, ModelObject, OnnxSource, open_source


class Predicts(Protocol):
    predict: Any


class Transforms(Protocol):
    transform: Any


ModelSource: TypeAlias = OnnxSource | Predicts | Transforms | Callable[..., Any] | Mapping[Any, Any]


def pin_model(
    source: ModelSource, limits: Limits = DEFAULT_LIMITS, allows_pickle: bool = False
) -> ModelReference:
    """Check the model and take a private copy, so that later changes to `source` do not matter."""
    if isinstance(source, ModelReference):
        return source
    if isinstance(source, Mapping):
        return KeyedModel.pinned(source, lambda member: pin_model(member, limits, allows_pickle))
    with open_source(source, limits, allows_pickle) as opened:
        return pin_opened(opened)


def pin_opened(source: ModelFile | ModelObject) -> ModelReference:
    if isinstance(source, ModelFile):
        return next(filter(None, (kind.from_file(source) for kind in registry.MODEL_KINDS)))
    for kind in registry.MODEL_KINDS:
        if pinned := kind.from_object(source):
            return pinned
    raise ModelError(
        "A model is a path, a URI, bytes, an onnx.ModelProto, a function, or an object with "
        f"predict, predict_proba or transform, not a {type(source.value).__name__}."
    )
