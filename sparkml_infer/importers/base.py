"""What is needed of each library: its own answers, and ways to give the same ones without it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import Inexact
from sparkml_infer.importers.values import Values
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import Predictor
from sparkml_infer.model.variables import Label


@dataclass(frozen=True)
class Answers:
    """Each has an entry for each row, or is None if the model gives none."""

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
    """An estimator or a booster, without the steps before it."""

    #: None if it was fitted without any.
    names: Sequence[str] | None
    width: int
    classes: Sequence[Label] | None = None
    #: True of a bare booster with classes, whose `predict` gives probabilities.
    predicts_scores = False
    #: Whether a small change in a value can change its answer by much.
    has_splits = True

    def __init__(self, model: Any) -> None:
        self.model = model

    def take(self, values: Values, inputs: list[int], is_sparse: Callable[[], bool]) -> list[int]:
        """Add the steps that its library does before the predictor, such as coding categories."""
        return inputs

    def coded_features(self) -> list[int]:
        """Return the categorical features whose categories the model does not keep."""
        return []

    def rows(self, width: int, count: int) -> Array:
        """Trial rows for a way that has no trees to take them from."""
        sizes = np.geomspace(0.3, 1000, count)[:, np.newaxis]
        rows: Array = np.random.RandomState(0).standard_normal((count, width)) * sizes
        return rows

    @abstractmethod
    def answers(self, data: Any) -> Answers:
        """What the library gives for a DataFrame or a matrix."""

    @abstractmethod
    def ways(self) -> Iterator[Candidate]:
        """The best first."""


def estimator_answers(model: Any, data: Any) -> Answers:
    """For anything with scikit-learn's interface that has classes."""
    shares = model.predict_proba(data) if hasattr(model, "predict_proba") else None
    if isinstance(shares, list):  # One matrix for each of several labels.
        shares = np.column_stack([each[:, -1] for each in shares])
    margin = model.decision_function(data) if hasattr(model, "decision_function") else None
    return Answers(model.predict(data), shares, margin)


def booster_answers(scores: Array, margin: Array, *, is_multi_label: bool = False) -> Answers:
    """For a bare booster, which gives no labels."""
    if is_multi_label:
        return Answers((scores > 0.5).astype(int), scores, margin, scores)
    shares = scores if scores.ndim > 1 else np.column_stack([1 - scores, scores])
    return Answers(shares.argmax(axis=1), shares, margin, scores)


def dense(data: Any) -> Array:
    return np.asarray(data.toarray() if hasattr(data, "toarray") else data)


def numbered(names: Sequence[str] | None, prefix: str) -> bool:
    """Whether these are the names that a library makes up."""
    return not names or list(names) == [f"{prefix}{at}" for at in range(len(names))]


def differences(got: Array, expected: Array) -> Array:
    """The largest in each row: absolute up to 1, and relative above it."""
    got, expected = (
        np.asarray(each, np.float64).reshape(len(each), -1) for each in (got, expected)
    )
    if got.shape != expected.shape:
        raise Inexact(f"it gives {got.shape[1]} value(s) a row, and not {expected.shape[1]}")
    with np.errstate(invalid="ignore"):
        gaps = abs(got - expected) / np.maximum(abs(expected), 1)
    same = (got == expected) | (np.isnan(got) & np.isnan(expected))
    largest: Array = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps)).max(axis=1)
    return largest
