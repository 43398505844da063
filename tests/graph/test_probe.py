"""Models whose declared shapes mislead."""

import numpy as np
import pytest

from sparkml_infer import ModelError, Variable
from sparkml_infer.graph import analysis
from tests.support import models
from tests.support.tables import FLOAT, LONG, array

ROWS = [[1.0, 2.0], [3.0, 4.0], [5.0, 7.0]]
COLUMNS = {"x": (array(FLOAT), ROWS)}


def taking_pairs(output, body, **weights):
    return models.model(f"(float[N,2] x) => ({output} y)", body, **weights)


def test_declared_one_but_really_a_row_each(score_alone, capfd):
    body = "rows = Shape<end=1>(x) y = Expand(rows, rows)"
    assert score_alone(taking_pairs("int64[1]", body), COLUMNS) == {"y": [3, 3, 3]}
    assert capfd.readouterr().err == ""


def test_declared_one_value_but_really_two(score_alone):
    model = taking_pairs("float[N,1]", "y = Identity(x)")
    assert score_alone(model, COLUMNS, outputFormat="vector") == {"y": ROWS}


@pytest.mark.parametrize("batch_size", [None, 1, 2])
def test_rows_folded_into_the_batch_axis(score_alone, batch_size):
    model = taking_pairs("float[N,1]", "y = Reshape(x, shape)", shape=[-1, 1])
    assert score_alone(model, COLUMNS, batchSize=batch_size) == {"y": ROWS}


def test_batch_axis_that_is_not_the_first(score_alone):
    model = taking_pairs("float[?,?]", "y = Transpose(x)")
    assert score_alone(model, COLUMNS, batchSize=2) == {"y": ROWS}


@pytest.mark.parametrize(
    ("output", "body", "alone"),
    [
        ("float[2]", "y = ReduceMean<axes=[0], keepdims=0>(x)", ROWS),
        ("float[1,2]", "y = ReduceMean<axes=[0]>(x)", ROWS),
        ("float", "y = ReduceMax<keepdims=0>(x)", [2, 4, 7]),
        ("float[N,N]", "t = Transpose(x) y = MatMul(x, t)", [[5], [25], [74]]),
        ("float[N,2]", "n = Neg(x) y = Concat<axis=0>(x, n)", [[r, [-r[0], -r[1]]] for r in ROWS]),
    ],
)
def test_output_without_a_batch_axis(score_alone, output, body, alone):
    model = taking_pairs(output, body)
    with pytest.raises(ModelError, match=r"'y' has no batch axis.*batchSize=1"):
        score_alone(model, COLUMNS)
    assert score_alone(model, COLUMNS, batchSize=1) == {"y": alone}


def test_findings_of_all_rows_listed_together(score_alone):
    body = "found = Greater(x, zero) flags = Reshape(found, flat) y = Compress(x, flags)"
    model = taking_pairs("float[N]", body, zero=0.0, flat=[-1])
    columns = {"x": (array(FLOAT), [[0.0, 0.0], [1.0, 0.0], [2.0, 3.0]])}
    with pytest.raises(ModelError, match="'y' has no batch axis"):
        score_alone(model, columns)
    assert score_alone(model, columns, batchSize=1) == {"y": [[], [1], [2, 3]]}


def test_masked_assignment_is_not_taken_for_a_list(score_alone):
    body = """big = Greater(x, three) at = NonZero(big) places = Transpose(at)
              old = GatherND(x, places) new = Neg(old) y = ScatterND(x, places, new)"""
    results = score_alone(taking_pairs("float[N,2]", body, three=3.0), COLUMNS)
    assert results == {"y": [[1, 2], [3, -4], [-5, -7]]}


def test_reshape_that_works_for_one_row_only(score_alone, caplog):
    model = taking_pairs("float[N,2]", "y = Reshape(x, shape)", shape=[1, 2])
    for _ in range(2):
        assert score_alone(model, COLUMNS) == {"y": ROWS}
    assert caplog.text.count("runs only one row at a time") == 1


def test_model_that_fails_on_a_single_row(score_alone):
    body = "s = Squeeze(x) y = ReduceMax<axes=[1], keepdims=0>(s)"
    assert score_alone(taking_pairs("float[N]", body), COLUMNS, batchSize=2) == {"y": [2, 4, 7]}


def test_unknown_rank_takes_the_columns(score_alone):
    model = models.without_shapes(models.scale(2.0))
    assert score_alone(model, {"x": (FLOAT, [1.0])}) == {"y": [2]}
    assert score_alone(model, {"x": (array(FLOAT, 2), [[[1.0], [2.0]]])}) == {"y": [[[2], [4]]]}


def test_scalar_input_takes_one_row_at_a_time(score_alone):
    model = models.model("(float[N,2] x, float k) => (float[N,2] y)", "y = Mul(x, k)")
    results = score_alone(model, {**COLUMNS, "k": (FLOAT, [1.0, 10.0, 0.0])})
    assert results == {"y": [[1, 2], [30, 40], [0, 0]]}


def refusing_made_up_rows(output, body):
    """Takes only 100 and up, so the declared shapes have to stand."""
    body = f"i = Sub(x, offset) v = Gather(table, i) {body}"
    table = np.arange(6, dtype=np.float32).reshape(3, 2)
    return models.model(f"(int64[N] x) => ({output} y)", body, offset=100, table=table)


HUNDREDS = {"x": (LONG, [102, 100])}


def test_declared_shape_stands_when_trials_fail(score_alone):
    model = refusing_made_up_rows("float[2,N]", "y = Transpose(v)")
    assert score_alone(model, HUNDREDS) == {"y": [[4, 5], [0, 1]]}
    mean = refusing_made_up_rows("float[2]", "y = ReduceMean<axes=[0], keepdims=0>(v)")
    with pytest.raises(ModelError, match="no batch axis"):
        score_alone(mean, HUNDREDS)


def test_workers_check_every_batch_against_the_plan(score_alone):
    model = refusing_made_up_rows("float[N,2]", "y = Concat<axis=0>(v, v)")
    with pytest.raises(ModelError, match=r"'y' came with shape \[4,2\] for 2 row"):
        score_alone(model, HUNDREDS, handleInvalid="keep")


MIXING = {
    "largest": "top = ReduceMax(x) y = Div(x, top)",
    "smallest": "low = ReduceMin(x) y = Sub(x, low)",
    "running total": "y = CumSum(x, first)",
    "running total backwards": "y = CumSum<reverse=1>(x, first)",
    "only beside a large row": "top = ReduceMax(x) size = Max(top, ten) y = Div(x, size)",
    "integers": "top = ReduceMax(x) is = Equal(x, top) y = Cast<to=7>(is)",
}


@pytest.mark.parametrize("batch", ["N", "2", "4"])
@pytest.mark.parametrize("name", MIXING)
def test_neighbours_of_any_size_are_tried(score_alone, caplog, name, batch):
    element = "int64" if name == "integers" else "float"
    signature = f"(float[{batch},2] x) => ({element}[{batch},2] y)"
    model = models.model(signature, MIXING[name], first=0, ten=10.0)
    if batch == "N":
        assert score_alone(model, COLUMNS) == score_alone(model, COLUMNS, batchSize=1)
        (message,) = caplog.messages
        assert "'y' mixes rows" in message
    else:
        with pytest.raises(ModelError, match=r"'y' mixes rows.*with a dynamic batch axis"):
            score_alone(model, COLUMNS)


@pytest.mark.parametrize("batch", ["N", "2", "4"])
def test_rows_that_stay_apart_get_no_warning(score_alone, caplog, batch):
    body = "logs = Log(x) y = Softmax<axis=1>(logs)"
    results = score_alone(
        models.model(f"(float[{batch},2] x) => (float[{batch},2] y)", body), COLUMNS
    )
    np.testing.assert_allclose(results["y"], [np.divide(row, sum(row)) for row in ROWS], rtol=1e-6)
    assert caplog.messages == []


def test_fixed_batch_on_the_second_axis_of_an_output(score_alone):
    model = models.model("(float[2,2] x) => (float[2,2] y)", "y = Transpose(x)")
    assert score_alone(model, COLUMNS) == {"y": ROWS}


def test_values_that_become_divisors_or_sizes_stay_small(score_alone):
    """A trial value below 1 would become a divisor of 0, and a large one fill the memory."""
    body = "whole = Cast<to=7>(x) y = Div(twelve, whole)"
    assert score_alone(taking_pairs("int64[N,2]", body, twelve=12), COLUMNS)["y"][0] == [12, 6]
    for model, expected in [
        (taking_pairs("int64[N,2]", body, twelve=12), True),
        (models.scale(), False),
    ]:
        assert analysis.is_fragile(model.graph, [Variable("x", "float32", (None, 2))]) == expected
