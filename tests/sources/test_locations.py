import functools
import http.server
import threading
import traceback

import numpy as np
import onnx
import pytest

from sparkml_infer import DataBatch, ModelError, OnnxTransformer, load_model
from sparkml_infer.storage.uris import Uri
from tests.support import models
from tests.support.tables import FLOAT, array, frame_of


def factor_of(source):
    return load_model(source).run(DataBatch(np.ones((1, 2))))["y"][0, 0]


@pytest.mark.parametrize(
    "names",
    [["net.ONNX", "._net.onnx"], ["model.onnx", "other.onnx"], ["onnx/model.onnx", "model.onnx"]],
)
def test_folder_gives_its_usual_or_only_model(tmp_path, names):
    for factor, name in enumerate(names, 1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(models.scale(float(factor)).SerializeToString())
    assert factor_of(tmp_path) == 1


def test_folder_with_no_model_or_several(tmp_path):
    (tmp_path / "notes.md").touch()
    with pytest.raises(ModelError, match=r"no \.onnx file, only 'notes\.md'"):
        load_model(tmp_path)
    for name in ("a.onnx", "b.onnx"):
        (tmp_path / name).touch()
    with pytest.raises(ModelError, match=r"'a\.onnx', 'b\.onnx'\. Name one"):
        load_model(tmp_path)


def test_file_uri(tmp_path):
    path = models.save_with_external_weights(tmp_path / "a b", 5)
    assert [factor_of(uri) for uri in (path.as_uri(), f"file:{path}", f"file://{path.parent}")] == [
        5
    ] * 3


def test_models_with_the_same_file_names_use_their_own_weights(spark, transport, tmp_path):
    frame = frame_of(spark, x=(array(FLOAT), [[1.0, 1.0]]))
    for factor in (2, 3):
        path = models.save_with_external_weights(tmp_path / str(factor), factor)
        stage = OnnxTransformer(model=path, outputCol=f"y{factor}", transport=transport)
        frame = stage.transform(frame)
    assert frame.collect()[0][1:] == ([2, 2], [3, 3])


def test_weights_linked_out_of_the_folder(tmp_path):
    path = models.save_with_external_weights(tmp_path / "snapshot", 2)
    (tmp_path / "blobs").mkdir()

    def link(name):
        (path.parent / name).symlink_to((path.parent / name).rename(tmp_path / "blobs" / name))

    link("weights")
    with pytest.raises(ModelError, match="outside its folder"):
        load_model(path)
    link("model.onnx")  # Now it is laid out like a hub's cache.
    assert factor_of(path) == 2


@pytest.mark.parametrize("shared", [["weights"], ["model.onnx"], ["weights", "model.onnx"]])
def test_hub_cache_whose_repositories_share_blobs(tmp_path, shared):
    repository = tmp_path / "models--owner--name"
    path = models.save_with_external_weights(repository / "snapshots/commit/onnx", 2)

    def link(file, target):
        target.parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(file.rename(target))

    for name in ("weights", "model.onnx"):
        link(path.with_name(name), repository / "blobs" / name)
    for name in shared:
        link(repository / "blobs" / name, tmp_path / "blobs" / name[:2] / name)
    assert factor_of(path.parents[1]) == 2
    link(path.with_name("weights").resolve(), tmp_path / "private")
    with pytest.raises(ModelError, match="outside its folder"):
        load_model(path)


def test_absolute_weights_path_is_refused(tmp_path):
    path = models.save_with_external_weights(tmp_path / "model", 2)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = str(path.parent / "weights")
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside its folder"):
        load_model(path)


def test_loading_again_takes_no_more_disk(tmp_path):
    path = models.save_with_external_weights(tmp_path / "model", 9)
    store = OnnxTransformer(model=path).getModel().model.bundle.folder
    before = sorted(store.rglob("*"))
    for _ in range(20):
        OnnxTransformer(model=path)
    assert sorted(store.rglob("*")) == before


def test_file_system_that_only_spark_reads(mounted):
    folder, uri = mounted
    models.save_with_external_weights(folder / "model", 4)
    assert factor_of(f"{uri}/model") == factor_of(f"{uri}/model/model.onnx") == 4
    with pytest.raises(ModelError, match=r"no file 'absent\.onnx'"):
        load_model(f"{uri}/absent.onnx")


def test_large_model_on_such_a_file_system(mounted):
    folder, uri = mounted
    onnx.save(models.large_table(40), folder / "model.onnx")
    pinned = OnnxTransformer(model=f"{uri}/model.onnx").getModel().model.bundle
    assert pinned.graph_path.read_bytes() == (folder / "model.onnx").read_bytes()


def test_scheme_without_a_connector(spark):
    with pytest.raises(ModelError, match="Add its connector"):
        load_model("madeup://host/model.onnx")


def assert_fails_without(secret, source):
    with pytest.raises(ModelError) as failure:
        load_model(source)
    assert secret not in "".join(traceback.format_exception(ModelError, failure.value, None))


@pytest.mark.only_on("local")
def test_web_address_loses_its_query(spark, tmp_path):
    onnx.save(models.scale(6.0), tmp_path / "model.onnx")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}"
        try:
            reference = OnnxTransformer(model=f"{root}/model.onnx?sig=hush").getModel()
            assert_fails_without("hush", f"{root}/absent.onnx?sig=hush")
        finally:
            server.shutdown()
    assert reference.startswith(f"{root}/model.onnx (sha256:")
    assert factor_of(reference) == 6


@pytest.mark.parametrize("scheme", ["s3", "s3a"])
def test_s3(s3_server, s3_client, scheme, tmp_path):
    s3_client.create_bucket(Bucket="models")
    for path in models.save_with_external_weights(tmp_path / "v1", 7).parent.iterdir():
        s3_client.upload_file(str(path), "models", f"v1/{path.name}")

    def uri(key):
        query = f"scheme=http&endpoint_override={s3_server}&region=us-east-1"
        return f"{scheme}://dummy-key:dummy-secret@models/{key}?{query}"

    assert factor_of(uri("v1")) == factor_of(uri("v1/model.onnx")) == 7
    stage = OnnxTransformer(model=uri("v1"))
    assert stage.getModel().startswith(f"{scheme}://models/v1 (sha256:")
    assert "dummy" not in stage.explainParams() + str(stage.describe())
    assert_fails_without("dummy", uri("absent.onnx"))
    assert_fails_without("dummy", uri("v1") + "&unknown=option")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3a://KEY:se/cr+et@bucket/m.onnx", "s3a://bucket/m.onnx"),
        ("https://user:p@ss@host:8443/a@b/m.onnx?sig=a@b", "https://host:8443/a@b/m.onnx"),
        ("https://token@host/m.onnx", "https://host/m.onnx"),
        ("hdfs://node:8020/v@1/m.onnx", "hdfs://node:8020/v@1/m.onnx"),
        ("abfss://box@account.example/m.onnx?sv=1", "abfss://box@account.example/m.onnx"),
        ("models:/churn@champion", "models:/churn@champion"),
        ("dbfs:/a b/m.onnx", "dbfs:/a b/m.onnx"),
        ("C:/models/m.onnx", "None"),
        ("run:1.onnx", "None"),
    ],
)
def test_uri_is_shown_without_secrets(text, shown):
    assert str(Uri.parse(text)) == shown
