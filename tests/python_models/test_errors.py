"""Which errors of a Python model are a row's fault, and which fail the job."""

import importlib
import os
import sys
import threading
from dataclasses import replace

import numpy as np
import pytest

from sparkml_infer import (
    DeviceError,
    InvalidRowError,
    ModelError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
)
from sparkml_infer.engines.base import release
from tests.support.customers import NUMBERS, SIGNAL, TEST, TRAIN, assert_close, columns_of
from tests.support.tables import DOUBLE, STRING, collect, frame_of, score_without_spark

pytest.importorskip("sklearn")
from sklearn.ensemble import RandomForestRegressor
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

X = {"x": (DOUBLE, [1.0, -1.0, 4.0])}


def failing_on_negatives(error):
    def root(rows):
        if (rows["x"] < 0).any():
            raise error
        return rows["x"] ** 0.5

    return root


def test_a_row_at_which_the_model_raises_is_invalid(score):
    model = failing_on_negatives(ValueError("-1 is negative"))
    with pytest.raises(InvalidRowError, match="raised ValueError: -1 is negative"):
        score(model, X, OnnxRegressor)
    assert score(model, X, OnnxRegressor, handleInvalid="keep")["prediction"] == [1, None, 2]


@pytest.mark.parametrize(
    ("error", "raised", "message"),
    [
        (ModuleNotFoundError("No module named 'geo'", name="geo"), ModelError, "Install geo"),
        (RuntimeError("CUDA error: device-side assert"), DeviceError, "device failed"),
        (MemoryError(), DeviceError, "out of memory"),
    ],
)
def test_an_error_about_an_import_or_the_device_fails_the_job(score_alone, error, raised, message):
    with pytest.raises(raised, match=message):
        score_alone(failing_on_negatives(error), X, OnnxRegressor, handleInvalid="keep")


def test_an_error_that_good_rows_get_too_fails_the_job(tmp_path):
    rate = tmp_path / "rate"
    rate.write_text("2")
    stage = OnnxRegressor(model=lambda rows: rows["x"] * int(rate.read_text()), errorCol="why")
    with pytest.raises(ModelError, match=r"no row is at fault.*FileNotFoundError"):
        score_without_spark(stage, X, wrap=lambda spec: rate.unlink() or spec)


@pytest.mark.parametrize("has_good_rows", [True, False])
def test_many_nulls_take_few_calls(tmp_path, has_good_rows):
    calls = tmp_path / "calls"

    def total(rows):
        with calls.open("a") as file:
            file.write(".")
        if rows[["a", "b"]].isna().any(axis=None):
            raise ValueError("Input contains NaN")
        return rows["a"] + rows["b"] + rows["c"].fillna(0)

    values = np.random.default_rng(0).choice([1.0, 2.0, None], (3, 5000))
    columns = {name: (DOUBLE, list(line)) for name, line in zip("abc", values, strict=True)}
    stage = OnnxRegressor(model=total, inputCols=list("abc"), errorCol="why", handleInvalid="error")
    results = score_without_spark(
        stage, columns, wrap=lambda spec: spec if has_good_rows else replace(spec, good_rows=None)
    )
    assert results["prediction"] == [a and b and a + b + (c or 0) for a, b, c in values.T]
    assert set(results["why"]) == {None, "Column 'a' holds a null.", "Column 'b' holds a null."}
    assert len(calls.read_text()) < 300


def test_a_null_that_the_model_takes_in_some_rows_is_scored_there(score_alone):
    def fee(rows):
        return [0 if plan == "free" else int(price) for plan, price in rows.to_numpy()]

    plans = ["paid"] * 10 + ["free"] * 90
    columns = {"plan": (STRING, plans), "price": (DOUBLE, [None] * 100)}
    results = score_alone(fee, columns, OnnxRegressor, inputCols=list(columns))
    assert results["prediction"] == [None] * 10 + [0] * 90


def test_an_estimator_that_takes_no_nan_gives_null_results(score_alone):
    model = KNeighborsRegressor().fit(TRAIN[NUMBERS].fillna(0), SIGNAL)
    results = np.array(score_alone(model, columns_of(TEST), OnnxRegressor)["prediction"])
    is_whole = TEST[NUMBERS].notna().all(axis=1).to_numpy()
    assert set(results[~is_whole]) == {None}
    assert_close(results[is_whole], model.predict(TEST[NUMBERS][is_whole]))


def test_what_is_no_fitted_model_is_refused(score_alone):
    lock = threading.Lock()
    for model, message in [
        (make_pipeline(StandardScaler(), KNeighborsRegressor()), "not fitted yet"),
        (StandardScaler(), "not fitted yet"),
        (KNeighborsRegressor, "is a class"),
        (TRAIN, "not a DataFrame"),
        (lambda rows: lock, "cannot be pickled"),
        (lambda rows: 1.0, "must return a result for each row"),
    ]:
        with pytest.raises(ModelError, match=message):
            score_alone(model, X, OnnxRegressor, inputCol="x")


def test_a_spark_ml_model_is_sent_to_its_own_transform():
    from pyspark.ml import PipelineModel

    with pytest.raises(ModelError, match="Call its own `transform`"):
        OnnxClassifier(model=PipelineModel([]))


def test_a_worker_with_another_scikit_learn_is_refused():
    def of_older_driver(spec):
        return replace(spec, stored=replace(spec.stored, versions=(("sklearn", "0.1"),)))

    stage = OnnxRegressor(model=KNeighborsRegressor(1).fit([[1]], [1]), inputCol="x")
    with pytest.raises(ModelError, match=r"has scikit-learn \S+, but the driver has 0\.1"):
        score_without_spark(stage, X, wrap=of_older_driver)


def test_a_module_that_the_workers_lack_is_named(spark, tmp_path, monkeypatch):
    (tmp_path / "only_on_the_driver.py").write_text("def double(rows):\n    return rows['x'] * 2\n")
    monkeypatch.syspath_prepend(tmp_path)
    stage = OnnxRegressor(model=importlib.import_module("only_on_the_driver").double, errorCol="e")
    with pytest.raises(ModelError, match=r"No module named 'only_on_the_driver'.*addPyFile"):
        collect(stage.transform(frame_of(spark, **X)))
    del sys.modules["only_on_the_driver"]


def test_a_worker_loads_the_model_once_and_keeps_to_its_cpus(spark):
    class Reporter:
        def __init__(self):
            self.forest = RandomForestRegressor(n_jobs=-1)

        def __setstate__(self, state):
            vars(self).update(state, loaded=os.urandom(4).hex())

        def predict(self, rows):
            from threadpoolctl import threadpool_info

            threads = max(pool["num_threads"] for pool in threadpool_info())
            return [f"{self.forest.n_jobs} {threads} {os.getpid()} {self.loaded}"] * len(rows)

    scored = OnnxTransformer(model=Reporter(), inputCol="id").transform(spark.range(0, 12, 1, 12))
    reports = [row.prediction.split() for row in scored.collect()]
    assert {tuple(report[:2]) for report in reports} == {("1", "1")}
    assert len({report[3] for report in reports}) == len({report[2] for report in reports})


def test_the_user_s_objects_stay_as_they_were(score_alone):
    class Scale:
        def predict(self, rows):
            return rows["x"] * 2

    forest = RandomForestRegressor(2, n_jobs=-1).fit([[1], [2]], [1, 2])
    model = Scale()
    model.forest = forest
    method, attributes = Scale.predict, dict(vars(forest))
    release(lambda engine: True)
    assert score_alone(model, X, OnnxRegressor)["prediction"] == [2, -2, 8]
    assert Scale.predict is method
    assert vars(forest) == attributes
