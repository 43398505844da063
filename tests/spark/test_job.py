from dataclasses import replace

from sparkml_infer import OnnxTransformer
from sparkml_infer.spark.job import Job
from tests.support import models
from tests.support.tables import FLOAT, plan_of, schema_of


def test_worker_keeps_one_session_with_the_tasks_threads(spark):
    stage = OnnxTransformer(model=models.scale(7.0, "[N]"), device="cpu")
    plan = plan_of(stage, schema_of({"x": (FLOAT, [])}))
    three_threads = replace(plan, threads=3)
    loaders = [
        Job.shipped(each, spark, None).on_worker(lambda scorer, _: scorer.scorer.engine._session)
        for each in (plan, plan, three_threads)
    ]

    def observe(_):
        import os
        import sys

        first, second, third = (load([]) for load in loaders)
        threads = [s.get_session_options().intra_op_num_threads for s in (first, third)]
        return first is second, threads, os.environ["ORT_DISABLE_TELEMETRY"], "onnx" in sys.modules

    observed = spark.sparkContext.parallelize([0], 1).map(observe).collect()
    assert observed == [(True, [1, 3], "1", False)]
