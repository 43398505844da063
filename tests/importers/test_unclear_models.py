"""Boosters whose files leave something open give their library's answer, or are refused."""

import json

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import ModelError, OnnxRegressor, SchemaError
from tests.support.customers import assert_close, assert_equals_library, columns_of

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")

RANDOM = np.random.default_rng(0)
COUNT, GRADE, FLAG = (
    RANDOM.integers(0, 5, 400),
    RANDOM.integers(1, 5, 400),
    RANDOM.integers(0, 2, 400),
)
TARGET = COUNT + (GRADE % 2) * 3.0 + FLAG
LEVELS = [1, 2, 3, 4, 5]


def fitted(frame, **options):
    model = lightgbm.LGBMRegressor(n_estimators=5, min_data_per_group=1, verbose=-1)
    return model.fit(frame, TARGET, **options)


@pytest.mark.parametrize(
    ("is_ordered", "levels", "options"),
    [
        (True, LEVELS, {}),
        (False, LEVELS, {"categorical_feature": ["count"]}),
        (True, LEVELS, {"categorical_feature": ["count"]}),
    ],
)
@pytest.mark.parametrize("order", [["grade", "count"], ["count", "grade"]])
def test_levels_of_numbers_that_fit_two_features(is_ordered, levels, options, order):
    frame = pd.DataFrame({"grade": pd.Categorical(GRADE, levels, is_ordered), "count": COUNT})
    with pytest.raises(ModelError, match=f"could be {order[0]!r}, {order[1]!r}"):
        OnnxRegressor(model=fitted(frame[order], **options))


def test_unordered_levels_beside_a_flag():
    frame = pd.DataFrame({"flag": FLAG, "grade": GRADE * 10})
    prepared = frame.astype({"grade": "category"})
    assert_equals_library(fitted(prepared), frame, prepared)


def test_strings_that_the_columns_place_otherwise(score_alone):
    frame = pd.DataFrame({"grade": np.array(list("xabcd"), object)[GRADE], "count": COUNT})
    model = fitted(frame.assign(grade=pd.Categorical(frame.grade, list("abcde"), True)))
    with pytest.raises(SchemaError, match="suggest 'count', but the strings are in 'grade'"):
        score_alone(model, columns_of(frame), OnnxRegressor)


def test_column_that_lightgbm_would_have_renamed(score_alone):
    frame = pd.DataFrame({"a b": COUNT, "a_b": GRADE})
    model = fitted(frame[["a b"]])
    with pytest.raises(SchemaError, match="fits the columns 'a_b', 'a b'"):
        score_alone(model, columns_of(frame), OnnxRegressor)
    assert_equals_library(model, frame, frame[["a b"]], inputs={"a_b": "a b"})


def test_file_of_a_newer_xgboost_is_refused_only_if_something_would_be_lost(score_alone):
    frame = pd.DataFrame({"count": COUNT})
    model = xgboost.XGBRegressor(n_estimators=2).fit(frame, TARGET)
    saved = json.loads(model.get_booster().save_raw("json")) | {"version": [9, 4, 1]}
    results = score_alone(json.dumps(saved).encode(), columns_of(frame), OnnxRegressor)
    assert_close(results["prediction"], model.predict(frame))
    # Release 3.4 added the weights of dart in this way, and earlier ones pass over them.
    saved["learner"]["gradient_booster"]["model"]["new_weights"] = [0.5, 1.0]
    with pytest.raises(ModelError, match=rf"9\.4\.1.*{xgboost.__version__}.*'new_weights'"):
        OnnxRegressor(model=json.dumps(saved).encode())


def test_boolean_category_of_catboost(score_alone):
    options = {"iterations": 5, "verbose": 0, "allow_writing_files": False}
    frame = pd.DataFrame({"count": COUNT, "flag": FLAG > 0})
    model = pytest.importorskip("catboost").CatBoostRegressor(cat_features=["flag"], **options)
    results = score_alone(model.fit(frame, FLAG + COUNT / 9), columns_of(frame), OnnxRegressor)
    assert_close(results["prediction"], model.predict(frame))


def test_plain_catboost_from_mlflow_applies_no_link(score_alone, tmp_path):
    catboost, mlflow = pytest.importorskip("catboost"), pytest.importorskip("mlflow")
    options = {"iterations": 5, "verbose": 0, "allow_writing_files": False}
    frame = pd.DataFrame({"count": COUNT})
    model = catboost.CatBoost({"loss_function": "Poisson", **options}).fit(frame, TARGET)
    mlflow.catboost.save_model(model, tmp_path / "model", pip_requirements=[])
    results = score_alone(tmp_path / "model", columns_of(frame), OnnxRegressor)
    assert_close(results["prediction"], model.predict(frame))
