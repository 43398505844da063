"""XGBoost's boosters and their scikit-learn wrappers."""

import copy
import json
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.native.boosters import import_library
from sparkml_infer.errors import ModelError, UnclearModelError, UnsupportedModelError
from sparkml_infer.importers.base import ReferencePredictions, booster_predictions
from sparkml_infer.importers.boosters import BoosterReader
from sparkml_infer.importers.trees import from_treelite, treelite
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import LabelRule, Link, Predictor

_LINKS: dict[str, Link] = {
    **dict.fromkeys(["binary:logistic", "reg:logistic"], "sigmoid"),
    **dict.fromkeys(["count:poisson", "reg:gamma", "reg:tweedie"], "exp"),
    **dict.fromkeys(["survival:aft", "survival:cox"], "exp"),
    **dict.fromkeys(["multi:softmax", "multi:softprob"], "softmax"),
    "binary:hinge": "step",
}
_OF_CLASSES = ("binary:hinge", "binary:logistic", "multi:softmax", "multi:softprob")


class XgBoostReader(BoosterReader):
    library = "xgboost"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_wrapped = hasattr(model, "get_booster")
        self._booster = whole = model.get_booster() if self._is_wrapped else model
        self.names = whole.feature_names
        self.width = whole.num_features()
        if self.names == [str(position) for position in range(self.width)]:
            self.names = None
        learner = json.loads(whole.save_config())["learner"]
        sizes = learner["learner_model_param"]
        self._objective = learner["objective"]["name"]
        self._is_linear = learner["gradient_booster"]["name"] == "gblinear"
        self._targets = int(sizes.get("num_target", 1))
        self._outputs = max(int(sizes["num_class"]), self._targets)
        if hasattr(model, "predict_proba") if self._is_wrapped else self._objective in _OF_CLASSES:
            self.classes = list(range(max(self._outputs, 2)))
            self.predicts_scores = not self._is_wrapped and self._objective != "multi:softmax"
        # Only the wrappers stop at the best iteration by themselves.
        best = None
        if self._is_wrapped:
            best = whole.attr("best_iteration")
        if best is None:
            rounds = whole.num_boosted_rounds()
        else:
            rounds = int(best) + 1
        if self._is_linear:
            self._used = whole
        else:
            self._used = whole[:rounds]

    @cached_property
    def _categories(self) -> dict[int, tuple[str, pa.Array | None]]:
        """Return each categorical feature's name, and its categories if the booster keeps them."""
        booster = self._booster
        chosen = [
            position for position, kind in enumerate(booster.feature_types or ()) if kind == "c"
        ]
        known = None
        if chosen and hasattr(booster, "get_categories"):
            known = booster.get_categories(export_to_arrow=True)
            if known.empty():
                known = None
            else:
                known = known.to_arrow()
        names = booster.feature_names or range(self.width)
        return {
            position: (str(names[position]), known[position][1] if known else None)
            for position in chosen
        }

    def coded_features(self) -> list[int]:
        return [
            position for position, (_, categories) in self._categories.items() if categories is None
        ]

    def take(
        self, values: PipelineTracer, inputs: list[int], is_sparse: Callable[[], bool]
    ) -> list[int]:
        inputs = list(inputs)
        for value_id, (name, categories) in self._categories.items():
            if categories is not None:
                _check_not_garbled(name, categories)
                inputs[value_id] = values.code(inputs[value_id], categories.to_pandas())
        marker = getattr(self.model, "missing", None)
        # What a sparse matrix leaves out is missing to XGBoost.
        for blank in [marker, 0 if is_sparse() else None]:
            if blank is not None and not np.isnan(blank):
                outputs = list(map(values.derived, inputs))
                inputs = values.add("blank", inputs, outputs, marker=float(blank))
        return inputs

    def answers(self, data: Any) -> ReferencePredictions:
        model = self.model
        options = {"validate_features": False}
        if not self._is_wrapped:
            types = None
            if not hasattr(data, "columns"):
                types = model.feature_types
            matrix = import_library("xgboost").DMatrix
            data = matrix(data, feature_types=types, enable_categorical=True)
        results = model.predict(data, **options)
        if self.classes is None:
            return ReferencePredictions(prediction=results)
        margin = model.predict(data, output_margin=True, **options)
        if self._is_wrapped:
            shares = model.predict_proba(data, **options)
            # With a softmax over two classes, the wrapper gives a flag for each.
            is_flagged = results.ndim > 1 and self._targets == 1
            return ReferencePredictions(
                results.argmax(axis=1) if is_flagged else results, shares, margin
            )
        if self._objective == "multi:softmax":
            return ReferencePredictions(results, None, margin)
        return booster_predictions(results, margin, is_multi_label=self._targets > 1)

    def saved(self) -> bytes:
        return bytes(self._used.save_raw("ubj"))

    def predictor(self) -> Predictor:
        link = _LINKS.get(self._objective, "identity")
        if self._targets > 1:
            return Predictor(
                self._outputs, link, rule="flags", cut=0.5, has_probabilities=link != "identity"
            )
        if link == "identity":  # The wrapper takes the raw score for a probability.
            return Predictor(self._outputs, rule="margin", cut=0.5, has_probabilities=False)
        rule: LabelRule = "margin" if self._objective == "multi:softmax" else "best"
        return Predictor(self._outputs, link, rule=rule)

    def forest(self) -> Forest:
        if self._is_linear:
            raise UnsupportedModelError("it is a linear model")
        # Treelite refuses stored categories, and a step of ours has already made their codes.
        saved = json.loads(self._used.save_raw("json"))
        booster = saved["learner"]["gradient_booster"]
        booster.get("gbtree", booster)["model"].pop("cats", None)
        model = treelite().frontend.from_xgboost_json(json.dumps(saved))
        forest = from_treelite(model, rounds=True)
        return replace(forest, base=self._base())

    def _base(self) -> Array:
        """Return the booster's margin with leaves of zero.

        Treelite's is off in the last bit, which float32 sums keep.
        """
        library = import_library("xgboost")
        saved = json.loads(self._used[:1].save_raw("json"))
        booster = saved["learner"]["gradient_booster"]
        for tree in booster.get("gbtree", booster)["model"]["trees"]:
            for key in tree.keys() & {"base_weights", "leaf_weights", "split_conditions"}:
                tree[key] = [0.0] * len(tree[key])
        bare = library.Booster(model_file=bytearray(json.dumps(saved).encode()))
        row = library.DMatrix(np.zeros((1, self.width)))
        margins: Array = bare.predict(row, output_margin=True, validate_features=False)
        return margins.ravel().astype(np.float64)


def _check_not_garbled(name: str, categories: pa.Array) -> None:
    """Refuse categories that XGBoost has cut short.

    XGBoost 3.1 and 3.2 count a category's characters for its bytes, and lose the last ones.
    """
    if not pa.types.is_string(categories.type) or categories.buffers()[2].to_pybytes().isascii():
        return
    frame = pd.DataFrame({"trial": pd.Categorical(["é", "ü"])})
    matrix = import_library("xgboost").DMatrix(frame, enable_categorical=True)
    ((_, stored_categories),) = matrix.get_categories(export_to_arrow=True).to_arrow()
    if not stored_categories.equals(pa.array(["é", "ü"])):
        raise UnclearModelError(
            f"this XGBoost does not keep categories whole unless they are ASCII, and those of "
            f"{name!r} are not. Train on their codes, or after an OrdinalEncoder in a Pipeline"
        )


def from_spark_model(model: Any) -> tuple[Any, list[str]]:
    """Return the estimator inside a model of `xgboost.spark`, and the columns that it reads."""
    if model.isDefined("base_margin_col") and model.getOrDefault("base_margin_col"):
        raise ModelError("The model adds a column of base margins. Call its own `transform`.")
    estimator = copy.copy(model._xgb_sklearn_model)
    estimator.missing = model.getOrDefault("missing")  # Its booster does not keep this.
    return estimator, list(model.getOrDefault("features_cols")) or [model.getFeaturesCol()]
