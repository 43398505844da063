"""Learning what a Python model gives, and importing the parts of it that have shortcuts."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_infer.engines.python.parts import (
    answers_as_library,
    is_booster,
    is_tree_model,
    split_pipeline,
    walk,
)
from sparkml_infer.errors import ModelError, UnsupportedModelError
from sparkml_infer.importers.backgrounds import fed_means, with_background
from sparkml_infer.importers.estimators import is_linear
from sparkml_infer.importers.importing import are_labels, import_model
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.model.native import NativeModel
from sparkml_infer.model.variables import Label

#: Each takes a moment to import. Any further ones are left to their library.
_MOST_TREE_MODELS = 32


@dataclass(frozen=True)
class Capabilities:
    """What the last part of a model can be asked for."""

    classes: Sequence[Label] | None = None
    has_probabilities: bool = False
    has_margin: bool = False
    is_regressor: bool = False
    #: Whether `classes_` shows that it has several labels. For other models a trial shows it.
    is_multi_label: bool = False


def check_is_fitted(model: Any, origin: str) -> None:
    """Refuse a library's estimator that is not fitted.

    A class of the user's may need no fitting.
    """
    last = split_pipeline(model)[1]
    if not answers_as_library(last) or not hasattr(last, "fit"):
        return
    if hasattr(last, "is_fitted"):
        is_fitted = last.is_fitted()
    elif hasattr(last, "__sklearn_is_fitted__"):
        is_fitted = last.__sklearn_is_fitted__()
    else:
        is_fitted = any(name.endswith("_") for name in vars(last))
    if not is_fitted:
        raise ModelError(f"The model {origin} is not fitted yet. Call its `fit` first.")


def capabilities_of(last: Any, imported: NativeModel | None) -> Capabilities:
    if imported is not None:
        if imported.predicts_numbers:
            return Capabilities(is_regressor=imported.classes is None)
        predictor = imported.predictor
        return Capabilities(imported.classes, predictor.has_probabilities, predictor.has_margin)
    role = _role(last)
    classes = [-1, 1] if role == "outlier_detector" else _classes(last)
    if classes is None or role == "regressor":
        return Capabilities(is_regressor=role == "regressor")
    is_pairwise = getattr(last, "decision_function_shape", None) == "ovo" and len(classes) > 2
    has_margin = (hasattr(last, "decision_function") or is_booster(last)) and not is_pairwise
    listed = getattr(last, "classes_", None)
    is_multi_label = isinstance(listed, list) and np.ndim(listed[0]) > 0
    return Capabilities(classes, hasattr(last, "predict_proba"), has_margin, False, is_multi_label)


def _role(last: Any) -> str | None:
    with contextlib.suppress(AttributeError):
        return str(last.__sklearn_tags__().estimator_type)
    return getattr(last, "_estimator_type", None)


def _classes(last: Any) -> list[Label] | None:
    classes = getattr(last, "classes_", None)
    if classes is None:
        return None
    if isinstance(classes, list) and np.ndim(classes[0]):  # There is a list for each target.
        are_flags = all(set(labels.tolist()) <= {0, 1} for labels in classes)
        classes = range(len(classes) * are_flags)
    labels = [label.item() if isinstance(label, np.generic) else label for label in classes]
    if not are_labels(labels):
        return None
    return labels


def import_trees(model: Any, copy: NativeModel | None) -> dict[str, tuple[Any, NativeModel]]:
    """Return each tree model inside a model, and its import, by its place."""
    last = split_pipeline(model)[1]
    if copy is not None and last is model and is_tree_model(model):
        return {"": (model, copy)}
    imported: dict[str, tuple[Any, NativeModel]] = {}
    for place, part in walk(model):
        # One tree among many is not worth a call of the tree engine.
        is_worth_it = is_tree_model(part) and (part is last or not hasattr(part, "tree_"))
        if is_worth_it and len(imported) < _MOST_TREE_MODELS:
            with contextlib.suppress(UnsupportedModelError):
                imported[place] = part, import_model(part)[0]
    return imported


def import_explained(model: Any, last_trees: NativeModel | None) -> NativeModel | None:
    """Return the import of a model's last part, if that has SHAP values."""
    transformers, last = split_pipeline(model)
    imported = last_trees
    if is_linear(last):
        with contextlib.suppress(UnsupportedModelError), quietly():
            if fed_means(transformers) is not None:
                imported = with_background(import_model(last)[0], None, transformers)
    if imported is None or not (imported.background or imported.predictor.booster):
        return None
    return imported
