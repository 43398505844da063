"""The arguments of transformParquet, and the DataFrame that it returns."""

import pytest
from pyspark.sql import functions as F

from sparkml_infer import ParamError, SchemaError, SparkMLInferError
from tests.support.parquet import copier, write
from tests.support.sessions import with_settings


@pytest.fixture
def path(tmp_path):
    return write(tmp_path / "a.parquet", {"id": [7, 8], "x": [1, 2]})


def test_kept_columns_come_in_the_order_given_and_as_the_file_spells_them(spark, path):
    scored = copier().transformParquet(spark, path, keepCols=("X", "id"))
    assert [row.asDict() for row in scored.collect()] == [
        {"x": 1, "id": 7, "y": 1},
        {"x": 2, "id": 8, "y": 2},
    ]
    assert scored.columns == ["x", "id", "y"]


@pytest.mark.parametrize(
    ("keep", "error", "message"),
    [
        ("id", ParamError, "keepCols must be a list"),
        (["id", "ID"], ParamError, "names a column twice"),
        (["absent"], SchemaError, "no column 'absent'"),
    ],
)
def test_unfit_kept_columns(spark, path, keep, error, message):
    with pytest.raises(error, match=message):
        copier().transformParquet(spark, path, keep)


def test_several_paths_are_refused(spark, path):
    with pytest.raises(ParamError, match="one file, folder or pattern"):
        copier().transformParquet(spark, [path, path])


def test_rows_are_read_only_by_an_action_and_a_changed_file_is_an_error(spark, path):
    scored = copier().transformParquet(spark, path)
    write(path, {"id": [7, 8, 9], "x": [1, 2, 3]})
    with pytest.raises(Exception, match=r"Cannot read .*a\.parquet.* call it again") as raised:
        scored.collect()
    assert SparkMLInferError.__name__ in str(raised.value)


def test_result_can_be_used_again_and_joined_with_itself(spark, path):
    scored = copier().transformParquet(spark, path)
    assert scored.count() == 2
    assert scored.limit(1).collect() == [(7, 1, 1)]
    assert scored.join(scored.select("id", F.col("y").alias("z")), "id").where("y = z").count() == 2


def test_large_result_is_not_broadcast_in_a_join(spark, tmp_path, capsys):
    path = write(tmp_path / "a.parquet", {"x": range(100_000)})
    with with_settings(spark, {"spark.sql.autoBroadcastJoinThreshold": "100k"}):
        copier().transformParquet(spark, path).join(spark.range(10**9).toDF("x"), "x").explain()
    assert "SortMergeJoin" in capsys.readouterr().out


def test_session_settings_are_left_alone(spark, path):
    before = spark.sql("set").collect()
    copier().transformParquet(spark, path).collect()
    assert spark.sql("set").collect() == before
