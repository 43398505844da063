"""Estimators that are no trees: linear ones, and those that skl2onnx converts."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.native.graphs import graph_entry
from sparkml_infer.engines.native.steps import KERNELS
from sparkml_infer.errors import UnsupportedModelError, require
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.repairs import repaired
from sparkml_infer.graph.selection import select
from sparkml_infer.importers.base import (
    Candidate,
    Reader,
    ReferencePredictions,
    dense,
    estimator_predictions,
)
from sparkml_infer.importers.trial_rows import parts_of, rows_near, thresholds_of
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.native import Link, Predictor

#: The oldest supported runtime has these.
_OPSETS = {"": 18, "ai.onnx.ml": 3}
_SAMPLES = 200


def converted(estimator: Any, width: int, dtype: type, **options: bool) -> dict[str, Any]:
    skl2onnx = require("skl2onnx", "export", f"Converting a {type(estimator).__name__}")
    types = skl2onnx.common.data_types
    if dtype is np.float64:
        tensor = types.DoubleTensorType
    else:
        tensor = types.FloatTensorType
    logging.getLogger("skl2onnx").setLevel(logging.WARNING)
    alias = skl2onnx._supported_operators.sklearn_operator_name_map.get(type(estimator))
    allowed = alias and skl2onnx.common._registration.get_converter(alias).get_allowed_options()
    options |= {"zipmap": False} if "zipmap" in (allowed or ()) else {}
    model = skl2onnx.convert_sklearn(
        estimator,
        "converted",
        [("x", tensor([None, width]))],
        target_opset=_OPSETS,
        options={id(estimator): options} if options else None,
    )
    bundle = repaired(bundle_graph(model, model.SerializeToString()))
    return graph_entry(
        select(bundle, frozenset(variable.name for variable in bundle.outputs), None).bundle
    )


class EstimatorReader(Reader):
    """A reader of anything with scikit-learn's interface."""

    has_splits = False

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

    def rows(self, width: int, count: int) -> Array:
        return rows_near(self.model, width, count, self.model.predict if self.classes else None)

    def candidates(self) -> Iterator[Candidate]:
        known = self.answers(np.ones((1, self.width)))
        if self.classes is None:
            scores = known.prediction
        else:
            scores = known.margin
        plain = Predictor(
            outputs=1 if scores is None else int(np.size(scores)),
            rule="flags" if self.is_multi_label else "given",
            has_probabilities=known.probabilities is not None,
            has_margin=False,
        )
        if hasattr(self.model, "coef_"):
            yield from self._linear_candidates(plain)
        convert = cache(partial(converted, self.model, self.width))

        def make(dtype: type, margin_sign: int) -> tuple[Predictor, None]:
            parts = list(parts_of(self.model))
            if any(hasattr(part, "steps") for part in parts) and any(
                len(thresholds_of(part)[0]) for part in parts
            ):
                raise UnsupportedModelError(
                    "a pipeline inside it would lose precision on the way to its trees"
                )
            predictor = replace(plain, graph=convert(dtype))
            if margin_sign:
                predictor = replace(predictor, has_margin=True, scale=margin_sign)
            if margin_sign and predictor.has_probabilities:
                predictor = replace(predictor, margin_graph=convert(dtype, raw_scores=True))
            return predictor, None

        # Where the labels and probabilities are right and the margins are not, these are left out.
        for dtype in (np.float64, np.float32):
            for sign in (0,) if known.margin is None else (1, -1, 0):
                title = f"skl2onnx's conversion in {np.dtype(dtype)}"
                if known.margin is not None and not sign:
                    title += " without margins"
                yield Candidate(title, partial(make, dtype, sign))

    def _linear_candidates(self, plain: Predictor) -> Iterator[Candidate]:
        """Yield the ways to score a linear model.

        skl2onnx has several linear models only in float32, and gets the links of some wrong.
        """
        weights = np.atleast_2d(dense(self.model.coef_)).astype(np.float64)
        bias = np.broadcast_to(getattr(self.model, "intercept_", 0.0), len(weights))
        if weights.shape != (plain.outputs, self.width):
            return
        predictor = replace(plain, weights=np.vstack([weights.T, bias]).tolist(), has_margin=True)
        links: Sequence[Link] = ["identity", "exp"]
        if self.classes is not None:
            predictor = replace(predictor, rule="flags" if self.is_multi_label else "margin")
            if predictor.has_probabilities:
                links = ["sigmoid", "softmax", "shares"]
            else:
                links = ["identity"]
        for link in links:
            yield Candidate("its coefficients", partial(_just, replace(predictor, link=link)))


class KernelReader(EstimatorReader):
    """A support vector machine with one margin. ONNX keeps its vectors only as float32."""

    @staticmethod
    def takes(model: Any) -> bool:
        has_one_margin = np.shape(getattr(model, "_dual_coef_", ()))[:1] == (1,)
        return has_one_margin and model.kernel in KERNELS and not hasattr(model, "predict_proba")

    def take(
        self, values: PipelineTracer, inputs: list[int], is_sparse: Callable[[], bool]
    ) -> list[int]:
        model = self.model
        vectors = dense(self.model.support_vectors_)
        values.require(inputs, ["NaN", "an infinity"], type(model).__name__)
        for value_id, tried in zip(inputs, super().rows(len(inputs), _SAMPLES).T, strict=True):
            if inverse := values.values[value_id].inverse:
                values.source_of(value_id).samples = inverse(tried)
        settings = {"gamma": float(model._gamma), "degree": model.degree, "coef0": model.coef0}
        outputs = [values.opaque(inputs[0])] * len(vectors)
        return values.add("kernel", inputs, outputs, name=model.kernel, vectors=vectors, **settings)

    def rows(self, width: int, count: int) -> Array:
        return np.zeros((count, width))  # The features are drawn from their samples.

    def candidates(self) -> Iterator[Candidate]:
        weights = np.append(dense(self.model.dual_coef_), self.model.intercept_)[:, np.newaxis]
        predictor = Predictor(1, rule="margin", has_probabilities=False, weights=weights.tolist())
        yield Candidate("its support vectors", partial(_just, predictor))


def _just(predictor: Predictor) -> tuple[Predictor, None]:
    return predictor, None


class LastStepReader(Reader):
    """A reader that stands after a model that only transforms."""

    has_splits = False

    def __init__(self, width: int) -> None:
        super().__init__(None)
        self.names = None
        self.width = width

    def answers(self, data: Any) -> ReferencePredictions:
        return ReferencePredictions(prediction=dense(data))

    def candidates(self) -> Iterator[Candidate]:
        yield Candidate("its steps", partial(_just, Predictor(self.width)))
