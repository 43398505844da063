"""Exported models give what scikit-learn predicts."""

import warnings

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor, ParamError
from tests.support.tables import DOUBLE, FLOAT, NAN, STRING, array

skl2onnx = pytest.importorskip("skl2onnx")

from sklearn import (  # noqa: E402
    calibration,
    compose,
    datasets,
    ensemble,
    feature_extraction,
    impute,
    linear_model,
    multiclass,
    naive_bayes,
    neighbors,
    neural_network,
    preprocessing,
    svm,
    tree,
)
from sklearn.pipeline import make_pipeline  # noqa: E402

X, Y = datasets.make_classification(
    120, 6, n_informative=5, n_redundant=0, n_classes=4, random_state=0
)
X = X.astype(np.float32)
ROWS = {"X": (array(FLOAT), X.tolist())}
TARGETS = {
    "binary": Y % 2,
    "integers": np.array([30, 10, 20, 40])[Y],
    "strings": np.array(["owl", "cat", "dog", "cat"])[Y],
}


def export(estimator, target, features=X, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        estimator.fit(features, target)
        return skl2onnx.to_onnx(
            estimator, features[:1], target_opset={"": 17, "ai.onnx.ml": 3}, **options
        )


def forest():
    return ensemble.RandomForestClassifier(7, random_state=0)


CLASSIFIERS = {
    "logistic": linear_model.LogisticRegression,
    "forest": forest,
    "tree": lambda: tree.DecisionTreeClassifier(max_depth=3, random_state=0),
    "boosting": lambda: ensemble.GradientBoostingClassifier(n_estimators=5, random_state=0),
    "adaboost": lambda: ensemble.AdaBoostClassifier(n_estimators=5, random_state=0),
    "bagging": lambda: ensemble.BaggingClassifier(
        linear_model.LogisticRegression(), 3, random_state=0
    ),
    "voting": lambda: ensemble.VotingClassifier(
        [("a", forest()), ("b", linear_model.LogisticRegression())],
        voting="soft",
        flatten_transform=False,
    ),
    "one against the rest": lambda: multiclass.OneVsRestClassifier(
        linear_model.LogisticRegression()
    ),
    "calibrated": lambda: calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    "bayes": naive_bayes.GaussianNB,
    "neighbours": neighbors.KNeighborsClassifier,
    "network": lambda: neural_network.MLPClassifier((5,), max_iter=20, random_state=0),
    "sgd with log loss": lambda: linear_model.SGDClassifier(
        loss="log_loss", alpha=1, random_state=0
    ),
    "sgd with hinge loss": lambda: linear_model.SGDClassifier(random_state=0),
    "ridge": linear_model.RidgeClassifier,
    "linear svm": svm.LinearSVC,
    "svm": svm.SVC,
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_classifier(score_alone, name, target):
    estimator = CLASSIFIERS[name]()
    model = export(estimator, TARGETS[target])
    results, classes = score_alone(model, ROWS, OnnxClassifier), estimator.classes_.tolist()
    expected = estimator.predict(X).tolist()
    assert OnnxClassifier(model=model).getClasses() == classes
    assert results["predictedLabel"] == expected
    numbers = list(map(classes.index, expected)) if target == "strings" else expected
    assert results["prediction"] == numbers
    if hasattr(estimator, "predict_proba"):
        np.testing.assert_allclose(results["probability"], estimator.predict_proba(X), atol=1e-4)
    else:
        assert "probability" not in results
        raw = np.array(results["rawPrediction"])
        margins = raw[:, 1] if target == "binary" else raw
        np.testing.assert_allclose(margins, estimator.decision_function(X), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("target", ["integers", "strings"])
def test_svm_with_a_margin_for_each_pair_of_classes(score_alone, target):
    estimator = svm.SVC(decision_function_shape="ovo")
    model = export(estimator, TARGETS[target], options={"zipmap": False})
    results = score_alone(model, ROWS, OnnxClassifier)
    assert results["predictedLabel"] == estimator.predict(X).tolist()
    np.testing.assert_allclose(results["rawPrediction"], estimator.decision_function(X), atol=1e-4)
    with pytest.raises(ParamError, match="a score for each class"):
        score_alone(model, ROWS, OnnxClassifier, topK=1)


@pytest.mark.parametrize("classes", [None, [-1, 1]])
def test_outlier_detector(score_alone, classes):
    estimator = ensemble.IsolationForest(n_estimators=3, random_state=0)
    model = export(estimator, None)
    results = score_alone(model, ROWS, OnnxClassifier, classes=classes)
    assert results["prediction"] == estimator.predict(X).tolist()
    assert OnnxClassifier(model=model).getClasses() == [-1, 1]
    scores = score_alone(model, ROWS, OnnxRegressor)["prediction"]
    np.testing.assert_allclose(scores, estimator.decision_function(X), atol=1e-5)


def test_one_output_for_each_class(score):
    estimator = linear_model.LogisticRegression()
    model = export(estimator, TARGETS["strings"], options={"zipmap": "columns"})
    results = score(model, ROWS, OnnxClassifier)
    assert results["predictedLabel"] == estimator.predict(X).tolist()
    np.testing.assert_allclose(results["probability"], estimator.predict_proba(X), atol=1e-5)


def test_multi_label_forest(score):
    estimator = forest()
    results = score(export(estimator, (X[:, :3] > 0).astype(int)), ROWS, OnnxClassifier)
    assert results["prediction"] == [np.flatnonzero(row).tolist() for row in estimator.predict(X)]
    present = np.array(estimator.predict_proba(X))[..., 1].T
    np.testing.assert_allclose(results["probability"], present, atol=1e-5)


def test_several_targets_of_many_classes_are_refused(score_alone):
    model = export(forest(), np.column_stack([Y % 2 + 1, Y // 2 + 1]), options={"zipmap": False})
    with pytest.raises(ModelError, match=r"not multi-label.*OnnxTransformer"):
        score_alone(model, ROWS, OnnxClassifier)


@pytest.mark.parametrize("is_encoded", [False, True])
def test_isotonic_calibration_gives_the_files_probabilities(score_alone, is_encoded):
    """An encoder that refuses unknown text refuses the trial rows too."""
    estimator = calibration.CalibratedClassifierCV(svm.LinearSVC(), method="isotonic", cv=2)
    features, rows = X, ROWS
    if is_encoded:
        features = np.array(["a", "b", "c"])[(Y + (X[:, 0] > 1)) % 3].reshape(-1, 1)
        rows = {"X": (STRING, features[:, 0].tolist())}
        estimator = make_pipeline(preprocessing.OneHotEncoder(sparse_output=False), estimator)
    model = export(estimator, Y % 2, features, options={"zipmap": False})
    own = score_alone(model, rows)["probabilities"]
    assert score_alone(model, rows, OnnxClassifier)["probability"] == own


@pytest.mark.parametrize("name", ["logistic", "boosting"])
@pytest.mark.parametrize("target", ["binary", "integers"])
def test_raw_scores_are_not_called_probabilities(score_alone, name, target):
    estimator = CLASSIFIERS[name]()
    model = export(estimator, TARGETS[target], options={"raw_scores": True, "zipmap": False})
    results = score_alone(model, ROWS, OnnxClassifier)
    assert "probability" not in results
    assert results["predictedLabel"] == estimator.predict(X).tolist()


@pytest.mark.parametrize("name", ["network", "one against the rest"])
def test_multi_label(score_alone, name):
    estimator = CLASSIFIERS[name]()
    model = export(estimator, (X[:, :3] > 0).astype(int), options={"zipmap": False})
    results = score_alone(model, ROWS, OnnxClassifier)
    assert results["prediction"] == [np.flatnonzero(row).tolist() for row in estimator.predict(X)]
    np.testing.assert_allclose(results["probability"], estimator.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize("targets", [1, 2])
@pytest.mark.parametrize(
    "make",
    [
        linear_model.LinearRegression,
        lambda: ensemble.RandomForestRegressor(5, random_state=0),
        lambda: neural_network.MLPRegressor(hidden_layer_sizes=(5,), max_iter=20, random_state=0),
        neighbors.KNeighborsRegressor,
    ],
    ids=["linear", "forest", "network", "neighbours"],
)
def test_regressor(score_alone, make, targets):
    estimator = make()
    model = export(estimator, X[:, :targets].squeeze() * 3 + 1)
    results = score_alone(model, ROWS, OnnxRegressor, batchSize=7)
    np.testing.assert_allclose(results["prediction"], estimator.predict(X), rtol=1e-4, atol=1e-4)


def test_the_wrong_stage_for_a_model_is_refused(score_alone):
    with pytest.raises(ModelError, match="Use OnnxClassifier"):
        score_alone(export(forest(), Y), ROWS, OnnxRegressor)
    for regressor in (linear_model.Ridge(), neural_network.MLPRegressor(max_iter=2)):
        with pytest.raises(ModelError, match="Use OnnxRegressor"):
            score_alone(export(regressor, Y * 1.0), ROWS, OnnxClassifier)


def test_column_transformer_with_strings_and_missing_values(score):
    income = [None if row % 7 == 0 else float(value) for row, value in enumerate(X[:, 0])]
    city = [[None, "Oslo", "Lima", "東京"][(row + label) % 4] for row, label in enumerate(Y)]
    table = pd.DataFrame(
        {
            "annual income": np.array(income, np.float32),
            "2nd.score": X[:, 1],
            "home.dest": pd.Series([name or "" for name in city], dtype=object),
        }
    )
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    names = make_pipeline(
        impute.SimpleImputer(missing_values="", strategy="most_frequent"),
        preprocessing.OneHotEncoder(handle_unknown="ignore"),
    )
    columns = [("numbers", numbers, [0, 1]), ("names", names, [2])]
    pipeline = make_pipeline(compose.ColumnTransformer(columns), linear_model.LogisticRegression())
    model = export(pipeline, TARGETS["strings"], table)

    rows = {
        "home.dest": (STRING, city),
        "annual income": (DOUBLE, income),
        "2nd.score": (FLOAT, X[:, 1].tolist()),
    }
    results = score(model, rows, OnnxClassifier, fillNulls={"annual income": NAN, "home.dest": ""})
    assert results["predictedLabel"] == pipeline.predict(table).tolist()
    np.testing.assert_allclose(results["probability"], pipeline.predict_proba(table), atol=1e-5)


def test_tf_idf(score):
    texts = [
        "Great film, loved it",
        "Dull and slow",
        "loved the cast",
        "slow, DULL film",
        "",
        "new",
    ]
    pipeline = make_pipeline(
        feature_extraction.text.TfidfVectorizer(), linear_model.LogisticRegression()
    )
    model = export(pipeline, ["good", "bad"] * 3, np.array(texts))
    rows = {"review": (STRING, texts)}
    results = score(model, rows, OnnxClassifier, inputCol="review", locale="C")
    np.testing.assert_allclose(results["probability"], pipeline.predict_proba(texts), atol=1e-5)
    assert results["predictedLabel"] == pipeline.predict(texts).tolist()
