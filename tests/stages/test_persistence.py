import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.ml import PipelineModel
from pyspark.ml.linalg import Vectors

from sparkml_infer import (
    OnnxClassifier,
    OnnxEmbedder,
    OnnxRegressor,
    OnnxTransformer,
    ParamError,
    PersistenceError,
)
from sparkml_infer.stages import persistence
from sparkml_infer.storage.connect import ConnectPath
from sparkml_infer.storage.hadoop import HadoopPath
from tests.support import models, texts
from tests.support.sessions import in_new_process
from tests.support.tables import FLOAT, array, frame_of

FIXTURES = Path(__file__).parent / "saved"


@pytest.fixture
def frame(spark):
    return frame_of(spark, x=(array(FLOAT), [[1.0, 1.0]]))


@pytest.fixture
def saved(spark, tmp_path):
    OnnxTransformer(model=models.scale(2.0)).save(tmp_path / "stage")
    return tmp_path / "stage"


def result(stage, frame):
    return stage.transform(frame).collect()[0].y


@pytest.mark.launcher
def test_pipeline_loads_in_a_new_process_without_its_source(spark, tmp_path):
    source = models.save_with_external_weights(tmp_path / "source", 3).parent
    (source / "config.json").write_text('{"id2label": {"0": "no", "1": "yes"}}')
    PipelineModel([OnnxClassifier(model=source, batchSize=5)]).save(str(tmp_path / "saved"))
    shutil.rmtree(source)
    code = """
        pipeline = PipelineModel.load(sys.argv[1])
        (row,) = pipeline.transform(spark.sql("select array(1f, 2f) x")).collect()
        print(pipeline.stages[0].getBatchSize(), row.rawPrediction, row.predictedLabel)
    """
    assert in_new_process(code, tmp_path / "saved") == "5 [3.0,6.0] yes"


@pytest.mark.parametrize("folder", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_stages_saved_by_every_format_and_spark_still_load(spark, folder):
    """These folders are never remade: they stand for what users have saved."""
    frame = frame_of(spark, x=(array(FLOAT), [[1.0, None]]))
    rows = {
        kind: kind.load(folder / kind.__name__).transform(frame).collect()[0][1:]
        for kind in (OnnxTransformer, OnnxClassifier, OnnxRegressor)
    }
    embedder = OnnxEmbedder.load(folder / "OnnxEmbedder")
    (row,) = embedder.transform(spark.sql("select 'a b c' text")).collect()
    assert row.embedding == texts.TABLE[texts.ids_of("a b")].max(axis=0).tolist()
    assert rows[OnnxTransformer] == ([2, 6], None)
    assert rows[OnnxClassifier] == (Vectors.dense(1, 3), 1, "yes")
    assert rows[OnnxRegressor] == (4,)
    pipeline = PipelineModel.load(str(folder / "PipelineModel"))
    assert pipeline.transform(frame).collect()[0].prediction == 4


def test_existing_folder_needs_overwrite(saved, frame):
    stage = OnnxTransformer(model=models.scale(3.0))
    with pytest.raises(PersistenceError, match=r"already exists.*overwrite"):
        stage.save(saved)
    assert result(OnnxTransformer.load(saved), frame) == [2, 2]
    stage.write().overwrite().save(saved)
    assert result(OnnxTransformer.load(saved), frame) == [3, 3]
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.only_on("local")
@pytest.mark.parametrize("failing", ["writing", "moving aside", "moving in"])
def test_failed_save_keeps_the_earlier_one(saved, frame, monkeypatch, failing):
    steps, rename = iter(["moving aside", "moving in", "moving back"]), HadoopPath.move_to

    def fail(*_):
        raise OSError("disk full")

    def flaky_rename(*arguments):
        (fail if next(steps) == failing else rename)(*arguments)

    monkeypatch.setattr(HadoopPath, "move_to", flaky_rename)
    if failing == "writing":
        monkeypatch.setattr(persistence, "write_files", fail)
    with pytest.raises(PersistenceError, match="disk full"):
        OnnxTransformer(model=models.scale(3.0)).write().overwrite().save(saved)
    assert result(OnnxTransformer.load(saved), frame) == [2, 2]
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.only_on("local")
@pytest.mark.parametrize("stays_broken", [False, True])
@pytest.mark.parametrize("failing", [0, 1], ids=["moving aside", "moving in"])
def test_rename_that_stops_half_way(saved, frame, monkeypatch, failing, stays_broken):
    """As on S3, where a rename copies and deletes file after file."""
    calls, rename = itertools.count(), HadoopPath.move_to

    def flaky_rename(source, target):
        call = next(calls)
        if call == failing:
            rename(source / "model", target / "model")
        if call == failing or (call > failing and stays_broken):
            raise OSError("connection reset")
        rename(source, target)

    monkeypatch.setattr(HadoopPath, "move_to", flaky_rename)
    with pytest.raises(PersistenceError, match="connection reset") as raised:
        OnnxTransformer(model=models.scale(3.0)).write().overwrite().save(saved)
    if stays_broken:
        (aside,) = saved.parent.glob(".*.outgoing-*")
        assert str(aside) in str(raised.value)
        shutil.copytree(aside, saved, dirs_exist_ok=True)
    else:
        assert list(saved.parent.iterdir()) == [saved]
    assert result(OnnxTransformer.load(saved), frame) == [2, 2]


def test_overwriting_from_another_thread(saved, frame):
    writer = OnnxTransformer(model=models.scale(3.0)).write().overwrite()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(writer.save, saved).result()
    assert result(OnnxTransformer.load(saved), frame) == [3, 3]


@pytest.mark.only_on("connect")
@pytest.mark.parametrize("is_killed", [False, True])
def test_save_that_stops_half_way_keeps_the_earlier_one(saved, frame, monkeypatch, is_killed):
    before, append = sorted(saved.rglob("part-*")), ConnectPath._append

    def append_one(path, part):
        if "00001" in part.name:
            raise KeyboardInterrupt if is_killed else OSError("disk full")
        append(path, part)

    monkeypatch.setattr(ConnectPath, "_append", append_one)
    with pytest.raises(KeyboardInterrupt if is_killed else PersistenceError):
        OnnxTransformer(model=models.large_table(20)).write().overwrite().save(saved)
    assert result(OnnxTransformer.load(saved), frame) == [2, 2]
    assert (sorted(saved.rglob("part-*")) == before) != is_killed


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("stage", "is a file"),
        ("stage/part-00000.parquet", "holds 'part-00000.parquet'"),
        ("stage/model/part-00000.parquet", "holds 'model/part-00000.parquet'"),
        ("stage/metadata/part-00000.parquet", "holds 'metadata/part-00000.parquet'"),
        ("stage/.env", "holds '.env'"),
        ("stage/_delta_log/0.json", "is a Delta table"),
        ("_delta_log/0.json", "inside the Delta table"),
    ],
)
def test_only_a_saved_stage_is_overwritten(spark, tmp_path, name, cause):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(PersistenceError, match=cause):
        OnnxTransformer(model=models.scale(3.0)).write().overwrite().save(tmp_path / "stage")
    assert (sorted(tmp_path.rglob("*")), (tmp_path / name).read_text()) == (before, "mine")


def test_file_that_appears_during_a_save_stays(saved, monkeypatch):
    write_files = persistence.write_files

    def meanwhile(*arguments):
        (saved / "README.md").write_text("mine")
        return write_files(*arguments)

    monkeypatch.setattr(persistence, "write_files", meanwhile)
    with pytest.raises(PersistenceError, match=r"holds 'README\.md'"):
        OnnxTransformer(model=models.scale(3.0)).write().overwrite().save(saved)
    assert (saved / "README.md").read_text() == "mine"


def test_overwriting_keeps_a_link_and_the_mode(saved, frame):
    link = saved.with_name("current")
    link.symlink_to(saved)
    saved.chmod(0o700)
    OnnxTransformer(model=models.scale(3.0)).write().overwrite().save(link)
    assert result(OnnxTransformer.load(saved), frame) == [3, 3]
    assert (link.is_symlink(), saved.stat().st_mode & 0o777) == (True, 0o700)


@pytest.mark.parametrize("earlier", ["empty folder", "stage"])
def test_overwriting_leaves_nothing_of_what_was_there(frame, tmp_path, earlier):
    path = tmp_path / "a [b] {c}%20*"
    if earlier == "stage":
        OnnxTransformer(model=models.scale(2.0)).save(path)
    else:
        path.mkdir()
    OnnxTransformer(model=models.scale(3.0)).write().overwrite().save(path)
    assert result(OnnxTransformer.load(path), frame) == [3, 3]
    assert sorted(part.parent.name for part in path.rglob("part-*")) == ["metadata", "model"]


def test_100_mb_model(spark, tmp_path):
    OnnxTransformer(model=models.large_table(100)).save(tmp_path / "stage")
    loaded = OnnxTransformer.load(tmp_path / "stage")
    assert result(loaded, spark.sql("select 24999999L x")) == 24_999_999


def test_loaded_pipeline_is_saved_over_its_own_folder(frame, tmp_path):
    path = str(tmp_path / "a pipeline")
    PipelineModel([OnnxTransformer(model=models.scale(2.0))]).save(path)
    PipelineModel.load(path).write().overwrite().save(path)
    assert result(PipelineModel.load(path), frame) == [2, 2]


def test_file_system_that_only_spark_writes(mounted, frame):
    _, uri = mounted
    for factor in (2.0, 3.0):
        OnnxTransformer(model=models.scale(factor)).write().overwrite().save(f"{uri}/stage")
    assert result(OnnxTransformer.load(f"{uri}/stage"), frame) == [3, 3]


def test_stage_without_a_model(spark, tmp_path):
    OnnxRegressor(batchSize=2).save(tmp_path / "stage")
    loaded = OnnxRegressor.load(tmp_path / "stage")
    assert (loaded.getModel(), loaded.getBatchSize()) == (None, 2)


def drop_checksums(folder):
    """Only Hadoop's local file system keeps these, and they would catch the edit first."""
    for checksum in folder.rglob("*.crc"):
        checksum.unlink()


def edit_metadata(folder, change):
    drop_checksums(folder)
    (path,) = folder.glob("metadata/part-*")
    metadata = json.loads(path.read_text())
    change(metadata)
    path.write_text(json.dumps(metadata))


def test_changed_weights_are_caught_by_the_hash(saved):
    (path,) = saved.glob("model/part-*")
    (piece,) = pq.read_table(path).to_pylist()
    pq.write_table(
        pa.Table.from_pylist([{**piece, "bytes": models.scale(4.0).SerializeToString()}]), path
    )
    with pytest.raises(PersistenceError, match="damaged"):
        OnnxTransformer.load(saved)
    drop_checksums(saved)
    with pytest.raises(PersistenceError, match="does not match its hash"):
        OnnxTransformer.load(saved)


@pytest.mark.parametrize("part", ["model", "metadata"])
def test_cut_off_or_missing_part(saved, part):
    drop_checksums(saved)
    (path,) = saved.glob(f"{part}/part-*")
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(PersistenceError, match="damaged"):
        OnnxTransformer.load(saved)
    path.unlink()
    with pytest.raises(PersistenceError, match=r"damaged|no saved stage"):
        OnnxTransformer.load(saved)


@pytest.mark.parametrize("name", ["tokenizer", "imageConfig"])
def test_saved_text_is_never_read_as_an_address(saved, tmp_path, name):
    path = texts.save_tokenizer(tmp_path)
    edit_metadata(saved, lambda metadata: metadata["paramMap"].update({name: str(path)}))
    with pytest.raises(PersistenceError, match=f"damaged.*{name}"):
        OnnxTransformer.load(saved)


def test_newer_format_says_so(saved):
    edit_metadata(saved, lambda metadata: metadata.update(formatVersion=99))
    with pytest.raises(PersistenceError, match="format version 99, which is newer"):
        OnnxTransformer.load(saved)


def test_other_class_is_named(saved):
    with pytest.raises(PersistenceError, match=r"it is a sparkml_infer\.OnnxTransformer"):
        OnnxRegressor.load(saved)


def test_saved_file_name_cannot_leave_the_folder(saved, tmp_path):
    escape = tmp_path / "escaped.onnx"
    edit_metadata(saved, lambda metadata: metadata["model"]["files"].update({str(escape): 1}))
    with pytest.raises(PersistenceError, match="not named by its hash"):
        OnnxTransformer.load(saved)
    assert not escape.exists()


@pytest.mark.parametrize("section", ["paramMap", "defaultParamMap"])
@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("customOps", ["/tmp/ops.so"]),
        ("stagingDir", "/tmp/out"),
        ("sessionOptions", {"enable_profiling": True}),
        ("sessionOptions", {"session.some_later_option": "/tmp/out"}),
        ("providerOptions", {"CUDAExecutionProvider": {"trt_engine_cache_path": "OUT"}}),
    ],
)
def test_saved_library_or_path_is_not_used(saved, frame, section, name, value):
    edit_metadata(saved, lambda metadata: metadata[section].update({name: value}))
    loaded = OnnxTransformer.load(saved)
    assert loaded.getOrDefault(name) == value
    for stage in (loaded, loaded.copy(), PipelineModel([loaded]).copy({loaded.batchSize: 1})):
        with pytest.raises(ParamError, match=f"loaded with {name}=.*must be set again"):
            stage.transform(frame)
    with pytest.raises(ParamError, match="must be set again"):
        loaded.describe()


def test_option_that_is_set_again_works(frame, tmp_path):
    written = tmp_path / "optimised.onnx"
    options = {"optimized_model_filepath": str(written)}
    OnnxTransformer(model=models.scale(2.0), sessionOptions=options).save(tmp_path / "stage")
    loaded = OnnxTransformer.load(tmp_path / "stage")
    assert not written.exists()
    assert result(loaded.setSessionOptions(loaded.getSessionOptions()), frame) == [2, 2]
    assert written.exists()


def test_harmless_options_need_no_confirming(frame, tmp_path):
    options = {
        "graph_optimization_level": "ORT_ENABLE_BASIC",
        "session.intra_op.allow_spinning": "0",
    }
    OnnxTransformer(model=models.scale(2.0), sessionOptions=options).save(tmp_path / "stage")
    assert result(OnnxTransformer.load(tmp_path / "stage"), frame) == [2, 2]


@pytest.mark.slow
def test_800_mb_model_with_a_1_gb_heap(spark, tmp_path):
    code = """
        from tests.support import models
        OnnxTransformer(model=models.large_table(800)).save(sys.argv[1])
    """
    in_new_process(code, tmp_path / "stage")
    code = """
        stage = OnnxTransformer.load(sys.argv[1])
        print(stage.transform(spark.sql("select 199999999L x")).collect()[0].y)
    """
    assert in_new_process(code, tmp_path / "stage") == "199999999"


def test_embedder_that_was_saved_with_the_old_default_keeps_normalising(frame, tmp_path):
    OnnxEmbedder(model=models.scale(1.0), outputCol="y").save(tmp_path / "stage")
    assert result(OnnxEmbedder.load(tmp_path / "stage"), frame) == [1, 1]
    edit_metadata(tmp_path / "stage", lambda saved: saved["defaultParamMap"].update(normalize=True))
    OnnxEmbedder.load(tmp_path / "stage").save(tmp_path / "again")
    assert result(OnnxEmbedder.load(tmp_path / "again"), frame) == pytest.approx([0.5**0.5] * 2)
