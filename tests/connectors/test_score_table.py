"""`scoreTable` on real Delta and Iceberg tables."""

import json
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from pyspark.sql import functions as F
from sklearn.tree import DecisionTreeClassifier

from sparkml_infer import (
    DataError,
    InvalidRowError,
    OnnxClassifier,
    OnnxRegressor,
    OnnxTransformer,
    ParamError,
    SchemaError,
)
from sparkml_infer.spark.tables import incremental
from sparkml_infer.spark.tables.target import Target
from tests.support import models
from tests.support.manual import NIGHTLY_GUIDE, follow_guide
from tests.support.sessions import HAS_ICEBERG, connector_settings, with_settings

pytestmark = pytest.mark.only_on("connectors", "connectors-connect")

EVENTS = """SELECT * FROM VALUES
    (1, DATE'2026-12-27', 5, 1, 'x'), (2, DATE'2026-12-28', 7, 1, 'y'),
    (3, DATE'2026-12-28', NULL, 1, 'z') AS rows(id, day, a, b, note)"""
NIGHT = "day = '2026-12-28'"
SLOWER = "ordinary, slower route"
needs_iceberg = pytest.mark.skipif(not HAS_ICEBERG, reason="It has no package for this Spark.")


class Lake:
    def __init__(self, spark, format):
        self.spark = spark
        self.format = format

    def name(self):
        return f"{'lake.db.' * (self.format == 'iceberg')}t{uuid.uuid4().hex}"

    def table(self, query=EVENTS, clauses="PARTITIONED BY (day)"):
        name = self.name()
        self.spark.sql(f"CREATE TABLE {name} USING {self.format} {clauses} AS {query}")
        return name

    def rows(self, name, *columns):
        return sorted(map(tuple, self.spark.table(name).select(*columns).collect()), key=repr)

    def commits(self, name):
        query = f"DESCRIBE HISTORY {name}" if self.format == "delta" else f"TABLE {name}.history"
        return self.spark.sql(query).count()


@pytest.fixture(params=["delta", pytest.param("iceberg", marks=needs_iceberg)])
def lake(request, spark):
    return Lake(spark, request.param)


@pytest.fixture
def delta(spark):
    return Lake(spark, "delta")


@pytest.fixture
def stage():
    return OnnxTransformer(model=models.difference(), device="cpu")


def counts(summary):
    return summary.rows_scored, summary.rows_without_result


def test_a_night_can_be_run_again(spark, lake, stage, caplog):
    source, target = lake.table(), lake.name()
    first = stage.scoreTable(spark, source, target, ["id", "day"], partitionBy="day")
    assert counts(first) == (2, 1)
    assert spark.table(target).columns == ["id", "day", "y", "scoredBy"]
    spark.sql(f"ALTER TABLE {target} SET TBLPROPERTIES ('team' = 'risk')")
    spark.sql(f"INSERT INTO {source} VALUES (4, DATE'2026-12-28', 9, 1, 'w')")
    commits = lake.commits(target)
    night = stage.scoreTable(spark, source, target, ["id", "day"], where=NIGHT, overwrite=True)
    assert counts(night) == (2, 1)
    assert lake.rows(target, "id", "y") == [(1, 4), (2, 6), (3, None), (4, 8)]
    assert lake.commits(target) == commits + 1
    assert SLOWER not in caplog.text

    refusals = [
        (ParamError, "already exists", {}),
        (ParamError, "keeps its partitioning", {"partitionBy": "id", "overwrite": True}),
        (ParamError, "only columns of keepCols", {"where": "b = 1", "overwrite": True}),
        (ParamError, "Give only one", {"keyCols": "id", "overwrite": True}),
        (SchemaError, "it lacks 'scoredHash'", {"keyCols": "id"}),
        (DataError, "None of the 1 rows", {"where": "id = 3", "overwrite": True}),
    ]
    for error, message, options in refusals:
        with pytest.raises(error, match=message):
            stage.scoreTable(spark, source, target, ["id", "day"], **options)
    with pytest.raises(SchemaError, match="it lacks 'note'; it also has 'day'"):
        stage.scoreTable(spark, source, target, ["id", "note"], overwrite=True)
    with pytest.raises(ParamError, match="overlaps the source"):
        stage.scoreTable(spark, source, source, overwrite=True)

    spark.sql(f"DELETE FROM {source} WHERE {NIGHT}")
    with pytest.raises(DataError, match="has rows, so it stays"):
        stage.scoreTable(spark, source, target, ["id", "day"], where=NIGHT, overwrite=True)
    assert lake.commits(target) == commits + 1
    with with_settings(spark, {"spark.sql.sources.partitionOverwriteMode": "dynamic"}):
        stage.scoreTable(spark, source, target, ["id", "day"], overwrite=True)
    assert lake.rows(target, "id", "scoredBy") == [(1, stage.getModel())]
    assert "risk" in str(spark.sql(f"SHOW TBLPROPERTIES {target}").collect())


def test_a_condition_that_cuts_through_files_and_spares_nulls(spark, lake, stage):
    source = lake.table(
        "SELECT * FROM VALUES (1, 1, 'x'), (2, 1, 'y'), (3, 1, NULL) AS r(a, b, note)", ""
    )
    target = lake.table(
        "SELECT /*+ COALESCE(1) */ a, note, 0F AS y, '' AS scoredBy FROM " + source, ""
    )
    for where, results in [("note != 'x' -- why", [0, 1, 0]), ("a % 2 = 1", [0, 1, 2])]:
        stage.scoreTable(spark, source, target, ["a", "note"], where=where, overwrite=True)
        assert [y for _, y in lake.rows(target, "a", "y")] == results


def test_only_what_has_changed_is_scored(spark, lake, tmp_path):
    log = tmp_path / "seen"

    def model(factor):
        def predict(rows):
            with open(log, "a") as file:  # noqa: PTH123
                file.writelines(f"{value}\n" for value in set(rows["a"]) if value >= 1000)
            return rows["a"].astype(int) * factor

        return OnnxRegressor(model=predict, inputCols=["a"])

    def run(stage):
        log.write_text("")
        summary = stage.scoreTable(spark, source, target, ["note"], keyCols=["id"])
        return *counts(summary), sorted(map(float, log.read_text().split()))

    query = "SELECT * FROM VALUES (1, 1001, 'x'), (2, 1002, 'y'), (3, NULL, 'z') AS r(id, a, note)"
    source, target = lake.table(query, ""), lake.name()
    assert run(model(1))[:2] == (2, 1)
    commits = lake.commits(target)
    assert run(model(1).setBatchSize(7)) == (0, 0, [])
    assert lake.commits(target) == commits
    changed = "(2, 1002, 'new'), (3, 1003, 'z'), (4, 1004, NULL)"
    spark.sql(f"INSERT OVERWRITE {source} VALUES {changed}")
    assert run(model(1)) == (2, 0, [1003, 1004])
    assert lake.rows(target, "id", "note", "prediction") == [
        *((1, "x", 1001), (2, "new", 1002), (3, "z", 1003), (4, None, 1004))
    ]
    assert run(model(2)) == (3, 0, [1002, 1003, 1004])
    assert [row[1] for row in lake.rows(target, "id", "prediction")] == [1001, 2004, 2006, 2008]


@pytest.mark.parametrize(("key", "shown"), [("b", "3 row.s. have b=1"), ("a", "a=None")])
def test_bad_keys_are_refused_before_anything_is_written(spark, delta, stage, key, shown):
    spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW events AS {EVENTS}")
    target = delta.name()
    with pytest.raises(DataError, match=shown):
        stage.scoreTable(spark, "events", target, keyCols=key)
    assert not spark.catalog.tableExists(target)


def test_two_runs_at_once_double_no_row(spark, lake, stage, monkeypatch):
    source, target = lake.table(), lake.name()
    waiting = []
    merge = Target.merge

    def merge_together(*arguments):
        waiting.append(None)
        while len(waiting) < 2:
            time.sleep(0.01)
        merge(*arguments)

    monkeypatch.setattr(Target, "merge", merge_together)
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(stage.scoreTable, spark, source, target, keyCols="id") for _ in "ab"]
        for run in runs:
            run.add_done_callback(waiting.append)
    assert [run.result().rows_scored for run in runs] == [2, 2]
    assert lake.rows(target, "id", "y") == [(1, 4), (2, 6), (3, None)]


def test_vectors_and_names_with_spaces(spark, lake):
    source = lake.table("SELECT 1 AS id, 2D AS x UNION ALL SELECT 2, 9D", "")
    tree = DecisionTreeClassifier().fit([[1], [10]], ["low", "high"])
    stage = OnnxClassifier(model=tree, inputCol="x", predictedLabelCol="the label")
    target = lake.name()
    assert stage.scoreTable(spark, source, target, keyCols="id").rows_scored == 2
    first = spark.table(target).where("id = 1").first()
    assert (first["the label"], list(first.probability)) == ("low", [0, 1])


def test_workers_read_only_what_spark_would(spark, lake, stage, caplog):
    def scored(source):
        caplog.clear()
        target = lake.name()
        stage.scoreTable(spark, source, target, ["a"])
        return lake.rows(target, "a", "y"), SLOWER in caplog.text

    deletes, renames = {
        "delta": ("'delta.enableDeletionVectors' = 'true'", "'delta.columnMapping.mode' = 'name'"),
        "iceberg": ("'write.delete.mode' = 'merge-on-read'", "'team' = 'risk'"),
    }[lake.format]
    query = "SELECT /*+ COALESCE(1) */ * FROM VALUES (5, 1), (7, 2) AS rows(a, b)"
    source = lake.table(query, f"TBLPROPERTIES ({deletes})")
    assert scored(source) == ([(5, 4), (7, 5)], False)
    spark.sql(f"DELETE FROM {source} WHERE a = 7")
    assert scored(source) == ([(5, 4)], True)

    source = lake.table(query, "")
    spark.sql(f"ALTER TABLE {source} SET TBLPROPERTIES ({renames})")
    for old, new in ["ac", "ba", "cb"]:
        spark.sql(f"ALTER TABLE {source} RENAME COLUMN {old} TO {new}")
    assert scored(source) == ([(1, -4), (2, -5)], True)


def test_paths_and_constraints(spark, stage, tmp_path, caplog):
    source, target = tmp_path / "my events", tmp_path / "scores"
    spark.sql(EVENTS).write.save(str(source), "delta", partitionBy="day")
    assert stage.transformParquet(spark, source, ["id"], where=f"NOT {NIGHT}").collect() == [(1, 4)]
    stage.scoreTable(spark, source, target, ["id", "day"])
    stage.scoreTable(
        spark, source, target, ["id", "day"], where=F.col("day") > "2026-12-27", overwrite=True
    )
    assert SLOWER not in caplog.text
    spark.sql(f"ALTER TABLE delta.`{target}` ADD CONSTRAINT small CHECK (y IS NULL OR y < 7)")
    spark.sql(f"UPDATE delta.`{source}` SET a = 99")
    with pytest.raises(Exception, match="CHECK constraint small"):
        stage.scoreTable(spark, source, target, ["id", "day"], overwrite=True)
    assert sorted(row.y or 0 for row in spark.read.load(str(target), "delta").collect()) == [
        0,
        4,
        6,
    ]
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("keep")
    for place, cause in [("mine", r"notes\.txt"), ("scores/part", "inside the Delta table")]:
        with pytest.raises(ParamError, match=cause):
            stage.scoreTable(spark, source, tmp_path / place, overwrite=True)


def test_a_failed_first_run_can_be_repeated(spark, delta, tmp_path):
    def fails_late(rows):
        if (rows["a"] == 1234).any():
            raise ValueError("It is out of range.")
        return rows["a"]

    rows = spark.range(1230, 1236, numPartitions=2).selectExpr("id AS a")
    rows.createOrReplaceTempView("numbers")
    stage = OnnxRegressor(model=fails_late, inputCol="a")
    for target in (delta.name(), tmp_path / "scores"):
        with pytest.raises(InvalidRowError):
            stage.scoreTable(spark, "numbers", target)
        skipping = stage.copy({stage.handleInvalid: "skip"})
        assert counts(skipping.scoreTable(spark, "numbers", target)) == (5, 1)


@pytest.mark.only_on("connectors-connect")
def test_the_guide_to_the_nightly_job(spark, capsys):
    follow_guide(NIGHTLY_GUIDE, capsys)


KILLED_JOB = """
import json, sys, time
from pyspark.sql import SparkSession
from sparkml_infer import OnnxRegressor
from sparkml_infer.spark.tables import incremental

incremental.LEAST_STEP_SECONDS = incremental.STEP_TO_COMMIT = 0.01
builder = SparkSession.builder.master("local[2]").config(map=json.loads(sys.argv[1]))
job = OnnxRegressor(model=sys.argv[2])
job.scoreTable(builder.getOrCreate(), *sys.argv[3:], keyCols="a")
"""


@pytest.mark.only_on("connectors")
def test_a_killed_driver_goes_on_where_it_stopped(spark, job, tmp_path, monkeypatch):
    source, target = tmp_path / "rows", tmp_path / "scores"
    spark.range(5000).selectExpr("id AS a", "1 AS b").write.parquet(str(source))
    settings = connector_settings(tmp_path) | {
        "spark.ui.enabled": "false",
        "spark.sql.shuffle.partitions": 2,
    }
    arguments = [json.dumps(settings), job / "model.onnx", source, target]
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT")
    command = [sys.executable, "-c", KILLED_JOB, *arguments]
    with subprocess.Popen(command, start_new_session=True) as driver:
        while not Path(target, "_delta_log", f"{1:020}.json").exists():
            assert driver.poll() is None
            time.sleep(0.05)
        os.killpg(driver.pid, signal.SIGKILL)
    done = spark.read.load(str(target), "delta").count()
    assert 0 < done < 5000
    monkeypatch.setattr(incremental, "LEAST_STEP_SECONDS", 600)
    stage = OnnxRegressor(model=job / "model.onnx")
    assert stage.scoreTable(spark, source, target, keyCols="a").rows_scored == 5000 - done
    written = spark.read.load(str(target), "delta").collect()
    assert sorted(row.prediction for row in written) == list(range(-1, 4999))


@pytest.mark.only_on("connectors")
def test_the_command(spark, job):
    def rows(name):
        written = spark.read.load(str(job / name), "delta").collect()
        return sorted((row.id, row.y) for row in written)

    job.write("in.csv", "id,day,a,b\n1,mon,30.5,1\n2,tue,7,1\n")
    flags = "--input @in.csv --keep-cols id,day"
    for count in (2, 0):
        output = job.run(f"{flags} --output @keyed --key-cols id").output
        assert f"Rows scored: {count}\n" in output
        assert ("Committed 2 of 2" in output) == bool(count)
    assert rows("keyed") == [("1", 29.5), ("2", 6)]
    nightly = f"{flags} --output @nights --write-format delta --partition-by day --overwrite"
    for day in ("mon", "tue", "tue"):
        assert job.run(f"{nightly} --where \"day = '{day}'\"").exit_code == 0
    assert rows("nights") == rows("keyed")
    assert (job / "nights" / "day=mon").is_dir()
