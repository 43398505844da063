"""A stage as a function of columns and in SQL, which must give what `transform` gives."""

import uuid
from collections.abc import Iterator
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.feature import VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer import (
    InvalidRowError,
    OnnxClassifier,
    OnnxEmbedder,
    OnnxEntityExtractor,
    OnnxObjectDetector,
    OnnxRegressor,
    OnnxTransformer,
    ParamError,
    SchemaError,
)
from sparkml_infer.spark.transport_choice import HAS_ARROW_UDF
from sparkml_infer.spark.transports import COLUMNAR_INPUT
from tests.support import customers, models, texts
from tests.support.pictures import encoded, noise, save_detector
from tests.support.sessions import with_settings
from tests.support.tables import (
    BINARY,
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    NAN,
    STRING,
    VECTOR,
    array,
    collect,
    frame_of,
    same,
    score_with_spark,
)

pytestmark = pytest.mark.spark

BIG = 2**53 + 1
INF = float("inf")


def as_sql(spark, stage, names):
    function = f"model_{uuid.uuid4().hex}"
    stage.register(spark, function)
    return F.expr(f"{function}({', '.join(names)})")


@pytest.fixture(autouse=True)
def _leaves_the_session_as_it_was(spark):
    with with_settings(spark, {COLUMNAR_INPUT: None}):
        yield


@pytest.fixture
def call(spark):
    """The values of a stage's function of all the columns. SQL must give the same."""

    def run(stage, **columns):
        frame, stage = frame_of(spark, **columns), stage.setDevice("cpu")
        by_udf, by_sql = (
            frame.select(each.alias("value"))
            for each in (stage.udf()(*columns), as_sql(spark, stage, columns))
        )
        values = [row[0] for row in collect(by_udf)]
        assert by_sql.dtypes == by_udf.dtypes
        in_sql = [row[0] for row in collect(by_sql)]
        assert in_sql == values or same(in_sql, values)  # The keys of a map have no order.
        return values

    return run


@pytest.fixture
def check(spark, call):
    """The same, which must also equal the results of `transform`."""

    def run(stage, **columns):
        values, expected = call(stage, **columns), score_with_spark(spark, stage, columns)
        if len(expected) > 1:
            assert same({name: [row[name] for row in values] for name in expected}, expected)
            assert values[0].__fields__ == list(expected)
        else:
            assert same([values], list(expected.values()))
        return values

    return run


@pytest.mark.parametrize(
    ("element", "kind", "values"),
    [
        ("int64", LONG, [BIG, None, -BIG, 2**63 - 1]),
        ("double", DOUBLE, [NAN, None, -0.0, INF, 0.1 + 0.2, 5e-324]),
        ("float", FLOAT, [NAN, None, 0.5, -INF]),
        ("string", STRING, ["NaN", None, "", "日本"]),
        ("bool", BOOL, [True, None, False]),
        ("uint64", T.DecimalType(20, 0), [Decimal(2**64 - 1), None]),
    ],
)
def test_values_arrive_and_return_exactly(call, element, kind, values):
    assert same(call(OnnxTransformer(model=models.identity(element)), x=(kind, values)), values)


@pytest.mark.parametrize(
    ("element", "kind", "value"), [("int64", LONG, BIG), ("double", DOUBLE, NAN)]
)
def test_nulls_inside_arrays_differ_from_the_other_values(check, element, kind, value):
    stage = OnnxTransformer(model=models.identity(element, "[N,?,?]"))
    rows = [[[value], [value]], [[value, None]], None, []]
    assert same(check(stage, x=(array(kind, 2), rows)), [rows[0], None, None, []])


def test_fill_stands_in_for_null_and_not_for_nan(check):
    stage = OnnxTransformer(model=models.scale(), inputCol="v", fillNulls=4.0)
    values = check(stage, v=(array(DOUBLE), [None, [None, NAN]]))
    assert same(values, [[8.0, 8.0], [8.0, NAN]])


def test_one_input_takes_scalars_an_array_or_a_vector(call):
    stage = OnnxRegressor(model=models.row_sum(shape="[N,2]"))
    assert call(stage, a=(INT, [1, None]), b=(DOUBLE, [2.5, 1.0])) == [3.5, None]
    assert call(stage, v=(array(FLOAT), [[1.0, 2.0]])) == [3.0]
    vectors = [Vectors.dense(1, 2), Vectors.sparse(2, {1: 5}), None, Vectors.dense(NAN, 1)]
    assert same(call(stage, v=(VECTOR, vectors)), [3.0, 5.0, None, NAN])


def test_named_columns_may_mix_arrays_and_scalars(check):
    stage = OnnxRegressor(model=models.row_sum(), inputCols=["v", "s"])
    assert check(stage, v=(array(INT), [[1, 2, 3]]), s=(DOUBLE, [0.5])) == [6.5]


def test_arguments_are_matched_by_name_where_names_show(spark, check):
    stage = OnnxTransformer(model=models.difference(), inputs={"b": "low", "a": "high"})
    assert check(stage, high=(DOUBLE, [5.0]), low=(INT, [2])) == [3.0]
    frame = frame_of(spark, low=(INT, [2, None]), note=(STRING, ["a", "b"]), high=(LONG, [5, 1]))
    frame, gap = frame.withColumn("user", F.struct("low", "note", "high")), stage.udf()
    by_name = [
        gap("low", "high"),
        gap(frame.low, F.col("HIGH")),
        gap(frame.user.low, "user.high"),
        gap((frame.low + 0).alias("low"), frame.high),
        gap(low=frame.low + 0, high="high"),
        gap(frame.high + 0, low="low"),
        gap(F.struct("low", "note", "high")),
        gap("user"),
        as_sql(spark, stage, ["struct(low, note, high)"]),
    ]
    if HAS_ARROW_UDF:
        by_name += [as_sql(spark, stage, [first, "low => low"]) for first in ("high => 5", "5")]
        by_name += [as_sql(spark, stage, ["low => low", "high => high"])]
    assert frame.select(by_name).collect() == [(3.0,) * len(by_name), (None,) * len(by_name)]
    assert frame.select(gap(frame.low + 0, frame.high + 0)).first()[0] == -3


def test_names_that_do_not_fit_are_refused(spark):
    stage = OnnxTransformer(model=models.difference(), device="cpu")
    with pytest.raises(ParamError, match=r"takes \(a: number, b: number\).* names 'a', 'c'"):
        stage.udf()(a="id", c="id")
    with pytest.raises(SchemaError, match=r"takes \(a: number, b: number\).* names 'a', 'id'"):
        collect(spark.range(1).select(stage.udf()(F.struct(F.lit(1).alias("a"), "id"))))


def test_vector_that_was_assembled_in_another_order_is_refused(spark, tmp_path):
    linear = pytest.importorskip("sklearn.linear_model")
    train = pd.DataFrame({"age": [0, 1, 0], "income": [0, 0, 1]})
    function = OnnxRegressor(model=linear.LinearRegression().fit(train, [0, 1, 10])).udf()
    people = spark.createDataFrame([(1.0, 2.0)], "age double, income double")
    right = VectorAssembler(inputCols=["age", "income"], outputCol="v").transform(people)
    wrong = VectorAssembler(inputCols=["income", "age"], outputCol="v").transform(people)
    right.write.parquet(str(tmp_path / "right"))
    wrong.write.parquet(str(tmp_path / "wrong"))

    for frame in [right, spark.read.parquet(str(tmp_path / "right"))]:
        assert collect(frame.select(function(frame.v)))[0][0] == pytest.approx(21)
    for frame in [wrong, spark.read.parquet(str(tmp_path / "wrong"))]:
        for column in [frame.v, *(["v", F.struct(frame.v.alias("features"))] * HAS_ARROW_UDF)]:
            with pytest.raises(SchemaError, match="Use the model's order"):
                collect(frame.select(function(column)))


def test_function_after_another_pandas_udf(spark):
    def halve(batches: Iterator[pd.Series]) -> Iterator[pd.Series]:
        return (batch.where(batch > 0) / 2 for batch in batches)

    function = OnnxTransformer(model=models.identity("double"), device="cpu").udf()
    values = spark.range(2).select(function(F.pandas_udf(halve, "double")("id"))).collect()
    assert values == [(None,), (0.5,)]


def test_several_results_are_a_struct_with_arrays_for_vectors(spark, check):
    stage = OnnxClassifier(model=models.zip_map_classifier(["no", "yes"]), topK=1, errorCol="why")
    good, null, short = check(stage, x=(array(FLOAT), [[1.0, 3.0], None, [1.0]]))
    assert (good.probability, good.predictedLabel, good.why) == ([0.25, 0.75], "yes", None)
    assert (null.prediction, short.topK) == (None, None)
    assert "has 1 value(s)" in short.why
    stage.register(spark, "churn")
    assert spark.sql("select churn(1, 3.0).probability[1]").first()[0] == 0.75


def test_maps_come_as_maps(check):
    stage = OnnxTransformer(model=models.zip_map_classifier([7, 9]), outputs={"probabilities": "p"})
    assert check(stage, x=(array(FLOAT), [[1.0, 3.0], None])) == [{7: 0.25, 9: 0.75}, None]


def test_booster_takes_its_features_in_order_in_batches(check):
    lightgbm = pytest.importorskip("lightgbm")
    train, rows = map(customers.with_categories, (customers.TRAIN, customers.TEST))
    model = lightgbm.LGBMClassifier(n_estimators=10, verbose=-1).fit(train, customers.WORDS)
    columns = dict(reversed(customers.columns_of(customers.TEST).items()))
    columns = {name.replace(" ", "_"): column for name, column in columns.items()}
    values = check(OnnxClassifier(model=model, contributionsCol="shap"), **columns)
    customers.assert_close([row.probability for row in values], model.predict_proba(rows))


def test_unnamed_features_come_one_by_one_or_together(call):
    linear = pytest.importorskip("sklearn.linear_model")
    model = linear.LinearRegression().fit([[0, 0], [1, 0], [0, 1]], [0, 1, 10])
    stage = OnnxRegressor(model=model, handleInvalid="keep")
    expected = [pytest.approx(21), None]
    assert call(stage, a=(LONG, [1, None]), b=(DOUBLE, [2.0, 1.0])) == expected
    assert call(stage, v=(array(DOUBLE), [[1.0, 2.0], None])) == expected


def test_float_columns_keep_scikit_learns_float32_arithmetic(spark):
    pipeline = pytest.importorskip("sklearn.pipeline")
    from sklearn.linear_model import LinearRegression
    from sklearn.preprocessing import StandardScaler

    rows = np.random.default_rng(0).normal(1e4, 1, (20, 1)).astype(np.float32)
    model = pipeline.make_pipeline(StandardScaler(), LinearRegression())
    stage = OnnxRegressor(model=model.fit(np.float64(rows), range(20)), inputCol="a")
    frame = frame_of(spark, a=(FLOAT, [*rows[:, 0].tolist(), None]))
    scored = stage.transform(frame).withColumn("called", stage.udf()("a"))
    scored = scored.withColumn("in_sql", as_sql(spark, stage, ["a"]))
    assert all(row.called == row.in_sql == row.prediction for row in scored.collect())


def test_text_model_takes_a_text_a_pair_or_tokens(spark, check, call, tmp_path):
    model = texts.save(tmp_path, texts.encoder())
    one = check(OnnxEmbedder(model=model, inputCol="t"), t=(STRING, ["a b", None]))
    assert call(OnnxEmbedder(model=model), t=(STRING, ["a b", None])) == one
    pair = {"q": (STRING, ["a"]), "d": (STRING, ["b"])}
    named = check(OnnxEmbedder(model=model, inputCols=["q", "d"]), **pair)
    assert call(OnnxEmbedder(model=model), **pair) == named
    total = OnnxTransformer(model=texts.save(tmp_path / "sum", texts.masked_sum())).udf()
    by_text, by_ids = total(F.lit("a b")), total(F.lit(texts.ids_of("a b")), F.lit([1] * 4))
    assert spark.range(1).select(by_text == by_ids).first()[0]


@texts.needs_offsets
def test_entities_are_records(check, tmp_path):
    stage = OnnxEntityExtractor(model=texts.save_tagger(tmp_path, p="B-PER"), inputCol="t")
    found, null, none = check(stage, t=(STRING, ["a p", None, "a"]))
    assert ([each[:4] for each in found], null, none) == ([("PER", "p", 2, 3)], None, [])


def test_pictures_come_as_bytes_structs_or_paths(check, tmp_path):
    model = save_detector(tmp_path, np.log([[0.6, 0.3, 0.1]]), [[0.5] * 4], ["cat", "dog"])
    (tmp_path / "a.png").write_bytes(data := encoded(noise(8, 12)))
    stage = OnnxObjectDetector(model=model, inputCol="x")
    found = check(stage, x=(BINARY, [data, None]))
    assert (found[0][0].label, found[1]) == ("cat", None)
    numbers = [T.StructField(name, INT) for name in ("height", "width", "nChannels", "mode")]
    image = T.StructType([*numbers, T.StructField("data", BINARY)])
    assert check(stage, x=(image, [(8, 12, 3, 16, bytes(8 * 12 * 3)), None]))[0][0].label == "cat"
    assert check(stage.setPathRoot(tmp_path), x=(STRING, ["a.png", None])) == found


def test_functions_nest_and_take_expressions(spark):
    double = OnnxTransformer(model=models.scale(), device="cpu").udf()
    total = OnnxRegressor(model=models.row_sum(shape="[N,2]"), device="cpu").udf()
    frame = spark.range(4, numPartitions=2).select(F.struct("id").alias("user"))
    value = total(double("user.id", F.lit(1)))
    assert frame.where(value > 2).agg(F.sum(value)).first()[0] == 4 + 6 + 8


def test_function_keeps_the_params_that_it_was_made_with(spark):
    stage = OnnxTransformer(model=models.scale(2.0), device="cpu")
    function = stage.udf()
    stage.setModel(models.scale(3.0))
    assert spark.range(1, 2).select(function("id", "id")).first()[0] == [2.0, 2.0]


def test_function_scores_a_stream(spark, tmp_path):
    spark.range(3).write.parquet(str(tmp_path / "in"))
    function = OnnxTransformer(model=models.identity("int64"), device="cpu").udf()
    stream = spark.readStream.schema("id long").parquet(str(tmp_path / "in"))
    writer = stream.select(function("id")).writeStream.format("memory").queryName("called")
    writer.trigger(availableNow=True).start().awaitTermination()
    assert sorted(row.y for row in spark.table("called").collect()) == [0, 1, 2]


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ({"x": (STRING, ["1"])}, SchemaError, r"takes \(x: array or Vector\).* given \(string\)"),
        ({"x": (DOUBLE, [1.0])}, SchemaError, "has 1 value.* takes 2 a row"),
        ({"x": (array(DOUBLE, 2), [[[1.0, 2.0]]])}, SchemaError, "2 level"),
        ({"x": (array(DOUBLE), [[1.0]])}, InvalidRowError, "has 1 value.*Correct the row"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(spark, columns, error, message):
    stage = OnnxTransformer(model=models.scale(), device="cpu")
    for function in (stage.udf()("x"), as_sql(spark, stage, ["x"])):
        with pytest.raises(error, match=message):
            collect(frame_of(spark, **columns).select(function))


def test_wrong_number_of_arguments_names_the_right_ones(spark):
    stage = OnnxTransformer(model=models.difference(), device="cpu")
    with pytest.raises(ParamError, match=r"takes \(a: number, b: number\).* given 1 argument"):
        stage.udf()("a")
    with pytest.raises(SchemaError, match=r"takes \(a: number, b: number\).* given \(bigint\)"):
        collect(spark.range(1).select(as_sql(spark, stage, ["id"])))
    with pytest.raises(ParamError, match=r"columns or their names, not \['a', 'b'\]"):
        stage.udf()(["a", "b"])


def test_skip_is_refused(spark):
    stage = OnnxTransformer(model=models.scale(), handleInvalid="skip")
    for make in (stage.udf, lambda: stage.register(spark, "never")):
        with pytest.raises(ParamError, match="cannot drop rows"):
            make()


def test_name_of_a_built_in_function_is_refused(spark):
    with pytest.raises(ParamError, match="built-in function named 'Hash'"):
        OnnxTransformer(model=models.scale()).register(spark, "Hash")


def test_registering_a_name_again_replaces_the_function(spark):
    for factor in (2.0, 3.0):
        OnnxTransformer(model=models.scale(factor), device="cpu").register(spark, "again")
        assert spark.sql("select again(1, 1)").first()[0] == [factor, factor]


def test_setting_for_columnar_input_is_changed_only_where_the_user_left_it(spark):
    if not spark.conf.isModifiable(COLUMNAR_INPUT):
        pytest.skip("This Spark has no such setting.")
    for before, after in [("true", "true"), (None, "false")]:
        with with_settings(spark, {COLUMNAR_INPUT: before}):
            OnnxTransformer(model=models.scale()).register(spark, "scaled")
            assert spark.conf.get(COLUMNAR_INPUT) == after


def test_sql_functions_nest_group_and_join(spark):
    params = {"device": "cpu", "fillNulls": NAN}
    OnnxTransformer(model=models.scale(), **params).register(spark, "doubled")
    OnnxRegressor(model=models.row_sum(shape="[N,2]"), **params).register(spark, "total")
    query = """select total(doubled(id % 2, 1)) as key, count(*) from range(5)
        join (select 1 as limit_) on total(id, 0) >= limit_ group by 1 order by 1"""
    assert spark.sql(query).collect() == [(2.0, 2), (4.0, 2)]


def test_pipeline_may_be_called_without_the_columns_that_it_drops(call):
    compose = pytest.importorskip("sklearn.compose")
    from sklearn.linear_model import LinearRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder

    train = customers.TRAIN[["income", "city", "plan"]].dropna()
    steps = compose.make_column_transformer((OneHotEncoder(), ["city"]), ("passthrough", ["plan"]))
    model = make_pipeline(steps, LinearRegression()).fit(train, train["income"])
    rows = dict(reversed(customers.columns_of(train[:3]).items()))
    values = call(OnnxRegressor(model=model), **rows)
    customers.assert_close(values, model.predict(train[:3]))
    assert call(OnnxRegressor(model=model), city=rows["city"], plan=rows["plan"]) == values
