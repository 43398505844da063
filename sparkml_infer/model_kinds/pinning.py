"""Pinning a model of any kind, from wherever the user holds it."""

from typing import Any, Protocol, TypeAlias

from sparkml_infer.model.limits import DEFAULT_LIMITS, Limits
from sparkml_infer.model_kinds import registry
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.sources.model_files import OnnxSource, open_model_file


class Predicts(Protocol):
    predict: Any


class Transforms(Protocol):
    transform: Any


ModelSource: TypeAlias = OnnxSource | Predicts | Transforms


def pin_model(source: ModelSource, limits: Limits = DEFAULT_LIMITS) -> ModelReference:
    """Check the model and take a private copy, so that later changes to `source` do not matter."""
    if isinstance(source, ModelReference):
        return source
    for kind in registry.MODEL_KINDS:
        if pinned := kind.from_object(source, limits):
            return pinned
    suffixes = tuple(suffix for kind in registry.MODEL_KINDS for suffix in kind.file_suffixes)
    with open_model_file(source, limits, suffixes) as file:
        return next(filter(None, (kind.from_file(file) for kind in registry.MODEL_KINDS)))
