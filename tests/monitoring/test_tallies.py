"""The parts of profiling that need no Spark."""

import logging
import re
from dataclasses import replace
from types import SimpleNamespace

import pyarrow as pa
import pytest

from sparkml_infer import OnnxTransformer
from sparkml_infer.graph.nodes import read_weights
from sparkml_infer.monitoring import speedometer
from sparkml_infer.monitoring.advice import bottleneck
from sparkml_infer.monitoring.measurements import PartitionTimes
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.spark.job import SpeedLog
from tests.support import models
from tests.support.tables import FLOAT, array, plan_of, schema_of

TIMES = PartitionTimes(0, "cpu", 1000, 10, loading=0.1, waiting=0.1, converting=0.1, model=0.1)


def plan_for(model, column=FLOAT, **params):
    stage = OnnxTransformer(model=model, device="cpu", **params)
    return plan_of(stage, schema_of({"x": (column, [])}))


def test_speed_lines_count_real_rows(caplog, monkeypatch):
    caplog.set_level(logging.INFO, speedometer.__name__)
    ticks = SimpleNamespace(perf_counter=iter(range(99)).__next__)
    monkeypatch.setattr(speedometer, "time", ticks)
    scorer = Scorer(plan_for(models.scale(2.0, "[8]")))
    scorer.observers.append(SpeedLog(3, 5, scorer.device))
    list(scorer.score(pa.record_batch([pa.array([None, *range(21)], pa.float32())], ["x"])))
    assert caplog.messages == ["Batch 3: 21.0 rows/s, partition=5, device=cpu"]


@pytest.mark.parametrize(
    ("changes", "padding", "params", "words"),
    [
        ({"waiting": 0.7}, 0, {}, "Spark limits this job, with 70% .*transformParquet"),
        ({"loading": 0.7}, 0, {}, "Loading the model limits"),
        ({"converting": 0.7}, 0, {}, "Converting .*one array column"),
        ({"converting": 0.7, "batches": 500}, 0, {"batchSize": 2}, "2.0 rows .*unset batchSize"),
        ({"model": 0.7}, 0, {}, "The model limits .*a GPU, precision='int8'"),
        ({"model": 0.7, "device": "cuda:0"}, 0, {}, "more GPUs, precision='fp16'"),
        ({"model": 0.7}, 0.6, {}, "60% of the model's input is padding"),
        ({"model": 70}, 0, {}, "All rows are in one partition"),
    ],
)
def test_advice_follows_the_times(changes, padding, params, words):
    plan = plan_for(models.logits(2), array(FLOAT), **params)
    assert re.search(words, bottleneck([replace(TIMES, **changes)], padding, plan))


def test_advice_names_a_partition_that_holds_the_job_up():
    plan = plan_for(models.scale(2.0, "[N]"))
    even = [replace(TIMES, partition=number, model=10) for number in range(3)]
    assert "repartition" not in bottleneck(even, 0, plan)
    assert "Partition 3 takes" in bottleneck(
        [*even, replace(TIMES, partition=3, model=40)], 0, plan
    )


def weights_of(model):
    bundle = OnnxTransformer(model=model).getModel().model.bundle
    return {name: values.tolist() for name, values in read_weights(bundle)}


def test_weights_wherever_they_lie(tmp_path):
    assert weights_of(models.save_with_external_weights(tmp_path / "m", 3)) == {"factor": [3, 3]}
    body = """bias = Constant<value = float[2] {5, 6}>() moved = Add(x, bias)
        same = Reshape(moved, shape)
        y = ai.onnx.ml.LinearRegressor<coefficients=[0.5, 2.0], intercepts=[1.0]>(same)"""
    assert weights_of(models.model("(float[N,2] x) => (float[N,1] y)", body, shape=[-1, 2])) == {
        "bias": [5, 6],
        "LinearRegressor.coefficients": [0.5, 2],
        "LinearRegressor.intercepts": [1],
    }
