"""OnnxTransformer as a Spark ML stage."""

import datetime
import pickle
from decimal import Decimal

import numpy as np
import onnx
import pytest
from pyspark.ml import Pipeline
from pyspark.ml.feature import StandardScaler, VectorAssembler
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from sparkml_infer import (
    Device,
    DeviceError,
    OnnxTransformer,
    ParamError,
    SchemaError,
    load_model,
    variable_to_array_schema,
    variable_to_schema,
)
from sparkml_infer.engines import nvidia
from tests.support import models
from tests.support.tables import DOUBLE, FLOAT, array, collect, frame_of


def test_in_a_pipeline_between_spark_stages(spark):
    frame = frame_of(spark, a=(DOUBLE, [1.0, 3.0]), b=(DOUBLE, [0.0, 8.0]))
    stages = [
        VectorAssembler(inputCols=["a", "b"], outputCol="features"),
        OnnxTransformer(model=models.scale(2.0), inputCol="features", outputCol="twice"),
        OnnxTransformer(model=models.scale(3.0), inputCol="twice", outputFormat="vector"),
        StandardScaler(inputCol="y", outputCol="centred", withMean=True, withStd=False),
    ]
    scored = Pipeline(stages=stages).fit(frame).transform(frame)
    assert scored.schema["y"].metadata["ml_attr"]["num_attrs"] == 2
    assert [row.centred for row in scored.collect()] == [
        Vectors.dense(-6, -24),
        Vectors.dense(6, 24),
    ]


def test_result_types_are_those_of_the_schema_functions(spark, transport):
    model = models.identity("uint8", "[N,2,3]")
    (output,) = load_model(model).outputs
    frame = spark.createDataFrame([], "x array<int>")
    stage = OnnxTransformer(model=model, transport=transport)
    assert stage.transform(frame).schema["y"].dataType == variable_to_schema(output)
    flat = stage.transform(frame, {stage.outputFormat: "flat"})
    assert flat.schema["y"].dataType == variable_to_array_schema(output)


def test_other_columns_pass_through_untouched(spark, transport):
    schema = (
        "x float, t timestamp, d date, n decimal(30,5), b binary, "
        "m map<string,int>, s struct<a:long>"
    )
    moment = datetime.datetime(2024, 3, 31, 2, 30, 0, 123456)
    row = (1.0, moment, moment.date(), Decimal("1.5"), b"\0", {"k": None}, (2**53 + 1,))
    frame = spark.createDataFrame([row, (None,) * 7], schema)
    frame = frame.select("*", F.lit(1).alias("twin"), F.lit(2).alias("twin"))
    frame = frame.select("*", F.lit("a").alias("tagged", metadata={"note": "kept"}))
    scored = OnnxTransformer(model=models.identity(), transport=transport).transform(frame)
    assert scored.schema.fields[:-1] == frame.schema.fields
    assert [row[:-1] for row in scored.collect()] == [row[:] for row in frame.collect()]


def test_empty_partitions_and_several_arrow_batches(spark, transport):
    frame = spark.range(75_000, numPartitions=3).where("id < 25000").toDF("x")
    stage = OnnxTransformer(model=models.identity("int64"), transport=transport, batchSize=4096)
    assert stage.transform(frame).select(F.count_if(F.col("x") == F.col("y"))).first()[0] == 25_000


def test_large_results_come_in_pieces(spark, transport):
    width = 600_000  # 30 rows of these pass the size of one piece.
    model = models.model(
        f"(float[N,1] x) => (float[N,{width}] y)", "y = Expand(x, shape)", shape=[1, width]
    )
    frame = spark.range(30, numPartitions=1).toDF("x")
    scored = OnnxTransformer(model=model, transport=transport).transform(frame)
    got = scored.select("x", F.size("y"), F.element_at("y", -1)).collect()
    assert [tuple(row) for row in got] == [(i, width, i) for i in range(30)]


def test_overwritten_file_gives_new_weights_to_new_stages_only(spark, tmp_path):
    path, frame = tmp_path / "model.onnx", frame_of(spark, x=(array(FLOAT), [[1.0, 1.0]]))
    onnx.save(models.scale(2.0), path)
    first = OnnxTransformer(model=path)
    assert first.transform(frame).collect()[0].y == [2, 2]
    onnx.save(models.scale(3.0), path)
    assert OnnxTransformer(model=str(path)).transform(frame).collect()[0].y == [3, 3]
    path.unlink()
    assert first.transform(frame).collect()[0].y == [2, 2]


def test_schema_errors_come_from_transform(spark):
    frame = frame_of(spark, x=(array(FLOAT), []), Y=(FLOAT, []))
    with pytest.raises(SchemaError, match=r"'y' already exists.*'x', 'Y'"):
        OnnxTransformer(model=models.scale()).transform(frame)


def test_case_sensitive_session_tells_names_apart(spark):
    spark.conf.set("spark.sql.caseSensitive", "true")
    try:
        frame = frame_of(spark, X=(FLOAT, [1.0]), x=(FLOAT, [2.0]), Y=(FLOAT, [3.0]))
        assert OnnxTransformer(model=models.identity()).transform(frame).collect()[0].y == 2
    finally:
        spark.conf.unset("spark.sql.caseSensitive")


def test_missing_gpu_fails_the_job_whatever_handle_invalid_says(spark, transport):
    missing = f"cuda:{nvidia.gpu_count()}"
    stage = OnnxTransformer(
        model=models.identity(), device=missing, errorCol="why", transport=transport
    )
    with pytest.raises(DeviceError, match=f"Cannot use {missing}"):
        collect(stage.transform(frame_of(spark, x=(FLOAT, [1.0]))))


def test_values_are_made_plain():
    stage = OnnxTransformer(
        device=Device("cuda", 1), batchSize=np.int64(4), inputCols=np.array(["a"])
    )
    assert repr((stage.getDevice(), stage.getBatchSize(), stage.getInputCols())) == (
        "('cuda:1', 4, ['a'])"
    )
    assert stage.setDevice("CPU").getDevice() == "cpu"
    assert stage.setDevice(None).getDevice() == "auto"


def test_error_col_makes_the_default_keep():
    assert OnnxTransformer().getHandleInvalid() == "error"
    assert OnnxTransformer(errorCol="why").getHandleInvalid() == "keep"
    assert OnnxTransformer(errorCol="why", handleInvalid="error").getHandleInvalid() == "error"


def test_model_param_is_a_small_reference():
    weights = np.ones(1_000_000, np.float32)
    stage = OnnxTransformer(model=models.scale(weights, "[N,1000000]").SerializeToString())
    assert stage.getModel().startswith("<bytes> (sha256:")
    assert len(pickle.dumps(stage)) < 10_000
    other = stage.copy({stage.model: models.scale()})
    assert other.getModel().model.bundle != stage.getModel().model.bundle


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"batchSize": 0}, "batchSize must be a whole number of 1 or more, not 0"),
        ({"batchSize": True}, "batchSize must be"),
        ({"inputCols": "a"}, "inputCols must be a list"),
        ({"inputCols": {"a", "b"}}, "inputCols must be a list"),
        ({"inputs": {"x": 1}}, "inputs must be a dict from names"),
        ({"handleInvalid": "ignore"}, "one of 'error', 'keep', 'skip'"),
        ({"device": "gpu"}, "'cuda:N', not 'gpu'"),
        ({"stagingDir": "s3://bucket/folder"}, "stagingDir must be a plain path"),
        ({"fillNulls": [0]}, "fillNulls must be a number"),
    ],
)
def test_bad_param_is_refused_when_set(params, message):
    with pytest.raises(ParamError, match=message):
        OnnxTransformer(**params)


@pytest.mark.slow
@pytest.mark.only_on("local")
def test_100_000_sparse_vectors_of_size_100_000(spark):
    size = 100_000  # 40 GB if dense.
    rows = spark.sparkContext.range(size, numSlices=2)
    frame = rows.map(lambda i: (i, Vectors.sparse(size, {i: i}))).toDF(["id", "x"])
    scored = OnnxTransformer(model=models.row_sum(shape=f"[N,{size}]")).transform(frame)
    assert scored.where("id = y").count() == size
