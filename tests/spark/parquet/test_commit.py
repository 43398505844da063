"""scoreParquet leaves a whole output or the earlier one, whatever happens to the job."""

import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_infer import InvalidRowError, OnnxTransformer, ParamError, SparkMLInferError
from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.spark.job import Job
from sparkml_infer.storage.connect import ConnectPath
from tests.support import models
from tests.support.parquet import copier, everything_in, write, writers
from tests.support.sessions import with_settings

ROWS = 1000


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in" / "a.parquet", {"x": range(ROWS)}, row_group_size=100).parent


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def earlier(output):
    output.mkdir()
    (output / "part-00000").write_text("kept")
    return output


@pytest.fixture
def around_tasks(monkeypatch):
    """Have `hook(task, batches)` run in the place of each task that scores."""
    on_worker = Job.on_worker

    def install(hook):
        def hooked(job, score):
            task = on_worker(job, score)
            return lambda batches: hook(task, list(batches))

        monkeypatch.setattr(Job, "on_worker", hooked)

    return install


def check_is_whole(output, column="y"):
    assert sorted(pq.read_table(output)[column].to_pylist()) == list(range(ROWS))
    names = sorted(path.name for path in output.iterdir() if path.suffix != ".crc")
    assert names[0] == "_SUCCESS"
    assert all(name.startswith("part-") and name.endswith(".parquet") for name in names[1:])
    assert not list(output.parent.glob(".*"))


@pytest.mark.parametrize(
    ("read", "written"),
    [
        ("in", "in/"),
        ("in", "in/scored"),
        ("in/a.parquet", "other/../in"),
        ("link", "in"),
        ("in", "link/scored"),
        ("i*", "into"),
        ("{in,zz}", "in/sub"),
        ("{zz,{yy,i[^x]}}", "in/sub"),
        ("lin?", "in/sub"),
        ("in", ""),
    ],
)
def test_output_that_overlaps_the_input(spark, source, tmp_path, read, written):
    (tmp_path / "link").symlink_to(source)
    with pytest.raises(ParamError, match="overlaps the input"):
        copier().scoreParquet(spark, f"{tmp_path}/{read}", f"{tmp_path}/{written}", overwrite=True)
    assert [path.name for path in source.iterdir()] == ["a.parquet"]


@pytest.mark.only_on("connect")
def test_relative_paths_are_the_servers(spark, source, tmp_path):
    name = f"{tmp_path.name}/out"
    copier().scoreParquet(spark, source, name)
    (whole,) = {file.rpartition("/")[0] for file in spark.read.parquet(name).inputFiles()}
    with pytest.raises(ParamError, match="overlaps the input"):
        copier(inputCol="x", outputCol="z").scoreParquet(spark, whole, name, overwrite=True)
    assert spark.read.parquet(name).count() == ROWS


@pytest.mark.parametrize("name", ["new/folders/a b%20#?[1]*é", "at 12:30/out"])
def test_names_with_odd_characters(spark, source, tmp_path, name):
    (tmp_path / "neighbour:1").mkdir()
    for overwrite in (False, True):
        copier().scoreParquet(spark, source, tmp_path / name, overwrite=overwrite)
    check_is_whole(tmp_path / name)
    assert writers(tmp_path / name) == {"parquet-cpp-arrow"}


@pytest.mark.parametrize("where", [None, "x >= 0"], ids=["workers", "ordinary"])
def test_bad_row_leaves_the_earlier_output(spark, source, earlier, tmp_path, where):
    before, stage = everything_in(tmp_path), OnnxTransformer(model=models.identity("int8"))
    with pytest.raises(InvalidRowError, match="Column 'x' holds"):
        stage.scoreParquet(spark, source, earlier, where=where, overwrite=True)
    assert everything_in(tmp_path) == before


def test_duplicate_attempt_doubles_no_row(spark, source, output, around_tasks):
    def twice(task, batches):
        list(task(batches))
        return task(batches)

    around_tasks(twice)
    assert copier().scoreParquet(spark, source, output).rows_scored == ROWS
    check_is_whole(output)


@pytest.fixture
def kills_first_attempt(around_tasks):
    def die_once_written(task, batches):
        from pyspark import TaskContext

        receipts, context = list(task(batches)), TaskContext.get()
        if (context.partitionId(), context.attemptNumber()) == (0, 0):
            os.kill(os.getpid(), signal.SIGKILL)
        return iter(receipts)

    around_tasks(die_once_written)


@pytest.mark.only_on("cluster")
def test_killed_worker_is_retried(spark, source, earlier, kills_first_attempt):
    assert copier().scoreParquet(spark, source, earlier, overwrite=True).rows_scored == ROWS
    check_is_whole(earlier)


@pytest.mark.only_on("local", "connect")
def test_killed_worker_with_no_retry(spark, source, earlier, tmp_path, kills_first_attempt):
    before = everything_in(tmp_path)
    with pytest.raises(Exception, match="exited unexpectedly"):
        copier().scoreParquet(spark, source, earlier, overwrite=True)
    assert everything_in(tmp_path) == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_full_disk(spark, source, earlier, tmp_path, around_tasks):
    def on_full_disk(task, batches):
        from unittest import mock

        receipts = task(batches)  # This finds the package, and writes nothing yet.
        with mock.patch("sparkml_infer.storage.arrow.ArrowPath.create") as create:
            create.return_value = pa.OSFile("/dev/full", "wb")
            yield from receipts

    around_tasks(on_full_disk)
    before = everything_in(tmp_path)
    with pytest.raises(SparkMLInferError, match=r"No space left on device\. A disk is full"):
        copier().scoreParquet(spark, source, earlier, overwrite=True)
    assert everything_in(tmp_path) == before


@pytest.mark.only_on("local")
@pytest.mark.launcher
def test_killed_driver(spark, tmp_path, earlier):
    source = write(tmp_path / "long" / "a.parquet", {"x": range(5_000_000)}).parent
    (tmp_path / "model.onnx").write_bytes(models.identity("int64").SerializeToString())
    code = """if True:
        import sys
        from pyspark.sql import SparkSession
        from sparkml_infer import OnnxTransformer
        spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false")
        stage = OnnxTransformer(model=sys.argv[1], batchSize=1, logEvery=0)
        stage.scoreParquet(spark.getOrCreate(), *sys.argv[2:], overwrite=True)
    """
    command = [sys.executable, "-c", code, tmp_path / "model.onnx", source, earlier]
    with subprocess.Popen(command, start_new_session=True) as driver:
        while not any(tmp_path.glob(".out.incoming-*/_attempts/part-*")):
            assert driver.poll() is None
            time.sleep(0.02)
        os.killpg(driver.pid, signal.SIGKILL)
    assert everything_in(earlier) == {earlier / "part-00000": b"kept"}
    (left,) = tmp_path.glob(".*")
    assert not [*left.rglob("*.parquet"), *left.rglob("_SUCCESS")]
    write(source / "a.parquet", {"x": [7]})
    copier().scoreParquet(spark, source, earlier, overwrite=True)
    assert pq.read_table(earlier).to_pylist() == [{"x": 7, "y": 7}]


@pytest.mark.parametrize("overwrite", [False, True])
def test_two_runs_at_once(spark, source, output, tmp_path, around_tasks, overwrite):
    def end_together(task, batches):
        receipts, end = list(task(batches)), time.monotonic() + 60
        (tmp_path / f"written-{os.getpid()}").touch()
        while len(list(tmp_path.glob("written-*"))) < 2 and time.monotonic() < end:
            time.sleep(0.01)
        return iter(receipts)

    def run(column):
        try:
            copier(outputCol=column).scoreParquet(spark, source, output, overwrite=overwrite)
        except ParamError:
            return None
        return column

    around_tasks(end_together)
    one_task = {"spark.sql.files.minPartitionNum": 1}
    with with_settings(spark, one_task), ThreadPoolExecutor(2) as threads:
        finished = list(filter(None, threads.map(run, "ab")))
    assert (len(finished), len(list(tmp_path.glob("written-*")))) == (2 if overwrite else 1, 2)
    (file,) = output.glob("part-*")
    assert pq.read_schema(file).names[1] in finished
    check_is_whole(output, pq.read_schema(file).names[1])


@pytest.fixture
def unshared(monkeypatch):
    """The workers do not find the marker, as on machines with disks of their own."""
    monkeypatch.setattr("sparkml_infer.storage.commits.MARKER", "elsewhere")
    monkeypatch.setattr(ConnectPath, "mark", lambda _: None)


@pytest.mark.only_on("cluster", "connect")
@pytest.mark.parametrize("where", [None, "x >= 0"], ids=["workers", "ordinary"])
def test_local_path_on_a_cluster_is_refused(spark, source, output, tmp_path, unshared, where):
    before = everything_in(tmp_path)
    with pytest.raises(SparkMLInferError, match=r"a local path, and the worker on .* not see"):
        copier().scoreParquet(spark, source, output, where=where)
    assert everything_in(tmp_path) == before


@pytest.mark.only_on("local")
def test_spark_writes_where_only_its_python_sees_another_place(
    spark, source, output, unshared, caplog
):
    copier().scoreParquet(spark, source, output)
    check_is_whole(output)
    assert (writers(output), "does not see" in caplog.text) == ({"parquet-mr"}, True)


def test_file_system_that_only_spark_writes_to(spark, source, output, mounted, caplog):
    assert copier().scoreParquet(spark, source, f"{mounted[1]}/out").rows_scored == ROWS
    check_is_whole(output)
    assert writers(output) == {"parquet-mr"}
    assert "ordinary, slower route: pyarrow has no file system for viewfs:" in caplog.text
    again = partial(copier(outputCol="z").scoreParquet, spark, source, f"{mounted[1]}/out")
    if is_connect(spark):
        with pytest.raises(ParamError, match="Connect cannot rename"):
            again(overwrite=True)
    else:
        again(overwrite=True)
    check_is_whole(output, "y" if is_connect(spark) else "z")


@pytest.mark.parametrize(
    ("place", "message"),
    [("/proc/no-such-place/out", "Cannot write the output"), ("nowhere://a/b", "for nowhere:")],
)
def test_place_that_nobody_can_write_to(spark, source, place, message):
    with pytest.raises(SparkMLInferError, match=message):
        copier().scoreParquet(spark, source, place)


def test_cached_reading_of_the_earlier_output_is_refreshed(spark, source, output):
    write(output / "part-00000.parquet", {"x": [5], "y": [5]})
    cached = spark.read.parquet(str(output)).cache()
    try:
        assert cached.count() == 1
        copier().scoreParquet(spark, source, output, overwrite=True)
        assert spark.read.parquet(str(output)).count() == ROWS
    finally:
        cached.unpersist()


def test_output_beside_which_nothing_may_be_made(spark, source, output, caplog):
    """As where a user may write below only one prefix of a bucket."""
    name = uuid.uuid4().hex
    spark.conf.set(f"fs.viewfs.mounttable.{name}.link./out", output.as_uri())
    copier().scoreParquet(spark, source, f"viewfs://{name}/out")
    check_is_whole(output)
    assert "no folder can be made beside it" in caplog.text


def test_s3(spark, source, s3_folder, s3_client):
    bucket = s3_folder.partition("@")[2].partition("/")[0]
    output = s3_folder.replace("?", "/out?")

    def objects(late=False):
        listed = s3_client.list_objects_v2(Bucket=bucket)["Contents"]
        keys = [each["Key"] for each in listed if each["Key"] != "folder/"]
        keys = [key for key in keys if not (late and "/.out.incoming-" in key)]
        return {key: s3_client.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys}

    for column, overwrite in [("y", False), ("z", True)]:
        copier(outputCol=column).scoreParquet(spark, source, output, overwrite=overwrite)
        found = objects()
        assert found.pop("folder/out/_SUCCESS") == b""
        assert all(key.startswith("folder/out/part-") for key in found)
        tables = (pq.read_table(pa.BufferReader(content)) for content in found.values())
        assert pa.concat_tables(tables)[column].to_pylist() == list(range(ROWS))
    before = objects()
    with pytest.raises(ParamError, match=rf"output s3://{bucket}/folder/out already exists"):
        copier().scoreParquet(spark, source, output)
    with pytest.raises(InvalidRowError):
        OnnxTransformer(model=models.identity("int8")).scoreParquet(
            spark, source, output, overwrite=True
        )
    with pytest.raises(SparkMLInferError, match="Spark has no connector for s3:"):
        copier().scoreParquet(spark, source, output, where="x > 1", overwrite=True)
    # A task of the failed job may still be running, and removes its own file when it ends.
    assert objects(late=True) == before
