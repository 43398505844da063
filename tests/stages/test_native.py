"""A model from its own library, through Spark: every route, saving, streams and the commands."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from pyspark.ml import Pipeline, PipelineModel
from pyspark.ml.evaluation import BinaryClassificationEvaluator
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import functions as F

from sparkml_infer import OnnxClassifier, OnnxRegressor, SchemaError
from sparkml_infer.cli.main import main
from tests.support.customers import (
    NUMBERS,
    TEST,
    TRAIN,
    TWO,
    WORDS,
    assert_close,
    assert_equals_library,
    columns_of,
    with_categories,
)
from tests.support.sessions import restoring_settings
from tests.support.tables import frame_of, score_with_spark

lightgbm = pytest.importorskip("lightgbm")

MODEL = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(with_categories(TRAIN), WORDS)
ROWS = with_categories(TEST)


@pytest.fixture
def frame(spark):
    return frame_of(spark, **columns_of(TEST.assign(id=range(len(TEST)))))


def assert_is_the_library_s(scored):
    rows = scored.orderBy(F.col("id").cast("int")).collect()
    results = {name: [row[name] for row in rows] for name in ("predictedLabel", "probability")}
    results["probability"] = [list(each) for each in results["probability"]]
    assert_equals_library(MODEL, TEST, ROWS, results)


def test_every_transport_with_contributions(spark, transport):
    stage = OnnxClassifier(model=MODEL, transport=transport, contributionsCol="why", errorCol="e")
    results = score_with_spark(spark, stage, columns_of(TEST))
    assert_equals_library(MODEL, TEST, ROWS, results)
    values = [
        [[each[name] for name in (*MODEL.feature_name_, "(bias)")] for each in row]
        for row in results["why"]
    ]
    assert_close(values, MODEL.predict(ROWS, pred_contrib=True))


def test_a_row_without_a_result_has_no_contributions(spark, transport):
    model = lightgbm.LGBMClassifier(n_estimators=2, verbose=-1).fit(TRAIN[NUMBERS], WORDS)
    stage = OnnxClassifier(model=model, inputCol="x", contributionsCol="why", errorCol="e")
    frame = spark.createDataFrame([([1.0],), ([1.0] * 4,)], "x array<double>").coalesce(1)
    short, whole = stage.setTransport(transport).transform(frame).collect()
    assert (short.why, len(whole.why)) == (None, 3)


def test_parquet_and_a_stream(spark, frame, tmp_path):
    stage, path = OnnxClassifier(model=MODEL), str(tmp_path / "rows")
    frame.write.parquet(path)
    assert_is_the_library_s(stage.transformParquet(spark, path, keepCols=["id"]))
    stream = stage.transform(spark.readStream.schema(frame.schema).parquet(path)).writeStream
    stream = stream.trigger(availableNow=True).option("checkpointLocation", str(tmp_path / "c"))
    assert stream.start(str(tmp_path / "out")).awaitTermination(300)
    assert_is_the_library_s(spark.read.parquet(str(tmp_path / "out")))


def metadata_of(folder):
    (file,) = folder.glob("metadata/part-*")
    return json.loads(file.read_text())


def test_a_saved_pipeline_holds_the_model_and_no_pickle(frame, tmp_path):
    MODEL.booster_.save_model(tmp_path / "model.txt")
    stage = OnnxClassifier(model=tmp_path / "model.txt", classes=MODEL.classes_)
    (tmp_path / "model.txt").unlink()
    Pipeline(stages=[stage]).fit(frame).save(str(tmp_path / "saved"))
    assert_is_the_library_s(PipelineModel.load(str(tmp_path / "saved")).transform(frame))
    (folder,) = tmp_path.glob("saved/stages/*")
    saved = metadata_of(folder)
    assert saved["formatVersion"] == 3
    assert sorted(name.partition(".")[2] for name in saved["model"]["files"]) == [
        "json",
        "lightgbm",
        "npy",
        "npz",
    ]


def test_an_assembled_vector_and_spark_s_evaluator(frame):
    from sklearn.metrics import roc_auc_score

    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(TRAIN[NUMBERS], TWO)
    stage, labelled = (
        OnnxClassifier(model=model, inputCol="x"),
        frame.withColumn("label", frame.id % 2),
    )

    def assembled(names):
        return VectorAssembler(inputCols=names, outputCol="x", handleInvalid="keep").transform(
            labelled
        )

    area = BinaryClassificationEvaluator(numBins=0).evaluate(stage.transform(assembled(NUMBERS)))
    shares = model.predict_proba(TEST[NUMBERS])[:, 1]
    assert area == pytest.approx(roc_auc_score(np.arange(len(TEST)) % 2, shares))
    with pytest.raises(SchemaError, match="Use the model's order"):
        stage.transform(assembled(NUMBERS[::-1]))


def test_describe_and_profile(frame):
    stage = OnnxClassifier(model=MODEL, contributionsCol="why")
    lines = [" ".join(line.split()) for line in str(stage.describe(frame)).splitlines()]
    assert "input city 7 categories, or missing string city" in lines
    assert "input seen_at number, or missing double seen at" in lines
    assert "output contributions double[N,3,7] array<map<string,double>> why" in lines
    report = stage.profile(frame, bins=5)
    assert report.rows_scored == len(TEST)
    assert {"age", "probability[0]", "why"} <= set(report.histograms)


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
def test_the_commands(spark, tmp_path, monkeypatch, name):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    model, rows = tmp_path / "model.txt", TEST.assign(id=range(len(TEST)))
    MODEL.booster_.save_model(model)
    if name.endswith("csv"):
        rows.to_csv(tmp_path / name, index=False)
    else:
        rows.to_json(tmp_path / name, orient="records", lines=True)
    assert "7 categories" in CliRunner().invoke(main, ["inspect", str(model)]).output
    flags = [f"--model={model}", f"--input={tmp_path / name}", f"--output={tmp_path / 'out'}"]
    with restoring_settings(spark):
        classes = f"--classes={','.join(MODEL.classes_)}"
        result = CliRunner().invoke(main, ["score", "--task=classify", classes, *flags])
    assert f"Rows scored: {len(TEST)}\n" in result.output
    assert_is_the_library_s(spark.read.parquet(str(tmp_path / "out")))


def test_inner_tensors_can_be_asked_for_and_weights_cannot(frame):
    model = lightgbm.LGBMRegressor(n_estimators=3, verbose=-1).fit(TRAIN[NUMBERS], TWO)
    stage = OnnxRegressor(model=model, outputs={"contributions": "why"})
    row = stage.transform(frame).first()
    assert sum(row.why.values()) == pytest.approx(row.prediction)
    with pytest.raises(ValueError, match="reads an ONNX file's tensors"):
        stage.profile(frame, weights=True)
