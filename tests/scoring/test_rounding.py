"""Values that a narrower float cannot hold, or cannot tell apart."""

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors

from sparkml_infer import DataBatch, InvalidRowError, OnnxRegressor, SparkMLInferError, load_model
from sparkml_infer.spark.job import Job
from tests.support import models
from tests.support.tables import DOUBLE, LONG, VECTOR, array, plan_of, schema_of

INF = float("inf")
MOMENTS = [1.7e9 + second for second in range(10)]


def test_finite_value_that_would_become_infinite_is_invalid(score):
    results = score(models.identity(), {"x": (DOUBLE, [1e300, -INF, 2.0, -4e38])}, errorCol="why")
    assert results["y"] == [None, -INF, 2, None]
    assert "Column 'x' holds 1e+300, but the input" in results["why"][0]


@pytest.mark.parametrize(
    ("element", "column"),
    [
        ("float16", (array(LONG), [[70_000]])),
        ("float16", (array(DOUBLE), [[-65_520.0]])),
        ("float", (VECTOR, [Vectors.sparse(1, {0: 1e39})])),
    ],
)
def test_in_any_column_and_type(score_alone, element, column):
    with pytest.raises(InvalidRowError, match="takes numbers up to"):
        score_alone(models.identity(element, "[N,1]"), {"x": column})


def test_nor_may_a_fill_or_a_batch_overflow(score_alone):
    with pytest.raises(SparkMLInferError, match="fillNulls"):
        score_alone(models.identity(), {"x": (DOUBLE, [None])}, fillNulls=1e300)
    with pytest.raises(InvalidRowError, match=r"cannot hold the value 1e\+300"):
        load_model(models.identity(), "cpu").run(DataBatch([np.array([1e300])]))


@pytest.mark.parametrize(
    "column",
    [
        (DOUBLE, [None, *MOMENTS]),
        (LONG, [2**24, 2**24 + 1, *range(1000)]),
        (DOUBLE, [50 + step * 1e-7 for step in range(100)]),
        (VECTOR, [Vectors.dense(0.5, moment) for moment in MOMENTS]),
    ],
)
def test_values_that_merge_on_their_way_into_trees(score_alone, caplog, column):
    score_alone(models.stump(), {"when": column}, OnnxRegressor, inputCol="when")
    (message,) = caplog.messages
    assert message.startswith("Column 'when' holds distinct values")


@pytest.mark.parametrize(
    ("model", "values"),
    [
        (models.stump(), np.random.default_rng(0).random(50_000).tolist()),
        (models.stump(), [0.1 + 0.2, 0.3, 1.7e9, 1.7e9, float("nan"), INF]),
        (models.stump(element="double"), MOMENTS),
        (models.identity(), MOMENTS),
    ],
)
def test_no_warning_where_nothing_is_lost_to_trees(score_alone, caplog, model, values):
    score_alone(model, {"x": (DOUBLE, values)})
    assert caplog.messages == []


@pytest.mark.only_on("local")
def test_workers_of_one_executor_warn_once(spark):
    """Their log is the JVM's, so each task hands back what its worker logged."""

    def observe(scorer, _):
        from unittest import mock

        import pyarrow as pa

        with mock.patch("sparkml_infer.scoring.rounding.logger") as logger:
            list(scorer.score([pa.array(MOMENTS)]))
        yield logger.warning.call_count

    schema = schema_of({"x": (DOUBLE, [])})
    task = Job.shipped(plan_of(OnnxRegressor(model=models.stump()), schema), spark, None)
    counts = spark.sparkContext.parallelize(range(6), 6).mapPartitions(task.on_worker(observe))
    assert counts.sum() == 1
