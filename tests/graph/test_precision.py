import subprocess
import sys

import numpy as np
import onnx
import pytest

from sparkml_infer import Device, OnnxEmbedder, OnnxTransformer, ParamError
from sparkml_infer.engines.onnx_runtime.cuda import CUDA_PROVIDER
from sparkml_infer.graph.pooling import pooling_nodes
from tests.support import models, texts
from tests.support.tables import FLOAT, NAN, STRING, array, plan_of, schema_of

rng = np.random.default_rng(0)
WEIGHTS = rng.standard_normal((32, 8)).astype(np.float32)
ROWS = rng.standard_normal((5, 32)).astype(np.float32)
COLUMNS = {"x": (array(FLOAT), ROWS.tolist())}


def dense(operator="MatMul"):
    return models.model("(float[N,32] x) => (float[N,8] y)", f"y = {operator}(x, w)", w=WEIGHTS)


def plan_for(precision, **params):
    return plan_of(
        OnnxTransformer(model=dense(), precision=precision, **params), schema_of(COLUMNS)
    )


def error_of(results):
    return np.abs(results["y"] - ROWS @ WEIGHTS).max()


@pytest.mark.parametrize("operator", ["MatMul", "Gemm"])
@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize(("precision", "most"), [("int8", 0.3), ("fp16", 0.02)])
def test_results_change_a_little(score_alone, tmp_path, operator, external, precision, most):
    path = tmp_path / "model.onnx"
    onnx.save(dense(operator), path, save_as_external_data=external, size_threshold=0)
    assert 1e-4 < error_of(score_alone(path, COLUMNS, precision=precision, device="auto")) < most


def test_int8_through_spark(spark, transport):
    stage = OnnxTransformer(model=dense(), precision="int8", transport=transport)
    rows = stage.transform(spark.createDataFrame([(r,) for r in ROWS.tolist()], "x array<float>"))
    assert 1e-4 < error_of({"y": [row.y for row in rows.collect()]}) < 0.3


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_on_a_gpu(score_alone, precision):
    assert error_of(score_alone(dense(), COLUMNS, precision=precision, device="cuda")) < 0.05


def test_converted_once_for_equal_content(monkeypatch):
    first = plan_for("int8").engine.bundle
    monkeypatch.delattr("sparkml_infer.graph.precision._to_int8")
    assert plan_for("int8").engine.bundle == first
    assert len({plan_for(name).engine.bundle for name in ("model", "tf32", "int8", "fp16")}) == 3


def test_tf32_is_opt_in():
    plans = map(plan_for, ["model", "tf32"])
    options = [
        plan.engine.options.for_providers(Device("cuda", 0))[CUDA_PROVIDER] for plan in plans
    ]
    assert [each["use_tf32"] for each in options] == [0, 1]


@pytest.mark.parametrize(
    ("precision", "device"), [("int8", "cuda"), ("fp16", "cpu"), ("tf32", "cpu")]
)
def test_precision_must_suit_the_device(precision, device):
    with pytest.raises(ParamError, match="is not for the device"):
        plan_for(precision, device=device)


def test_int8_makes_no_number_of_a_nan_and_spares_its_neighbours(score_alone):
    rows = [*ROWS.tolist(), [NAN] * 32, [float("inf")] * 32]
    results = score_alone(dense(), {"x": (array(FLOAT), rows)}, precision="int8", errorCol="why")
    assert error_of({"y": results["y"][:5]}) < 0.3
    assert results["y"][5:] == [None, None]
    assert "precision='int8' cannot score" in results["why"][5]


def test_fp16_overflow_is_an_invalid_row(score_alone):
    columns = {"x": (array(FLOAT), [[1.0] * 32, [1e6] * 32])}
    results = score_alone(dense(), columns, precision="fp16", device="auto", errorCol="why")
    if results["y"][1] is None:
        assert "precision='fp16' cannot score" in results["why"][1]
    else:  # A CPU may skip the casts, and then nothing overflows.
        np.testing.assert_allclose(results["y"][1], 1e6 * WEIGHTS.sum(axis=0), rtol=0.02)
    assert results["why"][0] is None


def test_fp16_leaves_pooling_in_float32(score_alone, tmp_path):
    folder, columns = texts.save(tmp_path, texts.encoder()), {"text": (STRING, ["a b", "c"])}
    params = {"inputCol": "text", "pooling": "mean", "device": "auto"}
    exact, half = (
        score_alone(folder, columns, OnnxEmbedder, precision=name, **params)["embedding"]
        for name in ("model", "fp16")
    )
    np.testing.assert_allclose(half, exact, atol=2e-3)
    plan = plan_of(OnnxEmbedder(model=folder, precision="fp16", **params), schema_of(columns))
    graph = onnx.load(plan.paths[0]).graph
    assert [tensor.data_type for tensor in graph.initializer] == [onnx.TensorProto.FLOAT16]
    casts = {node.attribute[0].i for node in pooling_nodes(graph) if node.op_type == "Cast"}
    assert casts == {onnx.TensorProto.BOOL, onnx.TensorProto.FLOAT}


def test_model_with_nothing_to_quantise_says_so(score_alone, caplog):
    results = score_alone(models.scale(7.0), {"x": (array(FLOAT), [[1.0, 2.0]])}, precision="int8")
    assert results == {"y": [[7, 14]]}
    assert "has no effect" in caplog.text


def test_converting_leaves_the_programs_logging_alone():
    code = """import logging
from tests.graph.test_precision import plan_for
plan_for("int8"), plan_for("fp16")
print(logging.root.handlers)"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "[]\n"
