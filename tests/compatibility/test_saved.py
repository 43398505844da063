"""What each format's first release wrote still opens. These files are never made again."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from pyspark.ml import Pipeline, PipelineModel

from sparkml_infer import ModelError, OnnxClassifier, OnnxRegressor, ScoringReport
from sparkml_infer.cli.main import main
from sparkml_infer.stages.fingerprint import stage_fingerprint

SAVED = Path(__file__).with_name("saved") / "0.1.0"
FORMAT_3 = SAVED.with_name("format-3")
#: What the models' own libraries gave for some rows, and the hash behind each stage's scoredHash.
EXPECTED = json.loads((FORMAT_3 / "expected.json").read_bytes())
#: The time of the input file that the checkpoints have scored, which git does not keep.
SCORED_AT = 1_798_000_000


@pytest.fixture
def frame(spark):
    return spark.createDataFrame([(1.0, 3.0), (2.0, 0.0)], "a double, b double")


def test_pipelines(frame):
    unfitted = Pipeline.load(str(SAVED / "pipeline"))
    for pipeline in (unfitted.fit(frame), PipelineModel.load(str(SAVED / "fitted"))):
        rows = pipeline.transform(frame).select("predictedLabel", "topK.label", "gap").collect()
        assert rows == [("high", ["high"], -2.0), ("low", ["low"], 2.0)]


def test_a_stage_by_itself(spark):
    (folder,) = SAVED.glob("fitted/stages/*OnnxClassifier*")
    stage = OnnxClassifier.load(folder)
    assert (stage.getClasses(), stage.getBatchSize()) == (["low", "high"], 7)
    assert folder.name == f"1_{stage.uid}"


def test_a_report_is_whole_and_serves_as_a_baseline(frame):
    baseline = ScoringReport.load(SAVED / "report.json")
    assert json.loads(baseline.to_json()) == json.loads((SAVED / "report.json").read_bytes())
    report = OnnxRegressor(model=SAVED / "model.onnx").profile(frame, baseline)
    assert report.compare(baseline) == {"a": 0, "b": 0, "prediction": 0}


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_a_checkpoint_resumes_with_only_the_new_rows(spark, tmp_path, monkeypatch, release):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    job = shutil.copytree(SAVED.with_name(release), tmp_path / "job")
    os.utime(job / "in" / "0.csv", (SCORED_AT, SCORED_AT))
    for file in filter(Path.is_file, [*job.glob("checkpoint/**/*"), *job.glob("out/_*/*")]):
        file.write_bytes(file.read_bytes().replace(b"/FOLDER", bytes(job)))
    (job / "in" / "1.csv").write_text("a,b\n9,2\n")
    places = {"model": "model.onnx", "input": "in", "output": "out", "checkpoint": "checkpoint"}
    flags = [f"--{flag}={job / name}" for flag, name in places.items()]
    result = CliRunner().invoke(main, ["score", "--device=cpu", *flags])
    assert "Rows scored: 1\n" in result.output
    rows = spark.read.parquet(str(job / "out")).collect()
    assert sorted(rows) == [("5", "1", 4.0), ("9", "2", 7.0)]


@pytest.mark.parametrize("name", ["booster", "pipeline"])
def test_a_stage_of_format_2(spark, name):
    pytest.importorskip("numba")
    folder = SAVED.with_name("format-2")
    expected = json.loads((folder / f"{name}.json").read_bytes())
    frame = spark.createDataFrame(expected["rows"], "age double, city string").coalesce(1)
    rows = OnnxClassifier.load(folder / name).transform(frame).collect()
    assert [row.predictedLabel for row in rows] == expected["labels"]
    assert [list(row.probability) for row in rows] == list(map(pytest.approx, expected["shares"]))


@pytest.fixture
def people(spark):
    frame = spark.createDataFrame(
        EXPECTED["rows"], "age double, income double, city string, d string"
    )
    return frame.selectExpr("age", "income", "city", "date(d) AS day").coalesce(1)


def assert_scores_as_it_did(stage, name, people):
    expected = EXPECTED["stages"][name]
    rows = stage.transform(people).collect()
    assert [row.prediction for row in rows] == pytest.approx(expected["predictions"], abs=1e-6)
    # With another hash, a table with keyCols would be scored again after the upgrade.
    assert stage_fingerprint(stage, stage._request()) == expected["fingerprint"]
    return rows


def test_a_booster_of_format_3_explains_without_its_library(people):
    pytest.importorskip("numba")
    stage = OnnxRegressor.load(FORMAT_3 / "booster")
    rows = assert_scores_as_it_did(stage, "booster", people)
    values = [[row.shap[name] for name in ("age", "income", "(bias)")] for row in rows]
    assert values == list(map(pytest.approx, EXPECTED["stages"]["booster"]["contributions"]))
    assert re.search(r"SHAP: +the tree engine", str(stage.describe()))


@pytest.mark.parametrize("name", ["copied", "keyed"])
def test_a_stage_of_format_3_that_takes_a_shortcut(people, name):
    pytest.importorskip("numba")
    assert_scores_as_it_did(OnnxRegressor.load(FORMAT_3 / name), name, people)


@pytest.mark.parametrize("name", ["skops", "copied"])
def test_a_stage_of_format_3_that_scikit_learn_runs(people, name):
    pytest.importorskip("sklearn", "1.9")
    pytest.importorskip("skops")
    assert_scores_as_it_did(OnnxRegressor.load(FORMAT_3 / name).setEngine("library"), name, people)


@pytest.mark.parametrize(
    ("name", "library"),
    [
        ("pickle", "pandas"),
        ("mlflow", "mlflow"),
        pytest.param("module", "torch", marks=pytest.mark.torch),
    ],
)
def test_a_stage_of_format_3_that_holds_code(people, name, library):
    pytest.importorskip(library)
    if name == "module" and sys.version_info[:2] != (3, 11):
        pytest.skip("Its pickle holds the bytecode of Python 3.11.")
    stage = OnnxRegressor.load(FORMAT_3 / name)
    with pytest.raises(ModelError, match="allowPickle"):
        stage.transform(people)
    assert_scores_as_it_did(stage.setAllowPickle(True), name, people)
