"""Which output is the prediction, and what its values mean."""

import json
import math

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from sparkml_infer import ModelError, OnnxClassifier, OnnxEmbedder, OnnxRegressor
from tests.support import models
from tests.support.tables import FLOAT, array

X = np.array([[0.0, 2.0], [3.0, 1.0], [-1.0, -0.5]])
ROWS = {"x": (array(FLOAT), X.tolist())}
SOFTMAX = np.exp(X) / np.exp(X).sum(axis=1, keepdims=True)
SCORE = "ai.onnx.ml.LinearRegressor<coefficients=[1.0, -1.0], intercepts=[0.5]>"
MARGINS = X[:, 0] - X[:, 1] + 0.5


def graph(outputs, body, **weights):
    """`z` holds the input's values, as logits that a layer gave."""
    weights = {"eye": np.eye(2, dtype=np.float32), "one": 1.0, "two": 2.0, "zero": 0.0, **weights}
    return models.model(f"(float[N,2] x) => ({outputs})", f"z = MatMul(x, eye) {body}", **weights)


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def assert_close(got, expected):
    np.testing.assert_allclose(got, expected, atol=1e-6)


def facts(stage):
    lines = repr(stage.describe()).partition("\n\n")[0].splitlines()
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


@pytest.fixture
def classify(score_alone):
    return lambda model, rows=ROWS, **params: score_alone(model, rows, OnnxClassifier, **params)


def test_outputs_that_repeat_inputs_as_ml_net_writes(score, caplog):
    model = models.model(
        """(float[N,2] x, float[N,1] Label)
        => (float[N,2] x_out, float[N,1] Label_out, float[N,2] Features, float[N,1] Score)""",
        f"""x_out = Identity(x) Label_out = Identity(Label) scaled = Mul(x, one)
        Features = Identity(scaled) s = {SCORE}(scaled) Score = Identity(s)""",
        one=1.0,
    )
    assert score(model, ROWS, OnnxRegressor) == {"prediction": MARGINS.tolist()}
    assert caplog.messages == []
    assert facts(OnnxRegressor(model=model))["Output"] == (
        "'Score', since 'x_out' repeats an input and 'Label_out' repeats an input and 'Features' "
        "holds the model's features"
    )


@pytest.mark.parametrize(
    "echo", ["Identity(x)", "Cast<to=1>(x)", "Concat<axis=1>(x, x)", "Gather<axis=1>(x, at)"]
)
def test_an_echo_is_passed_over_by_all_but_the_transformer(score_alone, classify, echo):
    model = graph("float[N,?] echo, float[N,2] y", f"echo = {echo} y = Neg(z)", at=[1])
    assert classify(model)["rawPrediction"] == (-X).tolist()
    assert score_alone(model, ROWS, OnnxRegressor) == {"prediction": (-X).tolist()}
    assert list(score_alone(model, ROWS)) == ["echo", "y"]


def test_an_echo_is_the_scores_that_the_label_ranks(classify):
    body = "y = Identity(x) label = ArgMax<axis=1, keepdims=0>(x)"
    assert_close(classify(graph("int64[N] label, float[N,2] y", body))["probability"], SOFTMAX)


@pytest.mark.parametrize(
    "decision", ["label = Greater(s, zero)", "b = ai.onnx.ml.Binarizer(s) label = Cast<to=9>(b)"]
)
def test_label_raw_score_and_calibrated_probability(score, decision, caplog):
    model = graph(
        "bool[N,1] label, float[N,1] Score, float[N,1] Probability",
        f"""s = {SCORE}(x) {decision} Score = Identity(s)
        steep = Mul(s, two) shifted = Sub(steep, one) Probability = Sigmoid(shifted)""",
    )
    results = score(model, ROWS, OnnxClassifier)
    assert_close(np.array(results["probability"])[:, 1], sigmoid(2 * MARGINS - 1))
    assert_close(results["rawPrediction"], np.column_stack([-MARGINS, MARGINS]))
    assert results["prediction"] == (MARGINS > 0).tolist()
    assert caplog.messages == []


def test_a_distribution_of_an_earlier_output_is_the_scores(classify, caplog):
    body = "logits = Identity(z) sharp = Mul(z, two) p = Softmax(sharp)"
    model = graph("float[N,2] logits, float[N,2] p", body)
    results = classify(model)
    assert_close(results["probability"], np.exp(2 * X) / np.exp(2 * X).sum(axis=1, keepdims=True))
    assert results["rawPrediction"] == X.tolist()
    for params in ({"scoreType": "softmax"}, {"modelOutput": "logits"}):
        assert_close(classify(model, **params)["probability"], SOFTMAX)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("float[N,2] h, float[N,2] p", "h = Neg(z) out = MatMul(h, minus) p = Softmax(out)"),
        ("float[N,2] h, float[N,2] p", "h = Neg(z) out = Neg(h) p = Softmax(out)"),
        ("float[N,2] p, float[N,2] logits", "logits = Identity(z) p = Softmax(logits)"),
        ("float[N] top, float[N,2] p", "p = Softmax(z) top = ReduceMax<axes=[1], keepdims=0>(p)"),
        ("float[N,2] p, float[N,1] last", "p = Softmax(z) last = Gather<axis=1>(p, at)"),
        (
            "float[N,2,2] h, float[N,2] p",
            "p = Softmax(z) u = Unsqueeze(z, at) h = Concat<axis=1>(u, u)",
        ),
    ],
)
def test_other_outputs_are_neither_scores_nor_raw_scores(classify, caplog, outputs, body):
    results = classify(graph(outputs, body, at=[1], minus=-np.eye(2, dtype=np.float32)))
    assert_close(results["probability"], SOFTMAX)
    assert results["rawPrediction"] == results["probability"]
    assert caplog.messages == []


def test_the_label_or_the_number_of_classes_settles_it(classify, caplog):
    body = "a = Neg(z) b = Mul(z, one) label = ArgMax<axis=1, keepdims=0>(b)"
    results = classify(graph("float[N,2] a, float[N,2] b, int64[N] label", body))
    assert_close(results["probability"], SOFTMAX)
    model = graph("float[N,4] a, float[N,2] b", "a = Concat<axis=1>(z, z) b = Mul(z, one)")
    assert_close(classify(model, classes=["p", "q"])["probability"], SOFTMAX)
    assert caplog.messages == []


@pytest.mark.parametrize("kind", [OnnxClassifier, OnnxRegressor, OnnxEmbedder])
def test_outputs_that_fit_equally_are_refused(score_alone, kind):
    model = graph("float[N,2] a, float[N,2] b", "a = Mul(z, one) b = Neg(z)")
    with pytest.raises(ModelError, match=r"'a', 'b'.*Choose one with modelOutput"):
        score_alone(model, ROWS, kind)
    first, second = (score_alone(model, ROWS, kind, modelOutput=name) for name in "ab")
    assert first != second


def test_a_chosen_label_gets_only_the_scores_that_decide_it(classify):
    model = graph(
        "int64[N] first, int64[N] second, float[N,2] p",
        "p = Softmax(z) first = ArgMax<axis=1, keepdims=0>(p) "
        "other = Neg(x) second = ArgMax<axis=1, keepdims=0>(other)",
    )
    results = classify(model, modelOutput="second")
    assert results["predictedLabel"] == X.argmin(axis=1).tolist()
    assert "probability" not in results


def test_two_labels_with_four_scores_are_refused(score_alone):
    """skl2onnx exports an MLPClassifier of two labels so."""
    body = """shares = Sigmoid(z) flags = ai.onnx.ml.Binarizer<threshold=0.5>(shares)
        label = Cast<to=7>(flags) rest = Sub(one, shares) scores = Concat<axis=1>(rest, shares)"""
    model = graph("int64[N,2] label, float[N,4] scores", body)
    with pytest.raises(ModelError, match=r"2 labels, but 4 scores.*modelOutput"):
        score_alone(model, ROWS, OnnxClassifier)
    by_label, by_scores = (
        score_alone(model, ROWS, OnnxClassifier, modelOutput=name) for name in ("label", "shares")
    )
    assert by_label["predictedLabel"] == by_scores["predictedLabel"]
    assert {len(row) for row in by_scores["probability"]} == {2}


@pytest.mark.parametrize("last", ["Softmax", "Sigmoid"])
def test_quantised_probabilities(classify, last):
    body = f"p = {last}(z) q = QuantizeLinear(p, step) y = DequantizeLinear(q, step)"
    results = classify(graph("float[N,2] y", body, step=1.002 / 255))
    expected = SOFTMAX if last == "Softmax" else sigmoid(X)
    np.testing.assert_allclose(results["probability"], expected, atol=0.003)
    assert results["prediction"][1] == (0 if last == "Softmax" else [0, 1])


@pytest.mark.parametrize(
    "body",
    [
        "p = Softmax(z) y = MatMul(p, eye)",
        "p = Softmax(z) y = Max(p, zero)",
        """y = If(always) <then_branch = a () => (float[N,2] p) { p = Softmax(z) },
            else_branch = b () => (float[N,2] q) { q = Softmax(z) }>""",
    ],
)
def test_behaviour_shows_probabilities_that_the_graph_hides(classify, body):
    model = graph("float[N,2] y", body, always=True)
    assert_close(classify(model)["probability"], SOFTMAX)
    assert facts(OnnxClassifier(model=model))["Scores"] == (
        "probabilities: on 99 trial rows they range from 0 to 1 and sum to 1"
    )


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("n = Neg(s) e = Exp(n) d = Add(e, one) y = Reciprocal(d)", sigmoid(MARGINS)),
        ("t = Tanh(s) u = Add(t, one) y = Div(u, two)", sigmoid(2 * MARGINS)),
        ("y = Clip(s, zero, one)", MARGINS.clip(0, 1)),
        ("y = Tanh(s)", sigmoid(np.tanh(MARGINS))),
        # A logit that stays from 0 to 1 on every trial row.
        ("p = Sigmoid(s) y = MatMul(p, half)", sigmoid(sigmoid(MARGINS) / 2)),
    ],
)
def test_one_score_is_a_probability_only_if_it_cannot_be_a_logit(classify, body, expected):
    results = classify(graph("float[N,1] y", f"s = {SCORE}(x) {body}", half=[[0.5]]))
    assert_close(np.array(results["probability"])[:, 1], expected)


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("p = Softmax(z) y = Mul(p, two)", "ranges from 0.* to 2"),
        ("p = Softmax(z) y = Div(p, two)", "sums to 0.5"),
        ("y = Exp(z)", "ranges from 1"),
        ("d = Sub(z, two) y = LpNormalization<p=1>(d)", "ranges from -"),
    ],
)
def test_graph_says_probabilities_and_behaviour_does_not(classify, body, found):
    model = graph("float[N,2] y", body)
    with pytest.raises(ModelError, match=f"{found}.* on trial rows. Set scoreType"):
        classify(model)
    assert "scoreType" in facts(OnnxClassifier(model=model))["Error"]
    assert classify(model, scoreType="margin")["prediction"] == [1, 0, 1]


@pytest.mark.parametrize(
    "decision",
    [
        "label = ArgMin<axis=1, keepdims=0>(y)",
        "other = Neg(x) label = ArgMax<axis=1, keepdims=0>(other)",
        "p = Gather<axis=1>(y, at) label = Less(p, half)",
    ],
)
def test_label_that_disagrees_with_the_scores(classify, decision):
    element = "bool" if "Less" in decision else "int64"
    model = graph(f"{element}[N] label, float[N,2] y", f"y = Softmax(z) {decision}", at=1, half=0.5)
    with pytest.raises(ModelError, match=r"'label' disagrees with the best score.*modelOutput"):
        classify(model)
    assert classify(model, modelOutput="y")["prediction"] == [1, 0, 1]
    by_label = classify(model, modelOutput="label")
    assert (by_label["prediction"], "probability" in by_label) == ([0, 1, 0], False)


@pytest.mark.parametrize(
    "decision",
    [
        "p = Gather<axis=1>(y, at) is = Greater(p, high) label = Cast<to=7>(is)",
        "worth = Mul(y, costs) label = ArgMax<axis=1, keepdims=0>(worth)",
    ],
)
def test_label_with_its_own_threshold_or_costs_stands(classify, decision):
    body = f"y = Softmax(z) {decision}"
    model = graph("int64[N] label, float[N,2] y", body, at=1, high=0.8, costs=[4.0, 1.0])
    assert classify(model)["prediction"] == [1, 0, 0]


@pytest.mark.parametrize(
    ("element", "naming", "labels"),
    [
        ("int64", "label = Add(best, first)", [2, 1, 2]),
        (
            "string",
            """key = Add(best, first) label = ai.onnx.ml.LabelEncoder
                <keys_int64s=[2, 1], values_strings=["b", "a"]>(key)""",
            ["b", "a", "b"],
        ),
        ("float", "label = Gather(names, best)", [7.5, 2.5, 7.5]),
        ("int64", "is = Cast<to=9>(best) label = Where(is, first, minus)", [1, -1, 1]),
    ],
)
def test_classes_that_the_graph_computes(classify, element, naming, labels):
    body = f"y = Softmax(z) best = ArgMax<axis=1, keepdims=0>(y) {naming}"
    model = graph(f"{element}[N] label, float[N,2] y", body, first=1, minus=-1, names=[2.5, 7.5])
    assert classify(model)["predictedLabel"] == labels
    assert OnnxClassifier(model=model).getClasses() == [labels[1], labels[0]]


def test_label_outside_the_classes_is_refused_before_the_job():
    body = "y = Softmax(z) best = ArgMax<axis=1, keepdims=0>(y) label = Max(best, seven)"
    model = graph("int64[N] label, float[N,2] y", body, seven=7)
    assert "gave the label 7, which is not among" in facts(OnnxClassifier(model=model))["Error"]


@pytest.mark.skipif(onnxruntime.__version__ < "1.21", reason="needs TreeEnsemble")
@pytest.mark.parametrize("transform", [{}, {"post_transform": 0}, {"post_transform": 1}])
def test_numbered_post_transform(classify, transform):
    model = models.model("(float[N,2] x) => (float[N,2] y)", "y = Identity(x)", ml_opset=5)
    trees = {
        "n_targets": 2,
        "tree_roots": [0],
        "nodes_modes": numpy_helper.from_array(np.array([0], np.uint8)),
        "nodes_featureids": [0],
        "nodes_splits": numpy_helper.from_array(np.array([1], np.float32)),
        "nodes_truenodeids": [0],
        "nodes_trueleafs": [1],
        "nodes_falsenodeids": [1],
        "nodes_falseleafs": [1],
        "leaf_targetids": [0, 1],
        "leaf_weights": numpy_helper.from_array(np.full(2, math.log(3), np.float32)),
    }
    node = helper.make_node("TreeEnsemble", ["x"], ["y"], domain="ai.onnx.ml", **trees, **transform)
    model.graph.node[0].CopyFrom(node)
    results = classify(model)
    assert_close(results["probability"], [[0.75, 0.25], [0.25, 0.75], [0.75, 0.25]])


def test_one_logit_with_one_name(classify, tmp_path):
    onnx.save(models.logits(1), tmp_path / "model.onnx")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {"0": "toxic"}}))
    results = classify(tmp_path, {"x": (FLOAT, [math.log(3)])})
    assert_close(results["probability"], [[0.25, 0.75]])
    assert (results["prediction"], OnnxClassifier(model=tmp_path).getClasses()) == ([1], None)


def test_description_says_what_was_decided_and_why():
    described = facts(OnnxClassifier(model=models.zip_map_classifier(["a", "b"])))
    assert described["Output"] == "'probabilities', since no other output fits"
    assert described["Scores"].startswith("probabilities: they come from Normalizer, and on 99")
    assert described["Label"] == "'label', as the model gives it, checked on 99 trial rows"
    described = facts(OnnxClassifier(model=models.logits(3)))
    assert described["Scores"].startswith("softmax: they are read as logits, since they come from")
