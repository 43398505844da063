"""JSON, ORC, tables, images, text and the formats that pass through."""

import datetime
import gzip
import json
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from sparkml_infer import ScoringReport
from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.storage import hidden_files
from tests.support import models

BY_CLASS = "org.apache.spark.sql.execution.datasources.parquet.ParquetFileFormat"


@pytest.fixture
def table(spark):
    name = f"t{uuid.uuid4().hex}"
    spark.sql(f"CREATE DATABASE {name}")
    yield f"{name}.scores"
    spark.sql(f"DROP DATABASE {name} CASCADE")


def tables_beside(spark, table):
    """Spark also lists the session's temporary views, which other tests may have made."""
    listed = spark.catalog.listTables(table.partition(".")[0])
    return sorted(each.name for each in listed if not each.isTemporary)


def test_json_lines(job):
    lines = '\ufeff{"zip": "00501", "A": 3, "b": "1"}\r\n\r\n{"zip": null, "A": NaN, "b": 1}\r\n'
    job.write("in.jsonl.gz", gzip.compress(lines.encode()))
    job.score("--input @in.jsonl.gz", "out.jsonl")
    first, second = map(json.loads, job.text("out.jsonl").splitlines())
    assert first == {"zip": "00501", "A": 3, "b": "1", "y": 2}
    assert (second["zip"], second["y"]) == (None, "NaN")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"a": 1, "b"', "not one JSON object"),
        (b'{"a": 1, "b": 2}{"a": 3, "b": 4}', "not one JSON object"),
        (b"42", "not one JSON object"),
        (b'{"a": "one", "b": 2}', "holds 'one', which is no number"),
        (b'{"a": 1, "b": 2, "c": "\xe9"}', "not UTF-8"),
    ],
)
def test_malformed_json(job, line, cause):
    job.write("in.json", b'{"a": 1, "b": 2}\n' + line)
    assert cause in job.refusal("--input @in.json")


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        ('"c": 1', '"C": 2', "'C' and 'c' differ only in case"),
        ('"c": {"k": 1}', '"c": {"k": 1, "k": 2}', "the key 'c.k' twice"),
        ('"c": [1]', '"c": [""]', "The key 'c' holds \"\""),
    ],
)
def test_json_that_spark_would_misread(job, first, second, cause):
    job.write("in.json", "".join(f'{{"a": 3, "b": 1, {more}}}\n' for more in (first, second)))
    assert cause in job.refusal("--input @in.json")


@pytest.mark.parametrize("number", ["9007199254740993", "0.12345678901234567890123"])
def test_json_numbers_are_exact_or_refused(job, number):
    lines = f'{{"a": 0.10000000000000001, "b": 0, "c": {number}}}\n{{"a": 3, "b": 1, "c": 2.0}}\n'
    job.write("in.json", lines)
    assert f"'c' holds {number}, which Spark would round" in job.refusal("--input @in.json")
    assert job.score("--input @in.json --keep-cols a")[0]["a"] == 0.1
    exact = job.score("--input @in.json --read-option prefersDecimal=true", "exact")
    assert exact[0]["c"] == Decimal(number)


def test_json_document(job):
    job.write("in.json", json.dumps([{"a": 3, "b": 1}], indent=2))
    assert "--read-option multiLine=true" in job.refusal("--input @in.json")
    assert job.score("--input @in.json --read-option multiLine=true")[0]["y"] == 2


@pytest.mark.parametrize("format", ["csv", "json"])
def test_other_types_lose_nothing_as_text(job, format):
    moment = datetime.datetime(2020, 1, 2, 3, 4, 5, 678901, datetime.timezone.utc)
    others = {"at": [moment], "raw": [b"hi"], "nested": [{"k": None, "at": moment}]}
    job.write("in.parquet", {"a": [3], "b": [1], **others})
    job.score("--input @in.parquet", f"out.{format}")
    text = job.text(f"out.{format}")
    assert (text.count("05.678901"), "aGk=" in text, "null" in text) == (2, True, True)


def test_tables(job, spark, table):
    spark.createDataFrame([(3, 1)], "a int, b int").write.saveAsTable(f"{table}_in")
    flags = f"--input {table}_in --read-format table --write-format table --output {table}"
    assert job.run(flags).exit_code == 0
    assert "already exists" in job.refusal(flags, code=2)
    assert "lacks the result column(s) 'z'" in job.refusal(f"{flags} --overwrite --output-col z", 2)
    assert "Rows scored: 1" in job.run(f"{flags} --overwrite --keep-cols a").output
    job.write("none.csv", "a,b\n")
    empty = f"--input @none.csv --write-format table --output {table} --overwrite"
    assert "has rows, so it stays" in job.refusal(empty)
    folder = spark.table(table).inputFiles()[0].rpartition("/")[0]
    assert "belongs to the table" in job.refusal(
        f"--input @none.csv --output {folder} --overwrite", 2
    )
    assert spark.table(table).toPandas().to_dict("records") == [{"a": 3, "y": 2}]
    assert "overlaps" in job.refusal(f"{flags}_IN --overwrite", code=2)
    assert tables_beside(spark, table) == ["scores", "scores_in"]


@pytest.mark.parametrize(
    ("content", "flags"),
    [("a,b\n1,2\nx,2\n", ""), ("a,b\n,2\n", ""), ("a,b\n1,2\n", "--write-option compression=no")],
)
def test_failure_leaves_the_earlier_table(job, spark, table, content, flags):
    spark.range(7, 8).toDF("y").write.saveAsTable(table)
    job.write("in.csv", content)
    job.refusal(f"--input @in.csv --write-format table --output {table} --overwrite {flags}")
    assert spark.table(table).collect() == [(7,)]
    assert tables_beside(spark, table) == ["scores"]


def test_other_formats_pass_through_by_name(job):
    job.write("in/0.parquet", {"a": [3], "b": [1]})
    flags = f"--input @in --read-format {BY_CLASS} --write-format {BY_CLASS}"
    assert job.score(flags) == [{"a": 3, "b": 1, "y": 2}]
    job.write("in/0.parquet", {"a": [None], "b": [1]})
    assert "None of the 1 rows" in job.refusal(f"{flags} --overwrite")


@pytest.mark.parametrize("flags", ["", "--read-format parquet"])
def test_delta_table_is_not_read_as_plain_parquet(job, flags):
    job.write("in/p=1/0.parquet", {"a": [3], "b": [1]})
    job.write("in/_delta_log/0.json", "{}")
    assert "io.delta:delta-spark" in job.refusal(f"--input @in {flags}")
    assert "belong to the Delta table" in job.refusal(f"--input @in/p=1 {flags}")


def test_table_is_written_without_a_cache(job, spark, table, monkeypatch):
    """Databricks' serverless sessions forbid one."""
    monkeypatch.setattr(type(spark.range(1)), "persist", None)
    job.write("in.csv", "a,b\n3,1\nx,1\n")
    flags = f"--input @in.csv --write-format table --output {table} --overwrite --handle-invalid"
    for handling, count in [("keep", 2), ("skip", 1)]:
        summary = job.run(f"{flags} {handling}").output
        assert "scored: 1\nRows without a result: 1 (such as: Column 'a' holds 'x'" in summary
        assert spark.table(table).count() == count


def test_parquet_column_that_spark_cannot_read(job):
    halves = pa.array(np.ones(1, np.float16)) if pa.cpp_version_info.major >= 15 else [1]
    job.write("in.parquet", {"a": [3], "b": [1], "at": pa.array([1], pa.time64("ns")), "h": halves})
    assert job.score("--input @in.parquet --keep-cols a") == [{"a": 3, "y": 2}]
    assert "cannot read the column(s) 'at'" in job.refusal("--input @in.parquet --output @other")


def test_missing_and_mixed_inputs(job):
    assert "does not exist" in job.refusal("--input @in")
    job.write("in/0.parquet", {"a": [3], "b": [1]})
    job.write("in/1.csv", "a,b\n5,1\n")
    assert "'csv', 'parquet'" in job.refusal("--input @in")
    assert job.score("--input @in/*.csv")[0]["y"] == 4


def test_files_in_inner_folders_are_not_left_out_silently(job):
    job.write("in/0.parquet", {"a": [3], "b": [1]})
    job.write("in/old/0.parquet", {"a": [5], "b": [1]})
    assert "recursiveFileLookup=true" in job.refusal("--input @in")
    assert len(job.score("--input @in --read-option recursiveFileLookup=true")) == 2


def test_image_folder(job, spark, caplog):
    image = pytest.importorskip("PIL.Image")
    job.model(models.identity("uint8", "[N,3,1,1]"))
    for name, colour in {"red/a.PNG": "red", "b.bmp": "blue"}.items():
        job.write(f"in/{name}", b"")
        image.new("RGB", (4, 4), colour).save(job / f"in/{name}")
    job.write("in/labels.csv", "a,b")
    job.write("in/broken.jpg", "no image")
    flags = "--input @in --image-config '{size: 1}' --error-col why"
    rows = {row["path"].rpartition("/")[2]: row for row in job.score(flags)}
    assert {name: row["y"] for name, row in rows.items()} == {
        "a.PNG": [[[255]], [[0]], [[0]]],
        "b.bmp": [[[0]], [[0]], [[255]]],
        "broken.jpg": None,
    }
    assert "content" not in rows["b.bmp"]
    assert "1 file(s) are empty or not named as images" in caplog.text
    assert len(job.score(f"{flags} --checkpoint @steps", "resumable")) == 3


@pytest.mark.parametrize("is_old_spark", [False, True])
def test_photos_whose_names_start_with_an_underscore(job, spark, monkeypatch, is_old_spark):
    image = pytest.importorskip("PIL.Image")
    if is_old_spark:
        monkeypatch.setattr(hidden_files, "is_at_least", lambda *_: False)
    job.model(models.identity("uint8", "[N,3,1,1]"))
    photos = {"a.png": 1, "_b.png": 2, "2026 %20/_DSC1.PNG": 3, "_edits/c.png": 4}
    for name, red in {**photos, "._a.png": 5, "_temporary/d.png": 6}.items():
        job.write(f"in/{name}", b"")
        image.new("RGB", (4, 4), (red, 0, 0)).save(job / f"in/{name}")
    flags = "--input @in --image-config '{size: 1}'"

    def reds(more, output):
        rows = job.score(f"{flags} {more}", output)
        return {row["path"].partition("/in/")[2]: row["y"][0][0][0] for row in rows}

    assert "_b.png" not in reds("--read-option 'pathGlobFilter=[^_]*'", "chosen")
    sees_them = hidden_files.can_show_underscores(spark)
    if sees_them or not is_connect(spark):
        assert reds("", "out") == photos
        assert reds("--input @in/2*/_*", "pattern") == {"2026 %20/_DSC1.PNG": 3}
    if sees_them:
        assert reds("--checkpoint @steps", "resumable") == photos
    else:
        assert "would pass over" in job.refusal(f"{flags} --checkpoint @steps --output @resumable")


@pytest.mark.parametrize("name", ["_north.csv", "_old/1.csv", "p=1/_north.csv"])
def test_data_whose_name_starts_with_an_underscore(job, name):
    job.write("in/p=1/0.csv", "a,b\n3,1\n")
    job.write("in/_SUCCESS", "")
    job.write(f"in/{name}", "a,b\n5,1\n")
    assert f"in/{name}, because a name starts with _" in job.refusal("--input @in")
    assert len(job.score("--input @in --read-option 'pathGlobFilter=[^_]*'")) == 1


def test_profile_takes_the_same_inputs_and_stages(job):
    job.model(models.logits(2))
    job.write("in.csv", "p;q\n1,5;2\n3;\n")
    flags = "--input @in.csv --separator ';' --decimal-comma --task classify --input-cols p,q"
    assert job.run(f"{flags} --output @report.json", "profile").exit_code == 0
    report = ScoringReport.load(job / "report.json")
    assert (report.rows_scored, report.histograms["p"].min_value) == (1, 1.5)
    assert report.histograms["prediction"].max_value == 1
