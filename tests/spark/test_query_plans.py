"""What Spark does around the scorer."""

import pickle

import numpy as np
import pytest
from pyspark.sql import functions as F

from sparkml_infer import OnnxTransformer, ParamError
from sparkml_infer.spark import transport_choice
from tests.support import models
from tests.support.tables import plan_of


def plan_nodes(node):
    yield node
    for index in range(node.children().size()):
        yield from plan_nodes(node.children().apply(index))


def run_and_count_scored(frame):
    """The rows of the result, and the rows that came back from Python."""
    rows = frame.collect()
    metrics = [node.metrics() for node in plan_nodes(frame._jdf.queryExecution().executedPlan())]
    counted = "pythonNumRowsReceived"
    return len(rows), sum(each.apply(counted).value() for each in metrics if each.contains(counted))


@pytest.fixture(scope="module")
def table(spark, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("table") / "rows")
    spark.range(100).select(F.col("id").alias("x"), F.lit("big").alias("unused")).write.parquet(
        path
    )
    return spark.read.parquet(path)


@pytest.fixture
def scored(table, transport):
    return OnnxTransformer(model=models.identity("int64"), transport=transport).transform(table)


def test_filter_on_a_result_scores_each_row_once(scored):
    assert run_and_count_scored(scored.where("y >= 50")) == (50, 100)


def test_join_on_a_result_scores_each_row_once(spark, scored):
    assert run_and_count_scored(scored.join(spark.range(5).toDF("y"), "y")) == (5, 100)


def test_later_filter_on_an_input_spares_the_other_rows(scored, transport):
    expected = 100 if transport == "map" else 10
    assert run_and_count_scored(scored.where("x < 10")) == (10, expected)


def test_unused_columns_are_not_read(scored, transport):
    plan = scored.select("y")._jdf.queryExecution().executedPlan().toString()
    assert ("unused" in plan) == (transport == "map")


def test_model_travels_once_and_outside_the_task(spark, table):
    weights = np.arange(1_000_000, dtype=np.float32)
    model = models.model("(int64[N] x) => (float[N] y)", "y = Gather(table, x)", table=weights)
    stages = [OnnxTransformer(model=model) for _ in range(2)]
    for stage in stages:
        assert stage.transform(table).agg(F.sum("y")).first()[0] == sum(range(100))
    digest = stages[0].getModel().model.bundle.digest
    assert sum(digest in name for name in spark.sparkContext.listFiles) == 1
    assert len(pickle.dumps(plan_of(stages[0], table.schema))) < 5000


def test_auto_is_arrow_where_it_exists_and_else_pandas(spark, monkeypatch):
    if transport_choice.HAS_ARROW_UDF:
        assert transport_choice.choose_transport(
            "auto", spark
        ) is transport_choice.choose_transport("arrow", spark)
    monkeypatch.setattr(transport_choice, "HAS_ARROW_UDF", False)
    assert transport_choice.choose_transport("auto", spark) is transport_choice.choose_transport(
        "pandas", spark
    )
    with pytest.raises(ParamError, match=r"needs Spark 4\.1"):
        transport_choice.choose_transport("arrow", spark)
