"""Inputs that break other scorers, each on every transport."""

from decimal import Decimal

import numpy as np
import pytest
from pyspark.ml.linalg import Vectors
from pyspark.sql.types import DecimalType, NullType

from sparkml_infer import InvalidRowError
from tests.support import models
from tests.support.tables import (
    BOOL,
    BYTE,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    NAN,
    SHORT,
    STRING,
    VECTOR,
    array,
    same,
)


def test_array_output_beside_a_scalar_one(score):
    model = models.model(
        "(float[N,2] x) => (float[N,2] pair, float[N] total)",
        "pair = Neg(x) total = ReduceSum<keepdims=0>(x, axes)",
        axes=[1],
    )
    assert score(model, {"x": (array(FLOAT), [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])}) == {
        "pair": [[-1, -2], [-3, -4], [-5, -6]],
        "total": [3, 7, 11],
    }


EXTREMES = {
    "bool": (BOOL, [True, False]),
    "int8": (BYTE, [-128, 127]),
    "int16": (SHORT, [-(2**15), 2**15 - 1]),
    "int32": (INT, [-(2**31), 2**31 - 1]),
    "int64": (LONG, [-(2**63), 2**63 - 1]),
    "uint8": (INT, [0, 255]),
    "uint16": (INT, [0, 2**16 - 1]),
    "uint32": (LONG, [0, 2**32 - 1]),
    "uint64": (DecimalType(20, 0), [Decimal(0), Decimal(2**64 - 1)]),
    "float16": (DOUBLE, [65504.0, 2.0**-24]),
    "float": (FLOAT, [float("-inf"), 2.0**-149]),
    "double": (DOUBLE, [0.1, 1.7976931348623157e308]),
    "string": (STRING, ["", "年齢 🙂 None"]),
}


@pytest.mark.parametrize("depth", [0, 1])
def test_every_type_is_exact_beside_a_null(score, depth):
    shape = "[N,L]" if depth else "[N]"
    model = models.model(
        f"({', '.join(f'{t}{shape} x_{t}' for t in EXTREMES)}) => "
        f"({', '.join(f'{t}{shape} y_{t}' for t in EXTREMES)})",
        " ".join(f"y_{t} = Identity(x_{t})" for t in EXTREMES),
    )
    columns = {
        f"x_{name}": (array(kind, depth), [values, [None], None] if depth else [*values, None])
        for name, (kind, values) in EXTREMES.items()
    }
    expected = {
        f"y_{name}": [values, None, None] if depth else [*values, None]
        for name, (_, values) in EXTREMES.items()
    }
    assert same(score(model, columns), expected)


@pytest.mark.parametrize("pad_value", [None, 0])
def test_rows_of_unequal_length_are_as_if_scored_alone(score, pad_value):
    model = models.model(
        "(int64[N,L] x) => (int64[N,L] twice, int64[N] total)",
        # CUDA's kernel refuses to sum an empty axis with keepdims=0.
        "twice = Add(x, x) kept = ReduceSum(x, axes) total = Squeeze(kept, axes)",
        axes=[1],
    )
    rows = [[1, 2], [3, 4, 5, 6, 7], [], [8, 9, 10], [5, 5]]
    assert score(model, {"x": (array(LONG), rows)}, padValue=pad_value) == {
        "twice": [[2 * value for value in row] for row in rows],
        "total": [3, 25, 0, 27, 10],
    }


@pytest.mark.parametrize("size", [1, 8])
def test_fixed_batch_size(score, size):
    rows = [[float(i), 1.0] for i in range(21)]
    results = score(models.scale(2.0, f"[{size},2]"), {"x": (array(FLOAT), rows)}, batchSize=5)
    assert results == {"y": [[2 * i, 2] for i in range(21)]}


def test_nested_and_flat_arrays_give_the_same(score):
    model = models.model(
        "(float[N,3,2,2] a, float[N,3,2,2] b) => (float[N,2,2,3] p, float[N,2,2,3] q)",
        "p = Transpose<perm=[0,2,3,1]>(a) q = Transpose<perm=[0,2,3,1]>(b)",
    )
    images = np.arange(24.0).reshape(2, 3, 2, 2)
    columns = {
        "a": (array(FLOAT, 3), images.tolist()),
        "b": (array(FLOAT), images.reshape(2, 12).tolist()),
    }
    expected = images.transpose(0, 2, 3, 1).tolist()
    assert score(model, columns) == {"p": expected, "q": expected}


@pytest.mark.parametrize("count", [0, 1, 5])
def test_few_rows_and_a_last_batch_of_one(score, count):
    # A bare Squeeze also drops the batch axis when there is one row.
    model = models.model("(float[N,1] x) => (float[N] y)", "y = Squeeze(x)")
    values = [float(i) for i in range(count)]
    assert score(model, {"x": (FLOAT, values)}, batchSize=2) == {"y": values}


SHORT_ROW = {"x": (array(FLOAT), [[1.0] * 4, [1.0] * 3, None, [2.0] * 4])}


def test_row_of_the_wrong_length_fails_the_job(score):
    with pytest.raises(InvalidRowError, match=r"Column 'x' has 3 value.*takes 4.*errorCol"):
        score(models.row_sum(), SHORT_ROW)


def test_row_of_the_wrong_length_fails_alone_with_error_col(score):
    assert score(models.row_sum(), SHORT_ROW, errorCol="why") == {
        "y": [4, None, None, 8],
        "why": [
            None,
            "Column 'x' has 3 value(s), but the input 'x' (float[N,4]) takes 4 a row.",
            "Column 'x' holds a null.",
            None,
        ],
    }


@pytest.mark.parametrize(("mode", "expected"), [("keep", [4, None, None, 8]), ("skip", [4, 8])])
def test_handle_invalid(score, mode, expected):
    assert score(models.row_sum(), SHORT_ROW, handleInvalid=mode) == {"y": expected}


def test_no_usable_row(score):
    columns = {"x": (array(FLOAT), [None, [1.0]])}
    assert score(models.scale(), columns, handleInvalid="keep") == {"y": [None, None]}


def test_long_beside_a_null_stays_exact(score):
    big = 2**53 + 1
    model = models.model(
        "(int64[N] a, int64[N,1,2] b) => (int64[N] p, int64[N,1,2] q)",
        "p = Identity(a) q = Identity(b)",
    )
    columns = {
        "a": (LONG, [big, None, 1, 1]),
        "b": (array(LONG, 2), [[[big, -117]], [[1, 1]], [[big, None]], [None]]),
    }
    assert score(model, columns) == {
        "p": [big, None, None, None],
        "q": [[[big, -117]], None, None, None],
    }
    assert score(model, columns, fillNulls=7) == {
        "p": [big, 7, 1, 1],
        "q": [[[big, -117]], [[1, 1]], [[big, 7]], [[7, 7]]],
    }


def test_nan_is_a_value_and_null_is_not(score):
    assert same(score(models.identity(), {"x": (FLOAT, [1.0, NAN, None])}), {"y": [1.0, NAN, None]})


@pytest.mark.parametrize(
    ("fill", "filled"), [(None, [None, None]), (-1, [[NAN, -1.0], [-1.0, -1.0]])]
)
def test_null_inside_an_array(score, fill, filled):
    columns = {"x": (array(DOUBLE), [[1.0, NAN], [NAN, None], None])}
    results = score(models.identity("float", "[N,2]"), columns, fillNulls=fill)
    assert same(results, {"y": [[1.0, NAN], *filled]})


def test_nan_fills_an_integer_column(score):
    columns = {"a": (INT, [1, None]), "b": (array(LONG), [None, [None, 2]])}
    model = models.model(
        "(float[N] a, float[N,2] b) => (float[N] p, float[N,2] q)",
        "p = Identity(a) q = Identity(b)",
    )
    results = score(model, columns, fillNulls=NAN)
    assert same(results, {"p": [1.0, NAN], "q": [[NAN, NAN], [NAN, 2.0]]})


@pytest.mark.parametrize("fill", [None, "?"])
def test_null_string(score, fill):
    columns = {"x": (STRING, ["nan", None, "None"])}
    assert score(models.identity("string"), columns, fillNulls=fill) == {"y": ["nan", fill, "None"]}


def test_column_of_nothing_but_nulls(score):
    columns = {"x": (NullType(), [None, None])}
    assert score(models.identity("string"), columns, fillNulls="?") == {"y": ["?", "?"]}


def test_only_whole_numbers_enter_an_integer_input(score):
    results = score(models.identity("int64"), {"x": (DOUBLE, [1.9, 2.0, NAN])}, errorCol="why")
    assert same(results["y"], [None, 2, None])
    assert "Column 'x' holds 1.9, but the input 'x' (int64[N]) takes whole" in results["why"][0]


VECTORS = [
    Vectors.dense([0, 2, 0]),
    Vectors.sparse(3, {1: 2}),
    None,
    Vectors.sparse(3, {0: 0, 1: 2}),
    Vectors.sparse(3, {}),
]


@pytest.mark.parametrize(("zero_as_missing", "zero"), [(False, 0.0), (True, NAN)])
def test_dense_and_sparse_vectors_are_alike(score, zero_as_missing, zero):
    model = models.identity("float", "[N,3]")
    results = score(model, {"x": (VECTOR, VECTORS)}, zeroAsMissing=zero_as_missing)
    row = [zero, 2.0, zero]
    assert same(results, {"y": [row, row, None, row, [zero] * 3]})


def test_vector_output(score):
    columns = {"x": (array(LONG, 2), [[[1, 2], [3, 4]], None])}
    results = score(models.identity("int64", "[N,2,2]"), columns, outputFormat="vector")
    assert results == {"y": [[1, 2, 3, 4], None]}


def test_awkward_column_names(score):
    names = ["home.dest", "annual income", "年齢", "a`b", "${env:HOME}"]
    model = models.model(
        "(float[N,5] x, float[N] age) => (float[N,5] y, float[N] z)", "y = Neg(x) z = Neg(age)"
    )
    columns = {name: (INT, [number]) for number, name in enumerate([*names, "Age"], 1)}
    results = score(model, columns, inputs={"x": names}, outputs={"y": "y.`1`", "z": "結果 2"})
    assert results == {"y.`1`": [[-1, -2, -3, -4, -5]], "結果 2": [-6]}


def test_300_mixed_columns_are_joined_in_the_order_given(score):
    kinds = [(INT, int), (LONG, int), (FLOAT, float), (DOUBLE, float), (DecimalType(9, 2), Decimal)]
    columns = {
        f"c{i}": (kinds[i % 5][0], [kinds[i % 5][1](i), kinds[i % 5][1](-i)]) for i in range(300)
    }
    order = np.random.default_rng(0).permutation(300).tolist()
    results = score(
        models.identity("float", "[N,300]"), columns, inputCols=[f"c{i}" for i in order]
    )
    assert results == {"y": [order, [-i for i in order]]}


def test_joined_columns_keep_nulls_nan_and_big_longs_apart(score):
    big = 2**53 + 1
    columns = {f"n{i}": (LONG, [big + i, None if i == 1 else big, 1]) for i in range(4)}
    columns |= {f"f{i}": (DOUBLE, [NAN, 1.0, None if i == 2 else NAN]) for i in range(4)}
    model = models.model(
        "(int64[N,4] n, float[N,4] f) => (int64[N,4] p, float[N,4] q)",
        "p = Identity(n) q = Identity(f)",
    )
    inputs = {name: [f"{name}{i}" for i in range(4)] for name in "nf"}
    assert same(
        score(model, columns, inputs=inputs, fillNulls={"n1": 7}),
        {
            "p": [[big, big + 1, big + 2, big + 3], [big, 7, big, big], None],
            "q": [[NAN] * 4, [1.0] * 4, None],
        },
    )


def test_scalars_arrays_and_vectors_join(score):
    columns = {
        "a": (BOOL, [True, False]),
        "b": (array(INT), [[2], [3, 4]]),
        "c": (VECTOR, [Vectors.sparse(2, {1: 5}), Vectors.dense([6])]),
    }
    results = score(models.identity("float", "[N,4]"), columns, inputCols=["a", "b", "c"])
    assert results == {"y": [[1, 2, 0, 5], [0, 3, 4, 6]]}


def test_row_that_makes_the_runtime_throw_fails_alone(score):
    # Rows of unequal length cannot be added, on any device.
    model = models.model("(float[N,A] a, float[N,B] b) => (float[N,A] y)", "y = Add(a, b)")
    columns = {
        "a": (array(FLOAT), [[1.0, 2.0]] * 3),
        "b": (array(FLOAT), [[1.0, 1.0], [1.0, 1.0, 1.0], [2.0, 2.0]]),
    }
    results = score(model, columns, errorCol="why")
    assert results["y"] == [[2, 3], None, [3, 4]]
    assert [reason is None for reason in results["why"]] == [True, False, True]
    assert "The model refused its input" in results["why"][1]


def test_index_out_of_range_fails_alone(score):
    body = "y = Gather(table, x)"
    model = models.model("(int64[N] x) => (float[N] y)", body, table=[10.0, 20.0, 30.0])
    results = score(model, {"x": (LONG, [0, 3, 2, -4, -3])}, errorCol="why")
    assert results["y"] == [10, None, 30, None, 10]
    assert (
        "holds 3, but the input 'x' (int64[N]) takes indices into a table of 3" in results["why"][1]
    )
