"""Whatever the schema shows to be wrong is refused before any job starts."""

import pytest
from onnx import TensorProto, helper
from pyspark.sql import types as T

from sparkml_infer import ModelError, OnnxTransformer, ParamError, SchemaError
from tests.support import models
from tests.support.tables import FLOAT, INT, NAN, STRING, VECTOR, array, plan_of


def plan(model, types, **params):
    schema = T.StructType([T.StructField(name, kind) for name, kind in types.items()])
    return plan_of(OnnxTransformer(model=model, **params), schema)


TWO = {"p": FLOAT, "q": FLOAT}


@pytest.mark.parametrize(
    ("types", "params", "message"),
    [
        (TWO, {}, r"No column is named like the input 'a'.*'p', 'q'"),
        (TWO, {"inputs": {"aa": "p"}}, r"no input 'aa'\. Its inputs are 'a', 'b'"),
        (TWO, {"inputs": {"p": "a", "q": "b"}}, r"inputs are 'a', 'b'.*looks reversed"),
        (TWO, {"inputs": {"a": "p", "b": "r"}}, r"no column 'r'\. The DataFrame has 'p', 'q'"),
        (TWO, {"inputs": {"ARGUMENT_2": "p"}}, "no input 'ARGUMENT_2'"),
        (TWO, {"inputs": {"a": "p", "ARGUMENT_0": "q"}}, "the input 'a' twice"),
        (TWO, {"inputCols": ["p", "q"]}, "this one has 'a', 'b'"),
        ({"A": FLOAT, "a": FLOAT, "b": FLOAT}, {}, "fits the columns 'A', 'a'"),
        ({"a": STRING, "b": FLOAT}, {}, r"Column 'a' is string, but the input 'a' \(float\[N\]\)"),
        ({"a": T.DateType(), "b": FLOAT}, {}, "Column 'a' is date"),
        ({"a": array(FLOAT, 2), "b": FLOAT}, {}, r"2 level\(s\) of arrays"),
    ],
)
def test_inputs_that_do_not_fit(types, params, message):
    with pytest.raises(SchemaError, match=message):
        plan(models.difference(), types, **params)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"outputs": {"z": "out"}}, r"no output 'z'\. Its outputs are 'y'"),
        ({"outputs": {"out": "y"}}, "looks reversed"),
        ({"outputs": {"y": "out", "OUTPUT_0": "OUT"}}, "Two results are both named"),
        ({"outputCol": "X"}, "'X' already exists"),
        ({"errorCol": "x"}, "'x' already exists"),
        ({"fillNulls": {"z": 0}}, "fillNulls names 'z'"),
        ({"fillNulls": {"x": NAN}}, r"fillNulls\['x'\] is nan, which does not fit"),
        ({"fillNulls": "0"}, "fillNulls is '0', which does not fit"),
        ({"padValue": 300}, "padValue is 300, which does not fit"),
        ({"padValue": {"z": 0}}, "padValue names 'z'"),
        ({"zeroAsMissing": True}, "zeroAsMissing turns zeros into NaN"),
    ],
)
def test_params_that_do_not_fit_the_model(params, message):
    with pytest.raises(SchemaError, match=message):
        plan(models.identity("uint8", "[N,L]"), {"x": array(INT)}, **params)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"inputCol": "x", "inputs": {"x": "x"}}, "Only one of 'inputCol', 'inputs'"),
        ({"outputCol": "y", "outputs": {"y": "y"}}, "Only one of 'outputCol', 'outputs'"),
        ({"outputs": {}}, "outputs is empty"),
        ({"sessionOptions": {"threads": 1}}, "no option 'threads'"),
        ({"sessionOptions": {"execution_mode": "fast"}}, "ORT_SEQUENTIAL"),
        ({"device": "cuda", "providers": ["CPUExecutionProvider"]}, "device is 'cuda', but"),
        ({"providerOptions": {"cuda": {"device_id": 1}}}, "keyed by provider"),
    ],
)
def test_params_that_conflict(params, message):
    with pytest.raises(ParamError, match=message):
        plan(models.identity(), {"x": FLOAT}, **params)


def test_no_model():
    with pytest.raises(ParamError, match="No model is set"):
        plan(None, {"x": FLOAT})


def test_wrong_number_of_columns():
    with pytest.raises(SchemaError, match=r"columns 'p', 'q' has 2 value.*takes 4"):
        plan(models.row_sum(), TWO, inputCols=["p", "q"], padValue=0)


def test_vector_whose_metadata_gives_the_wrong_size():
    schema = T.StructType([T.StructField("x", VECTOR, metadata={"ml_attr": {"num_attrs": 3}})])
    with pytest.raises(SchemaError, match=r"has 3 value.*takes 4"):
        plan_of(OnnxTransformer(model=models.row_sum()), schema)


def test_flat_array_cannot_tell_two_dynamic_axes():
    with pytest.raises(SchemaError, match="at most one of those is dynamic"):
        plan(models.identity("float", "[N,H,W]"), {"x": array(FLOAT)})


def test_text_cannot_be_a_vector():
    with pytest.raises(SchemaError, match="holds text"):
        plan(models.identity("string"), {"x": STRING}, outputFormat="vector")


def test_inputs_of_different_fixed_batch_sizes():
    model = models.model("(float[2] a, float[1] b) => (float[2] y)", "y = Add(a, b)")
    with pytest.raises(ModelError, match="first axis of every input must count the rows"):
        plan(model, {"a": FLOAT, "b": FLOAT})


def test_unknown_operator_is_named():
    with pytest.raises(ModelError, match="Mystery"):
        plan(models.model("(float[N] x) => (float[N] y)", "y = Mystery(x)"), {"x": FLOAT})


def test_prefixes_pick_by_position(score_alone):
    columns = {"p": (FLOAT, [1.0]), "q": (FLOAT, [5.0])}
    inputs = {"ARGUMENT_1": "p", "ARGUMENT_0": "q"}
    results = score_alone(models.difference(), columns, inputs=inputs, outputs={"OUTPUT_0": "d"})
    assert results == {"d": [4]}


def test_a_real_name_wins_over_a_prefix(score_alone):
    model = models.renamed(models.difference(), a="ARGUMENT_1", b="ARGUMENT_2")
    columns = {"p": (FLOAT, [1.0]), "q": (FLOAT, [5.0])}
    assert score_alone(model, columns, inputs={"ARGUMENT_1": "q", "ARGUMENT_2": "p"}) == {"y": [4]}


def test_unnamed_inputs_are_still_matched_by_name(score_alone):
    columns = {"p": (FLOAT, [1.0]), "B": (FLOAT, [5.0])}
    assert score_alone(models.difference(), columns, inputs={"a": "P"}) == {"y": [-4]}


def test_weight_listed_as_an_input_needs_no_column(score_alone):
    model = models.scale(2.0, "[N]")
    model.graph.input.insert(0, helper.make_tensor_value_info("factor", TensorProto.FLOAT, []))
    assert score_alone(model, {"p": (FLOAT, [3.0])}, inputCol="p") == {"y": [6]}


def test_output_col_takes_only_the_first_output(score_alone):
    model = models.model(
        "(float[N] x) => (float[N] y, bfloat16[N] z)", "y = Neg(x) z = Cast<to=16>(x)"
    )
    assert score_alone(model, {"x": (FLOAT, [1.0])}, outputCol="first") == {"first": [-1]}
    with pytest.raises(ModelError, match=r"'z' \(bfloat16\)"):
        plan(model, {"x": FLOAT})


def test_fill_of_a_column_wins_over_its_inputs(score_alone):
    columns = {name: (FLOAT, [None]) for name in "pq"}
    params = {"inputCols": ["p", "q"], "fillNulls": {"q": 2, "x": 1}}
    assert score_alone(models.scale(1.0), columns, **params) == {"y": [[1, 2]]}


def test_single_fill_applies_where_it_fits(score_alone):
    model = models.model(
        "(float[N] a, string[N] b) => (float[N] y, string[N] z)", "y = Neg(a) z = Identity(b)"
    )
    columns = {"a": (FLOAT, [None, 1.0]), "b": (STRING, ["", None])}
    assert score_alone(model, columns, fillNulls=5) == {"y": [-5, None], "z": ["", None]}
