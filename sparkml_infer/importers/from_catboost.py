"""CatBoost's models, which Treelite does not read."""

import json
import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.importers.base import ReferencePredictions, are_default_names
from sparkml_infer.importers.boosters import BoosterReader
from sparkml_infer.importers.trees import Tree, join_trees
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import LEAF, Forest
from sparkml_infer.model.native import Link, Predictor

_MULTI_LABEL = ("MultiCrossEntropy", "MultiLogloss")
LINKS_OF_CLASSES: dict[str, Link] = {
    **dict.fromkeys(["CrossEntropy", "Focal", "Logloss", *_MULTI_LABEL], "sigmoid"),
    "MultiClassOneVsAll": "sigmoid",
    "MultiClass": "softmax",
}


def loss_of(model: Any) -> str:
    settings = json.loads(dict(model.get_metadata()).get("params", "{}"))
    return str(settings.get("loss_function", {}).get("type"))


class CatBoostReader(BoosterReader):
    library = "catboost"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        if not model.is_fitted():
            raise UnsupportedModelError("it is not fitted yet")
        names = model.feature_names_
        self._loss = loss_of(model)
        self.names = None if are_default_names(names, "") else names
        self.width = len(names)
        self._texts = [*model.get_cat_feature_indices(), *model.get_text_feature_indices()]
        self._outputs = int(np.size(model.get_scale_and_bias()[1]))
        self._outputs = max(self._outputs, len(model.get_leaf_values()) // self._leaves())
        if hasattr(model, "predict_proba") or self._loss in LINKS_OF_CLASSES:
            count = max(self._outputs, 2)
            classes = np.asarray(model.classes_).tolist()
            is_named = len(classes) == count and self._loss not in _MULTI_LABEL
            self.classes = classes if is_named else list(range(count))

    def _leaves(self) -> int:
        return max(int(self.model.get_tree_leaf_counts().sum()), 1)

    def take(
        self, values: PipelineTracer, inputs: list[int], is_sparse: Callable[[], bool]
    ) -> list[int]:
        if self.model.get_embedding_feature_indices():
            raise UnsupportedModelError("it has embedding features")
        for value_id in self._texts:
            values.keep_as_text(inputs[value_id])
        return inputs

    def answers(self, data: Any) -> ReferencePredictions:
        model = self.model
        if self.classes is None:
            return ReferencePredictions(prediction=model.predict(data))
        kinds = ("Class", "Probability", "RawFormulaVal")
        return ReferencePredictions(*(model.predict(data, prediction_type=kind) for kind in kinds))

    def saved(self, format: str = "cbm") -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            self.model.save_model(f"{scratch}/model", format=format)
            return Path(scratch, "model").read_bytes()

    def predictor(self) -> Predictor:
        if self.classes is None:
            has_link = self._loss in ("Poisson", "Tweedie")
            is_linked = has_link and type(self.model).__name__ != "CatBoost"
            return Predictor(self._outputs, "exp" if is_linked else "identity")
        link: Link = LINKS_OF_CLASSES.get(
            self._loss, "sigmoid" if self._outputs == 1 else "softmax"
        )
        if self._loss in _MULTI_LABEL:
            return Predictor(self._outputs, link, rule="flags")
        metadata = dict(self.model.get_metadata())
        share = float(metadata.get("binclass_probability_threshold", 0.5))
        return Predictor(self._outputs, link, rule="margin", cut=math.log(share / (1 - share)))

    def forest(self) -> Forest:
        if self._texts:
            raise UnsupportedModelError("it has categories or text, which only CatBoost can hash")
        saved = json.loads(self.saved("json"))
        features = {
            feature["feature_index"]: feature
            for feature in saved["features_info"]["float_features"]
        }
        scale, bias = saved["scale_and_bias"]

        def test(split: Mapping[str, Any]) -> tuple[int, float, bool]:
            feature = features[split["float_feature_index"]]
            missing_left = feature["nan_value_treatment"] != "AsTrue"
            return feature["flat_feature_index"], float(np.float32(split["border"])), missing_left

        trees = [_symmetric(tree, test, self._outputs) for tree in saved.get("oblivious_trees", ())]
        trees += [_nested(tree, test, self._outputs) for tree in saved.get("trees", ())]
        scaled = [tree._replace(values=tree.values * scale) for tree in trees]
        return join_trees(scaled, np.broadcast_to(bias, self._outputs), self.width, rounds=True)


def _symmetric(tree: Mapping[str, Any], test: Any, outputs: int) -> Tree:
    """Read a symmetric tree.

    Each level has one split, and the first listed gives the lowest bit of a leaf's number.
    """
    levels = [*map(test, reversed(tree["splits"] or ())), (LEAF, 0.0, False)]
    sizes = 2 ** np.arange(len(levels))
    features, thresholds, missing_left = (
        np.repeat(entries, sizes) for entries in zip(*levels, strict=True)
    )
    lefts = np.where(features == LEAF, LEAF, 2 * np.arange(len(features)) + 1)
    values = np.zeros((len(features), outputs))
    values[features == LEAF] = np.reshape(tree["leaf_values"], (-1, outputs))
    weights = np.zeros(len(features))
    weights[features == LEAF] = tree.get("leaf_weights") or np.nan
    return Tree(features, thresholds, missing_left, lefts, lefts + 1, values, weights)


def _nested(root: Mapping[str, Any], test: Any, outputs: int) -> Tree:
    nodes = [root]
    lines = []
    for node in nodes:
        if "split" in node:
            lines.append((*test(node["split"]), len(nodes), len(nodes) + 1, np.zeros(outputs)))
            nodes += [node["left"], node["right"]]
        else:
            lines.append((LEAF, 0.0, False, LEAF, LEAF, np.reshape(node["value"], outputs)))
    features, thresholds, missing_left, lefts, rights, values = map(
        np.array, zip(*lines, strict=True)
    )
    weights = np.array([node.get("weight", np.nan) for node in nodes])
    return Tree(features, thresholds, missing_left, lefts, rights, values, weights)
