"""A pipeline with a step of the user's own, through every route."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from pyspark.sql import functions as F

from sparkml_infer import OnnxClassifier
from sparkml_infer.cli.main import main
from sparkml_infer.pyspark_internals import cloudpickle
from tests.support.customers import (
    CATEGORIES,
    NUMBERS,
    TEST,
    TRAIN,
    WORDS,
    assert_equals_library,
    columns_of,
)
from tests.support.sessions import restoring_settings
from tests.support.tables import frame_of, score_with_spark

lightgbm = pytest.importorskip("lightgbm")
from sklearn import preprocessing as pre  # noqa: E402
from sklearn.compose import make_column_transformer  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore")


def fitted(*first):
    encoder = pre.OneHotEncoder(handle_unknown="ignore")
    steps = make_column_transformer((encoder, CATEGORIES), (pre.StandardScaler(), NUMBERS))
    last = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1)
    return make_pipeline(*first, steps, last).fit(TRAIN, WORDS)


MODEL = fitted(pre.FunctionTransformer(lambda rows: rows.assign(plan=rows["plan"].astype(str))))


@pytest.fixture
def frame(spark):
    return frame_of(spark, **columns_of(TEST.assign(id=range(len(TEST)))))


def assert_is_the_library_s(scored, model=MODEL, expected=TEST):
    rows = scored.orderBy(F.col("id").cast("int")).collect()
    results = {name: [row[name] for row in rows] for name in ("predictedLabel", "probability")}
    results["probability"] = list(map(list, results["probability"]))
    assert_equals_library(model, expected, results=results)


def test_every_transport(spark, transport):
    stage = OnnxClassifier(model=MODEL, transport=transport)
    assert_equals_library(MODEL, TEST, results=score_with_spark(spark, stage, columns_of(TEST)))


def test_functions(spark, frame):
    stage = OnnxClassifier(model=MODEL)
    by_name = frame.select("id", stage.udf()(*reversed(TEST.columns)).alias("r"))
    assert_is_the_library_s(by_name.select("id", "r.*"))
    with restoring_settings(spark):
        stage.register(spark, "own_step")
        arguments = ", ".join(f"`{name}`" for name in TEST)
        assert_is_the_library_s(
            frame.selectExpr("id", f"own_step({arguments}) AS r").select("id", "r.*")
        )


@pytest.mark.parametrize("kind", ["double", "float"])
def test_a_function_takes_our_copy_only_for_the_types_that_it_is_proved_for(frame, kind):
    model = fitted()
    arguments = [frame[name].cast(kind) if name in NUMBERS else frame[name] for name in TEST]
    scored = frame.select("id", OnnxClassifier(model=model).udf()(*arguments).alias("r"))
    dtype = np.float32 if kind == "float" else np.float64
    assert_is_the_library_s(
        scored.select("id", "r.*"), model, TEST.astype(dict.fromkeys(NUMBERS, dtype))
    )


def test_parquet_and_a_stream(spark, frame, tmp_path):
    stage, path = OnnxClassifier(model=MODEL), str(tmp_path / "rows")
    frame.write.parquet(path)
    assert_is_the_library_s(stage.transformParquet(spark, path, keepCols=["id"]))
    assert stage.scoreParquet(spark, path, tmp_path / "scored").rows_scored == len(TEST)
    assert_is_the_library_s(spark.read.parquet(str(tmp_path / "scored")))
    stream = stage.transform(spark.readStream.schema(frame.schema).parquet(path)).writeStream
    stream = stream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "c"))
    assert stream.start(str(tmp_path / "out")).awaitTermination(300)
    assert_is_the_library_s(spark.read.parquet(str(tmp_path / "out")))


def test_profile_and_verify(frame):
    stage = OnnxClassifier(model=MODEL)
    report = stage.profile(frame, bins=5)
    assert report.rows_scored == len(TEST)
    assert {"age", "probability[0]"} <= set(report.histograms)
    assert stage.verify(frame, MODEL).ok
    assert not stage.verify(
        frame, fitted(pre.FunctionTransformer(lambda rows: rows.assign(age=0.0)))
    ).ok


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_the_commands(spark, tmp_path, monkeypatch, name):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    model = tmp_path / "model.pkl"
    model.write_bytes(cloudpickle.dumps(MODEL))
    rows = TEST.assign(id=range(len(TEST)))
    if name.endswith("csv"):
        rows.to_csv(tmp_path / name, index=False)
    else:
        rows.to_json(tmp_path / name, orient="records", lines=True)
    shown = CliRunner().invoke(main, ["inspect", "--allow-pickle", str(model)]).output
    assert "Python on the workers" in shown
    flags = [f"--model={model}", f"--input={tmp_path / name}", f"--output={tmp_path / 'out'}"]
    with restoring_settings(spark):
        assert "allow" in CliRunner().invoke(main, ["score", "--task=classify", *flags]).output
        result = CliRunner().invoke(main, ["score", "--task=classify", "--allow-pickle", *flags])
    assert f"Rows scored: {len(TEST)}\n" in result.output
    assert_is_the_library_s(spark.read.parquet(str(tmp_path / "out")))


def test_a_function_reads_a_csv_file_as_pandas_would(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    (tmp_path / "rows.csv").write_text("flag,count,share,word\ntrue,1,0.5,a\nFalse,2,2,b\n")

    def shown(rows):
        return [" ".join(map(str, row)) for row in rows.itertuples(index=False)]

    (tmp_path / "f.pkl").write_bytes(cloudpickle.dumps(shown))
    places = {"model": "f.pkl", "input": "rows.csv", "output": "out"}
    flags = [f"--{flag}={tmp_path / name}" for flag, name in places.items()]
    with restoring_settings(spark):
        CliRunner().invoke(
            main, ["score", "--allow-pickle", "--input-cols=flag,count,share,word", *flags]
        )
    results = [row.prediction for row in spark.read.parquet(str(tmp_path / "out")).collect()]
    assert results == shown(pd.read_csv(tmp_path / "rows.csv"))
