"""Choosing outputs, and the graphs that need more than a plain run."""

import numpy as np
import onnx
import onnxruntime
import pytest

from sparkml_infer import ModelError, OnnxTransformer, SchemaError, load_model
from sparkml_infer.engines import base as engines
from tests.support import models
from tests.support.tables import FLOAT, LONG, STRING, array, plan_of, schema_of

PAIRS = {"x": (array(FLOAT), [[1.0, 3.0], None, [2.0, 2.0]])}


@pytest.mark.parametrize("classes", [["no", "yes"], [20, 10]])
def test_zip_map_gives_a_map_column(score, classes):
    first, second = classes
    assert score(models.zip_map_classifier(classes), PAIRS) == {
        "label": [second, None, first],
        "probabilities": [{first: 0.25, second: 0.75}, None, {first: 0.5, second: 0.5}],
    }


def test_zip_map_is_cut_out_of_the_graph(score_alone):
    model = models.zip_map_classifier(["no", "yes"])
    assert (
        "ZipMap"
        not in plan_of(OnnxTransformer(model=model), schema_of(PAIRS)).engine.bundle.operators
    )
    flat = score_alone(model, PAIRS, outputs={"OUTPUT_1": "p"}, outputFormat="flat")
    assert flat == {"p": [[0.25, 0.75], None, [0.5, 0.5]]}


def test_inner_tensor_needs_only_its_own_inputs(score):
    model = models.model(
        "(float[N] other, float[N,2] x) => (float[N] y)",
        "hidden = Neg(x) y = Mystery(hidden, other)",
    )
    params = {"outputs": {"hidden": "h"}, "inputs": {"ARGUMENT_1": "x"}, "fillNulls": {"other": 0}}
    assert score(model, PAIRS, **params) == {"h": [[-1, -3], None, [-2, -2]]}
    with pytest.raises(SchemaError, match="inner tensors such as 'hidden'"):
        score(model, PAIRS, outputs={"hiden": "h"})


def test_inner_tensor_of_a_type_that_onnx_cannot_infer(score_alone):
    model = models.model("(float[N,2] x) => (float[N,2] y)", "g = com.microsoft.Gelu(x) y = Neg(g)")
    model.opset_import.add(domain="com.microsoft", version=1)
    results = score_alone(model, {"x": (array(FLOAT), [[0.0, 100.0]])}, outputs={"g": "g"})
    assert results == {"g": [[0, 100]]}


def test_pruning_keeps_what_a_branch_reads(score_alone):
    body = """n = Neg(x) unused = Abs(x)
              y = If(yes) <then_branch = t () => (float[N,2] a) { a = Identity(n) },
                           else_branch = e () => (float[N,2] b) { b = Identity(x) }>"""
    model = models.model("(float[N,2] x) => (float[N,2] y, float[N,2] unused)", body, yes=True)
    assert score_alone(model, PAIRS, outputCol="y") == {"y": [[-1, -3], None, [-2, -2]]}


def sequence_model(body, **weights):
    return models.model("(float[N,2] x) => (seq(float) y)", body, **weights)


def test_sequence_of_batched_tensors(score):
    model = sequence_model("wide = Concat<axis=1>(x, x) y = SequenceConstruct(x, wide)")
    assert score(model, PAIRS) == {"y": [[[1, 3], [1, 3, 1, 3]], None, [[2, 2], [2, 2, 2, 2]]]}


@pytest.mark.parametrize("keepdims", [0, 1])
@pytest.mark.parametrize("batch_size", [None, 1])
def test_sequence_with_an_item_for_each_row(score_alone, keepdims, batch_size):
    model = sequence_model(f"y = SplitToSequence<axis=0, keepdims={keepdims}>(x)")
    assert score_alone(model, PAIRS, batchSize=batch_size) == {"y": PAIRS["x"][1]}


def test_sequence_can_be_flat(score_alone):
    model = sequence_model("y = SplitToSequence<axis=1>(x)")
    assert score_alone(model, PAIRS, outputFormat="flat") == {"y": PAIRS["x"][1]}


def test_sequence_without_a_batch_axis(score_alone):
    model = sequence_model("m = ReduceMax<axes=[0], keepdims=0>(x) y = SequenceConstruct(m)")
    with pytest.raises(ModelError, match="no batch axis"):
        score_alone(model, PAIRS)
    assert score_alone(model, PAIRS, batchSize=1) == {"y": [[[1, 3]], None, [[2, 2]]]}


def test_output_shapes_stand_in_for_trials(score_alone):
    body = "i = Sub(x, offset) v = Gather(table, i) y = Reshape(v, shape)"
    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    model = models.model(
        "(int64[N] x) => (float[N,1] y)", body, offset=100, table=table, shape=[-1, 1]
    )
    columns = {"x": (LONG, [102, 100])}
    assert score_alone(model, columns, outputShapes={"y": [2]}) == {"y": [[4, 5], [0, 1]]}
    for wrong in (None, {"y": [3]}):
        with pytest.raises(ModelError, match=r"came with shape \[4,1\].*outputShapes"):
            score_alone(model, columns, outputShapes=wrong)


def test_missing_locale_can_be_overridden(score_alone):
    body = 'y = StringNormalizer<case_change_action="LOWER", locale="xx_NO.WHERE">(x)'
    model, columns = models.model("(string[N] x) => (string[N] y)", body), {"x": (STRING, ["Ab"])}
    with pytest.raises(ModelError, match=r"locale that this machine lacks.*locale="):
        score_alone(model, columns)
    assert score_alone(model, columns, locale="C") == {"y": ["ab"]}


@pytest.fixture
def shouting():
    model = models.model("(string[N] x) => (string[N] y)", "y = ai.onnx.contrib.StringUpper(x)")
    model.opset_import.add(domain="ai.onnx.contrib", version=1)
    return model


def test_custom_operator_is_named_early(shouting):
    for device in ("cpu", "cuda"):
        with pytest.raises(ModelError, match=r"StringUpper.*customOps"):
            plan_of(OnnxTransformer(model=shouting, device=device), schema_of({"x": (STRING, [])}))


def test_custom_operator_scores_with_its_library(score, shouting):
    library = pytest.importorskip("onnxruntime_extensions").get_library_path()
    assert score(shouting, {"x": (STRING, ["ab"])}, customOps=[library]) == {"y": ["AB"]}


def test_library_that_only_workers_might_have(score_alone, shouting):
    columns, params = {"x": (STRING, ["ab"])}, {"customOps": ["/absent.so"], "errorCol": "why"}
    assert plan_of(OnnxTransformer(model=shouting, **params), schema_of(columns)).heads
    with pytest.raises(ModelError, match=r"customOps library '/absent\.so'"):
        score_alone(shouting, columns, **params)


def test_trees_are_refused_on_the_runtime_that_gets_them_wrong(monkeypatch):
    model = models.identity("float", "[N,1]")
    model.graph.node[0].CopyFrom(
        onnx.helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml")
    )
    monkeypatch.setattr(onnxruntime, "__version__", "1.26.0")
    monkeypatch.setattr(engines, "_engines", type(engines._engines)())
    with pytest.raises(ModelError, match=r"1\.26\.0 gives wrong results.*1\.25\.1.*1\.27"):
        load_model(model)
    assert load_model(models.identity()).outputs[0].name == "y"
