"""Chunks, entities and detections on every route."""

import numpy as np
import pytest
from click.testing import CliRunner
from pyspark.sql import functions as F

from sparkml_infer import OnnxEmbedder, OnnxEntityExtractor, OnnxObjectDetector, ParamError
from sparkml_infer.cli.common import flag_for
from sparkml_infer.cli.main import main
from tests.support import texts
from tests.support.pictures import encoded, noise, save_detector
from tests.support.sessions import restoring_settings

TEXTS = ["a p q b c d e p", None, "", "p"]


@pytest.fixture(params=["embed", "extract-entities", "detect-objects"])
def case(request, spark, tmp_path):
    """The task, its stage's class and Params, and a file of rows."""
    folder, values, params = tmp_path / "model", TEXTS, {"maxLength": 6, "overlap": 1}
    if request.param == "embed":
        kind, model = OnnxEmbedder, texts.save(folder, texts.encoder())
        params |= {"chunksCol": "chunks", "truncatedCol": "cut"}
    elif request.param == "extract-entities":
        kind, model = OnnxEntityExtractor, texts.save_tagger(folder, p="B-PER", q="I-PER")
    else:
        logits, boxes = np.log([[0.6, 0.3, 0.1], [0.2, 0.7, 0.1]]), [[0.5] * 4] * 2
        kind, model = OnnxObjectDetector, save_detector(folder, logits, boxes, ["cat", "dog"])
        (folder / "a.png").write_bytes(encoded(noise(8, 12)))
        values, params = ["a.png", None, "a.png", "a.png"], {"pathRoot": str(folder)}
    path = str(tmp_path / "rows")
    spark.createDataFrame(list(enumerate(values)), "id int, x string").coalesce(1).write.parquet(
        path
    )
    return (
        request.param,
        kind,
        {"model": str(model), "inputCol": "x", "device": "cpu", **params},
        path,
    )


def command(spark, monkeypatch, task, params, source, output):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    flags = [word for name, value in params.items() for word in (flag_for(name), str(value))]
    flags += ["--task", task, "--input", str(source), "--output", str(output)]
    with restoring_settings(spark):
        result = CliRunner().invoke(main, ["score", *flags])
    assert result.exit_code == 0, result.output


def test_every_route_gives_the_same(spark, case, tmp_path, caplog, monkeypatch):
    task, kind, params, path = case
    stage, frame = kind(**params), spark.read.parquet(path)
    scored = stage.transform(frame)
    expected, column = scored.collect(), scored.schema.fields[2]
    assert [row[2] is None for row in expected] == [False, True, False, False]
    assert len(expected[0][2]) > 1
    assert column.dataType.simpleString() in str(stage.describe(frame))

    stage.save(tmp_path / "saved")
    assert stage.scoreParquet(spark, path, tmp_path / "written").rows_scored == 3
    command(spark, monkeypatch, task, params, path, tmp_path / "commanded")
    for other in (
        kind.load(tmp_path / "saved").transform(frame),
        stage.transformParquet(spark, path),
        *(spark.read.parquet(str(tmp_path / name)) for name in ("written", "commanded")),
    ):
        assert (other.schema, sorted(other.collect())) == (scored.schema, expected)
    assert "ordinary" not in caplog.text


@pytest.mark.only_on("local")
def test_profile_counts_rows_and_verify_compares_records(spark, case):
    _, kind, params, path = case
    stage, frame = kind(**params), spark.read.parquet(path)
    report = stage.profile(frame, bins=2)
    assert (report.rows_scored, report.rows_null) == (3, 1)
    rows = [row[2] for row in stage.transform(frame).collect() if row[2] is not None]
    same = [[record.asDict() for record in row] for row in rows]
    assert stage.verify(frame, lambda _: same).ok
    assert stage.verify(frame, lambda _: [same[0][1:], *same[1:]]).rows_differing == 1


@pytest.mark.only_on("local")
def test_command_from_csv_to_csv(spark, case, tmp_path, monkeypatch):
    task, kind, params, path = case
    frame = spark.read.parquet(path).where("x != ''")
    frame.write.csv(str(tmp_path / "in.csv"), header=True)
    command(spark, monkeypatch, task, params, tmp_path / "in.csv", tmp_path / "out.csv")
    expected = kind(**params).transform(frame)
    column = expected.schema.fields[2]
    written = spark.read.csv(str(tmp_path / "out.csv"), header=True, escape='"').orderBy("id")
    parsed = written.select(F.from_json(column.name, column.dataType))
    assert parsed.collect() == expected.select(column.name).collect()


@pytest.mark.only_on("local")
def test_a_loaded_root_that_names_a_server_must_be_set_again(spark, tmp_path):
    root = "s3://bucket/photos?endpoint_override=127.0.0.1:9"
    OnnxEmbedder(model=texts.encoder(), pathRoot=root).save(tmp_path / "saved")
    with pytest.raises(ParamError, match=r"pathRoot=.* must be set again"):
        OnnxEmbedder.load(tmp_path / "saved").describe()
