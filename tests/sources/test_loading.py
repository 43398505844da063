import io
import pickle
import weakref
import zipfile

import numpy as np
import onnx
import pytest

from sparkml_infer import (
    DataBatch,
    DataDesc,
    InvalidRowError,
    ModelError,
    ParamError,
    Variable,
    load_model,
    load_model_from_bytes,
)
from sparkml_infer.engines import base as engines
from tests.support import models

ONES = np.ones((1, 2), np.float32)


def test_every_source_gives_the_same_cached_model(tmp_path):
    proto, path = models.scale(), tmp_path / "a model.onnx"
    onnx.save(proto, path)
    model = load_model_from_bytes(path.read_bytes(), "cpu")
    assert all(load_model(source, "CPU") is model for source in (proto, path, str(path)))
    assert model.inputs == [Variable("x", np.float32, ("N", 2))]
    assert model.outputs == [Variable("y", "float32", ("N", 2))]
    assert model.run(DataBatch(ONES))["y"].tolist() == [[2, 2]]
    assert load_model(proto, "cpu", num_threads=1) is not model


def test_cache_drops_the_least_recently_used():
    first, second = (weakref.ref(load_model(models.scale(factor))) for factor in (-1.0, -2.0))
    held = load_model(models.scale(-5.0))
    for number in range(engines.MAX_MODELS):
        load_model(models.scale(float(number)))
        assert load_model(models.scale(-1.0)) is first()
    assert second() is None
    assert held.run(DataBatch(ONES))["y"].tolist() == [[-5, -5]]


def test_cache_is_bounded_in_bytes_too(monkeypatch):
    monkeypatch.setattr(engines, "MAX_BYTES", 1)
    first = weakref.ref(load_model(models.scale(-3.0)))
    assert load_model(models.scale(-3.0)) is first()
    load_model(models.scale(-4.0))
    assert first() is None


def test_scalar_and_unknown_rank_differ():
    assert load_model(models.identity(shape="")).inputs[0].shape == ()
    assert load_model(models.without_shapes(models.identity())).inputs[0].shape is None


def test_arrays_go_by_name_or_else_by_position():
    model, one, five = load_model(models.difference()), np.array([1.0]), np.array([5])
    assert model.run(DataBatch([one, five]))["y"].tolist() == [-4]
    assert model.run(DataBatch({"b": one, "ARGUMENT_0": five}), ["OUTPUT_0"])["y"].tolist() == [4]
    for wrong in ([one], {"a": one, "c": five}, {"a": one, "ARGUMENT_0": five}):
        with pytest.raises(ParamError, match="inputs are 'a', 'b'"):
            model.run(DataBatch(wrong))


def test_filler_is_cut_from_the_outputs():
    batch = DataBatch(np.arange(4, dtype=np.float32).reshape(2, 2), pad=1)
    assert load_model(models.scale()).run(batch)["y"].tolist() == [[0, 2]]
    turned = models.model("(float[N,2] x) => (float[2,N] y)", "y = Transpose(x)")
    assert load_model(turned).run(batch)["y"].tolist() == [[0], [1]]
    total = models.model("(float[N,2] x) => (float y)", "y = ReduceSum<keepdims=0>(x)")
    with pytest.raises(ModelError, match="filler rows cannot be cut"):
        load_model(total).run(batch)


def test_short_batch_is_padded_along_its_layouts_batch_axis():
    steps = np.arange(6, dtype=np.float32).reshape(3, 2)
    batch = DataBatch(steps, data_desc=[DataDesc("x", (3, 2), layout="TN")])
    assert load_model(models.scale(1.0, "[3,4]")).run(batch)["y"].tolist() == steps.tolist()


@pytest.mark.parametrize(
    ("element", "values", "message"),
    [("int64", [1.9], r"cannot hold the value 1\.9"), ("string", ["a", None], "only strings")],
)
def test_values_are_not_invented(element, values, message):
    with pytest.raises(InvalidRowError, match=message):
        load_model(models.identity(element)).run(DataBatch(np.array(values)))


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("data.pkl", "")
    return buffer.getvalue()


def with_versions(ir_version=8, opset=17, ml_opset=3):
    model = models.identity()
    model.ir_version = ir_version
    model.opset_import[0].version, model.opset_import[1].version = opset, ml_opset
    return model.SerializeToString()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", "Git LFS pointer"),
        (pickle.dumps({"weights": 1}), "a Python pickle"),
        (zipped(), "a pickle of PyTorch.*allowPickle"),
        (b"<!DOCTYPE html>", "a web page"),
        (b"", "is empty"),
        (b"plain text", "not ONNX"),
        (with_versions(ir_version=99), "IR version 99, which is too new"),
        (with_versions(opset=99), r"opset 99 of ai\.onnx, which is too new"),
        (with_versions(ml_opset=99), r"opset 99 of ai\.onnx\.ml, which is too new"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_usable_model_says_what_it_is(data, message):
    with pytest.raises(ModelError, match=message):
        load_model_from_bytes(data)


def test_file_cut_at_any_byte():
    model = models.scale()
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(ModelError, match="cut off"):
            load_model_from_bytes(data[:length])


def test_what_is_no_source(tmp_path):
    with pytest.raises(ModelError, match=r"Cannot read the model .*absent\.onnx"):
        load_model(tmp_path / "absent.onnx")
    with pytest.raises(ModelError, match="not a dict"):
        load_model({})


def test_external_weights_are_pinned_with_their_graph(tmp_path):
    for factor in (2, 3):
        model = load_model(models.save_with_external_weights(tmp_path / str(factor), factor))
        assert model.run(DataBatch(ONES))["y"].tolist() == [[factor, factor]]


def test_external_weights_must_lie_beside_the_model(tmp_path):
    path = models.save_with_external_weights(tmp_path / "model", 2)
    with pytest.raises(ModelError, match="Give the model's path"):
        load_model(path.read_bytes())
    (path.parent / "weights").rename(tmp_path / "weights")
    with pytest.raises(ModelError, match="no file 'weights'"):
        load_model(path)
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../weights"
    path.write_bytes(model.SerializeToString())
    with pytest.raises(ModelError, match="outside its folder"):
        load_model(path)
