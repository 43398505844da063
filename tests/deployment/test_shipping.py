"""Executors that have neither this package nor the driver's files."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest
from pyspark.serializers import CloudPickleSerializer
from pyspark.sql import functions as F

import sparkml_infer
from sparkml_infer import ModelError, OnnxClassifier, OnnxEmbedder, OnnxTransformer, ParamError
from tests.support import models, texts
from tests.support.machines import ARROW_PACKAGES, WORKER_PACKAGES, python_with
from tests.support.pictures import encoded, noise, pixels
from tests.support.tables import collect

pytestmark = pytest.mark.only_on("cluster", "connect")


def indices(spark, rows=100, partitions=4):
    return spark.range(0, rows, 1, partitions).toDF("x")


def offsets(scored):
    return {row.y - row.x for row in collect(scored)}


@pytest.fixture(params=["shipped", "staged"])
def staging_dir(request, tmp_path):
    return tmp_path / "shared" if request.param == "staged" else None


@pytest.fixture
def use_python(spark, tmp_path, monkeypatch):
    def use(packages):
        python = python_with(tmp_path / "python", packages)
        monkeypatch.setattr(spark.sparkContext, "pythonExec", python)
        return next((tmp_path / "python").glob("lib/*/site-packages"))

    return use


def test_workers_have_no_copy_installed(spark):
    def installed(_):
        import subprocess
        import sys

        code = (
            "import importlib.util as u; print(u.find_spec('sparkml_infer'), u.find_spec('onnx'))"
        )
        return subprocess.check_output([sys.executable, "-c", code], text=True)

    assert indices(spark).limit(1).select(F.udf(installed)("x")).collect()[0][0] == "None None\n"


def test_task_is_small_and_names_no_file_of_the_driver(spark, transport, staging_dir, monkeypatch):
    sent, dumps = [], CloudPickleSerializer.dumps
    monkeypatch.setattr(
        CloudPickleSerializer, "dumps", lambda *given: sent.append(dumps(*given)) or sent[-1]
    )
    stage = OnnxTransformer(
        model=models.large_table(100, start=5), transport=transport, stagingDir=staging_dir
    )
    assert offsets(stage.transform(indices(spark))) == {5}
    assert 0 < sum(map(len, sent)) < 100_000
    assert stage.getModel().model.bundle.folder.name.encode() not in b"".join(sent)


def test_weights_tokenizer_and_images_arrive_without_their_source(spark, tmp_path, staging_dir):
    source = tmp_path / "source"
    stages = [
        OnnxClassifier(model=models.save_with_external_weights(source / "weights", 3)),
        OnnxEmbedder(
            model=texts.save(source / "text", texts.encoder()),
            inputCol="text",
            pooling="max",
            normalize=False,
        ),
        OnnxTransformer(
            model=pixels("[N,2,2,3]"), inputCol="file", imageConfig={"do_rescale": False}
        ),
    ]
    shutil.rmtree(source)
    picture = noise(2, 2)
    frame = spark.sql("select array(1f, 2f) x, 'a b' text").withColumn(
        "file", F.lit(encoded(picture))
    )
    for stage in stages:
        frame = stage.setStagingDir(staging_dir).transform(frame)
    (row,) = frame.collect()
    assert row.rawPrediction.tolist() == [3, 6]
    assert row.embedding == texts.TABLE[texts.ids_of("a b")].max(axis=0).tolist()
    assert row.y == np.asarray(picture).tolist()


@pytest.mark.parametrize("suffix", [".onnx", ".zip"])
def test_changed_file_in_the_staging_folder_is_refused_then_replaced(
    spark, tmp_path, suffix, request
):
    if suffix == ".zip":  # Only a new worker reads the code.
        if request.config.option.spark == "connect":
            spark = spark.newSession()
        else:
            request.getfixturevalue("use_python")(WORKER_PACKAGES)
    stage = OnnxTransformer(model=models.large_table(1, start=7), stagingDir=tmp_path / "shared")
    scored = stage.transform(indices(spark))
    (staged,) = (tmp_path / "shared").glob(f"*{suffix}")
    staged.write_bytes(models.large_table(1, start=8).SerializeToString())
    with pytest.raises(ModelError, match="does not match its hash"):
        collect(scored)
    assert offsets(stage.transform(indices(spark))) == {7}


def test_staging_folder_that_workers_do_not_see(spark, tmp_path):
    stage = OnnxTransformer(model=models.large_table(1), stagingDir=tmp_path / "shared")
    scored = stage.transform(indices(spark))
    shutil.rmtree(tmp_path / "shared")
    with pytest.raises(ModelError, match=r"cannot read the files in stagingDir .*every worker"):
        collect(scored)
    (tmp_path / "shared").touch()
    with pytest.raises(ParamError, match="Cannot write to stagingDir"):
        stage.transform(indices(spark))


@pytest.mark.only_on("cluster")
def test_worker_without_the_runtime_says_what_to_install(spark, transport, use_python):
    use_python(ARROW_PACKAGES)
    stage = OnnxTransformer(model=models.large_table(1), errorCol="why", transport=transport)
    with pytest.raises(ModelError, match=r"Install onnxruntime .* for \S+/python/bin/python"):
        collect(stage.transform(indices(spark, partitions=1)))


@pytest.mark.only_on("cluster")
def test_another_release_on_the_worker_is_not_used(spark, use_python):
    installed = use_python(WORKER_PACKAGES) / "sparkml_infer"
    shutil.copytree(Path(sparkml_infer.__file__).parent, installed)
    with (installed / "scoring" / "scorer.py").open("a") as scorer:
        scorer.write("Scorer.score = None\n")
    stage = OnnxTransformer(model=models.large_table(1, start=2))
    assert offsets(stage.transform(indices(spark))) == {2}


def test_stage_that_was_pickled_elsewhere(spark):
    stage = pickle.loads(pickle.dumps(OnnxTransformer(model=models.large_table(1, start=404))))
    stage.getModel().model.bundle.graph_path.unlink()
    with pytest.raises(ModelError, match=r"is gone.*save\(\) and load\(\)"):
        stage.transform(indices(spark))


def test_threads_transform_at_once(spark):
    shared = OnnxTransformer(model=models.large_table(2, start=50))

    def work(start):
        own = OnnxTransformer(model=models.large_table(2, start=start))
        return [offsets(stage.transform(indices(spark))) for stage in (shared, own)]

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, range(60, 64))) == [[{50}, {n}] for n in range(60, 64)]


@pytest.mark.only_on("cluster")
def test_twenty_models_do_not_grow_a_worker_without_bound(spark, use_python):
    megabytes, peaks = 40, []  # Past 32 MB, malloc gives a freed block back at once.
    use_python(WORKER_PACKAGES)
    for start in range(20):
        stage = OnnxTransformer(model=models.large_table(megabytes, start))
        assert offsets(stage.transform(indices(spark))) == {start}
        children = psutil.Process().children(True)  # Some end at once, which process_iter allows.
        every = (p.info for p in psutil.process_iter(["cmdline", "memory_info"]) if p in children)
        own = [p for p in every if spark.sparkContext.pythonExec in (p["cmdline"] or ())]
        peaks.append(max(worker["memory_info"].rss for worker in own) / 1e6)
    assert peaks[9] - peaks[0] > 4 * megabytes > peaks[19] - peaks[9]


@pytest.mark.only_on("cluster")
def test_killed_executor_loses_and_repeats_no_row(spark, tmp_path):
    def kill_own_executor(batches):
        import os
        import signal

        from pyspark import TaskContext

        task = TaskContext.get()
        for number, batch in enumerate(batches):
            if (task.partitionId(), task.attemptNumber(), number) == (2, 0, 2):
                daemon = Path(f"/proc/{os.getppid()}/stat").read_text()
                (tmp_path / "killed").touch()
                os.kill(int(daemon.rpartition(")")[2].split()[1]), signal.SIGKILL)
            yield batch

    rows = 240_000
    scored = OnnxTransformer(model=models.large_table(1, 9)).transform(indices(spark, rows, 6))
    scored.mapInArrow(kill_own_executor, scored.schema).write.parquet(str(tmp_path / "out"))
    assert (tmp_path / "killed").exists()
    written = spark.read.parquet(str(tmp_path / "out")).collect()
    assert sorted(written) == [(x, x + 9) for x in range(rows)]


@pytest.mark.slow
def test_model_over_2_gb_with_a_1_gb_heap(spark, tmp_path, staging_dir):
    size = 600_000_000
    table = np.memmap(tmp_path / "weights", np.int32, "w+", shape=size)
    table[[0, size - 1]] = 11, 22
    table.flush()
    model = models.model("(int64[N] x) => (int32[N] y)", "y = Gather(table, x)")
    tensor = model.graph.initializer.add(
        name="table", data_type=onnx.TensorProto.INT32, dims=[size]
    )
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value="weights")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    stage = OnnxTransformer(model=tmp_path / "model.onnx", stagingDir=staging_dir)
    frame = spark.range(0, size, size - 1, 2).toDF("x")
    assert [row.y for row in stage.transform(frame).collect()] == [11, 22]
