"""LightGBM, XGBoost and CatBoost as they are, against their own `predict`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import (
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    SchemaError,
)
from sparkml_infer.engines import base
from sparkml_infer.engines.native import engine
from sparkml_infer.importers import from_lightgbm
from tests.support.customers import (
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
from tests.support.tables import score_without_spark

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")

LIGHT = {"verbose": -1, "n_estimators": 20, "min_child_samples": 3, "min_data_per_group": 5}
CAT = {"iterations": 15, "verbose": 0, "allow_writing_files": False, "thread_count": 1}
TREES = "the tree engine"
needs_categories = pytest.mark.skipif(
    not hasattr(xgboost.Booster, "get_categories"), reason="XGBoost keeps them from 3.1"
)


@pytest.fixture
def catboost():
    return pytest.importorskip("catboost")


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (TWO == 1, {}),
        (WORDS, {}),
        (THREE * 10, {"objective": "multiclassova"}),
        (TWO, {"zero_as_missing": True}),
        (TWO, {"use_missing": False}),
        (TWO, {"max_bin": 600, "min_data_in_bin": 1, "sigmoid": 2}),
        (TWO, {"max_cat_to_onehot": 10, "boosting_type": "dart"}),
    ],
)
def test_lightgbm_with_categories_missing_values_and_timestamps(labels, options):
    model = lightgbm.LGBMClassifier(**LIGHT, **options).fit(with_categories(TRAIN), labels)
    results = assert_equals_library(model, TEST, with_categories(TEST))
    margins, raw = model.predict(with_categories(TEST), raw_score=True), results["rawPrediction"]
    assert np.array_equal(
        raw, np.column_stack([-margins, margins]) if margins.ndim == 1 else margins
    )
    assert engine_of(model).startswith(TREES)


def test_lightgbm_with_trees_that_go_below_the_crown():
    options = LIGHT | {"num_leaves": 500, "min_child_samples": 1, "min_data_in_bin": 1}
    model = lightgbm.LGBMRegressor(**options).fit(with_categories(TRAIN), SIGNAL)
    assert model.booster_.dump_model()["tree_info"][0]["num_leaves"] > 256
    assert_equals_library(model, TEST, with_categories(TEST))
    assert engine_of(model).startswith(TREES)


def test_lightgbm_with_categories_that_are_plain_numbers():
    names, test = [*NUMBERS, "plan"], TEST.astype({"plan": float})
    test.loc[20:25, "plan"] = [-1, -0.5, 10.9, 2**31, np.nan, 0]
    model = lightgbm.LGBMRegressor(**LIGHT).fit(TRAIN[names], SIGNAL, categorical_feature=["plan"])
    assert_equals_library(model, test[names])
    assert engine_of(model).startswith(TREES)


@pytest.mark.parametrize("ordered", [["city"], ["plan"], ["city", "plan"]])
def test_lightgbm_with_ordered_categories_which_it_takes_for_numbers(ordered):
    def prepared(frame):
        frame = with_categories(frame)
        return frame.assign(**{name: frame[name].cat.as_ordered() for name in ordered})

    model = lightgbm.LGBMRegressor(**LIGHT).fit(prepared(TRAIN), SIGNAL)
    assert_equals_library(model, TEST, prepared(TEST))


def test_lightgbm_with_categories_that_are_booleans():
    frame = TRAIN[["age"]].assign(flag=THREE == 1)
    prepared = frame.astype({"flag": "category"})
    assert_equals_library(lightgbm.LGBMRegressor(**LIGHT).fit(prepared, SIGNAL), frame, prepared)


def test_lightgbm_whose_categories_cannot_be_placed_is_refused():
    frame = with_categories(TRAIN, ordered=True)[["plan"]].assign(twin=THREE + TWO)
    model = lightgbm.LGBMRegressor(**LIGHT).fit(frame, SIGNAL)
    with pytest.raises(ModelError, match="does not show which of its features"):
        OnnxRegressor(model=model)


def test_early_stopping_is_as_in_each_library_s_own_predict():
    train, test, noise = TRAIN[NUMBERS], TEST[NUMBERS], SIGNAL[:300] * 0 + SIGNAL.mean()
    light = lightgbm.LGBMRegressor(**LIGHT)
    light.fit(train, SIGNAL, eval_set=[(test, noise)], callbacks=[lightgbm.early_stopping(5)])
    wrapped = xgboost.XGBRegressor(n_estimators=30, early_stopping_rounds=5)
    wrapped.fit(train, SIGNAL, eval_set=[(test, noise)], verbose=False)
    booster = wrapped.get_booster()
    assert wrapped.best_iteration + 1 < booster.num_boosted_rounds()
    for model in (light, light.booster_, wrapped):
        assert_equals_library(model, test)
    assert_equals_library(booster, test, xgboost.DMatrix(test))


@pytest.mark.parametrize("missing", [np.nan, 0, -999, 40.1])
def test_xgboost_with_a_missing_value_of_its_own(missing):
    train, test = (frame[NUMBERS].fillna({"age": missing}) for frame in (TRAIN, TEST))
    model = xgboost.XGBClassifier(n_estimators=20, missing=missing).fit(train, THREE)
    results = assert_equals_library(model, test)
    assert np.array_equal(results["rawPrediction"], model.predict(test, output_margin=True))
    assert engine_of(model).startswith(TREES)


@pytest.mark.parametrize(
    "options",
    [
        {"n_estimators": 300, "objective": "reg:tweedie"},
        {"max_depth": 0, "min_child_weight": 0, "reg_lambda": 0, "tree_method": "hist"},
        {"booster": "dart", "rate_drop": 0.3},
        {"booster": "gblinear"},
        {"num_parallel_tree": 3, "tree_method": "exact"},
        {"multi_strategy": "multi_output_tree"},
    ],
)
def test_xgboost_options(options):
    targets = np.column_stack([SIGNAL, THREE]) if "multi_strategy" in options else SIGNAL
    model = xgboost.XGBRegressor(**{"n_estimators": 10} | options).fit(TRAIN[NUMBERS], targets)
    assert_equals_library(model, TEST[NUMBERS])
    assert_equals_library(model, TRAIN[NUMBERS])  # Its thresholds are values from training.


@needs_categories
@pytest.mark.parametrize("one_hot", [1, 10])
def test_xgboost_with_categories(one_hot):
    model = xgboost.XGBClassifier(
        n_estimators=20, enable_categorical=True, max_cat_to_onehot=one_hot
    )
    model.fit(in_ascii(with_categories(TRAIN)), TWO)
    assert_equals_library(model, in_ascii(TEST), in_ascii(with_categories(TEST)))
    assert engine_of(model).startswith(TREES)


def in_ascii(frame):
    return frame.assign(city=frame["city"].map(ascii, na_action="ignore"))


@needs_categories
def test_categories_that_are_not_ascii_are_refused_where_xgboost_garbles_them():
    frame = pd.DataFrame(
        {"city": pd.Categorical(np.array(["Évora", "Ñu"])[TWO], ["Évora", "Ñu", "x"])}
    )
    model = xgboost.XGBClassifier(n_estimators=2, enable_categorical=True).fit(frame, TWO)
    if not xgboost.__version__.startswith(("3.1.", "3.2.")):
        assert_equals_library(model, frame)
        return
    with pytest.raises(ModelError, match="unless they are ASCII, and those of 'city' are not"):
        OnnxClassifier(model=model)


def test_xgboost_that_knows_only_codes_must_be_told_their_column():
    train, frame = (rows[["age"]].assign(plan=rows["plan"] // 10) for rows in (TRAIN, TEST))
    options = {"enable_categorical": True, "feature_types": ["q", "c"], "max_cat_to_onehot": 1}
    model = xgboost.XGBRegressor(n_estimators=5, **options).fit(train.to_numpy(), SIGNAL)
    assert_equals_library(model, frame, frame.to_numpy(), inputCols=["age", "plan"])
    model.get_booster().feature_names = ["age", "plan"]
    with pytest.raises(SchemaError, match=r"does not keep the categories of 'plan'.*inputs="):
        assert_equals_library(model, frame, frame.to_numpy())
    assert_equals_library(model, frame, frame.to_numpy(), inputs={"plan": "plan"})


def test_a_bare_booster_gives_classes_or_its_own_predict(score_alone):
    data = lightgbm.Dataset(TRAIN[NUMBERS], TWO)
    light = lightgbm.train({"objective": "binary", "verbose": -1}, data, 5)
    extreme = xgboost.train({"objective": "binary:logistic"}, xgboost.DMatrix(TRAIN[NUMBERS], TWO))
    for booster, rows in ((light, TEST[NUMBERS]), (extreme, xgboost.DMatrix(TEST[NUMBERS]))):
        expected = booster.predict(rows)
        results = score_alone(booster, columns_of(TEST), OnnxClassifier, classes=["no", "yes"])
        assert results["predictedLabel"] == np.where(expected > 0.5, "yes", "no").tolist()
        assert_close(score_alone(booster, columns_of(TEST), OnnxRegressor)["prediction"], expected)
        plain = score_alone(booster, columns_of(TEST), OnnxTransformer)
        assert list(plain) == ["label", "probabilities", "margin"]
        assert_close(np.array(plain["probabilities"])[:, 1], expected)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        (TWO, {}),
        (WORDS, {"nan_mode": "Max"}),
        (TWO * 5 + 1, {"depth": 10}),
        (THREE, {"grow_policy": "Lossguide"}),
        (TWO, {"grow_policy": "Depthwise"}),
    ],
)
def test_catboost_on_numbers(catboost, labels, options):
    model = catboost.CatBoostClassifier(**CAT, **options).fit(TRAIN[NUMBERS], labels)
    results = assert_equals_library(model, TEST[NUMBERS])
    margins = model.predict(TEST[NUMBERS], "RawFormulaVal").reshape(len(TEST), -1)
    assert_close(np.array(results["rawPrediction"])[:, -margins.shape[1] :], margins)
    assert engine_of(model).startswith(TREES)


def test_catboost_keeps_its_threshold_scale_and_bias(catboost):
    model = catboost.CatBoostClassifier(**CAT).fit(TRAIN[NUMBERS], TWO)
    model.set_scale_and_bias(1.5, [0.25])
    model.set_probability_threshold(0.7)
    assert_equals_library(model, TEST[NUMBERS])
    assert engine_of(model).startswith(TREES)


def test_catboost_s_categories_go_to_the_library_and_the_log_says_why(catboost, caplog):
    train, test = TRAIN.fillna({"city": "none"}), TEST.fillna({"city": "none"})
    model = catboost.CatBoostClassifier(**CAT, cat_features=["city", "plan"]).fit(train, WORDS)
    assert_equals_library(model, TEST, test, fillNulls={"city": "none"})
    assert "scored by catboost on the workers" in caplog.text
    assert "it has categories" in caplog.text
    results = score_without_spark(stage_for(model, errorCol="why"), columns_of(TEST))
    assert [why is not None for why in results["why"]] == TEST["city"].isna().tolist()


def test_linear_trees_go_to_the_library():
    model = lightgbm.LGBMRegressor(**LIGHT, linear_tree=True).fit(with_categories(TRAIN), SIGNAL)
    assert_equals_library(model, TEST, with_categories(TEST))
    assert "its leaves are linear models" in engine_of(model)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda f: replace(f, missing_left=~f.missing_left),
        lambda f: replace(f, thresholds=np.nextafter(f.thresholds, -np.inf)),
        lambda f: replace(f, category_ranges=f.category_ranges + 1),
        lambda f: replace(f, leaves=f.leaves * 1.00001),
    ],
)
def test_trees_that_were_read_wrongly_are_found_out(monkeypatch, caplog, spoil):
    read = from_lightgbm.from_treelite
    monkeypatch.setattr(from_lightgbm, "from_treelite", lambda *a, **k: spoil(read(*a, **k)))
    model = lightgbm.LGBMRegressor(**LIGHT).fit(with_categories(TRAIN), SIGNAL)
    assert_equals_library(model, TEST, with_categories(TEST))
    assert "The tree engine is not used: the output 'prediction' differs on" in caplog.text


def test_a_booster_that_is_not_fitted_is_refused():
    with pytest.raises(ModelError, match="fit"):
        OnnxRegressor(model=lightgbm.LGBMRegressor())


def test_a_worker_without_numba_uses_the_library(monkeypatch, caplog):
    model = lightgbm.LGBMClassifier(**LIGHT).fit(with_categories(TRAIN), TWO)
    stage = stage_for(model)
    base.release(lambda _: True)
    monkeypatch.setattr(engine, "lacks_kernel", lambda: "It has no Numba.")
    results = score_without_spark(stage, columns_of(TEST))
    assert_equals_library(model, TEST, with_categories(TEST), results)
    assert "scored by lightgbm, which is slower" in caplog.text
