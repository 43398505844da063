"""MiniLM from the hub gives what sentence-transformers does."""

from functools import partial

import numpy as np
import onnx
import pytest

from sparkml_infer import OnnxEmbedder
from sparkml_infer.graph.nodes import all_tensors
from sparkml_infer.graph.pooling import pooling_nodes
from tests.support.machines import PretendedGpu
from tests.support.pretrained import MINILM, paragraphs
from tests.support.tables import STRING, plan_of, schema_of, score_without_spark

pytestmark = pytest.mark.hub

ODD = ["", " \n\t", "東京は日本の首都です。", "Привет, мир", "مرحبا بالعالم", "🙂", "[SEP] a\x00b"]
TEXTS = [*paragraphs()[::40], *ODD, " ".join(paragraphs()), "x" * 50_000]
COLUMNS = {"text": (STRING, TEXTS)}
PARAMS = {"inputCol": "text", "maxLength": 256}


@pytest.fixture(scope="module")
def model():
    return OnnxEmbedder(model=MINILM).getModel()


@pytest.fixture(scope="module")
def reference():
    library = pytest.importorskip("sentence_transformers")
    return library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2").encode(TEXTS)


def products(results, reference):
    """Cosines, if the results have length 1 as they should."""
    return (np.array(results["embedding"]) * reference).sum(axis=1)


def test_equals_sentence_transformers(reference, score, model):
    results = score(model, COLUMNS, OnnxEmbedder, **PARAMS)
    np.testing.assert_allclose(products(results, reference), 1, atol=1e-4)


def test_row_does_not_depend_on_its_neighbours(score_alone, model):
    together, alone = (
        score_alone(model, COLUMNS, OnnxEmbedder, batchSize=size, **PARAMS)["embedding"]
        for size in (None, 1)
    )
    np.testing.assert_allclose(together, alone, atol=1e-6)


@pytest.mark.parametrize(("precision", "lowest"), [("int8", 0.95), ("fp16", 0.999)])
def test_lower_precision_stays_close(score_alone, model, precision, lowest):
    exact, lower = (
        score_alone(model, COLUMNS, OnnxEmbedder, precision=name, device="auto", **PARAMS)
        for name in ("model", precision)
    )
    assert exact != lower
    assert products(lower, exact["embedding"]).min() > lowest


@pytest.mark.parametrize("precision", ["tf32", "fp16"])
def test_attention_is_fused_for_a_gpu(reference, model, precision):
    stage, runs = OnnxEmbedder(model=model, precision=precision, **PARAMS), []
    graph = onnx.load(plan_of(stage, schema_of(COLUMNS)).paths[0]).graph
    assert [node.op_type for node in graph.node].count("Attention") == 6
    assert "ReduceSum" in [node.op_type for node in pooling_nodes(graph)]
    results = score_without_spark(stage, COLUMNS, partial(PretendedGpu, runs))
    np.testing.assert_allclose(products(results, reference), 1, atol=1e-4)
    assert {run[0].shape[1] for run in runs} <= {16, 32, 48, 64, 96, 128, 192, 256}


def test_attention_is_left_where_fusing_would_change_results(model, tmp_path, caplog):
    """The optimizer takes any divisor of the scores for the square root of a head's width."""
    pytest.importorskip("onnxruntime", minversion="1.20", reason="1.19 fuses none of this graph")
    proto = onnx.load(model.model.bundle.graph_path)
    for tensor in all_tensors(proto):
        is_number = tensor.data_type == onnx.TensorProto.FLOAT and not tensor.dims
        if is_number and np.isclose(onnx.numpy_helper.to_array(tensor), 32**0.5):
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.float32(4), tensor.name))
    tokenizer = model.companions["tokenizer.json"].read_bytes()
    (tmp_path / "tokenizer.json").write_bytes(tokenizer)
    stage = OnnxEmbedder(model=proto, tokenizer=tmp_path, precision="tf32", **PARAMS)
    with caplog.at_level("INFO", "sparkml_infer"):
        assert "Attention" not in plan_of(stage, schema_of(COLUMNS)).engine.bundle.operators
    assert "Fusing its attention would change" in caplog.text


def test_defaults_are_those_of_the_base_model():
    from tests.support.pretrained import paragraphs
    from tests.support.references import scored

    library = pytest.importorskip("sentence_transformers")
    rows = ["Where is my parcel?", " ".join(paragraphs()[:20])]
    original = library.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", device="cpu")
    got = scored(OnnxEmbedder, "hf://Xenova/all-MiniLM-L6-v2", rows)["embedding"]
    np.testing.assert_allclose(got, original.encode(rows), atol=1e-5)
