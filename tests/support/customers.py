"""A table with the columns that exports get wrong, and comparing a stage with a library on it."""

import numpy as np
import pandas as pd

from sparkml_infer import OnnxClassifier, OnnxRegressor
from tests.support.tables import (
    BOOL,
    DOUBLE,
    FLOAT,
    LONG,
    SHORT,
    STRING,
    plan_of,
    schema_of,
    score_without_spark,
)

CITIES = ["Aarhus", "Évora", "Lyon", "Oslo", "Porto", "Riga", "東京"]
NUMBERS = ["age", "seen at", "income", "visits"]
CATEGORIES = ["city", "plan"]


def customers(count, seed, missing=0.1):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": random.normal(40, 12, count).round(1),
            "city": pd.Series(random.choice(CITIES, count), dtype=object),
            "seen at": 1.7e9 + random.integers(0, 3000, count),
            "plan": random.choice([10, 20, 35, 50], count),
            "income": random.lognormal(10, 1, count),
            "visits": random.poisson(1, count).astype(float),
        }
    )
    for name in ("age", "city", "visits"):
        frame.loc[random.random(count) < missing, name] = np.nan
    return frame


TRAIN, TEST = customers(600, seed=0), customers(300, seed=1)
TEST.loc[:9, "city"], TEST.loc[5:14, "plan"] = "Atlantis", 99
SIGNAL = (
    TRAIN["age"].fillna(70) / 12
    + TRAIN["city"].isin(["Évora", "Oslo", "東京"]) * 2
    + np.sin(TRAIN["seen at"] / 100)
    + TRAIN["plan"].isin([10, 35]) * 1.5
    + np.log(TRAIN["income"]) / 2
    + (TRAIN["visits"] == 0)
).to_numpy(float)
TWO, THREE = ((SIGNAL.argsort().argsort() * count // len(SIGNAL)) for count in (2, 3))
WORDS = np.array(["stays", "leaves", "pauses"])[THREE]


def with_categories(frame, **options):
    """As a user prepares rows for a booster: with the categories of training."""
    known = {name: sorted(TRAIN[name].dropna().unique()) for name in CATEGORIES}
    return frame.assign(
        **{
            name: pd.Categorical(frame[name].where(frame[name].isin(own)), own, **options)
            for name, own in known.items()
        }
    )


def columns_of(frame):
    """{name: (Spark type, values)}, in reverse order and with nulls where values are missing."""
    kinds = {"float64": DOUBLE, "float32": FLOAT, "int64": LONG, "int16": SHORT, "bool": BOOL}
    return {
        name: (
            kinds.get(str(frame[name].dtype), STRING),
            [None if pd.isna(value) else value for value in frame[name].tolist()],
        )
        for name in reversed(frame.columns)
    }


def assert_close(got, expected):
    expected = np.asarray(expected, float)
    got = np.asarray(got, float).reshape(expected.shape)
    assert (abs(got - expected) <= 1e-6 * np.maximum(abs(expected), 1)).all()


def stage_for(model, **params):
    return (OnnxClassifier if hasattr(model, "classes_") else OnnxRegressor)(model=model, **params)


def assert_equals_library(model, frame, prepared=None, results=None, reference=None, **params):
    """`prepared` is `frame` as the library takes it. Gives the stage's results."""
    rows = frame if prepared is None else prepared
    source, model = model, model if reference is None else reference
    kind = OnnxClassifier if hasattr(model, "classes_") else OnnxRegressor
    results = results or score_without_spark(kind(model=source, **params), columns_of(frame))
    if "predictedLabel" not in results:
        assert_close(results["prediction"], model.predict(rows))
        return results
    assert results["predictedLabel"] == np.ravel(model.predict(rows)).tolist()
    if hasattr(model, "predict_proba"):
        assert_close(results["probability"], model.predict_proba(rows))
    return results


def engine_of(model):
    """What `describe()` says scores it."""
    text = str(stage_for(model).describe())
    return text.partition("Engine:")[2].partition("\n")[0].strip()


def route_of(stage, columns):
    """What scores these columns: our "copy", the library with our "trees", or the "library"."""
    engine = plan_of(stage, schema_of(columns)).engine
    if not hasattr(engine, "stored"):
        return "copy"
    return "trees" if engine.stored.trees else "library"
