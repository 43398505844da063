"""What a Python model returns becomes typed columns."""

import datetime

import numpy as np
import pandas as pd
import pytest

from sparkml_infer import (
    DataBatch,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    ParamError,
    load_model,
)
from tests.support.customers import NUMBERS, TEST, TRAIN, WORDS, assert_close, with_categories
from tests.support.tables import DOUBLE, STRING, frame_of

X = {"x": (DOUBLE, [0.25, 0.75, None])}


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows["x"] * 2,
        lambda rows: rows * 2,
        lambda rows: list(rows["x"] * 2),
        lambda rows: rows.to_numpy() * 2,
        lambda rows: rows.sort_values("x", ascending=False)["x"] * 2,
        lambda rows: (rows["x"] * 2).astype("Float64"),
        lambda rows: np.squeeze(rows.to_numpy() * 2),
    ],
)
def test_a_regressor_takes_any_container(score_alone, function):
    for params in ({}, {"batchSize": 1}):
        results = score_alone(function, X, OnnxRegressor, inputCol="x", **params)
        np.testing.assert_array_equal(results["prediction"], [0.5, 1.5, np.nan])


@pytest.mark.parametrize(
    "function", [lambda rows: rows["x"], lambda rows: np.column_stack([1 - rows["x"], rows["x"]])]
)
def test_a_function_gives_a_classifier_its_probabilities(score_alone, function):
    results = score_alone(function, X, OnnxClassifier, inputCol="x", classes=["no", "yes"])
    assert results["predictedLabel"] == ["no", "yes", None]
    assert results["probability"] == [[0.75, 0.25], [0.25, 0.75], None]


def test_an_object_that_predicts_labels(score_alone):
    class Rule:
        def predict(self, rows):
            return np.where(rows["x"] > 0.5, "high", "low")

    results = score_alone(Rule(), X, OnnxClassifier, classes=["low", "high"])
    assert results == {"prediction": [0, 1, 0], "predictedLabel": ["low", "high", "low"]}
    assert score_alone(Rule(), X) == {"prediction": ["low", "high", "low"]}
    with pytest.raises(ModelError, match="Set classes"):
        score_alone(Rule(), X, OnnxClassifier)
    with pytest.raises(ModelError, match="holds text"):
        score_alone(Rule(), X, OnnxRegressor)


def test_the_type_is_found_and_a_struct_gives_columns(spark, transport):
    def facts(rows):
        return {
            "half": rows["x"].to_numpy(np.float32) / 2,
            "band": pd.cut(rows["x"], [0, 0.5, 99], labels=["low", "high"]),
            "pair": np.column_stack([rows["x"].isna(), rows["x"] > 0.5]) * 1,
            "words": [["a", None]] * len(rows),
            "day": [datetime.date(2024, 1, 1)] * len(rows),
        }

    stage = OnnxTransformer(model=facts, inputCol="x", transport=transport)
    frame = frame_of(spark, **X)
    scored = stage.transform(frame).drop("x")
    assert scored.schema.simpleString() == (
        "struct<half:double,band:string,pair:array<bigint>,words:array<string>,day:date>"
    )
    first, _, last = scored.collect()
    assert first == (0.125, "low", [0, 0], ["a", None], datetime.date(2024, 1, 1))
    assert (last.band, last.pair) == (None, [1, 0])
    assert frame.select(stage.udf()("x").alias("all")).first()["all"] == first
    assert stage.setOutputCol("all").transform(frame).first()["all"] == first


def test_result_type_is_for_what_no_trial_shows(spark):
    prices = {"basic": ("Basic", 10), "pro": ("Pro", 25)}
    stage = OnnxTransformer(
        model=lambda rows: [prices[key] for key in rows["plan"]], inputCol="plan"
    )
    frame = frame_of(spark, plan=(STRING, ["pro", None]))
    with pytest.raises(ModelError, match="Set resultType"):
        stage.transform(frame)
    scored = stage.setResultType("title string, price int").transform(frame)
    assert scored.dtypes[1:] == [("title", "string"), ("price", "int")]
    assert scored.collect() == [("pro", "Pro", 25), (None, None, None)]


@pytest.mark.parametrize(
    ("ddl", "message"), [("int", "does not fit"), ("no type!", "Spark type such as")]
)
def test_a_result_type_that_would_lose_values_is_refused(spark, ddl, message):
    stage = OnnxTransformer(model=lambda rows: rows["x"] / 3, inputCol="x", resultType=ddl)
    with pytest.raises(ParamError, match=message):
        stage.transform(frame_of(spark, **X))


def test_a_real_result_that_does_not_fit_the_found_type_is_not_cut(score_alone):
    results = score_alone(
        lambda rows: [1 if value > 0.5 else value for value in rows["x"]],
        {"x": (DOUBLE, [0.25, 2.0])},
        errorCol="why",
    )
    assert results["prediction"] == [None, 1]
    assert "0.25" in results["why"][0]


@pytest.mark.parametrize("kind", ["booster", "pipeline"])
def test_load_model_takes_frames_named_arrays_and_matrices(kind):
    lightgbm = pytest.importorskip("lightgbm")
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    model = lightgbm.LGBMClassifier(n_estimators=5, verbose=-1)
    if kind == "pipeline":
        model = make_pipeline(FunctionTransformer(lambda rows: rows * 2), model)
    loaded = load_model(model.fit(TRAIN[NUMBERS], WORDS))
    assert [variable.name for variable in loaded.outputs] == ["label", "probabilities", "margin"]
    assert len(loaded.inputs) == len(NUMBERS)
    named = DataBatch({name: TEST[name].to_numpy() for name in reversed(NUMBERS)})
    for batch in (with_categories(TEST), named, DataBatch(TEST[NUMBERS].to_numpy()).padded(301)):
        results = loaded.run(batch)
        assert results["label"].tolist() == model.predict(TEST[NUMBERS]).tolist()
        assert_close(results["probabilities"], model.predict_proba(TEST[NUMBERS]))
    assert list(loaded.run(named, ["margin"])) == ["margin"]
