"""Models whose batch is not the first axis."""

import numpy as np
import onnxruntime
import pytest

from sparkml_infer import ModelError, OnnxRegressor, OnnxTransformer
from tests.support import models
from tests.support.tables import FLOAT, LONG, array

RNG = np.random.default_rng(0)
WEIGHTS = {
    "w": RNG.standard_normal((1, 12, 2)).astype(np.float32),
    "r": RNG.standard_normal((1, 12, 3)).astype(np.float32),
}
SEQUENCES = RNG.standard_normal((5, 4, 2)).astype(np.float32)


def lstm(steps, batch, has_state=False):
    state = f", float[1,{batch},3] h" if has_state else ""
    signature = f"""(float[{steps},{batch},2] x{state})
        => (float[{steps},{batch},3] every, float[{batch},3] last)"""
    body = """all, final = LSTM<hidden_size=3>(x, w, r)
        every = Squeeze(all, second) last = Squeeze(final, first)"""
    model = models.model(signature, body, first=[0], second=[1], **WEIGHTS)
    model.graph.node[0].input.extend(["", "", "h"] if has_state else [])
    return model


def alone(sequence, **more):
    model = lstm("?", "?", has_state=bool(more)).SerializeToString()
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    every, last = session.run(None, {"x": np.array(sequence)[:, np.newaxis], **more})
    return every[:, 0], last[0]


def assert_each_as_if_alone(results, sequences):
    for sequence, every, last in zip(sequences, results["every"], results["last"], strict=True):
        for got, expected in zip((every, last), alone(sequence), strict=True):
            np.testing.assert_allclose(np.ravel(got), expected.ravel(), atol=1e-5)


def column(sequences):
    return {"x": (array(FLOAT, 2), [sequence.tolist() for sequence in sequences])}


def test_sequences_of_unequal_length(score):
    sequences = [sequence[: 2 + row % 3] for row, sequence in enumerate(SEQUENCES)]
    assert_each_as_if_alone(score(lstm("seq", "batch"), column(sequences)), sequences)


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(
    "axes",
    [("seq", "batch_size"), ("?", "?"), ("L", "N"), ("4", "1"), ("4", "4"), ("T", "2")],
    ids=str,
)
def test_however_the_axes_are_declared(score_alone, axes, batch_size):
    results = score_alone(lstm(*axes), column(SEQUENCES), batchSize=batch_size)
    assert_each_as_if_alone(results, SEQUENCES)


@pytest.mark.parametrize("batch", ["batch", "?"])
def test_a_state_follows_the_sequence(score_alone, batch):
    model = lstm("seq", batch, has_state=True)
    states = RNG.standard_normal((5, 3)).astype(np.float32)
    results = score_alone(model, column(SEQUENCES) | {"h": (array(FLOAT), states.tolist())})
    expected = [alone(x, h=h.reshape(1, 1, 3))[1] for x, h in zip(SEQUENCES, states, strict=True)]
    np.testing.assert_allclose(results["last"], expected, atol=1e-5)


def test_stated_shapes_follow_the_batch_axis(score_alone):
    shapes = {"every": [4, 3], "last": [3]}
    results = score_alone(lstm("4", "batch"), column(SEQUENCES), outputShapes=shapes)
    assert_each_as_if_alone(results, SEQUENCES)


def test_token_ids_with_the_steps_first(score_alone):
    model = models.model("(int64[?,?] x) => (int64[?] y)", "y = ReduceSum<keepdims=0>(x, a)", a=[0])
    assert score_alone(model, {"x": (array(LONG), [[1, 2], [30, 40]])}) == {"y": [3, 70]}


def test_features_first(score_alone):
    body = "y = ReduceSum<keepdims=0>(x, a)"
    model = models.model("(float[2,batch] x) => (float[batch] y)", body, a=[0])
    results = score_alone(model, {"x": (array(FLOAT), [[1.0, 2.0]] * 3)}, OnnxRegressor)
    assert results == {"prediction": [3, 3, 3]}


def test_description_says_how_the_axis_is_known():
    named = repr(OnnxTransformer(model=lstm("steps", "batch"), inputCol="c").describe())
    assert "Batch:  axis 1 of 'x', as the model names it" in named
    assert "input x float[steps,batch,2]" in " ".join(named.split())
    assert "axis 1 of 'x', since" in repr(OnnxTransformer(model=lstm("S", "?")).describe())


def test_a_first_axis_that_is_named_as_the_batch_stays_so(score_alone, caplog):
    """As when batch_first was forgotten in training, so that the rows really do mix."""
    score_alone(lstm("batch", "seq"), column(SEQUENCES), outputs={"every": "every"})
    assert "'every' mixes rows" in caplog.text


@pytest.mark.parametrize("shape", ["[?,?,2]", "[?,1,2]", "[1,batch,2]"])
def test_rows_that_do_not_mix_are_fed_as_declared(score_alone, caplog, shape):
    assert score_alone(models.scale(2.0, shape), column(np.ones((3, 1, 2)))) == {
        "y": [[[2, 2]]] * 3
    }
    assert caplog.messages == []


def test_inputs_are_followed_for_a_batch_on_another_axis(score_alone):
    columns = {"steps": column(SEQUENCES)["x"], **column(-SEQUENCES)}
    results = score_alone(lstm("seq", "batch"), columns, inputs={"x": "steps"})
    assert_each_as_if_alone(results, SEQUENCES)


@pytest.mark.parametrize("shape", ["[3,4,2]", "[?,?,2]"])
@pytest.mark.parametrize("batch_size", [None, 1])
def test_batch_axis_that_nothing_shows_is_not_guessed(score_alone, shape, batch_size):
    model = models.model(f"(float{shape} x) => (float{shape} y)", "y = Softmax<axis=0>(x)")
    with pytest.raises(ModelError, match=r"could be axis 0.*or axis 1.*Name the axis 'batch'"):
        score_alone(model, column(SEQUENCES), batchSize=batch_size)
