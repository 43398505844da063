"""Stages, outputs and checkpoints through Spark's S3A connector."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sparkml_infer import DataError, InvalidRowError, OnnxTransformer, ParamError, PersistenceError
from tests.support import models
from tests.support.parquet import copier, write

pytestmark = pytest.mark.only_on("connectors")


def test_stage_is_saved_replaced_and_loaded(spark, bucket):
    path = f"{bucket.uri}/models/stage"
    for factor in (2.0, 3.0):
        OnnxTransformer(model=models.scale(factor)).write().overwrite().save(path)
    frame = spark.sql("SELECT array(1.0F, 1.0F) AS x")
    assert OnnxTransformer.load(path).transform(frame).first().y == [3, 3]
    assert sorted(bucket.objects()) == [
        "models/stage/metadata/part-00000",
        "models/stage/model/part-00000.parquet",
    ]
    bucket.put("models/stage/README.md", b"mine")
    before = bucket.objects()
    with pytest.raises(PersistenceError, match=r"holds 'README\.md'"):
        copier().write().overwrite().save(path)
    assert bucket.objects() == before


def test_model_file_is_read(spark, bucket):
    bucket.put("model.onnx", models.scale(2.0).SerializeToString())
    stage = OnnxTransformer(model=f"{bucket.uri}/model.onnx")
    assert stage.transform(spark.sql("SELECT array(1.0F, 1.0F) AS x")).first().y == [2, 2]


@pytest.mark.parametrize(
    ("bucket", "writer"),
    [("shared", "parquet-cpp-arrow"), ("only Spark's", "parquet-mr")],
    indirect=["bucket"],
)
def test_output_is_committed_and_replaced(spark, bucket, tmp_path, writer):
    source, output = f"{bucket.uri}/in", f"{bucket.uri}/out"
    bucket.put("in/day=1/a.parquet", write(tmp_path / "a", {"x": range(1000)}).read_bytes())
    for column in ("y", "z"):
        copier(outputCol=column).scoreParquet(spark, source, output, overwrite=True)
    before = bucket.objects()
    parts = [key for key in before if key.startswith("out/part-")]
    assert set(before) - set(parts) == {"in/day=1/a.parquet", "out/_SUCCESS"}
    assert {
        pq.read_metadata(pa.BufferReader(before[key])).created_by.split()[0] for key in parts
    } == {writer}
    assert sorted(row.z for row in spark.read.parquet(output).collect()) == list(range(1000))

    too_narrow = OnnxTransformer(model=models.identity("int8"))
    with pytest.raises(InvalidRowError):
        too_narrow.scoreParquet(spark, source, output, overwrite=True)
    with pytest.raises(DataError, match="has rows, so it stays"):
        copier().scoreParquet(spark, source, output, where="day = 2", overwrite=True)
    # A task of the failed job may still be running, and removes its own file when it ends.
    assert {k: v for k, v in bucket.objects().items() if not k.startswith(".out.")} == before


@pytest.mark.parametrize(
    ("key", "place", "cause"),
    [
        ("out/day=1/notes.txt", "out", "holds 'day=1/notes.txt'"),
        ("out", "out", "is a file"),
        ("notes.txt", "", "holds 'notes.txt'"),
        ("table/_delta_log/0.json", "table/day=1", "inside the Delta table"),
        ("_delta_log/0.json", "day=1", "inside the Delta table"),
    ],
)
def test_other_things_stay(spark, bucket, tmp_path, key, place, cause):
    bucket.put(key, b"mine")
    source = write(tmp_path / "a.parquet", {"x": [1]})
    with pytest.raises(ParamError, match=cause):
        copier().scoreParquet(spark, source, f"{bucket.uri}/{place}", overwrite=True)
    assert bucket.objects() == {key: b"mine"}


def test_checkpointed_job_resumes_and_stores_no_key(job, spark, bucket):
    flags = f"--input {bucket.uri}/in --output {bucket.uri}/out --checkpoint {bucket.uri}/steps"
    for number in range(2):
        bucket.put(f"in/{number}.csv", f"a,b\n{number},0\n".encode())
        result = job.run(f"{flags} --read-option fs.s3a.secret.key=dummy-secret-{number}")
        assert "Rows scored: 1\n" in result.output
    assert sorted(row.y for row in spark.read.parquet(f"{bucket.uri}/out").collect()) == [0, 1]
    assert not [key for key, content in bucket.objects().items() if b"dummy-secret" in content]
    bucket.put("in/0.csv", b"a,b\n70,0\n")
    assert "/in/0.csv, changed after" in job.refusal(flags)


def test_photos_whose_names_start_with_an_underscore(job, bucket):
    from PIL import Image

    job.model(models.identity("uint8", "[N,3,1,1]"))
    Image.new("RGB", (4, 4), "red").save(job / "red.png")
    bucket.put("photos/2026/_DSC1.PNG", (job / "red.png").read_bytes())
    (row,) = job.score(f"--input {bucket.uri}/photos --image-config '{{size: 1}}'")
    assert (row["path"], row["y"][0]) == (f"{bucket.uri}/photos/2026/_DSC1.PNG", [[255]])
