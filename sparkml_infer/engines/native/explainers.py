"""Choosing what computes an imported model's SHAP values."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.trees.compiled import lacks_kernel
from sparkml_infer.engines.trees.shap import TreeExplainer
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import NativeModel

#: From the predictor's rows to their values by output and feature, with the expected value last.
Explainer = Callable[[Array], Array]


def open_explainer(model: NativeModel, folder: Path, threads: int) -> Explainer | None:
    """Return our own explainer, or None where the booster's library gives the values."""
    predictor = model.predictor
    background = model.background
    if background is None:
        return None
    if background.means is not None:
        return _linear_explainer(np.array(predictor.weights), np.array(background.means))
    if predictor.forest is None or (predictor.booster and lacks_kernel()):
        return None
    forest = Forest.read(folder / predictor.forest)
    if predictor.link == "isolation":  # The mean length of a path is explained, as in `shap`.
        forest = replace(forest, divisor=len(forest.roots))
    outputs = model.explained_outputs
    forest = replace(forest, leaves=forest.leaves[:, outputs], base=forest.base[outputs])
    weights = np.load(folder / str(background.leaf_weights), allow_pickle=False)
    return TreeExplainer(forest, weights, threads)


def _linear_explainer(weights: Array, means: Array) -> Explainer:
    slopes = weights[:-1].T
    expected = slopes @ means + weights[-1]

    def explain(rows: Array) -> Array:
        results = np.empty((len(rows), len(slopes), len(means) + 1))
        np.multiply((rows - means)[:, np.newaxis], slopes, out=results[:, :, :-1])
        results[:, :, -1] = expected
        return results

    return explain
