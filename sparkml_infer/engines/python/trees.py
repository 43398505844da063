"""The tree engine in place of the methods of a tree model that stands inside a Python model."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.native.engine import NativeEngine
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.model.native import (
    CONTRIBUTIONS,
    LABEL,
    MARGIN,
    PREDICTION,
    PROBABILITIES,
    UNSEEN,
    Feature,
    NativeModel,
)

#: The options with which a booster's `predict` gives its margins.
MARGIN_OPTIONS: Mapping[str, Mapping[str, Any]] = {
    "catboost": {"prediction_type": "RawFormulaVal"},
    "lightgbm": {"raw_score": True},
    "xgboost": {"output_margin": True},
}
#: The library is faster on a sparse matrix that is wider, since the tree engine needs a dense one.
_WIDEST_SPARSE = 1000
_CHECKED_ROWS = 32


class TreeShortcut:
    """Answers for a tree model wherever the tree engine gives what the library would.

    The first rows of each new kind of call also go to the library. That shows the type of its
    results, and any difference leaves all such calls to it.
    """

    def __init__(self, estimator: Any, model: NativeModel, folder: Path, threads: int) -> None:
        self._model = model
        self._outputs = [tensor.name for tensor in model.tensors if tensor.name != CONTRIBUTIONS]
        self._engine = NativeEngine(model, folder, self._outputs, threads=threads)
        #: The library's results for each kind of call, or None if ours differed.
        self._samples: dict[object, Array | None] = {}
        self._is_in_library = False
        self._held_data: Any = None
        self._held_results: Mapping[str, Array] | None = None
        self._methods = {
            "predict": PREDICTION if model.predicts_numbers else LABEL,
            "predict_proba": PROBABILITIES,
            "decision_function": MARGIN,
        }
        for name in filter(functools.partial(hasattr, estimator), self._methods):
            vars(estimator)[name] = self._stand_in(name, getattr(estimator, name))

    @contextlib.contextmanager
    def holding(self, data: Any) -> Iterator[None]:
        """Run the trees only once for all calls on `data`, which must not change meanwhile."""
        self._held_data = data
        try:
            yield
        finally:
            self._held_data = self._held_results = None

    def _stand_in(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(method)
        def call(*arguments: Any, **options: Any) -> Any:
            if "X" in options and not arguments:
                arguments = (options.pop("X"),)
            library = functools.partial(self._in_library, method, **options)
            output = self._output_of(name, options)
            if self._is_in_library or len(arguments) != 1 or output not in self._outputs:
                return library(*arguments)
            return self._answer(arguments[0], name, str(output), library)

        return call

    def _output_of(self, name: str, options: Mapping[str, Any]) -> str | None:
        if not options:
            return self._methods[name]
        if name == "predict" and options == MARGIN_OPTIONS.get(str(self._model.predictor.library)):
            return MARGIN
        return None

    def _in_library(self, method: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        was_in_library = self._is_in_library
        self._is_in_library = True
        try:
            return method(*arguments, **options)
        finally:
            self._is_in_library = was_in_library

    def _answer(self, data: Any, name: str, output: str, library: Callable[..., Any]) -> Any:
        call = (name, output, type(data), tuple(getattr(data, "columns", ())))
        if call in self._samples and self._samples[call] is None:
            return library(data)
        results = self._results(data)
        if results is None:
            return library(data)
        values = results[output]
        if call not in self._samples:
            expected = library(data[:_CHECKED_ROWS])
            self._samples[call] = expected if _agree(values[:_CHECKED_ROWS], expected) else None
        sample = self._samples[call]
        if sample is None:
            return library(data)
        return values.astype(sample.dtype).reshape(len(values), *sample.shape[1:])

    def _results(self, data: Any) -> Mapping[str, Array] | None:
        if data is self._held_data and self._held_results:
            return self._held_results
        if not _is_read_alike(self._model, data):
            return None
        batch = tree_inputs(self._model, data)
        try:
            results = self._engine.run(batch)
        except InvalidRowError:  # The library says what is wrong in its own words.
            return None
        if data is self._held_data:
            self._held_results = results
        return results


def _agree(actual: Array, expected: Any) -> bool:
    if not (isinstance(expected, np.ndarray) and expected.size == actual.size):
        return False
    if expected.dtype.kind != "f":
        return bool(expected.ravel().tolist() == actual.ravel().tolist())
    return bool(np.allclose(actual.ravel(), expected.ravel(), 5e-7, 5e-7, equal_nan=True))


def _is_read_alike(model: NativeModel, data: Any) -> bool:
    """Return whether the library reads these rows as `tree_inputs` does."""
    shape: tuple[int, ...] = getattr(data, "shape", ())
    if len(shape) != 2 or not shape[0] or shape[1] != len(model.features):
        return False
    coded = {step.inputs[0] for step in model.steps if step.kind == "look_up"}
    if isinstance(data, pd.DataFrame):
        return _is_frame_read_alike(model, data, coded)
    if type(data) is not np.ndarray:
        is_by_rows = getattr(data, "format", None) == "csr"
        if not is_by_rows or shape[1] > _WIDEST_SPARSE:
            return False
    takes_codes = bool(coded and model.predictor.library)
    has_texts = any(feature.kind != "number" for feature in model.features)
    # LightGBM would round a matrix of integers to float32.
    return data.dtype in (np.float32, np.float64) and not (takes_codes or has_texts)


def _is_frame_read_alike(model: NativeModel, frame: pd.DataFrame, coded: set[int]) -> bool:
    names = [feature.name.replace(" ", "_") for feature in model.features]
    if model.has_names and names != [str(name).replace(" ", "_") for name in frame.columns]:
        return False
    for position, (feature, dtype) in enumerate(zip(model.features, frame.dtypes, strict=True)):
        if isinstance(dtype, pd.CategoricalDtype):
            are_texts = dtype.categories.inferred_type == "string"
            if position not in coded or are_texts != (feature.kind == "category"):
                return False
        elif (
            (position in coded and model.predictor.library)
            or feature.kind != "number"
            or not isinstance(dtype, np.dtype)
            or dtype.kind not in "biuf"
        ):
            return False
    return True


def tree_inputs(model: NativeModel, data: Any) -> DataBatch:
    """Return a DataFrame or a matrix as the inputs of an imported model."""
    if hasattr(data, "tocoo") and model.predictor.library == "xgboost":
        stored = data.tocoo()  # What a sparse matrix leaves out is missing to XGBoost.
        rows = np.full(data.shape, np.nan)
        rows[stored.row, stored.col] = stored.data
        return DataBatch(rows)
    if hasattr(data, "toarray"):
        data = data.toarray()
    if all(feature.kind == "number" for feature in model.features):
        return DataBatch(np.asarray(data, np.float64))
    columns = [column for _, column in pd.DataFrame(data).items()]
    numbers = np.array(list(map(_feature_numbers, model.features, columns))).T
    texts = [columns[position].astype(str).to_numpy(object) for position in model.text_features]
    if texts:
        return DataBatch([numbers, np.column_stack(texts)])
    return DataBatch(numbers)


def _feature_numbers(feature: Feature, column: pd.Series) -> Array:
    if feature.kind == "text":
        return np.zeros(len(column))
    if feature.kind != "category":
        return np.asarray(column, np.float64)
    categories = pd.Categorical(column)
    known = pd.Index(feature.categories).get_indexer(categories.categories)
    numbers: Array = np.append(np.where(known < 0, UNSEEN, known + 1), np.nan)[categories.codes]
    return numbers
