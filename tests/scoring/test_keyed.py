"""One model for each key, against each model's own library."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyspark.sql import functions as F
from pyspark.sql import types as T
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeRegressor

from sparkml_infer import (
    InvalidRowError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    ParamError,
    SchemaError,
)
from sparkml_infer.batching.gathering import gathered
from sparkml_infer.scoring import keyed_scorer
from tests.support.customers import NUMBERS, TEST, THREE, TRAIN, TWO, assert_close, columns_of
from tests.support.tables import DOUBLE, LONG, SHORT, STRING, frame_of, score_without_spark

lightgbm = pytest.importorskip("lightgbm")

COMPLETE = TRAIN[NUMBERS].fillna(1)
ROWS = TEST[NUMBERS].fillna(1).assign(store=np.random.default_rng(0).choice([*"aaabcd"], len(TEST)))


def booster(columns, labels=TWO):
    return lightgbm.LGBMClassifier(verbose=-1, n_estimators=5).fit(COMPLETE[columns], labels)


def expected_probabilities(models, rows=ROWS):
    expected = np.empty((len(rows), 2))
    for key, (model, columns) in models.items():
        is_own = (rows["store"] == key).to_numpy()
        expected[is_own] = model.predict_proba(rows[is_own][columns])
    return expected


def constant(value):
    return DecisionTreeRegressor().fit(pd.DataFrame({"x": [0]}), [value])


@pytest.fixture(scope="module")
def of_all_kinds():
    """{key: (model, its columns)}"""
    two = ["age", "visits"]
    return {
        "a": (booster(NUMBERS), NUMBERS),
        "b": (booster(["visits", "income"]), ["visits", "income"]),
        "c": (KNeighborsClassifier().fit(COMPLETE[two], TWO), two),
        "d": (LogisticRegression().fit(COMPLETE[two], TWO), two),
    }


def stage_of(models, **params):
    return OnnxClassifier(
        model={key: model for key, (model, _) in models.items()}, keyCol="store", **params
    )


def test_models_of_all_kinds_keep_the_rows_order(score, of_all_kinds):
    models = {key: model for key, (model, _) in of_all_kinds.items()}
    results = score(models, columns_of(ROWS), OnnxClassifier, keyCol="store", topK=1)
    expected = expected_probabilities(of_all_kinds)
    assert_close(results["probability"], expected)
    assert results["predictedLabel"] == expected.argmax(axis=1).tolist()
    assert [row[0].label for row in results["topK"]] == results["predictedLabel"]


def test_an_onnx_file_beside_an_object():
    skl2onnx = pytest.importorskip("skl2onnx")
    rows = COMPLETE[["age", "visits"]].to_numpy("float32")
    model = LogisticRegression().fit(rows, TWO)
    models = dict.fromkeys("abc", model) | {"d": skl2onnx.to_onnx(model, rows[:1])}
    stage = OnnxClassifier(model=models, keyCol="store", inputCols=["age", "visits"], device="cpu")
    results = score_without_spark(stage, columns_of(ROWS))
    assert_close(results["probability"], model.predict_proba(ROWS[["age", "visits"]].to_numpy()))


def test_keys_without_a_model():
    columns = {"store": (STRING, ["a", None, "z", "a"]), "x": (DOUBLE, [1.0] * 4)}
    stage = OnnxRegressor(model={"a": constant(5)}, keyCol="store")
    with pytest.raises(InvalidRowError, match="the key 'z', which has no model"):
        score_without_spark(stage, columns)
    results = score_without_spark(stage.setErrorCol("why"), columns)
    assert results["prediction"] == [5, None, None, 5]
    assert [reason and reason[-14:] for reason in results["why"]] == [
        *(None, " holds a null.", " has no model.", None)
    ]
    del columns["store"][1][2], columns["x"][1][2]
    assert score_without_spark(stage.setErrorCol(None), columns)["prediction"] == [5, None, 5]


@pytest.mark.parametrize(
    ("keys", "kind", "values"),
    [
        ([np.int64(1), 70_000], SHORT, [1, 2]),
        ([(1.0,), (2**53 + 1,)], LONG, [1, 2**53]),
        ([1, 2], DOUBLE, [1.0, 1.5]),
        ([1, 2], T.DecimalType(5, 1), [Decimal("1.0"), Decimal("2.5")]),
        (
            [datetime.date(2027, 1, 1), datetime.date.max],
            T.DateType(),
            [datetime.date(2027, 1, 1), datetime.date.min],
        ),
    ],
)
def test_keys_match_by_value(keys, kind, values):
    stage = OnnxRegressor(model={keys[0]: constant(5), keys[1]: constant(6)}, keyCol="k")
    columns = {"k": (kind, values), "x": (DOUBLE, [1.0, 1.0])}
    assert score_without_spark(stage.setHandleInvalid("keep"), columns)["prediction"] == [5, None]


@pytest.mark.parametrize(
    ("models", "params", "error", "message"),
    [
        (
            {"a": TWO, "b": THREE},
            {},
            ModelError,
            r"'a' and 'b' differ in their classes: \[0, 1\] and",
        ),
        ({"a": TWO, "b": TWO == 1}, {}, ModelError, "'a' and 'b' differ in their type of"),
        ({1: TWO}, {}, SchemaError, "is string, and the models have keys such as 1"),
        ({1: TWO, "b": TWO}, {}, ModelError, "must be all strings"),
        ({}, {}, ModelError, "is empty"),
        ({"a": TWO}, {"keyCol": None}, ParamError, "Set keyCol"),
        ({"a": TWO}, {"inputs": {"age": "years"}}, SchemaError, "For the key 'a': .*'years'"),
    ],
)
def test_what_does_not_fit_is_refused_on_the_driver(models, params, error, message):
    with pytest.raises(error, match=message):
        fitted = {key: booster(["age"], labels) for key, labels in models.items()}
        stage = OnnxClassifier(model=fitted, **{"keyCol": "store"} | params)
        score_without_spark(stage, columns_of(ROWS))


def test_a_worker_opens_only_what_it_meets_within_its_budget(monkeypatch):
    monkeypatch.setattr(keyed_scorer, "_kept", type(keyed_scorer._kept)())
    stage = OnnxRegressor(model={key: constant(key) for key in range(12)}, keyCol="k")
    for keys, budget, most in [([3, 4, 3], 1 << 30, 2), (list(range(12)) * 2, 250_000, 3)]:
        columns = {"k": (LONG, keys), "x": (DOUBLE, [1.0] * len(keys))}
        results = score_without_spark(stage.setLimits({"keyedBytes": budget}), columns)
        assert results["prediction"] == keys
        assert len(keyed_scorer._kept) == most


def test_gathering_joins_batches_of_one_type():
    batches = [[pa.array(values)] for values in ([1], [2], [3], [None], [4])]
    joined = [columns[0].to_pylist() for columns in gathered(batches, 2)]
    assert joined == [[1, 2], [3], [None], [4]]


def test_reasons_are_each_model_s_own(of_all_kinds):
    boosters = {key: of_all_kinds[key] for key in "ab"}
    stage = stage_of(boosters, reasonsCol="why", contributionsCol="all", handleInvalid="keep")
    together = score_without_spark(stage, columns_of(ROWS))
    for key, (model, _) in boosters.items():
        single = OnnxClassifier(model=model, reasonsCol="why", contributionsCol="all")
        alone = score_without_spark(single, columns_of(ROWS))
        for row in np.flatnonzero(ROWS["store"] == key):
            assert (together["why"][row], together["all"][row]) == (
                alone["why"][row],
                alone["all"][row],
            )


def test_every_route(spark, of_all_kinds, tmp_path):
    stage_of(of_all_kinds).save(tmp_path / "stage")
    assert len(list((tmp_path / "stage" / "model").glob("*.parquet"))) == 1
    stage = OnnxClassifier.load(tmp_path / "stage").setAllowPickle(True)
    assert stage.getModel() == stage_of(of_all_kinds).getModel()
    assert stage.getClasses() == [0, 1]
    frame = frame_of(spark, **columns_of(ROWS.assign(id=range(len(ROWS)))))
    assert "'a', 'b', 'c', 'd', from 'store'" in str(stage.describe(frame))
    rows, scores = str(tmp_path / "rows"), str(tmp_path / "scores")
    frame.write.parquet(rows)
    stage.scoreParquet(spark, rows, scores, ["id"])
    stage.register(spark, "by_store")
    stream = stage.transform(spark.readStream.schema(frame.schema).parquet(rows))
    writer = stream.writeStream.format("memory").queryName("by_store_stream")
    writer.trigger(availableNow=True).start().awaitTermination()
    for scored in [
        spark.read.parquet(scores),
        spark.table("by_store_stream"),
        stage.transformParquet(spark, rows),
        frame.select("id", stage.udf()(*NUMBERS, "store").probability.alias("probability")),
        frame.select("id", F.expr("by_store(struct(*)).probability").alias("probability")),
    ]:
        ordered = sorted(scored.select("id", "probability").collect(), key=lambda row: row.id)
        assert_close(
            [list(row.probability) for row in ordered], expected_probabilities(of_all_kinds)
        )
    assert (
        "Exchange" not in spark.sql("EXPLAIN TABLE {rows}", rows=stage.transform(frame)).first()[0]
    )
    report = stage.profile(frame.replace("d", "z"))
    assert (report.rows_scored, report.rows_invalid) == tuple((ROWS["store"] == "d").value_counts())
