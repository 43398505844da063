"""What is needed of each library: its own answers, and ways to give the same ones without it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import Predictor
from sparkml_infer.model.variables import Label


@dataclass(frozen=True)
class ReferencePredictions:
    """A library's own predictions. Each field has an entry for each row, or is None."""

    label: Array | None = None
    probabilities: Array | None = None
    margin: Array | None = None
    prediction: Array | None = None


@dataclass(frozen=True)
class Candidate:
    """One way to score. Nothing is read or converted until those before it have failed."""

    title: str
    make: Callable[[], tuple[Predictor, Forest | None]]


class Reader(ABC):
    """A reader of one estimator or booster, without the steps before it."""

    #: None if it was fitted without any.
    names: Sequence[str] | None
    width: int
    classes: Sequence[Label] | None = None
    #: True of a bare booster with classes, whose `predict` gives probabilities.
    predicts_scores = False

    def __init__(self, model: Any) -> None:
        self.model = model

    def take(
        self, values: PipelineTracer, inputs: list[int], is_sparse: Callable[[], bool]
    ) -> list[int]:
        """Add the steps that its library does before the predictor, such as coding categories."""
        return inputs

    def coded_features(self) -> list[int]:
        """Return the categorical features whose categories the model does not keep."""
        return []

    @abstractmethod
    def answers(self, data: Any) -> ReferencePredictions:
        """Return what the library gives for a DataFrame or a matrix."""

    @abstractmethod
    def candidates(self) -> Iterator[Candidate]:
        """Yield the ways to score the model, the best first."""


def estimator_predictions(model: Any, data: Any) -> ReferencePredictions:
    """Return the predictions of a classifier with scikit-learn's interface."""
    shares = None
    if hasattr(model, "predict_proba"):
        shares = model.predict_proba(data)
    if isinstance(shares, list):  # One matrix for each of several labels.
        shares = np.column_stack([class_shares[:, -1] for class_shares in shares])
    margin = None
    if hasattr(model, "decision_function"):
        margin = model.decision_function(data)
    return ReferencePredictions(model.predict(data), shares, margin)


def booster_predictions(
    scores: Array, margin: Array, *, is_multi_label: bool = False
) -> ReferencePredictions:
    """Return the predictions of a bare booster, which gives no labels."""
    if is_multi_label:
        return ReferencePredictions((scores > 0.5).astype(int), scores, margin, scores)
    if scores.ndim > 1:
        shares = scores
    else:
        shares = np.column_stack([1 - scores, scores])
    return ReferencePredictions(shares.argmax(axis=1), shares, margin, scores)


def dense(data: Any) -> Array:
    return np.asarray(data.toarray() if hasattr(data, "toarray") else data)


def are_default_names(names: Sequence[str] | None, prefix: str) -> bool:
    """Return whether these are the names that a library makes up."""
    return not names or list(names) == [f"{prefix}{position}" for position in range(len(names))]


def differences(actual: Array, expected: Array) -> Array:
    """Return each row's largest difference: absolute up to 1, and relative above it."""
    actual, expected = (
        np.asarray(values, np.float64).reshape(len(values), -1) for values in (actual, expected)
    )
    if actual.shape != expected.shape:
        raise UnsupportedModelError(
            f"it gives {actual.shape[1]} value(s) a row, and not {expected.shape[1]}"
        )
    with np.errstate(invalid="ignore"):
        gaps = abs(actual - expected) / np.maximum(abs(expected), 1)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    largest: Array = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps)).max(axis=1)
    return largest
