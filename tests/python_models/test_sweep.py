"""Every estimator and transformer of scikit-learn is taken, and equals its library."""

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import OnnxClassifier, OnnxRegressor, OnnxTransformer
from tests.support.customers import columns_of
from tests.support.tables import score_without_spark

pytest.importorskip("sklearn")
from sklearn import base, linear_model, preprocessing, tree
from sklearn.pipeline import make_pipeline
from sklearn.utils import all_estimators

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
ROWS = pd.DataFrame(RANDOM.integers(1, 40, (120, 4)) / 10, columns=list("abcd"))
SIGNAL = (ROWS["a"] + ROWS["b"] * ROWS["c"]).to_numpy()
LABELS = np.digitize(SIGNAL, np.quantile(SIGNAL, [0.33, 0.66]))
GAPS = RANDOM.random(ROWS.shape) < 0.05
TRAINED = 80

CLASSIFIER, REGRESSOR = linear_model.LogisticRegression(), linear_model.Ridge()
CLASSIFIERS = [("a", CLASSIFIER), ("b", tree.DecisionTreeClassifier(random_state=0))]
REGRESSORS = [("a", REGRESSOR), ("b", tree.DecisionTreeRegressor(random_state=0))]
SCALERS = [("a", preprocessing.StandardScaler()), ("b", preprocessing.MinMaxScaler())]
FIRST_ARGUMENTS = {
    **dict.fromkeys(["MultiOutputRegressor", "RegressorChain"], (REGRESSOR,)),
    **dict.fromkeys(["StackingClassifier", "VotingClassifier"], (CLASSIFIERS,)),
    **dict.fromkeys(["StackingRegressor", "VotingRegressor"], (REGRESSORS,)),
    **dict.fromkeys(["GridSearchCV", "RandomizedSearchCV"], (CLASSIFIER, {"C": [1, 2]})),
    **dict.fromkeys(["HalvingGridSearchCV", "HalvingRandomSearchCV"], (CLASSIFIER, {"C": [1, 2]})),
    "ColumnTransformer": ([("a", SCALERS[0][1], ["a", "c"])],),
    "FeatureUnion": (SCALERS,),
    "Pipeline": ([SCALERS[0], ("last", CLASSIFIER)],),
    "SparseCoder": (np.eye(4),),
}
OPTIONS = {
    "n_estimators": 3,
    "n_components": 2,
    "max_iter": 20,
    "novelty": True,
    "random_state": 0,
    "radius": 5.0,
    "k": 2,
}
#: These score no rows of a table: they take labels, texts, dicts, pictures or kernels, only wrap
#: another estimator, or have no method for new rows.
NOT_FOR_TABLES = {
    *("CountVectorizer", "DictVectorizer", "FeatureHasher", "HashingVectorizer", "TfidfVectorizer"),
    *("LabelBinarizer", "LabelEncoder", "MultiLabelBinarizer", "KernelCenterer", "PatchExtractor"),
    "FrozenEstimator",
}
ESTIMATORS = {
    name: kind
    for name, kind in all_estimators()
    if name not in NOT_FOR_TABLES and (hasattr(kind, "predict") or hasattr(kind, "transform"))
}


def made(name):
    kind = ESTIMATORS[name]
    if name in FIRST_ARGUMENTS:
        return base.clone(kind(*FIRST_ARGUMENTS[name]))
    try:
        estimator = kind()
    except TypeError:
        estimator = kind(base.clone(CLASSIFIER))
    if name == "SelfTrainingClassifier":
        estimator = kind(base.clone(CLASSIFIER))
    own = estimator.get_params(deep=False).keys() - ({"radius"} if name == "Isomap" else set())
    if name == "OrthogonalMatchingPursuitCV":
        return estimator
    return estimator.set_params(**{key: value for key, value in OPTIONS.items() if key in own})


def targets_for(name, estimator):
    if name.startswith("MultiTask") or name in (
        "CCA",
        "PLSCanonical",
        "PLSSVD",
        "MultiOutputRegressor",
        "RegressorChain",
    ):
        return np.column_stack([SIGNAL, SIGNAL**2])
    if name in ("ClassifierChain", "MultiOutputClassifier"):
        return np.column_stack([LABELS == 0, LABELS == 2]).astype(int)
    if "Threshold" in name and base.is_classifier(estimator):
        return LABELS == 0
    return SIGNAL if base.is_regressor(estimator) else LABELS


def library_rows(method, rows):
    """The library's result for each row, or None where it raises because of a missing value."""

    def call(part):
        result = method(part)
        return list(np.asarray(result.toarray() if hasattr(result, "toarray") else result, float))

    try:
        return call(rows)
    except ValueError:
        is_whole = rows.notna().all(axis=1)
        results = iter(call(rows[is_whole]))
        return [next(results) if whole else None for whole in is_whole]


def assert_rows_equal(got, expected, tolerance):
    assert [row is None for row in got] == [row is None for row in expected]
    got, expected = (np.ravel([row for row in rows if row is not None]) for rows in (got, expected))
    np.testing.assert_allclose(got, expected, tolerance, tolerance)


def assert_equals_library(model, rows):
    def scored(kind):
        return score_without_spark(kind(model=model, inputCols=list(rows)), columns_of(rows))

    # In float32, a library's own sums depend on how its matrix lies in memory.
    tolerance = 1e-5 if rows.dtypes.iloc[0] == "float32" else 1e-6
    if not hasattr(model, "predict"):
        expected = library_rows(model.transform, rows)
        assert_rows_equal(scored(OnnxTransformer)["prediction"], expected, tolerance)
    elif base.is_classifier(model):
        results = scored(OnnxTransformer)
        assert_rows_equal(results["label"], library_rows(model.predict, rows), 0)
        if hasattr(model, "predict_proba") and type(model).__name__ != "MultiOutputClassifier":
            expected = library_rows(model.predict_proba, rows)
            assert_rows_equal(scored(OnnxClassifier)["probability"], expected, tolerance)
    elif base.is_outlier_detector(model):
        assert_rows_equal(
            scored(OnnxClassifier)["prediction"], library_rows(model.predict, rows), 0
        )
    else:
        assert_rows_equal(
            scored(OnnxRegressor)["prediction"], library_rows(model.predict, rows), tolerance
        )


@pytest.mark.parametrize("name", ESTIMATORS)
def test_every_estimator_with_doubles_floats_and_nulls(name):
    rows = ROWS[["a"]] if name == "IsotonicRegression" else ROWS
    if name in ("CategoricalNB", "OneHotEncoder", "OrdinalEncoder"):
        rows = rows.round()
    targets = targets_for(name, made(name))[:TRAINED]
    for dtype in ("float64", "float32"):
        typed = rows.astype(dtype)
        gappy = typed.mask(GAPS[:, : rows.shape[1]])
        train = gappy if name == "MissingIndicator" else typed
        models = [made(name).fit(train[:TRAINED], targets)]
        if not hasattr(models[0], "predict") and targets.ndim == 1:
            trees = tree.DecisionTreeClassifier(random_state=0)
            models.append(make_pipeline(made(name), trees).fit(train[:TRAINED], targets))
        for model in models:
            assert_equals_library(model, typed[TRAINED:])
            assert_equals_library(model, gappy[TRAINED:])
