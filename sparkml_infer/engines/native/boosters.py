"""Running a booster's own library, where the tree engine cannot score or explain it."""

from pathlib import Path
from types import ModuleType
from typing import Any, Literal, Protocol

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ModelError

BoosterOutput = Literal["margin", "result", "contributions"]

_LARGEST = float(np.finfo(np.float32).max)


class Booster(Protocol):
    def predict(self, rows: Array, output: BoosterOutput) -> Array:
        """Return one kind of output for the rows. Rows that hold text are objects."""


def import_library(name: str) -> ModuleType:
    try:
        return __import__(name)
    except ImportError as error:
        raise ModelError(
            f"The model needs its own library, which this machine lacks ({error}). Install {name} "
            "on the driver and every worker."
        ) from None


class LightGbm:
    def __init__(self, path: Path, threads: int) -> None:
        self._booster = import_library("lightgbm").Booster(model_str=path.read_text("utf-8"))
        self._threads = threads

    def predict(self, rows: Array, output: BoosterOutput) -> Array:
        flags = {"raw_score": output == "margin", "pred_contrib": output == "contributions"}
        return np.asarray(self._booster.predict(rows, num_threads=self._threads, **flags))


class XgBoost:
    def __init__(self, path: Path, threads: int) -> None:
        self._library = import_library("xgboost")
        self._threads = threads
        self._booster = self._library.Booster(model_file=bytearray(path.read_bytes()))
        self._booster.set_param({"nthread": threads, "device": "cpu"})

    def predict(self, rows: Array, output: BoosterOutput) -> Array:
        matrix = self._library.DMatrix(
            np.clip(rows, -_LARGEST, _LARGEST),  # Its matrix refuses what its `predict` takes.
            feature_types=self._booster.feature_types,
            enable_categorical=True,
            nthread=self._threads,
        )
        flags = {"output_margin": output == "margin", "pred_contribs": output == "contributions"}
        return np.asarray(self._booster.predict(matrix, validate_features=False, **flags))


class CatBoost:
    def __init__(self, path: Path, threads: int, is_classifier: bool) -> None:
        self._library = import_library("catboost")
        self._threads = threads
        kind = "CatBoostRegressor"
        if is_classifier:
            kind = "CatBoostClassifier"
        self._model = getattr(self._library, kind)().load_model(str(path))
        self._result: Any = "Probability" if is_classifier else None
        #: The features that it reads as words, and not as categories.
        self.text_positions: list[int] = self._model.get_text_feature_indices()

    def predict(self, rows: Array, output: BoosterOutput) -> Array:
        model = self._model
        threads = self._threads
        pool = self._library.Pool(
            rows if rows.dtype == object else rows.astype(np.float32),
            cat_features=model.get_cat_feature_indices() or None,
            text_features=self.text_positions or None,
            thread_count=threads,
        )
        if output == "contributions":
            return np.asarray(
                model.get_feature_importance(pool, "ShapValues", thread_count=threads)
            )
        kind = "RawFormulaVal"
        if output != "margin":
            kind = self._result
        return np.asarray(model.predict(pool, kind, thread_count=threads))


def open_booster(library: str, path: Path, threads: int, is_classifier: bool) -> Booster:
    if library == "catboost":
        return CatBoost(path, threads, is_classifier)
    if library == "lightgbm":
        return LightGbm(path, threads)
    return XgBoost(path, threads)
