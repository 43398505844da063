"""Where equality cannot be promised, Spark reads the files, and the log says why."""

import datetime as dt

import pyarrow as pa
import pytest
from pyspark.errors import PySparkException

from sparkml_infer import DataError
from sparkml_infer.spark.parquet import survey
from tests.support.parquet import READS_V2_NULLS, compare_routes, copier, write
from tests.support.sessions import with_settings


@pytest.fixture
def falls_back(spark, caplog):
    def compare(path, why, **more):
        rows = compare_routes(spark, path, direct=False, writes=False, **more)
        assert "takes the ordinary, slower route" in caplog.text
        assert why in caplog.text
        return rows

    return compare


def test_output_of_a_stream_leaves_out_uncommitted_files(spark, tmp_path, falls_back):
    write(tmp_path / "in" / "a.parquet", {"x": [1]})
    stream = spark.readStream.schema("x long").parquet(str(tmp_path / "in")).writeStream
    stream = stream.option("checkpointLocation", str(tmp_path / "state"))
    stream.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()
    write(tmp_path / "out" / "uncommitted.parquet", {"x": [2]})
    assert falls_back(tmp_path / "out", "stream's output") == [(1, 1)]


@pytest.mark.parametrize(
    "other",
    [{"x": [2]}, {"x": [2], "Z": [{"a": 3}]}, {"x": [2], "z": [{"b": 3}]}],
    ids=["missing", "other case", "other fields"],
)
def test_differing_schemas(spark, tmp_path, falls_back, other):
    write(tmp_path / "a.parquet", {"x": [1], "z": [{"a": 1}]})
    write(tmp_path / "b.parquet", other)
    assert len(falls_back(tmp_path, "for the file b.parquet, the schemas differ")) == 2
    assert len(compare_routes(spark, tmp_path, keep=["x"])) == 2


@pytest.mark.parametrize("kind", ["date", "timestamp"])
def test_legacy_dates(spark, tmp_path, falls_back, kind):
    modes = {f"spark.sql.parquet.{k}RebaseModeInWrite": "LEGACY" for k in ("datetime", "int96")}
    with with_settings(spark, modes):
        spark.sql(f"select 1L x, {kind}'1000-01-01' t").write.parquet(str(tmp_path / "table"))
    assert "1000-01-01" in falls_back(tmp_path / "table", "legacy calendar")[0].t


def test_dates_of_other_writers_count_as_legacy_if_old_and_the_session_says_so(
    spark, tmp_path, falls_back
):
    old = write(tmp_path / "old", {"x": [1], "t": [dt.date(1000, 1, 10)]})
    new = write(tmp_path / "new", {"x": [1], "t": [dt.date(1950, 1, 10)]})
    with with_settings(spark, {"spark.sql.parquet.datetimeRebaseModeInRead": "LEGACY"}):
        assert "1000-01-05" in falls_back(old, "legacy calendar")[0].t
        assert "1950-01-10" in compare_routes(spark, new)[0].t
    with with_settings(spark, {"spark.sql.parquet.datetimeRebaseModeInRead": "CORRECTED"}):
        assert "1000-01-10" in compare_routes(spark, old, writes=False)[0].t


def test_file_system_that_only_spark_opens(mounted, falls_back):
    folder, uri = mounted
    write(folder / "table" / "a.parquet", {"x": [1]})
    assert falls_back(f"{uri}/table", "no file system for viewfs:") == [(1, 1)]


def test_damaged_file_that_the_session_ignores(spark, tmp_path, falls_back):
    write(tmp_path / "a.parquet", {"x": [1]})
    (tmp_path / "b.parquet").write_text("not Parquet at all")
    with with_settings(spark, {"spark.sql.files.ignoreCorruptFiles": True}):
        assert falls_back(tmp_path, "ignoreCorruptFiles is set") == [(1, 1)]


def test_damaged_file_fails_as_it_does_in_spark(spark, tmp_path):
    write(tmp_path / "a.parquet", {"x": [1]})
    (tmp_path / "b.parquet").write_text("not Parquet at all")
    with pytest.raises(Exception, match=r"b\.parquet"):
        copier().transformParquet(spark, tmp_path).collect()


def test_type_that_only_spark_reads(spark, tmp_path, falls_back):
    spark.sql("select 1L x, interval 2 days gap").write.parquet(str(tmp_path / "table"))
    assert falls_back(tmp_path / "table", "only Spark reads")[0].gap == dt.timedelta(2)


def test_bytes_that_the_session_reads_as_text(spark, tmp_path, falls_back):
    path = write(tmp_path / "a.parquet", {"x": [1], "name": [b"Ada"]})
    with with_settings(spark, {"spark.sql.parquet.binaryAsString": True}):
        assert falls_back(path, "'name' is binary") == [(1, "Ada", 1)]


def test_null_in_fixed_size_lists(tmp_path, falls_back):
    pairs = pa.array([[1, None]], pa.list_(pa.int64(), 2))
    path = write(tmp_path / "a.parquet", {"x": [1], "pair": pairs})
    assert falls_back(path, "fixed-size lists") == [(1, [1, None], 1)]


@pytest.mark.parametrize("name", ["length", "Path"])
def test_partition_named_as_a_property_of_files(tmp_path, falls_back, name):
    write(tmp_path / f"{name}=7" / "a.parquet", {"x": [1], name: [9]})
    assert falls_back(tmp_path, "") == [(1, 7, 1)]


@pytest.mark.parametrize("empty", ["double(null)", "boolean(null)", "slice(array(1D), 1, 0)"])
def test_version_2_page_without_values(spark, tmp_path, empty):
    writer = spark.sql(f"select 1L x, {empty} z").write.option("parquet.writer.version", "v2")
    writer.parquet(str(tmp_path / "table"))
    assert not compare_routes(spark, tmp_path / "table", direct=READS_V2_NULLS)[0].z


def test_too_many_files(tmp_path, falls_back, monkeypatch):
    monkeypatch.setattr(survey, "MOST_FILES", 2)
    for name in "abc":
        write(tmp_path / name, {"x": [1]})
    assert len(falls_back(tmp_path, "more than 2 files")) == 3


def test_missing_path_fails_as_it_does_in_spark(spark, tmp_path):
    with pytest.raises(PySparkException, match="PATH_NOT_FOUND"):
        copier().transformParquet(spark, tmp_path / "absent")


@pytest.mark.parametrize(
    "value",
    ["timestamp'+290000-01-01'", "array(named_struct('at', timestamp'-66000-01-01 01:02:03'))"],
)
def test_int96_timestamps_that_pyarrow_misreads(spark, tmp_path, falls_back, value):
    with with_settings(spark, {"spark.sql.parquet.int96RebaseModeInWrite": "CORRECTED"}):
        spark.sql(f"SELECT 1L AS x, {value} AS far").write.parquet(str(tmp_path / "in"))
    assert len(falls_back(tmp_path / "in", "the farthest times in 'far'")) == 1
    assert len(compare_routes(spark, tmp_path / "in", keep=["x"])) == 1


def test_time_column_that_is_not_kept(spark, tmp_path):
    write(tmp_path / "a.parquet", {"x": [1], "at": pa.array([1], pa.time64("us"))})
    assert copier().transformParquet(spark, tmp_path, ["x"]).collect() == [(1, 1)]


@pytest.mark.parametrize(("name", "where"), [("a b", None), ("z", None), ("z", "x > 0")])
def test_file_that_is_cut_off_is_named_in_one_line(spark, tmp_path, name, where):
    whole = write(tmp_path / "in" / "day=1" / "m.parquet", {"x": [1]})
    whole.with_stem(name).write_bytes(whole.read_bytes()[:-20])
    with pytest.raises(DataError, match=rf"\A.*day=1/{name}\.parquet is cut off.*\Z"):
        copier().scoreParquet(spark, tmp_path / "in", tmp_path / "out", where=where)


@pytest.mark.parametrize("name", ["_late.parquet", "old/a.parquet"])
def test_files_that_spark_passes_over_are_named(spark, tmp_path, caplog, name):
    write(tmp_path / "a.parquet", {"x": [1]})
    write(tmp_path / name, {"x": [2]})
    assert copier().transformParquet(spark, tmp_path).collect() == [(1, 1)]
    assert "passes over 1 Parquet file(s), such as file:" in caplog.text
    assert name in caplog.text


def test_field_ids_count_only_where_columns_have_them(spark, tmp_path, falls_back):
    plain = spark.range(1).toDF("x")
    plain.write.parquet(str(tmp_path / "plain"))
    plain.withMetadata("x", {"parquet.field.id": 1}).write.parquet(str(tmp_path / "ids"))
    with with_settings(spark, {"spark.sql.parquet.fieldId.read.enabled": "true"}):
        assert compare_routes(spark, tmp_path / "plain", writes=False) == [(0, 0)]
        assert falls_back(tmp_path / "ids", "fieldId.read.enabled is set") == [(0, 0)]
