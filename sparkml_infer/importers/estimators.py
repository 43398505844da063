"""Estimators that are no trees. Only the linear ones are imported."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from sparkml_infer.engines.python.parts import answers_as_library, library_classes
from sparkml_infer.importers.base import (
    Candidate,
    Reader,
    ReferencePredictions,
    dense,
    estimator_predictions,
)
from sparkml_infer.model.native import Link, Predictor

_LINEAR_MODELS = {"LinearClassifierMixin", "LinearModel", "_GeneralizedLinearRegressor"}


def is_linear(model: Any) -> bool:
    return answers_as_library(model) and bool(library_classes(model) & _LINEAR_MODELS)


class EstimatorReader(Reader):
    """A reader of anything with scikit-learn's interface."""

    def __init__(self, model: Any) -> None:
        from sklearn.base import is_classifier, is_outlier_detector
        from sklearn.utils.validation import check_is_fitted

        super().__init__(model)
        check_is_fitted(model)
        names = getattr(model, "feature_names_in_", None)
        self.names = None if names is None else list(names)
        self.width = model.n_features_in_
        self.is_multi_label = False
        if is_outlier_detector(model):
            self.classes = [-1, 1]
        elif is_classifier(model):
            shape = self._predicted_shape()
            self.is_multi_label = len(shape) > 1
            if self.is_multi_label:
                self.classes = list(range(shape[1]))
            else:
                self.classes = model.classes_.tolist()

    def _predicted_shape(self) -> tuple[int, ...]:
        return tuple(np.shape(self.model.predict(np.ones((1, self.width)))))

    def answers(self, data: Any) -> ReferencePredictions:
        if self.classes is None:
            return ReferencePredictions(prediction=self.model.predict(data))
        return estimator_predictions(self.model, data)

    def candidates(self) -> Iterator[Candidate]:
        """Yield a linear model's coefficients with each link that it might have."""
        model = self.model
        weights = np.atleast_2d(dense(model.coef_)).astype(np.float64)
        bias = np.broadcast_to(getattr(model, "intercept_", 0.0), len(weights))
        predictor = Predictor(
            outputs=len(weights),
            rule="flags" if self.is_multi_label else "margin",
            has_probabilities=hasattr(model, "predict_proba"),
            weights=np.vstack([weights.T, bias]).tolist(),
        )
        links: Sequence[Link] = ["identity", "exp"]
        if predictor.has_probabilities:
            links = ["sigmoid", "softmax", "shares"]
        for link in links:
            yield Candidate("its coefficients", partial(_just, replace(predictor, link=link)))


def _just(predictor: Predictor) -> tuple[Predictor, None]:
    return predictor, None


class LastStepReader(Reader):
    """A reader that stands after a model that only transforms."""

    def __init__(self, width: int) -> None:
        super().__init__(None)
        self.names = None
        self.width = width

    def answers(self, data: Any) -> ReferencePredictions:
        return ReferencePredictions(prediction=dense(data))

    def candidates(self) -> Iterator[Candidate]:
        yield Candidate("its steps", partial(_just, Predictor(self.width)))
