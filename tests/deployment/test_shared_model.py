"""shareModel on real executors."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
from pyspark.sql import functions as F

from sparkml_infer import InvalidRowError, OnnxTransformer
from sparkml_infer.spark.job import Job
from tests.support import models
from tests.support.processes import shared_processes, wait_until
from tests.support.sessions import in_new_process
from tests.support.tables import collect, plan_of

pytestmark = [
    pytest.mark.only_on("local", "cluster", "connect"),
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux"),
]


@pytest.fixture
def stage():
    return OnnxTransformer(model=models.lookup(), shareModel=True)


def indices(spark, rows=12):
    return spark.range(0, rows, 1, 4).selectExpr("id", "id % 3 as x")


def assert_scored(rows, count=12):
    assert sorted((r.id, r.y) for r in rows) == [(n, n % 3 * 10 + 10) for n in range(count)]


def scratch_folders(spark):
    """One for each executor."""

    @F.udf("string", useArrow=False)
    def scratch():
        return os.environ["SPARK_LOCAL_DIRS"].split(",")[0]

    return {row[0] for row in spark.range(0, 4, 1, 4).select(scratch()).collect()}


def test_one_process_for_each_executor(spark, stage, transport):
    assert_scored(stage.setTransport(transport).transform(indices(spark)).collect())
    counts = {len(shared_processes(folder)) for folder in scratch_folders(spark)}
    assert counts - {0} == {1}


@pytest.mark.parametrize("shares", [None, False, True])
def test_worker_holds_the_model_unless_it_is_shared(spark, stage, shares):
    def look(task, batches):
        import pyarrow

        engine = task.scorer.engine
        held = getattr(engine, "_own", engine)
        return (pyarrow.record_batch([[held is not None]], ["holds"]) for _ in batches)

    plan = plan_of(stage.setShareModel(shares), indices(spark).schema)
    task = Job.shipped(plan, spark, None).on_worker(look)
    found = indices(spark).mapInArrow(lambda batches: task(batches), "holds boolean").collect()
    assert {row.holds for row in found} == {not shares}


def test_parquet_files_and_two_models_at_once(spark, stage, tmp_path):
    second = OnnxTransformer(
        model=models.scale(shape="[N]"), inputCol="y", outputCol="z", shareModel=True
    )
    indices(spark).write.parquet(str(tmp_path / "in"))
    stage.scoreParquet(spark, tmp_path / "in", tmp_path / "out")
    assert_scored(spark.read.parquet(str(tmp_path / "out")).collect())
    rows = second.transform(stage.transform(indices(spark))).collect()
    assert_scored(rows)
    assert all(row.z == 2 * row.y for row in rows)


def test_bad_row_fails_its_task_and_leaves_the_process(spark, stage):
    stage.transform(indices(spark)).collect()
    folders = scratch_folders(spark)
    before = set(shared_processes(*folders))
    with pytest.raises(InvalidRowError, match="The model refused its input"):
        collect(stage.transform(spark.range(7, 8).toDF("x")))
    assert_scored(stage.transform(indices(spark)).collect())
    assert before
    assert before <= set(shared_processes(*folders))


def test_killing_it_during_a_job_loses_no_row(spark, stage):
    def is_at_work():
        return any(
            "memfd:sparkml" in part.path
            for process in shared_processes(*folders)
            for part in process.memory_maps()
        )

    folders = scratch_folders(spark)
    wait_until(lambda: not is_at_work())
    scored = stage.setBatchSize(1).transform(indices(spark, 8000))
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(scored.collect)
        wait_until(is_at_work)
        killed = shared_processes(*folders)
        for process in killed:
            process.kill()
        assert_scored(job.result(), 8000)
    assert set(shared_processes(*folders)) - set(killed)


@pytest.mark.only_on("local")
@pytest.mark.launcher
def test_it_ends_with_the_application(tmp_path):
    onnx.save(models.lookup(), tmp_path / "model.onnx")
    code = """
        import psutil
        from tests.support.processes import shared_processes, wait_until
        stage = OnnxTransformer(model=sys.argv[1], shareModel=True)
        assert stage.transform(spark.range(1).toDF("x")).collect()[0].y == 10
        (process,) = set(shared_processes("/")) & set(psutil.Process().children(True))
        folder = process.cmdline()[5]
        assert os.path.isdir(folder)
        spark.stop()
        wait_until(lambda: not shared_processes(folder), 10)
        print(os.path.exists(folder))
    """
    assert in_new_process(code, tmp_path / "model.onnx") == "False"
