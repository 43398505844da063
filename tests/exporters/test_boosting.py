"""Exported models give what the libraries of boosted trees predict."""

import numpy as np
import pytest
from pyspark.ml import classification
from pyspark.ml.linalg import Vectors

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor
from tests.support.tables import DOUBLE, FLOAT, NAN, VECTOR, array

lightgbm, xgboost, onnxmltools, sparse = map(
    pytest.importorskip, ["lightgbm", "xgboost", "onnxmltools", "scipy.sparse"]
)

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 5)).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2]
ROWS = {"x": (array(FLOAT), X.tolist())}


def classes_of(count):
    return np.digitize(SIGNAL, np.linspace(-1, 1, count + 1)[1:-1])


def export(convert, estimator):
    types = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, X.shape[1]]))]
    return convert(estimator, initial_types=types, target_opset=15)


def assert_same_as(estimator, features, results):
    assert results["predictedLabel"] == estimator.predict(features).tolist()
    np.testing.assert_allclose(results["probability"], estimator.predict_proba(features), atol=1e-5)


@pytest.mark.parametrize("names", [[0, 1], ["low", "mid", "high"]], ids=str)
def test_lightgbm_with_nan(score, names, capfd):
    holed = np.where(RNG.random(X.shape) < 0.2, np.nan, X)
    estimator = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1, n_jobs=1)
    model = export(
        onnxmltools.convert_lightgbm, estimator.fit(holed, np.array(names)[classes_of(len(names))])
    )
    rows = {f"c{i}": (DOUBLE, column.tolist()) for i, column in enumerate(holed.T)}
    rows["c0"] = (DOUBLE, [None if np.isnan(value) else value for value in rows["c0"][1]])
    results = score(model, rows, OnnxClassifier, inputCols=list(rows), fillNulls=NAN)
    assert_same_as(estimator, holed, results)
    assert "Expected shape" not in capfd.readouterr().err


def test_lightgbm_regressor(score_alone):
    estimator = lightgbm.LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1).fit(X, SIGNAL)
    results = score_alone(export(onnxmltools.convert_lightgbm, estimator), ROWS, OnnxRegressor)
    np.testing.assert_allclose(results["prediction"], estimator.predict(X), atol=1e-5)


@pytest.mark.parametrize("count", [2, 3])
def test_xgboost_trained_dense(score_alone, count):
    estimator = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(X, classes_of(count))
    model = export(onnxmltools.convert_xgboost, estimator)
    assert_same_as(estimator, X, score_alone(model, ROWS, OnnxClassifier))


def test_xgboost_trained_on_csr(score):
    thinned = np.where(RNG.random(X.shape) < 0.4, 0, X)
    matrix = sparse.csr_matrix(thinned)
    estimator = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(matrix, classes_of(2))
    model = export(onnxmltools.convert_xgboost, estimator)
    vectors = [Vectors.sparse(X.shape[1], row.indices, row.data) for row in matrix]
    vectors[::2] = map(Vectors.dense, thinned[::2].astype(float))
    results = score(model, {"x": (VECTOR, vectors)}, OnnxClassifier, zeroAsMissing=True)
    assert_same_as(estimator, matrix, results)
    assert results["predictedLabel"] != estimator.predict(thinned).tolist()


def test_xgboost_regressor(score_alone, caplog):
    estimator = xgboost.XGBRegressor(n_estimators=10, n_jobs=1).fit(X, SIGNAL)
    results = score_alone(export(onnxmltools.convert_xgboost, estimator), ROWS, OnnxRegressor)
    np.testing.assert_allclose(results["prediction"], estimator.predict(X), atol=1e-5)
    assert caplog.messages == []


def test_xgboost_with_two_targets_is_refused(score_alone):
    """onnxmltools 1.16 gets this export wrong."""
    estimator = xgboost.XGBRegressor(n_estimators=10, n_jobs=1, base_score=0.5).fit(X, X[:, :2])
    with pytest.raises(ModelError, match="targets have no trees"):
        score_alone(export(onnxmltools.convert_xgboost, estimator), ROWS, OnnxRegressor)


def test_catboost_with_classes_1_and_2(score, tmp_path):
    catboost = pytest.importorskip("catboost")
    estimator = catboost.CatBoostClassifier(
        10, verbose=0, thread_count=1, allow_writing_files=False
    )
    estimator.fit(X, classes_of(2) + 1).save_model(str(tmp_path / "model.onnx"), format="onnx")
    results = score(tmp_path, ROWS, OnnxClassifier, inputCol="x", outputs={"label": "own"})
    assert_same_as(estimator, X, results)
    assert results["own"] == results["predictedLabel"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: classification.GBTClassifier(maxIter=2, maxDepth=2),
        lambda: classification.RandomForestClassifier(numTrees=3, maxDepth=2),
        lambda: classification.LogisticRegression(maxIter=2),
    ],
    ids=["boosting", "forest", "logistic"],
)
def test_sparks_own_classifiers(spark, make):
    table = spark.createDataFrame(
        [(Vectors.dense(row), float(label)) for row, label in zip(X, classes_of(2), strict=True)],
        ["features", "label"],
    ).coalesce(1)
    native = make().fit(table)
    types = [("features", onnxmltools.convert.common.data_types.FloatTensorType([None, 5]))]
    model = onnxmltools.convert_sparkml(native, "trees", types, spark_session=spark)
    ours, own = (each.transform(table).collect() for each in (OnnxClassifier(model=model), native))
    assert [row.prediction for row in ours] == [row.prediction for row in own]
    np.testing.assert_allclose(
        [row.probability for row in ours], [row.probability for row in own], atol=1e-5
    )


def test_float32_merges_timestamps(score_alone, caplog):
    moments = 1.7e9 + RNG.integers(0, 86_400, len(X))
    features = np.column_stack([moments, RNG.standard_normal((len(X), 4))])
    estimator = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1, n_jobs=1).fit(features, moments)
    rows = {name: (DOUBLE, line.tolist()) for name, line in zip("tabcd", features.T, strict=True)}
    model = export(onnxmltools.convert_lightgbm, estimator)
    score_alone(model, rows, OnnxRegressor, inputCols=list(rows))
    (message,) = caplog.messages
    assert message.startswith("Column 't' holds distinct values")
