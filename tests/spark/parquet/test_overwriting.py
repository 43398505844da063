"""scoreParquet replaces an earlier output, and nothing else."""

import os

import pyarrow.parquet as pq
import pytest

from sparkml_infer import DataError, OnnxTransformer, ParamError
from sparkml_infer.storage.arrow import ArrowPath
from sparkml_infer.storage.overwriting import RESULTS, NotReplaceable, check_may_write
from tests.support import models
from tests.support.parquet import copier, everything_in, write

UUID = "0b6c1f3e-6f0a-4c59-9d0e-3a1c2b7d8e9f"


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in" / "day=1" / "a.parquet", {"x": [1, 2]}).parents[1]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


def check_rule(folder, name, output="out"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.mkdir() if name.endswith("/") else path.touch()
    check_may_write(ArrowPath.of_qualified(f"file:{folder}/{output}"), RESULTS, overwrite=True)


@pytest.mark.parametrize(
    "name",
    [
        *("", "_SUCCESS", "._SUCCESS.crc", "_started_123", "_committed_vacuum4", "_metadata"),
        *("part-00000", "part-r-00001.gz", "day=1/", f".part-00000-{UUID}-c000.csv.crc"),
        f"day=1/hour=__HIVE_DEFAULT_PARTITION__/part-00003-{UUID}.c000.snappy.parquet",
        f"part-00000-tid-81-{UUID}-7-1-c000.snappy.parquet",
    ],
)
def test_parts_of_an_earlier_output(tmp_path, name):
    check_rule(tmp_path, f"out/{name}")


@pytest.mark.parametrize(
    "name",
    [
        *("train.py", ".env", ".git/HEAD", "_notes", "empty/", "a=1.txt", ".notes.crc"),
        *("part-list.xlsx", "part-00001.jpg", "part-00000/mine", "_SUCCESS/mine", "data.parquet"),
        *("day=1/notes.txt", "old/part-00000", "metadata/part-00000", "_temporary/0/part-00000"),
        *("_delta_log/0.json", "day=1/_delta_log/0.json", ".hoodie/", "_spark_metadata/0"),
    ],
)
def test_foreign_file_is_named(tmp_path, name):
    with pytest.raises(NotReplaceable) as refusal:
        check_rule(tmp_path, f"out/{name}")
    assert f"holds {name!r}" in str(refusal.value)


@pytest.mark.parametrize(
    "log", ["_delta_log/0.json", ".hoodie/", "metadata/v1.metadata.json", "_spark_metadata/0"]
)
@pytest.mark.parametrize("place", ["table/data/day=1", "link/day=1"])
def test_place_inside_a_table(tmp_path, log, place):
    (tmp_path / "link").symlink_to(tmp_path / "table" / "data")
    with pytest.raises(NotReplaceable, match=f"inside the .* file:{tmp_path}/table,"):
        check_rule(tmp_path, f"table/{log}", place)


@pytest.mark.parametrize("kind", ["empty folder", "by Spark"])
def test_earlier_output_is_replaced_only_if_asked(spark, source, output, tmp_path, kind):
    if kind == "by Spark":
        spark.sql("SELECT 7 AS y, 1 AS day").write.partitionBy("day").parquet(str(output))
    else:
        output.mkdir()
    before = everything_in(tmp_path)
    with pytest.raises(ParamError, match="already exists"):
        copier().scoreParquet(spark, source, output)
    assert everything_in(tmp_path) == before
    copier().scoreParquet(spark, source, output, overwrite=True)
    assert pq.read_table(output)["y"].to_pylist() == [1, 2]


@pytest.mark.parametrize(
    ("place", "cause"),
    [
        ("lake/table", r"is a Delta table.*'_delta_log/0+\.json'"),
        ("lake/table/day=1", "inside the Delta table"),
        ("lake/table/day=2", "inside the Delta table"),
        ("lake", r"holds 'table/_delta_log/0+\.json'"),
        ("job.py", "is a file"),
    ],
)
def test_other_things_stay(spark, source, tmp_path, place, cause):
    rows = pq.read_table(source)
    rows = rows.set_column(1, "day", rows["day"].cast("int32"))
    pytest.importorskip("deltalake").write_deltalake(
        tmp_path / "lake/table", rows, partition_by="day"
    )
    (tmp_path / "job.py").write_text("mine")
    before = everything_in(tmp_path)
    with pytest.raises(ParamError, match=cause):
        copier().scoreParquet(spark, source, tmp_path / place, overwrite=True)
    assert everything_in(tmp_path) == before


@pytest.mark.only_on("local")
def test_file_system_that_only_spark_lists(spark, source, output, mounted):
    write(output / "day=1" / "mine.parquet", {"x": [1]})
    with pytest.raises(ParamError, match=r"holds 'day=1/mine\.parquet'"):
        copier().scoreParquet(spark, source, f"{mounted[1]}/out", overwrite=True)
    (output / "day=1" / "mine.parquet").unlink()
    output.chmod(0o750)
    copier().scoreParquet(spark, source, f"{mounted[1]}/out", overwrite=True)
    assert output.stat().st_mode & 0o777 == 0o750


def test_model_that_is_saved_as_a_part_file(spark, source, output):
    output.mkdir()
    (output / "part-00000").write_bytes(models.identity("int64").SerializeToString())
    stage = OnnxTransformer(model=f"file:{output}/part-00000")
    with pytest.raises(ParamError, match="holds the model"):
        stage.scoreParquet(spark, source, output, overwrite=True)


@pytest.mark.parametrize("cause", ["day = 9", "x > 9", "no rows", "skip", "keep"])
def test_no_results_never_replace_rows(spark, source, output, tmp_path, cause):
    write(output / "part-00000.parquet", {"y": [5]})
    stage, where = copier(), cause if "9" in cause else None
    if where is None:
        rows = pq.read_table(source / "day=1/a.parquet").take([None] * (cause != "no rows") + [0])
        pq.write_table(rows[:-1], source / "day=1/a.parquet")
        stage.setHandleInvalid("error" if cause == "no rows" else cause)
    before = everything_in(tmp_path)
    with pytest.raises(DataError, match="has rows, so it stays"):
        stage.scoreParquet(spark, source, output, where=where, overwrite=True)
    assert everything_in(tmp_path) == before


def test_no_rows_at_a_new_place_or_over_none(spark, source, output):
    for _ in range(2):
        summary = copier().scoreParquet(spark, source, output, where="day = 9", overwrite=True)
        assert (summary.rows_scored, pq.read_table(output).num_rows) == (0, 0)


def test_link_mode_and_group_stay(spark, source, output, tmp_path):
    write(output / "part-00000.parquet", {"y": [5]})
    group = 4321 if os.getuid() == 0 else os.getgroups()[-1]
    os.chown(output, -1, group)
    output.chmod(0o2750)
    (tmp_path / "latest").symlink_to("out")
    copier().scoreParquet(spark, source, tmp_path / "latest", overwrite=True)
    assert pq.read_table(output)["y"].to_pylist() == [1, 2]
    assert (tmp_path / "latest").is_symlink()
    assert (output.stat().st_mode & 0o7777, output.stat().st_gid) == (0o2750, group)
