"""The tree engine inside Python models, and our copies of steps, against the library."""

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import OnnxClassifier, OnnxRegressor
from sparkml_infer.engines.base import Placement
from sparkml_infer.engines.native.engine import NativeEngine
from sparkml_infer.engines.trees.compiled import CompiledForest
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
    route_of,
    stage_for,
    with_categories,
)
from tests.support.tables import STRING, plan_of, schema_of

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")
from sklearn import ensemble  # noqa: E402
from sklearn import preprocessing as pre  # noqa: E402
from sklearn.calibration import CalibratedClassifierCV  # noqa: E402
from sklearn.compose import TransformedTargetRegressor, make_column_transformer  # noqa: E402
from sklearn.impute import SimpleImputer  # noqa: E402
from sklearn.linear_model import LogisticRegression  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def light(kind=lightgbm.LGBMClassifier):
    return kind(n_estimators=10, verbose=-1)


def extreme(**options):
    return xgboost.XGBClassifier(n_estimators=10, **options)


def forest():
    return ensemble.RandomForestClassifier(10, random_state=0)


def prepared(last, **options):
    numbers = make_pipeline(SimpleImputer(), pre.StandardScaler())
    categories = pre.OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((categories, CATEGORIES), (numbers, NUMBERS), **options)
    return make_pipeline(steps, last)


def with_own_step(model):
    return make_pipeline(pre.FunctionTransformer(lambda rows: rows.assign(age=rows.age**2)), model)


@pytest.fixture
def tree_rows(monkeypatch):
    """The sizes of the batches that the tree engine has run."""
    sizes = []
    run = NativeEngine.run
    monkeypatch.setattr(
        NativeEngine, "run", lambda self, batch: sizes.append(batch.size) or run(self, batch)
    )
    return sizes


def assert_trees_answer(model, tree_rows, rows=TEST, calls=1):
    stage = stage_for(model)
    assert route_of(stage, columns_of(TEST)) == "trees"
    tree_rows.clear()
    assert_equals_library(stage.getModel(), TEST, rows, reference=model)
    assert tree_rows == [len(TEST)] * calls
    plan = plan_of(stage, schema_of(columns_of(TEST)))
    loaded = plan.engine.open(plan.folder, Placement())._loaded
    samples = [s for shortcut in loaded.shortcuts.values() for s in shortcut._samples.values()]
    assert samples and all(sample is not None for sample in samples)


@pytest.mark.parametrize("sparse_threshold", [0, 1])
@pytest.mark.parametrize("last", [light, extreme, forest])
def test_trees_behind_a_step_of_the_user_s_own(tree_rows, last, sparse_threshold):
    model = with_own_step(prepared(last(), sparse_threshold=sparse_threshold)).fit(TRAIN, THREE)
    assert_trees_answer(model, tree_rows)


@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("inner", [light, extreme])
def test_trees_inside_calibration(tree_rows, inner, method):
    model = prepared(CalibratedClassifierCV(inner(), method=method, cv=2)).fit(TRAIN, TWO)
    assert_trees_answer(model, tree_rows, calls=2)


def test_trees_inside_voting_stacking_and_a_target_wrapper(tree_rows):
    members = [("a", light()), ("b", extreme()), ("c", LogisticRegression())]
    voting = prepared(ensemble.VotingClassifier(members, voting="soft"))
    assert_trees_answer(voting.fit(TRAIN, WORDS), tree_rows, calls=2)
    stacking = prepared(ensemble.StackingClassifier(members, cv=2))
    assert_trees_answer(stacking.fit(TRAIN, WORDS), tree_rows, calls=2)
    inner = prepared(light(lightgbm.LGBMRegressor))
    wrapped = TransformedTargetRegressor(inner, func=np.log, inverse_func=np.exp)
    assert_trees_answer(wrapped.fit(TRAIN, SIGNAL), tree_rows)


def test_a_calibrated_booster_gets_its_categories(tree_rows):
    model = CalibratedClassifierCV(light(), cv=2).fit(with_categories(TRAIN), TWO)
    assert_trees_answer(model, tree_rows, with_categories(TEST), calls=2)


def test_a_step_may_make_the_categories_from_other_values():
    def lowered(rows):
        return rows.assign(city=rows["city"].str.lower().astype("category"))

    model = make_pipeline(pre.FunctionTransformer(lowered), light()).fit(TRAIN, TWO)
    assert_equals_library(model, TEST)


def test_trees_that_a_function_holds(score_alone, tree_rows):
    model = light().fit(TRAIN[NUMBERS], TWO)
    stage = OnnxRegressor(model=lambda rows: model.predict_proba(rows)[:, 1] * 100)
    tree_rows.clear()
    results = score_alone(stage.getModel(), columns_of(TEST), OnnxRegressor, inputCols=NUMBERS)
    assert_close(results["prediction"], model.predict_proba(TEST[NUMBERS])[:, 1] * 100)
    assert tree_rows == [len(TEST)]


def test_contributions_and_margins_behind_a_step_of_the_user_s_own():
    model = with_own_step(light()).fit(TRAIN[NUMBERS], TWO)
    results = assert_equals_library(model, TEST, TEST[NUMBERS], contributionsCol="why")
    assert list(results["why"][0]) == [*model[-1].feature_name_, "(bias)"]
    values = [list(row.values()) for row in results["why"]]
    assert_close(values, model.predict(TEST[NUMBERS], pred_contrib=True))
    margins = model.predict(TEST[NUMBERS], raw_score=True)
    assert_close(results["rawPrediction"], np.column_stack([-margins, margins]))


@pytest.mark.parametrize(
    ("types", "route"),
    [
        ({}, "copy"),
        ({"a": "float32", "b": "float32", "c": "float32"}, "copy"),
        ({"b": "int64", "c": "bool"}, "copy"),
        ({"a": "float32", "b": "int16", "c": "int16"}, "trees"),
    ],
)
def test_our_copy_is_used_only_for_column_types_that_a_trial_proves(types, route):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"a": random.integers(0, 30, 1500) / 10, "b": random.integers(0, 9, 1500)})
    rows = rows.assign(c=random.integers(0, 2, 1500)).astype(float).astype(types)
    model = make_pipeline(pre.StandardScaler(), extreme()).fit(rows, random.integers(0, 2, 1500))
    assert route_of(stage_for(model), columns_of(rows)) == route
    assert_equals_library(model, rows)


def test_a_threshold_on_float32_is_the_library_s():
    rows = pd.DataFrame({"x": np.float32([0, 0.1, 0.2] * 20)})
    model = make_pipeline(pre.Binarizer(threshold=0.1), forest()).fit(rows, rows["x"] > 0.15)
    assert_equals_library(model, rows)


def test_the_library_engine_turns_every_shortcut_off(monkeypatch):
    pipeline = prepared(light()).fit(TRAIN, TWO)
    booster = light().fit(with_categories(TRAIN), TWO)
    stages = [OnnxClassifier(model=model, engine="library") for model in (pipeline, booster)]
    monkeypatch.setattr(CompiledForest, "__call__", lambda *_: pytest.fail("The kernel ran."))
    assert_equals_library(stages[0].getModel(), TEST, reference=pipeline, engine="library")
    rows = with_categories(TEST)
    assert_equals_library(stages[1].getModel(), TEST, rows, reference=booster, engine="library")
    assert all("on the workers" in str(stage.describe()) for stage in stages)


def test_describe_says_what_runs_where():
    copied = str(OnnxClassifier(model=prepared(light()).fit(TRAIN, TWO)).describe())
    assert "Engine: the tree engine, which gave" in copied
    assert "Steps:  this package's copies" in copied
    mixed = str(OnnxClassifier(model=with_own_step(prepared(light())).fit(TRAIN, TWO)).describe())
    assert "the tree engine for LGBMClassifier, and Python on the workers for the rest" in mixed
    assert "its FunctionTransformer runs the function '<lambda>'" in mixed
    assert "Engine: Python on the workers" in str(OnnxRegressor(model=lambda rows: 1).describe())


def test_an_encoder_of_many_categories_is_left_to_the_library(score_alone):
    rows = pd.DataFrame({"user": [f"u{number}" for number in range(50_000)]})
    model = make_pipeline(pre.OneHotEncoder(), LogisticRegression(max_iter=2))
    model.fit(rows, np.arange(len(rows)) % 2)
    columns = {"user": (STRING, rows["user"].tolist())}
    assert route_of(stage_for(model), columns) == "library"
    assert_equals_library(model, rows, results=score_alone(model, columns, OnnxClassifier))
