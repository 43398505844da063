"""What each format's first release wrote still opens. These files are never made again."""

import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from pyspark.ml import Pipeline, PipelineModel

from sparkml_infer import OnnxClassifier, OnnxRegressor, ScoringReport
from sparkml_infer.cli.main import main

SAVED = Path(__file__).with_name("saved") / "0.1.0"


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


def test_a_checkpoint_resumes_with_only_the_new_rows(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    job = shutil.copytree(SAVED, tmp_path / "job")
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
