"""The files that workers write, and what keeps them from it."""

import datetime as dt

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_infer import OnnxTransformer, ParamError, SchemaError
from sparkml_infer.spark.parquet import write_task
from sparkml_infer.spark.parquet.write_task import WriteTask
from sparkml_infer.storage.arrow import ArrowPath
from tests.support import models
from tests.support.parquet import compare_routes, compare_written, copier, write
from tests.support.sessions import with_settings
from tests.support.tables import NAN


@pytest.mark.parametrize("where", [None, "id > 0"], ids=["workers", "ordinary"])
@pytest.mark.parametrize(("handling", "written"), [("keep", 4), ("skip", 1)])
def test_summary(spark, tmp_path, handling, written, where):
    path = write(tmp_path / "a.parquet", {"id": [1, 2, 3, 4], "x": [1, None, 300, None]})
    stage = OnnxTransformer(model=models.identity("int8"), handleInvalid=handling)
    summary = stage.scoreParquet(spark, path, tmp_path / "out", where=where)
    assert (summary.rows_scored, summary.rows_without_result, summary.seconds > 0) == (1, 3, True)
    assert len(pq.read_table(tmp_path / "out")) == written


def test_no_row_has_a_result(spark, tmp_path):
    path = write(tmp_path / "a.parquet", {"x": pa.nulls(300, pa.int64())})
    assert compare_written(spark, path, copier(handleInvalid="skip")).count() == 0


def test_filters_on_the_output_find_nan(spark, tmp_path):
    path = write(
        tmp_path / "a.parquet", {"x": [1, 2], "f": [1.0, NAN], "s": [{"f": 1.0}, {"f": NAN}]}
    )
    written = compare_written(spark, path)
    assert [written.where(f"{name} > 5").count() for name in ("f", "s.f")] == [1, 1]


@pytest.mark.parametrize(
    ("key", "value", "matters"),
    [
        ("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MILLIS", True),
        ("spark.sql.parquet.outputTimestampType", "TIMESTAMP_MICROS", False),
        ("spark.sql.parquet.datetimeRebaseModeInWrite", "LEGACY", True),
        ("spark.sql.files.maxRecordsPerFile", "1", True),
        ("spark.sql.files.maxRecordsPerFile", "0", False),
        ("spark.sql.parquet.compression.codec", "lz4", True),
        ("spark.sql.parquet.compression.codec", "gzip", False),
    ],
)
def test_settings_of_sparks_writer(spark, tmp_path, caplog, key, value, matters):
    times = pa.array([dt.datetime(2026, 1, 2, 3, 4, 5, 678_901)], pa.timestamp("us", "UTC"))
    path = write(tmp_path / "a.parquet", {"x": [1], "t": times})
    with with_settings(spark, {key: value}):
        compare_written(spark, path, by_workers=not matters)
    assert ("Spark writes the output, on the ordinary, slower route" in caplog.text) == matters


def test_tasks_with_a_spare_core_overlap_their_steps(spark, tmp_path, monkeypatch):
    class Overlapping(WriteTask):
        def __call__(self, scorer, batches):
            scorer.overlaps = lambda is_remote: True
            return super().__call__(scorer, batches)

    monkeypatch.setattr("sparkml_infer.spark.parquet.writing.WriteTask", Overlapping)
    path = write(tmp_path / "a.parquet", {"x": range(5000)})
    assert len(compare_routes(spark, path)) == 5000


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"output": ""}, ParamError, "output must be one folder"),
        ({"output": None}, ParamError, "output must be one folder"),
        ({"overwrite": "no"}, ParamError, "overwrite must be"),
        ({"keepCols": ["absent"]}, SchemaError, "no column 'absent'"),
        ({}, SchemaError, "result column 'X' already exists"),
    ],
)
def test_unfit_arguments(spark, tmp_path, arguments, error, message):
    path = write(tmp_path / "a.parquet", {"x": [1]})
    with pytest.raises(error, match=message):
        copier(errorCol="X").scoreParquet(spark, path, **{"output": tmp_path / "out", **arguments})
    assert list(tmp_path.iterdir()) == [path]


def test_large_output_is_cut_into_row_groups_and_files(tmp_path, monkeypatch):
    monkeypatch.setattr(write_task, "FILE_BYTES", 20 << 20)
    monkeypatch.setattr(WriteTask, "_finished", lambda _, plan, batch, receipt: batch)
    values = np.random.default_rng(0).random(8 << 20)
    table = pa.table({"v": values, "kind": pa.array(["a"]).take(np.zeros(len(values), int))})
    (tmp_path / "marker").touch()
    folder = ArrowPath.of_qualified(f"file:{tmp_path}")
    task = WriteTask(lambda _, batches: batches, table.schema, "snappy", folder, False, False)
    scorer = type("Scorer", (), {"plan": None, "partition": 0, "overlaps": lambda *_, **__: False})
    (receipt,) = task(scorer(), table.to_batches(50_000))
    files = [tmp_path / f"{name}.attempt" for name in receipt["files"][0].as_py()]
    assert pa.concat_tables(map(pq.read_table, files)) == table
    footer = pq.read_metadata(files[0])
    assert len(files) == 3
    assert footer.row_group(0).num_rows < len(table) / 6
    assert [footer.row_group(0).column(at).has_dictionary_page for at in (0, 1)] == [False, True]
