"""A table's files are never read as plain ones, and nor is a column that Spark lacks a type for."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_infer import OnnxTransformer, SchemaError, SparkMLInferError
from tests.support import models


def score(spark, path, keep=None):
    stage = OnnxTransformer(model=models.identity("int64"), device="cpu")
    return sorted(stage.transformParquet(spark, str(path), keep).collect())


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, version="2.6")


def test_delta_table_with_deleted_rows(spark, tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = tmp_path / "a, table"
    deltalake.write_deltalake(table, pa.table({"x": [1, 2], "p": [1, 1]}), partition_by=["p"])
    deltalake.DeltaTable(table).delete("x = 2")
    with pytest.raises(SparkMLInferError, match=r"io\.delta:delta-spark"):
        score(spark, table)
    for part in (table / "p=1", table / "*", next(table.glob("p=1/*")), tmp_path / "*" / "p=1"):
        with pytest.raises(SparkMLInferError, match="belong to the Delta table"):
            score(spark, part)


@pytest.mark.parametrize(
    ("log", "data", "kind"),
    [
        ("t/.hoodie/hoodie.properties", "t/2026/01/a.parquet", "Hudi table"),
        ("t/metadata/v1.metadata.json", "t/data/p=1/a.parquet", "Iceberg table"),
        ("t/_spark_metadata/0", "t/p=1/part-0.parquet", "stream's output"),
        ("all/day=1/_delta_log/0.json", "all/day=1/a.parquet", "Delta table"),
    ],
)
def test_folder_inside_a_table_or_above_it(spark, tmp_path, log, data, kind):
    write(tmp_path / data, x=[1])
    (tmp_path / log).parent.mkdir(exist_ok=True)
    (tmp_path / log).write_text("v1")
    path = tmp_path / "all" if data.startswith("all") else (tmp_path / data).parent
    with pytest.raises(SparkMLInferError, match=f"belong to the {kind}"):
        score(spark, path)


def test_plain_folder_beside_tables(spark, tmp_path):
    write(tmp_path / "plain/a.parquet", x=[1])
    for folder in ("table/_delta_log", "metadata"):
        (tmp_path / folder).mkdir(parents=True)
    assert score(spark, tmp_path / "plain") == [(1, 1)]


def test_column_of_nanoseconds(spark, tmp_path):
    small, moments = pa.array([255], pa.uint8()), pa.array([1], pa.timestamp("ns"))
    write(tmp_path / "p=7/a.parquet", x=[1], at=moments, small=small)
    assert score(spark, tmp_path, ["small", "p"]) == [(255, 7, 1)]
    for keep in (None, ["at"]):
        with pytest.raises(SchemaError, match=r"cannot read the column.*'at'.*keepCols"):
            score(spark, tmp_path, keep)


def test_log_is_looked_for_before_any_file_is_listed(spark, tmp_path, monkeypatch):
    """Databricks refuses to list the folder of a Delta table."""
    (tmp_path / "_delta_log").mkdir()
    monkeypatch.setattr("sparkml_infer.storage.table_logs.list_files", None)
    with pytest.raises(SparkMLInferError, match=r"io\.delta:delta-spark"):
        score(spark, tmp_path)
