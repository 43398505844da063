"""SHAP values and reasons, against the boosters' own values and the `shap` package."""

import json
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.ml.feature import VectorAssembler
from sklearn import ensemble, tree
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    StandardScaler,
)

from sparkml_infer import OnnxClassifier, OnnxRegressor, ParamError
from sparkml_infer.engines.trees import shap as tree_shap
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.storage import store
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
    columns_of,
    stage_for,
    with_categories,
)
from tests.support.tables import DOUBLE, array, frame_of, plan_of, schema_of, score_without_spark

lightgbm = pytest.importorskip("lightgbm")
xgboost = pytest.importorskip("xgboost")

LIGHT = {"verbose": -1, "n_estimators": 20, "min_child_samples": 3, "min_data_per_group": 5}
CAT = {"iterations": 15, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
FEW = {"n_estimators": 5, "random_state": 0}
COMPLETE = TRAIN[NUMBERS].fillna(1)
ROWS = TEST[NUMBERS].fillna(1)


def explained(model, rows, **params):
    """Return the names, the values by row, output and feature, and what computed them."""
    stage = stage_for(model, contributionsCol="why", **params)
    maps = score_without_spark(stage, columns_of(rows))["why"]
    maps = [row if isinstance(row, list) else [row] for row in maps]
    values = np.array([[list(entries.values()) for entries in row] for row in maps])
    maker = str(stage.describe()).partition("SHAP:")[2].partition("\n")[0].strip()
    return list(maps[0][0]), values, maker


def reasons_of(model, rows, **params):
    results = score_without_spark(stage_for(model, reasonsCol="why", **params), columns_of(rows))
    return [dict(map(tuple, row)) for row in results["why"]]


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (TWO, {}),
        (THREE, {}),
        (TWO, {"zero_as_missing": True}),
        (TWO, {"subsample": 0.5, "subsample_freq": 1, "boosting_type": "rf"}),
        (THREE, {"boosting_type": "dart", "class_weight": "balanced"}),
        (TWO, {"min_child_samples": 1000}),
    ],
)
def test_lightgbm(labels, options):
    model = lightgbm.LGBMClassifier(**LIGHT | options).fit(with_categories(TRAIN), labels)
    names, values, maker = explained(model, TEST)
    assert names == [*model.feature_name_, "(bias)"]
    assert_close(values, model.predict(with_categories(TEST), pred_contrib=True))
    assert maker == "the tree engine." or "min_child_samples" in options


@pytest.mark.parametrize(
    ("labels", "options"),
    [(TWO, {}), (THREE, {"num_parallel_tree": 2}), (TWO, {"booster": "dart", "rate_drop": 0.3})],
)
def test_xgboost(labels, options):
    names = list(TRAIN) if hasattr(xgboost.Booster, "get_categories") else NUMBERS
    train, test = (with_categories(rows)[names] for rows in (TRAIN, TEST))
    if "city" in names:
        train, test = (rows.drop(columns="city") for rows in (train, test))
    model = xgboost.XGBClassifier(n_estimators=8, enable_categorical=True, **options)
    booster = model.fit(train, labels).get_booster()
    _, values, maker = explained(model, TEST)
    expected = booster.predict(xgboost.DMatrix(test, enable_categorical=True), pred_contribs=True)
    np.testing.assert_allclose(values.reshape(expected.shape), expected, atol=1e-5)
    assert maker == "the tree engine."


@pytest.mark.parametrize(
    ("labels", "options"), [(TWO, {}), (THREE, {}), (TWO, {"grow_policy": "Lossguide"})]
)
def test_catboost(labels, options):
    catboost = pytest.importorskip("catboost")
    model = catboost.CatBoostClassifier(**CAT | options).fit(TRAIN[NUMBERS], labels)
    _, values, maker = explained(model, TEST)
    assert_close(values, model.get_feature_importance(catboost.Pool(TEST[NUMBERS]), "ShapValues"))
    # CatBoost computes other values for trees that are not symmetric.
    assert maker == ("catboost on the workers." if options else "the tree engine.")


def test_the_library_explains_when_asked_or_when_our_values_differ(monkeypatch):
    model = lightgbm.LGBMRegressor(**LIGHT).fit(TRAIN[NUMBERS], SIGNAL)
    expected = model.predict(TEST[NUMBERS], pred_contrib=True)
    usual = stage_for(model).getModel()
    monkeypatch.setattr(tree_shap, "_LEAST_SHARE", 0.4)
    for source, params in [(usual, {"engine": "library"}), (model, {})]:
        stage = OnnxRegressor(model=source, contributionsCol="why", **params)
        maps = score_without_spark(stage, columns_of(TEST))["why"]
        assert_close([list(row.values()) for row in maps], expected)
        assert "lightgbm on the workers" in str(stage.describe()).partition("SHAP:")[2]


def test_the_background_leaves_a_model_s_hash_as_it_was():
    model = lightgbm.LGBMRegressor(**LIGHT).fit(TRAIN[NUMBERS], SIGNAL)
    imported = stage_for(model).getModel().model
    earlier = json.loads(imported.file.read_bytes())
    assert earlier.pop("background")
    assert imported.digest == store.put_bytes(json.dumps(earlier).encode(), "").name


@pytest.mark.parametrize(
    ("model", "labels"),
    [
        (tree.DecisionTreeRegressor(random_state=0), SIGNAL),
        (tree.DecisionTreeClassifier(random_state=0), TWO),
        (ensemble.RandomForestClassifier(class_weight="balanced", **FEW), THREE),
        (ensemble.RandomForestRegressor(**FEW), np.column_stack([SIGNAL, TWO])),
        (ensemble.ExtraTreesClassifier(**FEW), TWO),
        (ensemble.GradientBoostingRegressor(subsample=0.7, **FEW), SIGNAL),
        (ensemble.GradientBoostingClassifier(**FEW), TWO),
        (ensemble.HistGradientBoostingClassifier(max_iter=5), THREE),
        (ensemble.IsolationForest(**FEW), None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learn_s_trees_against_shap(model, labels):
    shap = pytest.importorskip("shap")
    takes_nulls = isinstance(model, ensemble.HistGradientBoostingClassifier)
    train, rows = (TRAIN[NUMBERS], TEST[NUMBERS]) if takes_nulls else (COMPLETE, ROWS)
    # `shap` rounds the rows to float32 for every model.
    train, rows = (frame.astype("float32").astype(float) for frame in (train, rows))
    model.fit(train, labels)
    kind = OnnxClassifier if labels is None or hasattr(model, "classes_") else OnnxRegressor
    maps = score_without_spark(kind(model=model, contributionsCol="why"), columns_of(rows))["why"]
    values = pd.DataFrame(np.ravel(maps).tolist()).to_numpy().reshape(len(rows), -1, 5)
    reference = shap.TreeExplainer(model)
    expected = reference.shap_values(rows).reshape(len(rows), 4, -1).transpose(0, 2, 1)
    outputs = values.shape[1]
    assert outputs == (1 if labels is TWO else expected.shape[1])
    assert_close(values[:, :, :-1], expected[:, -outputs:])
    assert_close(values[0, :, -1], np.ravel(reference.expected_value)[-outputs:])


@pytest.mark.parametrize(
    ("model", "total"),
    [
        (ensemble.GradientBoostingClassifier(**FEW), "decision_function"),
        (ensemble.AdaBoostClassifier(**FEW), "decision_function"),
        (ensemble.BaggingClassifier(max_features=0.7, **FEW), "predict_proba"),
    ],
)
def test_values_add_up_for_the_models_that_shap_refuses(model, total):
    if getattr(model, "algorithm", None) == "SAMME.R":
        pytest.skip("This scikit-learn's AdaBoost is scored by its library.")
    model.fit(COMPLETE, THREE)
    assert_close(explained(model, ROWS)[1].sum(axis=2), getattr(model, total)(ROWS))


@pytest.mark.parametrize("engine", ["auto", "library"])
@pytest.mark.parametrize(
    "steps",
    [
        [SimpleImputer(), StandardScaler()],
        [SimpleImputer(), MinMaxScaler(), SelectKBest(k=3)],
        [SimpleImputer(strategy="median"), MinMaxScaler(), StandardScaler(with_mean=False)],
        [SimpleImputer(strategy="median"), MinMaxScaler(), PCA(2)],
        [
            make_column_transformer(
                (make_pipeline(SimpleImputer(), MinMaxScaler()), ["age", "visits"]),
                (StandardScaler(), ["income"]),
            )
        ],
    ],
)
def test_a_linear_model_explains_the_distance_from_the_training_means(steps, engine):
    model = make_pipeline(*steps, LogisticRegression(solver="newton-cg")).fit(TRAIN[NUMBERS], THREE)
    means = model[:-1].transform(TRAIN[NUMBERS]).mean(axis=0)
    distances = model[:-1].transform(TEST[NUMBERS]) - means
    _, values, maker = explained(model, TEST, engine=engine)
    assert_close(values[:, :, :-1], distances[:, None] * model[-1].coef_)
    assert_close(values.sum(axis=2), model.decision_function(TEST[NUMBERS]))
    assert maker == "its coefficients."


@pytest.mark.parametrize("param", ["contributionsCol", "reasonsCol"])
@pytest.mark.parametrize(
    "model",
    [
        LogisticRegression(),
        make_pipeline(StandardScaler(), PolynomialFeatures(), LogisticRegression()),
        make_pipeline(
            make_column_transformer((StandardScaler(), ["age"]), (OneHotEncoder(), ["visits"])),
            LogisticRegression(),
        ),
        CalibratedClassifierCV(tree.DecisionTreeClassifier()),
    ],
)
def test_other_models_are_told_which_kinds_have_values(model, param):
    stage = OnnxClassifier(model=model.fit(COMPLETE, TWO), **{param: "why"})
    with pytest.raises(ParamError, match=f"{param} needs SHAP .* LightGBM.* StandardScaler"):
        score_without_spark(stage, columns_of(ROWS))


def test_an_unnamed_model_takes_the_columns_names():
    model = lightgbm.LGBMRegressor(**LIGHT).fit(TRAIN[NUMBERS].to_numpy(), SIGNAL)
    assert explained(model, TEST, inputCols=NUMBERS)[0] == [*NUMBERS, "(bias)"]


@pytest.mark.parametrize("labels", [TWO, WORDS], ids=["two classes", "three"])
def test_reasons_are_the_largest_values_under_the_columns_own_names(labels):
    model = lightgbm.LGBMClassifier(**LIGHT).fit(TRAIN[NUMBERS], labels)
    values = model.predict(TEST[NUMBERS], pred_contrib=True).reshape(len(TEST), -1, 5)
    predicted = model.predict_proba(TEST[NUMBERS]).argmax(axis=1) * (labels is WORDS)
    rows = TEST.rename(columns={"age": "years"})
    reasons = reasons_of(model, rows, inputs={"age": "years"}, numReasons=2)
    names = np.array(["years", *NUMBERS[1:]])
    for row, row_values in zip(reasons, values[np.arange(len(TEST)), predicted, :4], strict=True):
        largest = np.argsort(-abs(row_values))[:2]
        assert list(row) == names[largest].tolist()
        assert_close(list(row.values()), row_values[largest])


def encoded(*others):
    return make_column_transformer(
        (make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), CATEGORIES),
        *others,
        sparse_threshold=0,
    )


def by_column(model, rows, owner_of):
    names, values, _ = explained(model, rows)
    return pd.DataFrame(values[:, 0, :-1].T).groupby(list(map(owner_of, names[:-1]))).sum().T


def owner(name):
    return next((column for column in [*TRAIN, "note"] if column in name), name)


@pytest.mark.parametrize("engine", ["auto", "library"])
@pytest.mark.parametrize("last", [lightgbm.LGBMRegressor(**LIGHT), tree.DecisionTreeRegressor()])
def test_the_features_of_one_column_add_up_to_it(last, engine):
    model = make_pipeline(encoded(), last).fit(TRAIN, SIGNAL)
    got = pd.DataFrame(reasons_of(model, TEST, numReasons=99, engine=engine))
    assert sorted(got) == sorted(TRAIN)
    assert_close(got, by_column(model, TEST, owner)[list(got)])


def test_a_feature_of_several_columns_keeps_its_name_behind_the_user_s_own_step():
    def derive(rows):
        mixed = np.where(rows["income"] > 20_000, rows["age"], 0)
        return rows.assign(mixed=mixed, retired=rows["age"] > 65)

    words = np.where(TRAIN["visits"] > 1, "often late", "seldom")
    train = TRAIN.assign(note=words)
    steps = encoded(("passthrough", ["mixed", "retired"]), (CountVectorizer(), "note"))
    model = make_pipeline(FunctionTransformer(derive), steps, lightgbm.LGBMRegressor(**LIGHT))
    model.fit(train, SIGNAL)
    owners = {"retired": "age", "often": "note", "late": "note", "seldom": "note"}
    expected = by_column(model, train, lambda name: owners.get(name.split("__")[1], owner(name)))
    got = pd.DataFrame(reasons_of(model, train, numReasons=99))
    assert sorted(got) == sorted([*train, "passthrough__mixed"])
    assert_close(got, expected[list(got)])


def test_products_of_a_linear_model_keep_their_names():
    model = make_pipeline(PolynomialFeatures(include_bias=False), StandardScaler(), Ridge())
    model.fit(COMPLETE[["age", "visits"]], SIGNAL)
    assert set(reasons_of(model, ROWS, numReasons=9)[0]) == {"age", "visits", "age visits"}


def test_reasons_need_one_prediction_a_row():
    model = tree.DecisionTreeRegressor().fit(COMPLETE, np.column_stack([SIGNAL, TWO]))
    with pytest.raises(ParamError, match="several targets or labels"):
        reasons_of(model, ROWS)


def test_reasons_on_every_route(spark, tmp_path):
    model = lightgbm.LGBMClassifier(**LIGHT).fit(COMPLETE.to_numpy(), TWO)
    frame = frame_of(spark, **columns_of(ROWS[:20]))
    OnnxClassifier(model=model, inputCols=NUMBERS, reasonsCol="why").save(tmp_path / "stage")
    stage = OnnxClassifier.load(tmp_path / "stage")
    scored = stage.transform(frame)
    assert dict(scored.dtypes)["why"] == "array<struct<feature:string,contribution:double>>"
    expected = [row.why for row in scored.collect()]
    assert [dict(map(tuple, row)) for row in expected] == reasons_of(
        model, ROWS[:20], inputCols=NUMBERS
    )
    frame.write.parquet(str(tmp_path / "rows"))
    stage.scoreParquet(spark, tmp_path / "rows", tmp_path / "scores")
    assembled = VectorAssembler(inputCols=NUMBERS, outputCol="x").transform(frame)
    for other in [
        spark.read.parquet(str(tmp_path / "scores")),
        frame.select(stage.udf()(*NUMBERS).why.alias("why")),
        OnnxClassifier(model=model, inputCol="x", reasonsCol="why").transform(assembled),
    ]:
        assert [row.why for row in other.collect()] == expected
    assert stage.profile(frame).rows_scored == 20


def test_memory_is_bounded_for_many_features_and_classes():
    random = np.random.default_rng(0)
    rows = random.normal(size=(3000, 500))
    model = tree.ExtraTreeClassifier(random_state=0).fit(rows[:200], np.arange(200) % 20)
    stage = OnnxClassifier(model=model, inputCol="x", contributionsCol="all", reasonsCol="why")
    scorer = Scorer(replace(plan_of(stage, schema_of({"x": (array(DOUBLE), [])})), log_every=0))
    batch = pa.record_batch([pa.array(list(rows))], ["x"])
    tracemalloc.start()
    sizes = [(piece.num_rows, piece.nbytes) for piece in scorer.score(batch)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sum(count for count, _ in sizes) == 3000
    assert peak + max(size for _, size in sizes) < 100 << 20
