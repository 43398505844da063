"""Trees that the runtime alone gets wrong."""

import numpy as np
import pytest

from sparkml_infer import DataBatch, OnnxClassifier, OnnxRegressor, load_model
from tests.support import models
from tests.support.tables import LONG, array

ROWS = {"x": (array(LONG), [[-1], [1]])}
CLASSES = [{"classlabels_int64s": [1, 2]}, {"classlabels_strings": ["a", "b"]}]


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)


@pytest.mark.parametrize("element", ["float", "double", "int64"])
@pytest.mark.parametrize("base", [{}, {"base_values": [0.25, -0.25]}])
@pytest.mark.parametrize("classes", CLASSES)
def test_a_score_for_each_class(score_alone, classes, base, element):
    weights, settings = (3.0, 1.0, -4.0, -2.0), {"post_transform": "SOFTMAX", **classes, **base}
    model = models.stump("Classifier", element, weights, (0, 1, 0, 1), **settings)
    expected = softmax(np.reshape(weights, (2, 2)) + base.get("base_values", 0))
    (labels,) = classes.values()
    results = score_alone(model, ROWS, OnnxClassifier, outputs={"label": "own"})
    assert results["predictedLabel"] == results["own"] == labels
    np.testing.assert_allclose(results["probability"], expected, atol=1e-6)
    assert (
        load_model(model, "cpu").run(DataBatch([np.array([[-1], [1]])]))["label"].tolist() == labels
    )


def test_boosted_leaves_that_are_all_positive(score_alone):
    settings = {"post_transform": "LOGISTIC", "base_values": [-1.0], **CLASSES[0]}
    model = models.stump("Classifier", weights=(0.5, 1.25), **settings)
    results = score_alone(model, ROWS, OnnxClassifier)
    assert results["predictedLabel"] == [1, 2]
    np.testing.assert_allclose(results["probability"], softmax([[0, -0.5], [0, 0.25]]), atol=1e-6)


def test_raw_scores_of_such_leaves(score_alone):
    model = models.stump("Classifier", weights=(0.5, 1.25), base_values=[-1.0], **CLASSES[0])
    results = score_alone(model, ROWS, OnnxClassifier)
    assert results["predictedLabel"] == [1, 2]
    assert results["rawPrediction"] == [[0.5, -0.5], [-0.25, 0.25]]


def test_sigmoid_of_one_target(score_alone):
    results = score_alone(models.stump(post_transform="LOGISTIC"), ROWS, OnnxRegressor)
    np.testing.assert_allclose(results["prediction"], softmax([[0, 1], [0, 2]])[:, 1], atol=1e-6)
