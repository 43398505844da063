"""A Python model gets the frame that it would get from pandas."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql import types as T

from sparkml_infer import OnnxClassifier, OnnxRegressor, OnnxTransformer, SchemaError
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
from tests.support.sessions import restoring_settings
from tests.support.tables import BOOL, DOUBLE, FLOAT, INT, LONG, STRING, VECTOR, array

pytest.importorskip("sklearn")
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction import DictVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

DAY = datetime.date(2024, 2, 29)


def own_step(transform):
    """A step as a notebook defines it, which shows nothing about its columns."""

    class Step(TransformerMixin, BaseEstimator):
        def fit(self, rows, targets=None):
            return self

        def transform(self, rows):
            return transform(rows)

    return Step()


def test_names_order_and_types(score):
    columns = {
        "flag": (BOOL, [True, False]),
        "small": (FLOAT, [0.5, None]),
        "whole": (INT, [1, 2]),
        "gaps": (LONG, [None, 2]),
        "price": (T.DecimalType(9, 2), [Decimal("0.10"), None]),
        "day": (T.DateType(), [DAY, None]),
        "a.text": (STRING, [None, "b"]),
        "list": (array(FLOAT), [[1.0, 2.0], [3.0]]),
        "vector": (VECTOR, [Vectors.sparse(2, [1], [5.0]), Vectors.dense([1, 2])]),
    }

    def shown(rows):
        kinds = " ".join(f"{name}:{rows[name].dtype.kind}" for name in rows)
        cells = rows.drop(columns=["flag", "whole", "list", "vector"]).astype(object).to_numpy()
        arrays = zip(rows["list"], rows["vector"], strict=True)
        return pd.DataFrame(
            {
                "kinds": kinds,
                "cells": [" ".join(map(str, row)) for row in cells],
                "arrays": [
                    f"{first.dtype}{first.tolist()}{second.tolist()}" for first, second in arrays
                ],
            }
        )

    results = score(shown, columns, inputCols=list(columns)[::-1])
    kinds = "vector:O list:O a.text:O day:M price:f gaps:f whole:i small:f flag:b"
    assert results == {
        "kinds": [kinds] * 2,
        "cells": ["nan 2024-02-29 00:00:00 0.1 nan 0.5", "b NaT nan 2.0 nan"],
        "arrays": ["float32[1.0, 2.0][0.0, 5.0]", "float32[3.0][1.0, 2.0]"],
    }


def test_timestamps_read_as_in_the_session_s_zone(spark, transport):
    """The first two have the same local time, since the clocks go back between them."""
    times = "('2024-10-27 00:30:00Z'), ('2024-10-27 01:30:00Z'), ('2024-12-01 12:00:00Z'), (NULL)"
    stage = OnnxTransformer(
        model=lambda rows: pd.DataFrame({"hour": rows["at"].dt.hour * 1.0, "again": rows["at"]}),
        inputCol="at",
        transport=transport,
    )
    with restoring_settings(spark):
        spark.conf.set("spark.sql.session.timeZone", "Europe/Berlin")
        frame = spark.sql(f"SELECT timestamp(col1) AS at FROM VALUES {times}")
        rows = stage.transform(frame).selectExpr("hour", "string(again) AS again").collect()
    assert [row.hour for row in rows[:3]] == [2, 2, 13]
    assert [row.again for row in rows[2:]] == ["2024-12-01 13:00:00", None]


def test_dates_are_objects_for_a_model_that_needs_them(score_alone):
    start = datetime.date(2024, 2, 1)
    results = score_alone(
        lambda rows: [(day - start).days for day in rows["day"]],
        {"day": (T.DateType(), [DAY, None])},
        OnnxRegressor,
    )
    assert results == {"prediction": [28, None]}


@pytest.mark.parametrize("engine", ["auto", "library"])
@pytest.mark.parametrize("missing", [None, np.nan])
def test_nulls_come_as_the_model_was_fitted_on_them(missing, engine):
    """An imputer that looks for NaN passes None on to the encoder."""
    train, test = (
        frame.assign(
            city=pd.Series([missing if pd.isna(c) else c for c in frame.city], dtype=object)
        )
        for frame in (TRAIN, TEST)
    )
    steps = make_pipeline(
        SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")
    )
    model = make_pipeline(make_column_transformer((steps, ["city"])), LogisticRegression())
    model.fit(train, TRAIN["city"].isna())
    assert_equals_library(model, TEST, test, engine=engine)


def test_a_model_without_names_gets_a_matrix(score_alone):
    rows = TEST[NUMBERS].fillna(1).to_numpy()
    model = KNeighborsRegressor().fit(TRAIN[NUMBERS].fillna(1).to_numpy(), SIGNAL)
    ways = [
        (columns_of(TEST), {"inputCols": NUMBERS, "fillNulls": 1}),
        ({"features": (VECTOR, list(map(Vectors.dense, rows)))}, {}),
        (
            {"a": (DOUBLE, rows[:, 0].tolist()), "b": (array(DOUBLE), rows[:, 1:].tolist())},
            {"inputCols": ["a", "b"]},
        ),
    ]
    for columns, params in ways:
        assert_close(
            score_alone(model, columns, OnnxRegressor, **params)["prediction"], model.predict(rows)
        )
    with pytest.raises(SchemaError, match="takes 4 a row"):
        score_alone(model, columns_of(TEST), OnnxRegressor, inputCols=NUMBERS[:3])
    arrays = {"features": (array(DOUBLE), [None, [1.0], rows[0].tolist()])}
    results = score_alone(model, arrays, OnnxRegressor, errorCol="why")
    assert results["prediction"] == [None, None, model.predict(rows)[0]]
    assert "holds a null" in results["why"][0]
    assert "takes 4 values a row, not 1" in results["why"][1]


def test_a_step_for_texts_gets_a_series_and_one_for_dicts_records(score_alone):
    lengths = own_step(lambda texts: [[len(text.lower())] for text in texts])
    model = make_pipeline(lengths, LogisticRegression()).fit(["a", "abcdef"], [0, 1])
    results = score_alone(model, {"t": (STRING, ["", "long text"])}, OnnxClassifier, inputCol="t")
    assert results["predictedLabel"] == [0, 1]
    records = TRAIN[["city", "income"]].fillna("").to_dict("records")
    model = make_pipeline(DictVectorizer(sparse=False), KNeighborsRegressor()).fit(records, SIGNAL)
    columns = columns_of(pd.DataFrame(records))
    results = score_alone(model, columns, OnnxRegressor, inputCols=list(columns))
    assert_close(results["prediction"], model.predict(records))


def test_the_columns_of_a_first_step_of_the_user_s_own_are_found():
    def with_ratio(rows):
        rows["ratio"] = rows.pop("income") / rows["plan"]  # It changes its frame in place.
        return rows

    model = make_pipeline(own_step(with_ratio), SimpleImputer(), KNeighborsRegressor())
    names = ["visits", "income", "plan", "age"]
    model.fit(TRAIN[names].copy(), SIGNAL)
    assert_equals_library(model, TEST, TEST[names].copy())


@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.sum(axis=1),
        lambda rows: rows["age"] + rows.filter(like="i").shape[1],
        lambda rows: rows.assign(total=rows["age"] + rows["plan"]).to_numpy()[:, 0],
    ],
)
def test_columns_that_would_be_a_guess_are_asked_for(score_alone, function):
    with pytest.raises(SchemaError, match=r"does not show which columns.*Set inputCols"):
        score_alone(function, columns_of(TEST.drop(columns="city")), OnnxRegressor)


def test_inputs_renames_columns_for_a_function(score_alone):
    columns = {"years": (LONG, [3, None]), "town": (STRING, [None, "ab"])}
    results = score_alone(
        lambda rows: rows["age"] * rows["city"].str.len(),
        columns,
        OnnxRegressor,
        inputs={"age": "years", "city": "town"},
        fillNulls={"age": 5, "town": "x"},
    )
    assert results == {"prediction": [3, 10]}


def test_a_column_of_another_type_than_in_training_is_refused(score_alone):
    encoder = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["city", "plan"]))
    model = make_pipeline(encoder, KNeighborsRegressor()).fit(TRAIN, TWO)
    with pytest.raises(SchemaError, match="'plan' was fitted on numbers"):
        score_alone(model, {"city": (STRING, ["Oslo"]), "plan": (STRING, ["10"])}, OnnxRegressor)
