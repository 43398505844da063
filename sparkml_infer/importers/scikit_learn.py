"""scikit-learn's trees, forests and boosting.

Its ordinary trees are plain arrays, and are read as such: Treelite works their leaves out anew, and
the last bit of a leaf can decide between two classes with equal votes.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.importers.base import Candidate
from sparkml_infer.importers.estimators import EstimatorReader, is_linear
from sparkml_infer.importers.pipeline_steps import add_step
from sparkml_infer.importers.trees import TREE_ENGINE, Tree, from_treelite, join_trees, treelite
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import LabelRule, Link, Predictor

#: With this cut, a margin of zero is for the second class.
_FROM_ZERO = -5e-324
#: {scikit-learn's link: ours, and its scale}
_LINKS: dict[str, tuple[Link, float]] = {
    "LogLink": ("exp", 1),
    "LogitLink": ("sigmoid", 1),
    "HalfLogitLink": ("sigmoid", 2),
    "MultinomialLogit": ("softmax", 1),
    # Before release 1.4, the losses of gradient boosting have no link.
    "BinomialDeviance": ("sigmoid", 1),
    "ExponentialLoss": ("sigmoid", 2),
    "MultinomialDeviance": ("softmax", 1),
}


def estimator_reader(model: Any) -> EstimatorReader:
    if _way_to_read(model):
        return TreesReader(model)
    if not is_linear(model):
        raise UnsupportedModelError(f"a {type(model).__name__} is neither trees nor linear")
    return EstimatorReader(model)


class TreesReader(EstimatorReader):
    def take(
        self, values: PipelineTracer, inputs: list[int], is_sparse: Callable[[], bool]
    ) -> list[int]:
        model = self.model
        inputs = list(inputs)
        if hasattr(model, "_preprocessor") or getattr(model, "is_categorical_", None) is None:
            return add_step(values, getattr(model, "_preprocessor", None), inputs)
        # Before release 1.4, the trees themselves take an unseen category for a missing value.
        for value_id in np.flatnonzero(model.is_categorical_):
            known = model._bin_mapper.bin_thresholds_[value_id]
            table = np.append(known, [np.nan, np.nan])[:, np.newaxis]
            (inputs[value_id],) = values.look_up(inputs[value_id], known, table, True, "")
        return inputs

    def _predicted_shape(self) -> tuple[int, ...]:
        outputs = getattr(self.model, "n_outputs_", 1)
        if outputs == 1:
            return (1,)
        return (1, outputs)

    def candidates(self) -> Iterator[Candidate]:
        read = _way_to_read(self.model)
        assert read is not None
        yield Candidate(TREE_ENGINE, lambda: read(self.model))


def _way_to_read(model: Any) -> Callable[[Any], tuple[Predictor, Forest]] | None:
    kinds = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("sklearn")}
    members = getattr(model, "estimators_", ())
    is_of_trees = isinstance(members, list) and all(hasattr(member, "tree_") for member in members)
    for name, read, fits in (
        ("BaseHistGradientBoosting", _histogram_boosting, True),
        ("BaseGradientBoosting", _gradient_boosting, True),
        ("IsolationForest", _isolation_forest, True),
        ("AdaBoostClassifier", _ada_boost, is_of_trees),
        ("BaseBagging", _average, is_of_trees),
        ("BaseForest", _average, True),
        ("BaseDecisionTree", _average, True),
    ):
        if name in kinds and fits:
            return read
    return None


def _tree(estimator: Any, values: Array, target: int = 0, features: Array | None = None) -> Tree:
    """Read one tree. `features` are those that it was given, where that is not all of them."""
    arrays = estimator.tree_
    if features is None:
        tested = arrays.feature
    else:
        tested = features[np.maximum(arrays.feature, 0)]
    missing_left = getattr(arrays, "missing_go_to_left", np.zeros(arrays.node_count, bool))
    children = arrays.children_left, arrays.children_right
    weights = arrays.weighted_n_node_samples
    return Tree(tested, arrays.threshold, missing_left, *children, values, weights, target)


def _forest(model: Any, trees: Sequence[Tree], divisor: float = 1, base: Any = None) -> Forest:
    if base is None:
        base = np.zeros(trees[0].values.shape[1])
    return replace(
        join_trees(trees, base, model.n_features_in_, rounds=True), divisor=float(divisor)
    )


def _average(model: Any) -> tuple[Predictor, Forest]:
    members = getattr(model, "estimators_", [model])
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) and any(class_trees.tolist() != [0, 1] for class_trees in classes):
        raise UnsupportedModelError("it has several targets, and they are not all flags of 0 and 1")
    features = getattr(model, "estimators_features_", [None] * len(members))
    trees = []
    for member, own_features in zip(members, features, strict=True):
        values = member.tree_.value
        if classes is not None and not np.allclose(totals := values.sum(2, keepdims=True), 1):
            values = values / totals  # Before release 1.4 they are counts.
        values = values.reshape(len(values), -1)
        if isinstance(classes, np.ndarray) and values.shape[1] < len(classes):
            values = values @ np.eye(len(classes))[member.classes_.astype(int)]
        trees.append(_tree(member, values, features=own_features))
    rule: LabelRule = "pairs" if isinstance(classes, list) else "best"
    predictor = Predictor(trees[0].values.shape[1], rule=rule, has_margin=False)
    return predictor, _forest(model, trees, len(trees))


def _boosted(model: Any, outputs: int, cut: float) -> Predictor:
    link, scale = _LINKS.get(
        type(getattr(model._loss, "link", model._loss)).__name__, ("identity", 1)
    )
    return Predictor(outputs, link, scale, rule="margin", cut=cut)


def _gradient_boosting(model: Any) -> tuple[Predictor, Forest]:
    if not type(model.init_).__name__.startswith(("Dummy", "str")):
        raise UnsupportedModelError(
            f"it starts from the predictions of a {type(model.init_).__name__}"
        )
    trees = [
        _tree(member, model.learning_rate * member.tree_.value[:, 0], target)
        for stage in model.estimators_
        for target, member in enumerate(stage)
    ]
    base = model._raw_predict_init(np.ones((1, model.n_features_in_)))
    return _boosted(model, base.size, _FROM_ZERO), _forest(model, trees, base=base)


def _histogram_boosting(model: Any) -> tuple[Predictor, Forest]:
    coded = copy.copy(model)
    coded._preprocessor = None  # It is a step of ours, so the trees' categories are its codes.
    if not hasattr(model, "classes_"):
        coded.loss = "squared_error"  # Treelite does not know every loss, and needs none.
    forest = from_treelite(treelite().sklearn.import_model(coded), rounds=False)
    return _boosted(model, len(forest.base), 0.0), forest


def _ada_boost(model: Any) -> tuple[Predictor, Forest]:
    count = len(model.classes_)
    trees = []
    for member, weight in zip(model.estimators_, model.estimator_weights_, strict=False):
        chosen = member.classes_[member.tree_.value[:, 0].argmax(axis=1)][:, np.newaxis]
        votes = np.where(chosen == model.classes_, weight, -1 / (count - 1) * weight)
        trees.append(_tree(member, 2 * votes[:, 1:] if count == 2 else votes))
    link: Link = "sigmoid" if count == 2 else "softmax"
    outputs = 1 if count == 2 else count
    predictor = Predictor(outputs, link, 1 / (count - 1), rule="margin")
    return predictor, _forest(model, trees, model.estimator_weights_.sum())


def _isolation_forest(model: Any) -> tuple[Predictor, Forest]:
    from sklearn.ensemble._iforest import _average_path_length

    is_whole = model._max_features == model.n_features_in_
    trees = [
        _tree(
            member, (depths + beyond - 1.0)[:, np.newaxis], features=None if is_whole else features
        )
        for member, features, depths, beyond in zip(
            model.estimators_,
            model.estimators_features_,
            model._decision_path_lengths,
            model._average_path_length_per_tree,
            strict=True,
        )
    ]
    predictor = Predictor(
        1, "isolation", 1, float(model.offset_), "margin", _FROM_ZERO, has_probabilities=False
    )
    return predictor, _forest(
        model, trees, len(trees) * _average_path_length([model._max_samples])[0]
    )
