"""Which columns feed the features of a model from its own library."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from sparkml_infer import (
    DeviceError,
    ModelError,
    OnnxClassifier,
    OnnxEmbedder,
    OnnxRegressor,
    ParamError,
    SchemaError,
)
from tests.support.customers import (
    NUMBERS,
    SIGNAL,
    TEST,
    TRAIN,
    WORDS,
    assert_close,
    columns_of,
    with_categories,
)
from tests.support.tables import DOUBLE, LONG, STRING, VECTOR, array

lightgbm = pytest.importorskip("lightgbm")

ROWS = TEST[NUMBERS].to_numpy()


def fitted(rows, targets=SIGNAL, kind=lightgbm.LGBMRegressor):
    return kind(n_estimators=10, verbose=-1).fit(rows, targets)


NAMED, UNNAMED = fitted(TRAIN[NUMBERS]), fitted(TRAIN[NUMBERS].to_numpy())
WITH_CATEGORIES = fitted(with_categories(TRAIN))
CLASSIFIER = fitted(TRAIN[NUMBERS], WORDS, lightgbm.LGBMClassifier)


@pytest.fixture
def predict(score_alone):
    def run(model, columns, **params):
        return score_alone(model, columns, OnnxRegressor, **params)["prediction"]

    return run


def test_names_choose_the_columns_in_any_order_and_case(predict):
    expected, columns = NAMED.predict(TEST[NUMBERS]), columns_of(TEST)
    assert_close(predict(NAMED, {n.upper(): own for n, own in columns.items()}), expected)
    assert_close(predict(NAMED, columns, inputCols=[*NUMBERS[::-1], "plan"]), expected)
    columns["years"] = columns.pop("age")
    assert_close(predict(NAMED, columns, inputs={"age": "years"}), expected)
    assert_close(predict(NAMED, columns, inputCols=["years", *NUMBERS[1:]]), expected)
    with pytest.raises(SchemaError, match="No column is named like the model's feature 'age'"):
        predict(NAMED, columns)
    with pytest.raises(SchemaError, match="Use the model's order"):
        predict(NAMED, columns, inputCols=["years", "seen at", "visits", "income"])
    with pytest.raises(SchemaError, match="Correct the entry 'years'"):
        predict(NAMED, columns, inputs={"years": "age"})


@pytest.mark.parametrize("model", [NAMED, UNNAMED])
def test_arrays_and_vectors_hold_the_features_in_order(predict, model):
    expected = model.booster_.predict(ROWS)
    listed = np.where(np.isnan(ROWS), None, ROWS).tolist()
    sparse = [Vectors.sparse(4, np.flatnonzero(row), row[row != 0]) for row in ROWS]
    assert_close(predict(model, {"x": (array(DOUBLE), listed)}, inputCol="x"), expected)
    assert_close(predict(model, {"x": (VECTOR, sparse)}, inputCol="x"), expected)
    parts = {"a": columns_of(TEST)["age"], "b": (array(DOUBLE), [row[1:] for row in listed])}
    assert_close(predict(model, parts, inputCols=["a", "b"]), expected)
    results = predict(model, {"x": (array(DOUBLE), [[1.0], listed[0]])}, inputCol="x", errorCol="e")
    assert results == [None, expected[0]]


def test_a_model_without_names_asks_for_its_columns(predict):
    with pytest.raises(SchemaError, match=r"without feature names\. Set inputCols to its 4"):
        predict(UNNAMED, columns_of(TEST))
    with pytest.raises(SchemaError, match="takes 4 a row"):
        predict(UNNAMED, columns_of(TEST), inputCols=NUMBERS[:3])
    results = predict(UNNAMED, {"features": (array(DOUBLE), ROWS.tolist())})
    assert_close(results, UNNAMED.booster_.predict(ROWS))


def test_fill_nulls_and_zero_as_missing_come_before_the_model(predict):
    fills = {"age": 18, "city": "Oslo"}
    expected = WITH_CATEGORIES.predict(with_categories(TEST.fillna(fills)))
    assert_close(predict(WITH_CATEGORIES, columns_of(TEST), fillNulls=fills), expected)
    expected = WITH_CATEGORIES.predict(with_categories(TEST.replace({"visits": {0: np.nan}})))
    assert_close(predict(WITH_CATEGORIES, columns_of(TEST), zeroAsMissing=True), expected)


@pytest.mark.parametrize(
    ("name", "column", "message"),
    [
        ("city", (LONG, [1] * 300), "'city' was fitted on strings"),
        ("plan", (STRING, ["10"] * 300), "'plan' was fitted on numbers"),
        ("age", (array(DOUBLE), [[1.0]] * 300), "'age' was fitted on numbers"),
    ],
)
def test_a_column_of_another_type_is_refused(predict, name, column, message):
    with pytest.raises(SchemaError, match=message):
        predict(WITH_CATEGORIES, columns_of(TEST) | {name: column})


def test_text_categories_cannot_come_in_a_vector(predict):
    with pytest.raises(SchemaError, match="'city' is text"):
        predict(WITH_CATEGORIES, {"x": (VECTOR, [Vectors.dense([0] * 6)])}, inputCol="x")


def test_the_classifier_s_params_work(score_alone):
    order = ["stays", "pauses", "leaves"]
    results = score_alone(CLASSIFIER, columns_of(TEST), OnnxClassifier, classes=order, topK=1)
    assert_close(results["probability"], CLASSIFIER.predict_proba(TEST[NUMBERS])[:, ::-1])
    labels = CLASSIFIER.predict(TEST[NUMBERS]).tolist()
    assert [top[0][0] for top in results["topK"]] == results["predictedLabel"] == labels
    assert results["prediction"] == list(map(order.index, labels))
    assert OnnxClassifier(model=CLASSIFIER).getClasses() == sorted(order)

    binary = fitted(TRAIN[NUMBERS], WORDS == "stays", lightgbm.LGBMClassifier)
    results = score_alone(binary, columns_of(TEST), OnnxClassifier, threshold=0.2)
    assert results["predictedLabel"] == (binary.predict_proba(TEST[NUMBERS])[:, 1] > 0.2).tolist()
    assert "probability" not in score_alone(
        binary, columns_of(TEST), OnnxClassifier, scoreType="margin"
    )


@pytest.mark.parametrize(
    ("kind", "model", "params", "error", "message"),
    [
        (OnnxClassifier, NAMED, {}, ModelError, "Use OnnxRegressor"),
        (OnnxRegressor, CLASSIFIER, {}, ModelError, "Use OnnxClassifier"),
        (OnnxEmbedder, NAMED, {}, ModelError, "takes ONNX"),
        (OnnxRegressor, NAMED, {"precision": "int8"}, ParamError, "is for ONNX files"),
        (OnnxRegressor, NAMED, {"engine": "onnxruntime"}, ParamError, "is for ONNX files"),
        (OnnxRegressor, NAMED, {"device": "cuda"}, DeviceError, "neural models run on a GPU"),
        (OnnxRegressor, NAMED, {"limits": {"modelBytes": 999}}, ModelError, "modelBytes"),
    ],
)
def test_what_does_not_apply_is_refused(score_alone, kind, model, params, error, message):
    with pytest.raises(error, match=message):
        score_alone(model, columns_of(TEST), kind, **params)
