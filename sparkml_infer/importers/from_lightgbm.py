"""LightGBM's boosters and their scikit-learn wrappers."""

import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.importers.base import (
    ReferencePredictions,
    are_default_names,
    booster_predictions,
)
from sparkml_infer.importers.boosters import BoosterReader
from sparkml_infer.importers.lightgbm_categories import CategoryColumns
from sparkml_infer.importers.trees import from_treelite, treelite
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import Forest, just_below
from sparkml_infer.model.native import Link, Predictor

#: LightGBM reads a value up to this size as zero.
_ZERO = float(np.float32(1e-35))
#: The decision types of splits on numbers that take zero for missing. Those for NaN are 4 higher.
_MISSING_ZERO = (4, 6)
_LINKS: dict[str, Link] = {
    **dict.fromkeys(["binary", "cross_entropy", "multiclassova"], "sigmoid"),
    **dict.fromkeys(["gamma", "poisson", "tweedie"], "exp"),
    "cross_entropy_lambda": "softplus",
    "multiclass": "softmax",
}
_OF_CLASSES = ("binary", "cross_entropy", "multiclass", "multiclassova")


class LightGbmReader(BoosterReader):
    library = "lightgbm"

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._is_wrapped = hasattr(type(model), "booster_")
        if self._is_wrapped:
            self._booster = model.booster_
        else:
            self._booster = model
        self._text: str = self._booster.model_to_string()
        names = self._booster.feature_name()
        if are_default_names(names, "Column_"):
            self.names = None
        else:
            self.names = names
        self.width = len(names)
        self._objective, *self._options = self._line("objective=").split() or [""]
        self._outputs = self._booster.num_model_per_iteration()
        if self._is_wrapped:
            # With an objective of the user's own, a classifier gives raw scores and no classes.
            has_classes = hasattr(model, "predict_proba") and self._objective
            if has_classes:
                self.classes = model.classes_.tolist()
            else:
                self.classes = None
        elif self._objective in _OF_CLASSES:
            self.classes = list(range(max(self._outputs, 2)))
            self.predicts_scores = True

    def _line(self, start: str) -> str:
        match = re.search(rf"^{re.escape(start)}(.*?)\]?$", self._text, re.MULTILINE)
        if not match:
            return ""
        return match[1]

    def take(
        self, values: PipelineTracer, inputs: list[int], is_sparse: Callable[[], bool]
    ) -> list[int]:
        lists = self._booster.pandas_categorical or []
        inputs = list(inputs)
        for value_id, categories in zip(self._columns_of(lists), lists, strict=True):
            inputs[value_id] = values.code(inputs[value_id], categories)
        return inputs

    def _columns_of(self, lists: Sequence[Sequence[Any]]) -> Sequence[int]:
        declared = set(map(int, re.findall(r"\b\d+\b", self._line("[categorical_feature: "))))
        infos = self._line("feature_infos=").split()
        return CategoryColumns(lists, self._booster.feature_name(), infos, declared).features()

    def answers(self, data: Any) -> ReferencePredictions:
        model = self.model
        if self.classes is None:
            return ReferencePredictions(prediction=model.predict(data))
        margin = model.predict(data, raw_score=True)
        if self._is_wrapped:
            return ReferencePredictions(model.predict(data), model.predict_proba(data), margin)
        return booster_predictions(model.predict(data), margin)

    def saved(self) -> bytes:
        return self._text.encode()

    def predictor(self) -> Predictor:
        link: Link | None = (
            "signed square" if "sqrt" in self._options else _LINKS.get(self._objective)
        )
        settings = dict(option.split(":") for option in self._options if ":" in option)
        scale = float(settings.get("sigmoid", 1))
        if "\naverage_output\n" in self._text:  # Its raw score is the sum all the same.
            scale /= self._text.count("\nTree=") / self._outputs
        return Predictor(self._outputs, link or "identity", scale)

    def forest(self) -> Forest:
        if "\nis_linear=1" in self._text:
            raise UnsupportedModelError("its leaves are linear models")
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "model.txt")
            path.write_bytes(
                re.sub(r"(?m)^decision_type=.*", _with_missing_nan, self._text).encode()
            )
            forest = from_treelite(treelite().frontend.load_lightgbm_model(path), rounds=False)
        below_zero = just_below(np.array(-_ZERO))
        thresholds = forest.thresholds
        around_zero = np.where(thresholds < 0, below_zero, _ZERO)
        ranges = forest.category_ranges.copy()
        missing = forest.missing_ranges.copy()
        ranges[ranges[:, 0] < 0, 0] = -1  # It rounds a category towards zero.
        missing[self._features_with_missing_zeros()] = below_zero, _ZERO
        return replace(
            forest,
            thresholds=np.where(abs(thresholds) <= _ZERO, around_zero, thresholds),
            category_ranges=ranges,
            missing_ranges=missing,
        )

    def _features_with_missing_zeros(self) -> Any:
        features, kinds = (
            np.array(" ".join(re.findall(rf"(?m)^{key}=(.*)$", self._text)).split(), np.int64)
            for key in ("split_feature", "decision_type")
        )
        return features[np.isin(kinds, _MISSING_ZERO)]


def _with_missing_nan(line: re.Match[str]) -> str:
    """Rewrite a tree's decision types so that zero counts as NaN.

    Treelite passes over `zero_as_missing`, and keeps a split's default side only for NaN.
    """
    return re.sub(
        r"\d+", lambda match: str(int(match[0]) + 4 * (int(match[0]) in _MISSING_ZERO)), line[0]
    )
