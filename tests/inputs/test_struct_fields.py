"""Fields of structs as inputs, beside columns whose own names have dots."""

import json

import pytest
from click.testing import CliRunner
from pyspark.ml.linalg import Vectors
from pyspark.sql import types as T

from sparkml_infer import OnnxRegressor, OnnxTransformer, SchemaError
from sparkml_infer.cli.main import main
from tests.support import models
from tests.support.sessions import restoring_settings
from tests.support.tables import DOUBLE, LONG, NAN, VECTOR, frame_of, same, score_with_spark

BIG = 2**53 + 1
SUM = models.row_sum(shape="[N,2]")


def struct(**fields):
    return T.StructType([T.StructField(name, kind) for name, kind in fields.items()])


USERS = (struct(age=LONG, income=DOUBLE), [(30, 2.0), (None, 1.0), None, (1, NAN)])
SUMS = [32.0, None, None, NAN]


def predictions(spark, stage, **columns):
    return score_with_spark(spark, stage.setDevice("cpu"), columns)["prediction"]


def test_fields_arrive_exactly(spark, transport):
    stage = OnnxRegressor(model=SUM, inputCols=["user.age", "USER.income"], transport=transport)
    assert same(predictions(spark, stage, user=USERS), SUMS)
    nested = (struct(inner=struct(id=LONG)), [((BIG,),), ((None,),), (None,), None])
    stage = OnnxTransformer(model=models.identity("int64"), inputCol="a.inner.id")
    scored = score_with_spark(spark, stage.setTransport(transport), {"a": nested})
    assert scored["y"] == [BIG, None, None, None]


def test_vectors_and_many_fields_are_inputs(spark, transport):
    kind = struct(v=VECTOR, a=LONG, b=LONG, c=LONG, d=LONG)
    rows = (kind, [(Vectors.sparse(2, {1: 5}), 1, 2, 3, 4), None])
    stage = OnnxRegressor(model=SUM, inputCol="s.v", transport=transport)
    assert predictions(spark, stage, s=rows) == [5.0, None]
    stage.setParams(model=models.row_sum(), inputCol=None, inputCols=[f"s.{n}" for n in "abcd"])
    assert predictions(spark, stage, s=rows) == [10.0, None]


def test_column_with_a_dot_comes_first_and_backticks_reach_the_field(spark, transport):
    columns = {"user.age": (LONG, [100]), "user": (struct(**{"age": LONG, "x.y": LONG}), [(1, 20)])}
    stage = OnnxRegressor(model=SUM, inputCols=["user.age", "`user`.age"], transport=transport)
    assert predictions(spark, stage, **columns) == [101.0]
    assert predictions(spark, stage.setInputCols(["`user.age`", "user.`x.y`"]), **columns) == [120]


def test_features_are_matched_to_fields_by_name(spark):
    pandas, linear = pytest.importorskip("pandas"), pytest.importorskip("sklearn.linear_model")
    train = pandas.DataFrame({"age": [0, 1, 0], "income": [0, 0, 1]})
    users = (USERS[0], [(30, 2.0)])
    model = linear.LinearRegression().fit(train, [0, 1, 100])
    stage = OnnxRegressor(model=model, inputCols=["user.income", "user.age"])
    assert predictions(spark, stage, user=users) == [pytest.approx(230)]
    called = frame_of(spark, user=users).select(stage.udf()(*stage.getInputCols()))
    assert called.first()[0] == pytest.approx(230)
    assert stage.verify(frame_of(spark, user=users), model).ok
    flattened = linear.LinearRegression().fit(train.add_prefix("user."), [0, 1, 100])
    assert predictions(spark, OnnxRegressor(model=flattened), user=users) == [pytest.approx(230)]


def test_every_route_reads_fields(spark, tmp_path, caplog):
    frame, path = frame_of(spark, id=(LONG, range(4)), user=USERS), str(tmp_path / "rows")
    frame.write.parquet(path)
    stage = OnnxRegressor(model=SUM, inputCols=["user.age", "user.income"], device="cpu")
    stage.scoreParquet(spark, path, tmp_path / "out", ["id"])
    for scored in (stage.transformParquet(spark, path), spark.read.parquet(str(tmp_path / "out"))):
        assert same([row.prediction for row in scored.sort("id").collect()], SUMS)
    assert "slower route" not in caplog.text
    assert stage.verify(frame, lambda rows: rows["user.age"] + rows["user.income"]).ok
    assert "user.age" in stage.profile(frame).histograms
    assert "user.age, user.income" in str(stage.describe(frame))
    filled = stage.setFillNulls({"user.age": 7})
    assert predictions(spark, filled, user=USERS)[:3] == [32.0, 8.0, None]
    with pytest.raises(SchemaError, match=r"no column 'user\.age'"):
        stage.transformParquet(spark, path, ["user.age"])


@pytest.mark.only_on("local")
def test_command_reads_fields_of_json(spark, tmp_path, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    (tmp_path / "sum.onnx").write_bytes(SUM.SerializeToString())
    (tmp_path / "in.jsonl").write_text(json.dumps({"user": {"age": 30}, "income": "2.5"}))
    paths = {"--model": "sum.onnx", "--input": "in.jsonl", "--output": "out.parquet"}
    flags = [word for flag, name in paths.items() for word in (flag, str(tmp_path / name))]
    with restoring_settings(spark):
        result = CliRunner().invoke(main, ["score", *flags, "--input-cols", "user.age,income"])
    assert result.exit_code == 0, result.output
    assert spark.read.parquet(str(tmp_path / "out.parquet")).first().y == 32.5


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("user.height", "The struct 'user' has no field 'height', only 'age', 'income'"),
        ("user.age.years", "'user.age' is bigint, not a struct"),
        ("usr.age", "There is no column 'usr.age'. The DataFrame has 'user'"),
        ("user.`age", "There is no column 'user.`age'"),
    ],
)
def test_missing_field_is_named(spark, name, message):
    with pytest.raises(SchemaError, match=message):
        OnnxRegressor(model=SUM, inputCol=name).transform(frame_of(spark, user=USERS))
