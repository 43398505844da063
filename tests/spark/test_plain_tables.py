"""`scoreTable` and the command's flags for tables, in a session with neither Delta nor Iceberg."""

import uuid

import pytest

from sparkml_infer import DataError, OnnxTransformer, ParamError
from tests.cli.conftest import folder, job  # noqa: F401
from tests.support import models

ROWS = "SELECT * FROM VALUES (5, 1, 'mon'), (7, 1, 'tue') AS rows(a, b, day)"


@pytest.fixture
def names(spark):
    source, target = (f"t{uuid.uuid4().hex}" for _ in range(2))
    spark.sql(f"CREATE TABLE {source} USING parquet PARTITIONED BY (day) AS {ROWS}")
    yield source, target
    for name in (source, target):
        spark.sql(f"DROP TABLE IF EXISTS {name}")


@pytest.mark.parametrize("partitions", [None, "day"])
def test_a_plain_table_is_replaced_as_a_whole(spark, names, caplog, partitions):
    source, target = names
    stage = OnnxTransformer(model=models.difference(), device="cpu")
    stage.scoreTable(spark, source, target, ["day"], where="day = 'mon'", partitionBy=partitions)
    spark.sql(f"ALTER TABLE {target} SET TBLPROPERTIES ('team' = 'it\\'s risk')")
    assert stage.scoreTable(spark, source, target, ["day"], overwrite=True).rows_scored == 2
    assert "slower route" not in caplog.text
    for options in ({"keyCols": "day"}, {"where": "day = 'mon'", "overwrite": True}):
        with pytest.raises(ParamError, match="needs a Delta or Iceberg table"):
            stage.scoreTable(spark, source, target, ["day"], **options)
    assert sorted(spark.table(target).select("day", "y").collect()) == [("mon", 4), ("tue", 6)]
    assert not partitions or spark.sql(f"SHOW PARTITIONS {target}").count() == 2
    assert ("team", "it's risk") in spark.sql(f"SHOW TBLPROPERTIES {target}").collect()


def test_a_missing_package_or_table_is_named(spark, names, tmp_path):
    stage = OnnxTransformer(model=models.difference(), device="cpu")
    package = "2.12:3.3" if spark.version < "4" else spark.version[:3]
    with pytest.raises(DataError, match=f"Add io.delta:delta-spark_{package}"):
        stage.scoreTable(spark, names[0], tmp_path / "scores")
    for source in ("nothing", tmp_path / "nothing"):
        with pytest.raises(DataError, match="does not exist"):
            stage.scoreTable(spark, source, names[1])


def test_the_command_filters_and_partitions_files(job):  # noqa: F811
    job.write("in.csv", "a,b,day\n30.5,1,mon\n,1,wed\n7,1,tue\n")
    job.write("in.parquet", {"a": [30.5, 7], "b": [1, 1], "day": ["mon", "tue"]})
    for name in ("in.csv", "in.parquet"):
        flags = f"--input @{name} --keep-cols day --where 'a > 30' --partition-by day --overwrite"
        assert job.score(flags) == [{"y": 29.5, "day": "mon"}]
        assert (job / "out" / "day=mon").is_dir()
    job.write("commas.csv", "a;b;day\n30,5;1;mon\n7,5;1;tue\n")
    flags = "--input @commas.csv --keep-cols day --where 'a > 30'"
    assert "add --decimal-comma" in job.refusal(f"{flags} --output @commas")
    assert job.score(f"{flags} --decimal-comma", "commas") == [{"day": "mon", "y": 29.5}]
    job.write("lists.csv", 'a,b,ids\n3,1,"1,2"\n')
    assert len(job.score("--input @lists.csv --where 'a > 2'", "lists")) == 1
    assert "no condition" in job.refusal("--input @in.csv --where 'c > 1' --output @new", code=2)
    resumable = "--input @in.parquet --checkpoint @steps"
    assert len(job.score(f"{resumable} --where 'a < 30'", "resumed")) == 1
    assert "another '--where'" in job.refusal(f"{resumable} --output @resumed", code=2)
