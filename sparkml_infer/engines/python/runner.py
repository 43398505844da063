"""Calling a Python model for each of the outputs that a stage wants."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.python.parts import answers_as_library, library_of, split_pipeline
from sparkml_infer.engines.python.results import as_tensor, by_row
from sparkml_infer.engines.python.trees import MARGIN_OPTIONS
from sparkml_infer.model.native import LABEL, MARGIN, PREDICTION, PROBABILITIES
from sparkml_infer.model.python_model import RESULT, SCORES
from sparkml_infer.model.variables import Label

#: An estimator's other methods call these with the same rows.
_SHARED_METHODS = ("predict_proba", "decision_function", "transform")


class ObjectRunner:
    """Runs a model's steps once, and then asks its last part for each output."""

    def __init__(self, model: Any, classes: Sequence[Label] | None) -> None:
        self._transformers, self.last = split_pipeline(model)
        self._classes = classes
        self._is_of_library = answers_as_library(self.last)

    def transformed(self, data: Any) -> Any:
        return functools.reduce(lambda rows, step: step.transform(rows), self._transformers, data)

    def answers(self, data: Any, count: int, outputs: Collection[str]) -> dict[str, Any]:
        """Return the outputs for transformed rows.

        All are tensors but RESULT, which is as it came.
        """
        results: dict[str, Any] = {}
        with self._sharing_calls(data):
            if {PREDICTION, RESULT} & set(outputs):
                results[RESULT] = self._result(data, count)
            if PREDICTION in outputs:
                results[PREDICTION] = as_tensor(results[RESULT])
            if SCORES in outputs:
                results[SCORES] = self._scores(data, count)
            if PROBABILITIES in outputs:
                results[PROBABILITIES] = self._probabilities(data, count)
            if MARGIN in outputs:
                results[MARGIN] = as_tensor(by_row(self._margins(data), count))
            if LABEL in outputs:
                results[LABEL] = self._labels(data, count)
        return {name: value for name, value in results.items() if name in outputs}

    def _call(self, method: Callable[..., Any], data: Any, **options: Any) -> Any:
        if not self._is_of_library and hasattr(data, "copy"):  # It may change its rows in place.
            data = data.copy()
        return method(data, **options)

    def _result(self, data: Any, count: int) -> Any:
        if self.last is None:
            return _transformed_rows(by_row(data, count))
        method = getattr(self.last, "predict", None) or getattr(self.last, "predict_proba", None)
        return by_row(self._call(method or self.last, data), count)

    def _probabilities(self, data: Any, count: int) -> Array:
        shares = self._call(self.last.predict_proba, data)
        if isinstance(shares, list) and np.ndim(shares[0]) == 2:  # One for each of several labels.
            pairs = zip(shares, self.last.classes_, strict=True)
            shares = np.column_stack([matrix @ (labels == 1) for matrix, labels in pairs])
        return as_tensor(by_row(shares, count))

    def _scores(self, data: Any, count: int) -> Array:
        if hasattr(self.last, "predict_proba"):
            scores = self._probabilities(data, count)
        else:
            scores = as_tensor(self._result(data, count))
        if pd.isna(scores).any():
            raise ValueError("its result is missing, so no class can be chosen")
        return scores

    def _margins(self, data: Any) -> Any:
        if hasattr(self.last, "decision_function"):
            return self._call(self.last.decision_function, data)
        return self._call(self.last.predict, data, **MARGIN_OPTIONS[str(library_of(self.last))])

    def _labels(self, data: Any, count: int) -> Array:
        if hasattr(self.last, "predict"):
            return as_tensor(self._result(data, count))
        return as_tensor(np.array(self._classes)[self._probabilities(data, count).argmax(axis=1)])

    @contextlib.contextmanager
    def _sharing_calls(self, data: Any) -> Iterator[None]:
        """Let an estimator's `predict` use the probabilities or margins that were just computed."""
        if not self._is_of_library:
            yield
            return
        attributes = vars(self.last)
        before = dict(attributes)
        for name in filter(functools.partial(hasattr, self.last), _SHARED_METHODS):
            attributes[name] = _once_for(data, getattr(self.last, name))
        try:
            yield
        finally:
            for name in _SHARED_METHODS:
                attributes.pop(name, None)
            attributes.update(before)


def _once_for(data: Any, method: Callable[..., Any]) -> Callable[..., Any]:
    result = functools.cache(lambda: method(data))

    @functools.wraps(method)
    def call(*arguments: Any, **options: Any) -> Any:
        if len(arguments) == 1 and arguments[0] is data and not options:
            return result().copy()
        return method(*arguments, **options)

    return call


def _transformed_rows(rows: Any) -> Any:
    """Return a transformer's numbers as one matrix, whatever container it is set to give."""
    if isinstance(rows, pd.DataFrame) and all(map(pd.api.types.is_numeric_dtype, rows.dtypes)):
        return rows.to_numpy(np.float64, na_value=np.nan)
    return rows
