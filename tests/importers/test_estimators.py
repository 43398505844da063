"""scikit-learn's estimators and pipelines as they are, against their own `predict`."""

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import OnnxClassifier, OnnxRegressor
from tests.support.customers import (
    CATEGORIES,
    NUMBERS,
    SIGNAL,
    TEST,
    THREE,
    TRAIN,
    TWO,
    WORDS,
    assert_close,
    assert_equals_library,
    columns_of,
    engine_of,
    stage_for,
    with_categories,
)
from tests.support.tables import STRING, score_without_spark

sklearn = pytest.importorskip("sklearn")
lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")

from sklearn import decomposition, ensemble, feature_selection, svm  # noqa: E402
from sklearn import preprocessing as pre  # noqa: E402
from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.feature_extraction import text  # noqa: E402
from sklearn.impute import SimpleImputer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.model_selection import GridSearchCV  # noqa: E402
from sklearn.neural_network import MLPRegressor  # noqa: E402
from sklearn.pipeline import make_pipeline, make_union  # noqa: E402

is_recent = pytest.mark.skipif(sklearn.__version__ < "1.6", reason="needs a newer scikit-learn")
FULL_TRAIN, FULL_TEST = (frame[NUMBERS].fillna(1.0) for frame in (TRAIN, TEST))


def forest():
    return ensemble.RandomForestClassifier(10, random_state=0)


def light():
    return lightgbm.LGBMClassifier(n_estimators=10, verbose=-1)


def extreme():
    return xgboost.XGBClassifier(n_estimators=10)


@is_recent
@pytest.mark.parametrize(
    "model",
    [
        forest(),
        ensemble.ExtraTreesRegressor(5, random_state=0),
        ensemble.HistGradientBoostingRegressor(loss="gamma", max_iter=10),
        ensemble.BaggingClassifier(n_estimators=5, max_features=3, random_state=0),
        ensemble.IsolationForest(n_estimators=9, max_features=3, contamination=0.1, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_null_is_a_missing_value_to_trees(score_alone, model):
    model.fit(TRAIN[NUMBERS], WORDS if sklearn.base.is_classifier(model) else SIGNAL)
    kind = OnnxRegressor if sklearn.base.is_regressor(model) else OnnxClassifier
    for frame in (TEST[NUMBERS], TRAIN[NUMBERS]):
        assert_equals_library(model, frame, results=score_alone(model, columns_of(frame), kind))
    assert "the tree engine" in str(kind(model=model).describe())


def test_a_deep_forest_has_the_library_s_very_bits_and_so_its_ties():
    labels = np.random.default_rng(0).integers(5, size=len(TRAIN))
    model = ensemble.ExtraTreesClassifier(6, random_state=0).fit(FULL_TRAIN, labels)
    assert model.estimators_[0].get_n_leaves() > 256
    results = assert_equals_library(model, FULL_TEST)
    assert results["probability"] == model.predict_proba(FULL_TEST).tolist()


def test_a_model_that_takes_no_missing_value_says_which_rows_it_cannot_score():
    model = ensemble.GradientBoostingClassifier(n_estimators=5).fit(FULL_TRAIN, TWO)
    columns = columns_of(FULL_TEST[:4])
    columns["age"][1][:3] = None, np.nan, np.inf
    results = score_without_spark(stage_for(model, errorCol="why"), columns)
    assert results["predictedLabel"] == [None, None, None, model.predict(FULL_TEST)[3]]
    assert results["why"][0] == "Column 'age' holds a null."
    assert "'age' holds NaN, which GradientBoostingClassifier does not take" in results["why"][1]
    assert "'age' holds an infinity" in results["why"][2]


@is_recent
@pytest.mark.parametrize("how", ["from_dtype", CATEGORIES])
def test_histogram_boosting_with_text_categories(how):
    prepare = with_categories if how == "from_dtype" else lambda frame: frame
    model = ensemble.HistGradientBoostingClassifier(max_iter=20, categorical_features=how)
    model.fit(prepare(TRAIN), WORDS)
    results = assert_equals_library(model, TEST)
    assert results["rawPrediction"] == model.decision_function(TEST).tolist()


def test_histogram_boosting_with_numbered_categories():
    names = [*NUMBERS, "plan"]
    model = ensemble.HistGradientBoostingRegressor(max_iter=20, categorical_features=[4])
    assert_equals_library(model.fit(TRAIN[names], SIGNAL), TEST[names])


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("last", [forest, light, extreme])
@pytest.mark.parametrize(
    "scaler",
    [pre.StandardScaler(), pre.MinMaxScaler(clip=True), pre.RobustScaler(), pre.MaxAbsScaler()],
    ids=lambda scaler: type(scaler).__name__,
)
def test_steps_keep_their_precision(scaler, last, dtype):
    train, test = TRAIN[NUMBERS].astype(dtype), TEST[NUMBERS].astype(dtype)
    model = make_pipeline(SimpleImputer(strategy="median"), scaler, last()).fit(train, TWO)
    assert_equals_library(model, pd.concat([train, test]))
    assert engine_of(model).startswith("the tree engine")


def by_columns(*steps, **options):
    numbers = make_pipeline(SimpleImputer(add_indicator=True), pre.StandardScaler())
    categories = make_pipeline(*steps)
    return make_column_transformer((categories, CATEGORIES), (numbers, NUMBERS[:3]), **options)


UNKNOWN = {"handle_unknown": "use_encoded_value", "unknown_value": -1}
PREPARATIONS = {
    "one hot": by_columns(pre.OneHotEncoder(handle_unknown="ignore")),
    "sparse": by_columns(pre.OneHotEncoder(handle_unknown="ignore"), sparse_threshold=1),
    "imputed": by_columns(
        SimpleImputer(strategy="most_frequent"),
        pre.OneHotEncoder(handle_unknown="infrequent_if_exist", max_categories=4, drop="first"),
    ),
    "ordinal": by_columns(pre.OrdinalEncoder(**UNKNOWN, encoded_missing_value=-2)),
    "target": by_columns(pre.TargetEncoder(target_type="continuous"), pre.MinMaxScaler()),
    "constant": make_column_transformer(
        (
            make_pipeline(
                SimpleImputer(strategy="constant", fill_value="none"), pre.OrdinalEncoder(**UNKNOWN)
            ),
            ["city"],
        ),
        (pre.FunctionTransformer(np.log1p), ["income"]),
        (pre.KBinsDiscretizer(4, strategy="uniform"), ["seen at"]),
        ("drop", ["age", "visits"]),
        remainder="passthrough",
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("last", [forest, light, extreme, LogisticRegression])
@pytest.mark.parametrize("name", PREPARATIONS)
def test_pipelines_with_nulls_and_unseen_categories(name, last):
    model = make_pipeline(sklearn.clone(PREPARATIONS[name]), last()).fit(TRAIN, THREE)
    unused = ["age", "visits"] if name == "constant" else ["visits"]
    assert_equals_library(model, TEST.drop(columns=unused), TEST)


def test_a_pipeline_may_pass_categories_and_missing_values_on_to_its_booster():
    scaled = make_column_transformer((pre.StandardScaler(), ["age"]), remainder="passthrough")
    model = make_pipeline(scaled.set_output(transform="pandas"), light())
    model.fit(with_categories(TRAIN), TWO)
    results = assert_equals_library(model, TEST, with_categories(TEST), contributionsCol="why")
    assert list(results["why"][0]) == [*model[0].get_feature_names_out(), "(bias)"]


@pytest.mark.parametrize("marker", [None, "?"])
def test_a_null_is_whatever_the_pipeline_took_for_missing(marker):
    train, test = (f.assign(city=f["city"].where(f["city"].notna(), marker)) for f in (TRAIN, TEST))
    imputer = [SimpleImputer(missing_values="?", strategy="most_frequent")] if marker else []
    encoder = make_pipeline(*imputer, pre.OneHotEncoder(handle_unknown="ignore"))
    model = make_pipeline(make_column_transformer((encoder, ["city"])), forest()).fit(train, TWO)
    assert_equals_library(model, TEST, test)


def test_a_category_that_the_encoder_refuses_makes_its_row_invalid():
    model = make_pipeline(by_columns(pre.OneHotEncoder()), forest()).fit(TRAIN, TWO)
    results = score_without_spark(stage_for(model, errorCol="why"), columns_of(TEST))
    assert "'city' holds a category that OneHotEncoder was not fitted on: '" in results["why"][0]
    assert "'plan' holds a category" in results["why"][14]
    assert results["predictedLabel"] == [None] * 15 + model.predict(TEST[15:]).tolist()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "steps",
    [
        [decomposition.PCA(3), forest()],
        [pre.PolynomialFeatures(), feature_selection.SelectKBest(k=6), light()],
        [
            make_union(pre.Normalizer(), "passthrough"),
            GridSearchCV(forest(), {"max_depth": [2, 4]}),
        ],
        [pre.PowerTransformer(), extreme()],
        [pre.KBinsDiscretizer(encode="ordinal"), pre.Binarizer(threshold=2), forest()],
        [svm.SVC()],
        [svm.SVR(kernel="poly")],
        [MLPRegressor(hidden_layer_sizes=(5,), max_iter=20, random_state=0)],
    ],
    ids=lambda steps: "-".join(type(step).__name__ for step in steps),
)
def test_other_steps_and_estimators_are_run_by_the_library(steps):
    model = make_pipeline(SimpleImputer(), pre.StandardScaler(), *steps).fit(TRAIN[NUMBERS], TWO)
    assert_equals_library(model, TEST[NUMBERS])


def test_a_pipeline_that_only_transforms_gives_its_values(score_alone):
    model = sklearn.clone(PREPARATIONS["one hot"]).fit(TRAIN)
    assert_close(score_alone(model, columns_of(TEST))["prediction"], model.transform(TEST))


REVIEWS = ["The café was NOT good", "good of them, très bon", "not the worst", "bad", "", "so bon"]


@pytest.mark.parametrize("last", [forest, extreme, LogisticRegression])
@pytest.mark.parametrize(
    "steps",
    [
        [text.TfidfVectorizer(ngram_range=(1, 2), stop_words=["the", "of"], sublinear_tf=True)],
        [
            text.CountVectorizer(analyzer="char_wb", strip_accents="unicode"),
            text.TfidfTransformer(),
        ],
    ],
    ids=["word pairs", "characters"],
)
def test_text_pipelines(score_alone, steps, last):
    model = make_pipeline(*steps, last()).fit(REVIEWS * 5, [0, 1, 1, 0, 0, 1] * 5)
    tried = [*REVIEWS, "good of the café", "TRÈS bad"]
    results = score_alone(model, {"t": (STRING, tried)}, OnnxClassifier, inputCol="t")
    assert_equals_library(model, tried, results=results)


def test_a_subclass_s_own_methods_are_followed():
    class Halving(pre.StandardScaler):
        def transform(self, rows):
            return super().transform(rows) / 2

    class Contrary(sklearn.pipeline.Pipeline):
        def predict(self, rows):
            return 1 - super().predict(rows)

    class Shifted(lightgbm.LGBMRegressor):
        def predict(self, rows):
            return super().predict(rows) + 1

    assert_equals_library(make_pipeline(Halving(), forest()).fit(FULL_TRAIN, TWO), FULL_TEST)
    assert_equals_library(Contrary([("trees", forest())]).fit(FULL_TRAIN, TWO), FULL_TEST)
    assert_equals_library(Shifted(n_estimators=3, verbose=-1).fit(FULL_TRAIN, TWO), FULL_TEST)
