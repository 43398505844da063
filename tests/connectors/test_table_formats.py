"""Reading and replacing Delta and Iceberg tables through their own Spark packages."""

import uuid
from dataclasses import dataclass

import pytest
from pyspark.sql import functions as F

from sparkml_infer import DataError, OnnxTransformer, ParamError

pytestmark = pytest.mark.only_on("connectors")


@dataclass
class Table:
    spark: object
    format: str
    name: str
    path: str

    def rows(self):
        return sorted(map(tuple, self.spark.read.load(self.path, self.format).collect()))

    def versions(self):
        is_delta = self.format == "delta"
        history = f"DESCRIBE HISTORY {self.name}" if is_delta else f"TABLE {self.name}.history"
        return self.spark.sql(history).count()


@pytest.fixture(params=["delta", "iceberg"])
def make_table(request, spark, tmp_path):
    """Make a table that is partitioned by b, from a query."""

    def make(query):
        name = f"t{uuid.uuid4().hex}"
        if request.param == "delta":
            path = str(tmp_path / name)
            place = f"LOCATION '{path}'"
        else:
            path = f"{spark.conf.get('spark.sql.catalog.lake.warehouse')}/db/{name}"
            name, place = f"lake.db.{name}", ""
        spark.sql(
            f"CREATE TABLE {name} USING {request.param} PARTITIONED BY (b) {place} AS {query}"
        )
        return Table(spark, request.param, name, path)

    return make


def test_table_is_read_through_its_log(job, spark, make_table, tmp_path):
    table = make_table("SELECT * FROM VALUES (3, 1), (5, 2), (9, 2) AS rows(a, b)")
    spark.sql(f"DELETE FROM {table.name} WHERE a = 9")
    stage = OnnxTransformer(model=job / "model.onnx")
    expected = [(3, 1, 2.0), (5, 2, 3.0)]
    assert sorted(stage.transformParquet(spark, table.path).collect()) == expected
    stage.scoreParquet(spark, table.path, tmp_path / "part", where="b = 2")
    assert job.rows("part") == [{"a": 5, "b": 2, "y": 3}]
    sources = {
        "by_path": table.path,
        "by_name": f"{table.name} --read-format table",
    }
    if table.format == "delta":
        sources["resumable"] = f"{table.path} --checkpoint @steps"
    for output, source in sources.items():
        assert (
            sorted(tuple(row.values()) for row in job.score(f"--input {source}", output))
            == expected
        )
    partition = f"{table.path}/{'data/' * (table.format == 'iceberg')}b=2"
    with pytest.raises(DataError, match=f"belong to the {table.format.title()} table"):
        stage.transformParquet(spark, partition)


def test_earlier_results_are_replaced_through_the_format(job, make_table):
    table = make_table("SELECT 0L AS a, 7L AS b, 0F AS y")
    outputs = [
        table.path,
        f"{table.path} --write-format {table.format}",
        f"{table.name} --write-format table",
    ]
    versions = table.versions()
    for number, output in enumerate(outputs):
        job.write("in.parquet", {"a": [10 + number], "b": [number]})
        result = job.run(f"--input @in.parquet --output {output} --overwrite")
        assert "Rows scored: 1\n" in result.output
        assert table.rows() == [(10 + number, number, 10.0)]
    assert table.versions() == versions + len(outputs)
    assert "/b=2/" in table.spark.table(table.name).select(F.input_file_name()).first()[0]
    assert (
        job.run(f"--input @in.parquet --output {outputs[-1]} --overwrite --keep-cols a").exit_code
        == 0
    )
    assert table.rows() == [(12, 10.0)]


def test_table_stays_as_it_was(job, spark, make_table):
    table = make_table("SELECT 0L AS a, 7L AS b, 0F AS y")
    spark.sql(f"CREATE OR REPLACE TEMPORARY VIEW inputs AS SELECT a, b FROM {table.name}")
    job.write("in.parquet", {"a": [3], "b": [1]})
    job.write("none.csv", "a,b\n")
    by_name = f"--output {table.name} --write-format table"
    causes = {
        f"--output {table.path} --output-col z": "lacks the result column(s) 'z'",
        f"{by_name} --output-col z": "lacks the result column(s) 'z'",
        f"--output {table.path} --write-format parquet": f"is a {table.format.title()} table",
        f"--output {table.path}/b=7": "inside the",
        f"--output {table.path}/b=7 --write-format delta": "inside the",
        f"--output {table.path}/.. --write-format delta": "Choose another",
        f"--input {table.path} {by_name}": "overlaps the input",
        f"--input inputs --read-format table {by_name}": "overlaps the input",
        f"--input inputs --read-format table --output {table.path}": "overlaps the input",
    }
    for flags, cause in causes.items():
        assert cause in job.refusal(f"--input @in.parquet {flags} --overwrite", code=2)
    for output in (f"--output {table.path}", by_name):
        assert "has rows, so it stays" in job.refusal(f"--input @none.csv {output} --overwrite")
    with pytest.raises(ParamError, match=f"is a {table.format.title()} table"):
        stage = OnnxTransformer(model=job / "model.onnx")
        stage.scoreParquet(spark, job / "in.parquet", table.path, overwrite=True)
    assert table.rows() == [(0, 7, 0.0)]


def test_new_delta_table_on_s3(job, spark, bucket):
    job.write("in.parquet", {"a": [3], "b": [1]})
    flags = f"--input @in.parquet --output {bucket.uri}/scores --overwrite"
    for format in ("--write-format delta", ""):
        assert job.run(f"{flags} {format}").exit_code == 0
    assert spark.read.load(f"{bucket.uri}/scores", "delta").collect() == [(3, 1, 2.0)]
    assert f"scores/_delta_log/{1:020}.json" in bucket.objects()


def test_delta_does_not_take_over_a_folder_of_files(job):
    job.write("in.parquet", {"a": [3], "b": [1]})
    job.score("--input @in.parquet")
    assert "no part of a Delta table" in job.refusal(
        "--input @in.parquet --write-format delta --overwrite", code=2
    )
