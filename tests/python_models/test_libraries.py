"""Real models of other libraries, against their own `predict`."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import types as T

from sparkml_infer import OnnxClassifier, OnnxRegressor
from tests.support.customers import (
    NUMBERS,
    SIGNAL,
    TEST,
    TRAIN,
    TWO,
    assert_close,
    assert_equals_library,
    columns_of,
)
from tests.support.tables import frame_of

pytest.importorskip("sklearn")
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "name", ["TargetEncoder", "CatBoostEncoder", "BinaryEncoder", "WOEEncoder"]
)
def test_category_encoders(name):
    encoder = getattr(pytest.importorskip("category_encoders"), name)(cols=["city", "plan"])
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=10)).fit(TRAIN, TWO)
    assert_equals_library(model, TEST)


@pytest.mark.parametrize("kind", ["classifier", "regressor"])
def test_skrub_with_dates(score_alone, kind):
    train, test = (
        frame.assign(day=pd.to_datetime("2024-01-01") + pd.to_timedelta(frame["plan"] * 3, "D"))
        for frame in (TRAIN, TEST)
    )
    model = pytest.importorskip("skrub").tabular_pipeline(kind)
    model.fit(train, TWO if kind == "classifier" else SIGNAL)
    columns = columns_of(TEST) | {"day": (T.DateType(), list(test["day"].dt.date))}
    stage = OnnxClassifier if kind == "classifier" else OnnxRegressor
    assert_equals_library(model, test, results=score_alone(model, columns, stage))


def test_statsmodels_with_a_formula(score_alone):
    formulas = pytest.importorskip("statsmodels.formula.api")
    model = formulas.logit("left ~ np.log(income) + age + C(city)", TRAIN.assign(left=TWO)).fit(
        disp=0
    )
    results = score_alone(model, columns_of(TEST), OnnxClassifier, errorCol="why")
    assert "PatsyError" in results["why"][0]
    known = TEST[10:].dropna(subset=["age", "city"])
    shares = [results["probability"][row][1] for row in known.index]
    assert_close(shares, model.predict(known))
    assert sum(row is not None for row in results["probability"]) == len(known)
    columns = columns_of(known)
    for source in (model, lambda rows: model.predict(rows)):
        results = score_alone(source, columns, OnnxRegressor, inputCols=["age", "city", "income"])
        assert_close(results["prediction"], model.predict(known))


@pytest.mark.parametrize("has_names", [True, False])
def test_statsmodels_with_a_constant(score_alone, has_names):
    api = pytest.importorskip("statsmodels.api")
    names = ["plan", "income"]
    train, test = (
        frame[names] if has_names else frame[names].to_numpy() for frame in (TRAIN, TEST)
    )
    model = api.GLM(SIGNAL, api.add_constant(train), api.families.Poisson()).fit()
    params = {} if has_names else {"inputCols": names}
    results = score_alone(model, columns_of(TEST), OnnxRegressor, **params)
    assert_close(results["prediction"], model.predict(api.add_constant(test)))


@pytest.mark.only_on("local")
def test_a_model_of_xgboost_spark_keeps_its_missing_value(spark):
    estimator = pytest.importorskip("xgboost.spark").SparkXGBClassifier
    frame = frame_of(spark, **columns_of(TRAIN[NUMBERS].fillna(0).assign(label=TWO)))
    frame = VectorAssembler(inputCols=NUMBERS, outputCol="x").transform(frame)
    model = estimator(features_col="x", missing=0.0, n_estimators=5).fit(frame)
    ours, theirs = (
        np.array([[row.prediction, *row.probability] for row in stage.transform(frame).collect()])
        for stage in (OnnxClassifier(model=model), model)
    )
    assert_close(ours, theirs)
