import uuid

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_infer import OnnxTransformer
from tests.support import models
from tests.support.sessions import in_new_process

pytestmark = pytest.mark.only_on("local", "cluster", "connect")


def arrive(folder, values):
    folder.mkdir(exist_ok=True)
    pq.write_table(
        pa.table({"x": pa.array(values, pa.int64())}), folder / f"{uuid.uuid4()}.parquet"
    )


def run(spark, stage, folder):
    """A micro-batch for each file that has arrived."""
    stream = spark.readStream.schema("x long").option("maxFilesPerTrigger", 1)
    writer = stage.transform(stream.parquet(str(folder / "in"))).writeStream
    writer = writer.trigger(availableNow=True).option("checkpointLocation", str(folder / "state"))
    writer.start(str(folder / "out")).awaitTermination()
    return spark.read.parquet(str(folder / "out")).collect()


def test_stream_gives_the_values_of_a_batch(spark, transport, tmp_path):
    arrive(tmp_path / "in", [0, None])
    arrive(tmp_path / "in", [2, 3])
    stage = OnnxTransformer(model=models.lookup(), errorCol="why", transport=transport)
    results = {row.x: (row.y, row.why is None) for row in run(spark, stage, tmp_path)}
    assert results == {0: (10, True), None: (None, False), 2: (30, True), 3: (None, False)}


def test_session_is_kept_across_micro_batches(spark, tmp_path):
    """Each new session would draw the same first number."""
    model = models.model(
        "(int64[N] x) => (float[N] y)", "y = RandomUniformLike<dtype=1, seed=1.0>(x)"
    )
    for value in range(8):
        arrive(tmp_path / "in", [value])
    drawn = [row.y for row in run(spark, OnnxTransformer(model=model), tmp_path)]
    assert len(drawn) == 8
    assert len(set(drawn)) > 1


@pytest.mark.only_on("local", "connect")
@pytest.mark.launcher
def test_new_process_resumes_from_the_checkpoint(spark, tmp_path):
    onnx.save(models.large_table(1, start=100), tmp_path / "model.onnx")
    arrive(tmp_path / "in", [1, 2])
    assert len(run(spark, OnnxTransformer(model=tmp_path / "model.onnx"), tmp_path)) == 2
    arrive(tmp_path / "in", [3])
    code = """
        from pathlib import Path
        from tests.deployment.test_streams import run
        folder = Path(sys.argv[1])
        print(sorted(row.y for row in run(spark, OnnxTransformer(model=folder), folder)))
    """
    assert in_new_process(code, tmp_path) == "[101, 102, 103]"


@pytest.mark.only_on("local", "cluster")
def test_model_first_used_inside_foreach_batch(spark, tmp_path):
    arrive(tmp_path / "in", [4])
    stage, results = OnnxTransformer(model=models.large_table(1, start=300)), []
    writer = spark.readStream.schema("x long").parquet(str(tmp_path / "in")).writeStream
    writer = writer.foreachBatch(lambda batch, _: results.extend(stage.transform(batch).collect()))
    writer.trigger(availableNow=True).start().awaitTermination()
    assert results == [(4, 304)]
