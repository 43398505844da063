"""Finding what a model keeps of its training rows, from which its SHAP values are computed."""

import contextlib
import io
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.native.boosters import open_booster
from sparkml_infer.engines.python.parts import answers_as_library, library_classes, transformers_of
from sparkml_infer.engines.trees.shap import TreeExplainer
from sparkml_infer.model.forest import Forest, rows_at_splits
from sparkml_infer.model.native import Background, NativeModel
from sparkml_infer.storage import store

#: The libraries take long to explain a row, so a larger model is tried on fewer.
_TRIAL_NODES = 100_000
_FEWEST_TRIAL_ROWS = 8
_MOST_TRIAL_ROWS = 64
#: By the type of the leaves. XGBoost adds up its values in float32.
_TOLERANCES = {"float64": 1e-7, "float32": 1e-4}

_AFFINE = {"MaxAbsScaler", "MinMaxScaler", "RobustScaler", "TruncatedSVD"}
_CENTRING = {"FactorAnalysis", "FastICA", "IncrementalPCA", "PCA"}


def with_background(
    model: NativeModel, forest: Forest | None, transformers: Sequence[Any]
) -> NativeModel:
    """Return the model with its background, if our SHAP values are then its library's."""
    if model.predictor.weights and (means := fed_means(transformers)) is not None:
        return replace(model, background=Background(means=means.tolist()))
    if forest is None or forest.leaf_weights is None or not (forest.leaf_weights >= 0).all():
        return model
    if model.predictor.booster and not _equals_library(model, forest, forest.leaf_weights):
        return model
    content = io.BytesIO()
    np.save(content, forest.leaf_weights)
    return replace(model, background=Background(store.put_bytes(content.getvalue(), ".npy").name))


def _equals_library(model: NativeModel, forest: Forest, weights: Array) -> bool:
    predictor = model.predictor
    count = np.clip(_TRIAL_NODES // len(forest.features), _FEWEST_TRIAL_ROWS, _MOST_TRIAL_ROWS)
    rows = rows_at_splits(forest, int(count))
    # A step makes the codes of categories, so the trees meet no other numbers there.
    coded = np.unique(forest.features[forest.category_nodes])
    rows[:, coded] = np.where(rows[:, coded] < -0.5, np.nan, abs(rows[:, coded].round()))
    actual = TreeExplainer(forest, weights)(rows)
    file = store.own_folder() / str(predictor.booster)
    with contextlib.suppress(Exception):  # The libraries raise errors of many kinds.
        booster = open_booster(str(predictor.library), file, 1, model.classes is not None)
        expected = booster.predict(rows, "contributions").reshape(actual.shape)
        allowed = _TOLERANCES[forest.leaves.dtype.name] * abs(expected).max()
        return bool(abs(actual - expected).max() <= allowed)
    return False


def fed_means(transformers: Sequence[Any]) -> Array | None:
    """Return the training means of the values that a pipeline's steps give, if all are known."""
    means = _means_after(transformers, None)
    if means is None or not np.isfinite(means).all():
        return None
    return means


def _means_after(steps: Sequence[Any], means: Array | None) -> Array | None:
    """Return the training means of the values that steps give, or None. NaN is an unknown one."""
    for step in steps:
        means = _means_after_step(step, means)
    return means


def _means_after_step(step: Any, means: Array | None) -> Array | None:
    if step is None or isinstance(step, str):
        return means
    kinds = library_classes(step) if answers_as_library(step) else set()
    if "Pipeline" in kinds:
        return _means_after(transformers_of(step), means)
    if "ColumnTransformer" in kinds and not step.transformer_weights:
        return _means_by_column(step, means)
    if "StandardScaler" in kinds and step.mean_ is not None:
        return _transformed(step, step.mean_)
    if "SimpleImputer" in kinds and step.strategy == "mean" and not step.add_indicator:
        return _transformed(step, np.nan_to_num(step.statistics_))
    if kinds & _CENTRING:
        return _transformed(step, step.mean_) if hasattr(step, "mean_") else None
    if means is None:
        return None
    if "FunctionTransformer" in kinds and step.func is None:
        return means
    if "SelectorMixin" in kinds:
        selected: Array = means[step.get_support()]
        return selected
    if kinds & _AFFINE and np.isfinite(means).all():
        return _transformed(step, means)
    return None


def _means_by_column(step: Any, means: Array | None) -> Array:
    results = np.full(max(span.stop for span in step.output_indices_.values()), np.nan)
    for name, part, _ in step.transformers_:
        span = step.output_indices_[name]
        if span.stop == span.start:
            continue
        input_means = None if means is None else means[step._transformer_to_input_indices[name]]
        if (output_means := _means_after_step(part, input_means)) is not None:
            results[span] = output_means
    return results


def _transformed(step: Any, means: Array) -> Array:
    """Apply an affine step to the means, which gives the means of its results."""
    row = pd.DataFrame([means], columns=getattr(step, "feature_names_in_", None))
    return np.asarray(step.transform(row), np.float64).ravel()
