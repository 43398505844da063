import logging
import weakref
from importlib import metadata
from unittest import mock

import numpy as np
import onnxruntime
import pytest

from sparkml_infer import DataBatch, Device, DeviceError, OnnxTransformer, ParamError, load_model
from sparkml_infer.engines import nvidia
from sparkml_infer.engines.base import Placement, release
from sparkml_infer.engines.onnx_runtime import cuda, engine
from sparkml_infer.engines.onnx_runtime.internals import (
    RECORD_ASSIGNMENT,
    load_failure,
    run_failure,
)
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import ModelError, OutOfMemoryError
from tests.support import models
from tests.support.tables import FLOAT, LONG, score_without_spark

no_gpu = pytest.mark.skipif(nvidia.gpu_count() > 0, reason="needs a machine without a GPU")
gpu_wheel = pytest.mark.skipif(
    cuda.CUDA_PROVIDER not in onnxruntime.get_available_providers(), reason="needs the GPU wheel"
)


@pytest.mark.parametrize("text", ["auto", "CPU", "Cuda", "cuda:12"])
def test_names(text):
    assert str(Device.parse(text)) == text.lower()


@pytest.mark.parametrize("text", ["gpu", "cuda:", "cuda:-1", "cuda:x", "cpu:0", "", None])
def test_bad_names(text):
    with pytest.raises(ParamError, match="device must be"):
        Device.parse(text)


@no_gpu
def test_auto_says_nothing_on_a_machine_without_a_gpu(caplog):
    with caplog.at_level(logging.INFO):
        assert load_model(models.scale(11.0)).device == Device("cpu")
    assert not caplog.text


@no_gpu
def test_cuda_without_a_gpu_is_an_error():
    with pytest.raises(DeviceError, match=r"cuda:0: .*(no NVIDIA driver|built without CUDA)"):
        load_model(models.scale(), "cuda")


@no_gpu
@gpu_wheel
def test_runtimes_own_fallback_to_the_cpu_is_caught(monkeypatch, caplog):
    monkeypatch.setattr(nvidia, "gpu_count", lambda: 1)
    with pytest.raises(DeviceError, match=r"Cannot use cuda:0: .*(CUDA libraries|CUDA failure)"):
        load_model(models.scale(12.0), "cuda")
    assert load_model(models.scale(12.0), "auto").device == Device("cpu")
    assert [record.levelname for record in caplog.records] == ["WARNING"]


@no_gpu
def test_both_wheels_installed_is_named_as_a_cause(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        folder = tmp_path / f"{name}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert metadata.version("onnxruntime-gpu") == "1.0"
    with pytest.raises(DeviceError, match=r"both onnxruntime 1\.0 and onnxruntime-gpu 1\.0"):
        load_model(models.scale(), "cuda")


@pytest.mark.parametrize("failure", [load_failure, run_failure])
@pytest.mark.parametrize(
    ("text", "is_memory"),
    [
        ("CUBLAS failure 3: the resource allocation failed ; GPU=0", True),
        ("CUBLAS failure 3: CUBLAS_STATUS_ALLOC_FAILED ; GPU=0", True),
        ("CUDA failure 2: out of memory ; GPU=0", True),
        ("CUBLAS failure 13: the function failed to launch on the GPU ; GPU=0", False),
    ],
)
def test_lack_of_memory_is_told_from_a_broken_device(failure, text, is_memory):
    error = failure(RuntimeError(text), "cuda:0")
    assert type(error) is (OutOfMemoryError if is_memory else DeviceError)


def convolution(element="float", stored=np.float32, widened=False):
    body = "k = Cast<to=1>(w) y = Conv(x, k)" if widened else "y = Conv(x, w)"
    signature = f"({element}[N,2,4,4] x) => ({element}[N,2,3,3] y)"
    return models.model(signature, body, w=np.ones((2, 2, 2, 2), stored))


@no_gpu
@gpu_wheel
def test_missing_cudnn_is_found_before_the_first_run(monkeypatch, caplog):
    monkeypatch.setattr(nvidia, "gpu_count", lambda: 1)
    monkeypatch.setattr(cuda, "library_name", lambda name, version: f"libabsent-{name}.so")
    with pytest.raises(DeviceError, match=r"Cannot use cuda:0: the operators 'Conv' need cuDNN 9"):
        load_model(convolution(), "cuda")
    assert load_model(convolution(), "auto").device == Device("cpu")
    assert "need cuDNN 9" in caplog.text
    assert cuda.missing_cudnn(frozenset(["MatMul"])) is None
    assert "ReduceL2" in cuda.missing_cudnn(frozenset(["ReduceL2"]))


@pytest.mark.parametrize("cause", ["A cuDNN handle is required", "kernel 7 did not start"])
def test_error_that_a_good_row_gets_too_is_the_devices(monkeypatch, cause):
    stage = OnnxTransformer(model=models.lookup(), device="cpu", handleInvalid="skip")

    def break_runtime(spec):
        failure = type("Fail", (Exception,), {})(f"Non-zero status code. Status Message: {cause}")
        monkeypatch.setattr(onnxruntime.InferenceSession, "run", mock.Mock(side_effect=failure))
        return spec

    with pytest.raises(DeviceError, match=cause):
        score_without_spark(stage, {"x": (LONG, [0, 1, 2])}, break_runtime)


@pytest.mark.parametrize(("share", "kept"), [(0.5, 1), (1.0, 3)])
def test_worker_with_a_memory_limit_keeps_one_model_on_the_gpu(monkeypatch, share, kept):
    release(lambda _: True)
    monkeypatch.setattr(engine, "_open_session", lambda *_: (None, Device("cuda", 0)))
    placement = Placement(1, Device("cuda", 0), share)
    opened = []
    for factor in (2.0, 3.0, 4.0):
        bundle = OnnxTransformer(model=models.scale(factor)).getModel().model.bundle
        spec = engine.plan_runtime(bundle, Device("auto"), RuntimeOptions())
        opened.append(weakref.ref(spec.open(bundle.folder, placement)))
    assert sum(model() is not None for model in opened) == kept
    release(lambda _: True)


@gpu_wheel
@pytest.mark.parametrize(
    ("proto", "use_tf32"),
    [
        (convolution("float16", np.float16), 1),
        (convolution(), 0),
        (convolution("float", np.float16, widened=True), 0),
    ],
)
def test_fp16_graph_keeps_its_tensor_cores(proto, use_tf32):
    bundle = OnnxTransformer(model=proto).getModel().model.bundle
    with (
        mock.patch.object(onnxruntime, "InferenceSession", side_effect=RuntimeError) as asked,
        pytest.raises(ModelError),
    ):
        engine._create(bundle, Device("cuda", 0), RuntimeOptions())
    assert dict(asked.call_args[0][2])[cuda.CUDA_PROVIDER]["use_tf32"] == use_tf32


def test_session_options_reach_the_runtime():
    settings = {
        "graph_optimization_level": "ORT_ENABLE_BASIC",
        "execution_mode": 1,
        "enable_mem_pattern": False,
        "session.intra_op.allow_spinning": False,
    }
    options = RuntimeOptions(3, settings).for_session()
    assert options.graph_optimization_level == onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    assert options.execution_mode == onnxruntime.ExecutionMode.ORT_PARALLEL
    assert (options.intra_op_num_threads, options.enable_mem_pattern) == (3, False)
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"


def test_provider_that_the_runtime_lacks(score_alone):
    with pytest.raises(DeviceError, match="no provider 'MadeUpProvider'"):
        score_alone(models.identity(), {"x": (FLOAT, [1.0])}, providers=["MadeUpProvider"])


@pytest.mark.gpu
@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_gpu_keeps_full_float_precision(device):
    rng = np.random.default_rng(0)
    weights, rows = (rng.standard_normal((512, 512), np.float32) for _ in range(2))
    proto = models.model("(float[N,512] x) => (float[N,512] y)", "y = MatMul(x, w)", w=weights)
    model = load_model(proto, device)
    assert model.device == Device("cuda", 0)
    # TF32 would be off by about 0.02.
    np.testing.assert_allclose(model.run(DataBatch(rows))["y"], rows @ weights, atol=1e-3)


@pytest.mark.skipif(
    not hasattr(onnxruntime.InferenceSession, "get_provider_graph_assignment_info"),
    reason="needs ONNX Runtime 1.24",
)
def test_session_whose_every_node_is_on_the_cpu_is_warned_of(caplog):
    options = RuntimeOptions(session_options={RECORD_ASSIGNMENT: "1"}).for_session()
    model = models.scale().SerializeToString()
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    engine._warn_of_work_left_on_cpu(session, Device("cuda", 0))
    assert "'Mul' cannot run on cuda:0" in caplog.text


@pytest.mark.gpu
def test_operators_left_on_the_cpu_are_named(caplog):
    body = "y = ai.onnx.ml.Binarizer<threshold=0.5>(x)"
    load_model(models.model("(float[N,2] x) => (float[N,2] y)", body), "cuda")
    assert "'Binarizer' cannot run on cuda:0" in caplog.text
