from decimal import Decimal

import pytest
from pyspark.ml.linalg import SparseVector, Vectors
from pyspark.sql.types import ArrayType, DecimalType

from tests.support import models
from tests.support.tables import DOUBLE, FLOAT, INT, LONG, NAN, STRING, VECTOR, array, same

DECIMAL = DecimalType(38, 18)


@pytest.mark.parametrize(
    ("element", "kind", "values", "expected"),
    [
        ("uint8", INT, [255, 256, -1, 300], [255, None, None, None]),
        ("int32", LONG, [2**31 - 1, 2**31, -(2**31) - 1], [2**31 - 1, None, None]),
        ("int64", DOUBLE, [-(2.0**63), 2.0**63, float("inf")], [-(2**63), None, None]),
        ("int32", FLOAT, [2.0**31, -0.0], [None, 0]),
        ("uint64", LONG, [2**63 - 1, -1], [Decimal(2**63 - 1), None]),
        ("bool", DOUBLE, [0.0, 1.0, 2.0, 0.5], [False, True, None, None]),
        ("float", DOUBLE, [0.1, 1e300], [0.10000000149011612, None]),
        ("int64", DECIMAL, ["9007199254740993", "-1.5", "1e19"], [2**53 + 1, None, None]),
        ("int8", DecimalType(2, 2), ["0", "-0.99", None], [0, None, None]),
        ("bool", DECIMAL, ["1", "2"], [True, None]),
        ("double", DECIMAL, ["0.3", "1234567.891", "0", None], [0.3, 1234567.891, 0.0, None]),
    ],
)
def test_conversion_is_exact_or_refused(score_alone, element, kind, values, expected):
    values = [Decimal(value) if isinstance(value, str) else value for value in values]
    results = score_alone(models.identity(element), {"x": (kind, values)}, handleInvalid="keep")
    assert same(results["y"], expected)


@pytest.mark.parametrize(
    ("shape", "depth", "row", "expected"),
    [
        ("[N,1,1]", 0, 5, [[5]]),
        ("[N,L]", 0, 5, [5]),
        ("[N]", 1, [5], 5),
        ("[N,L,2]", 1, [1, 2, 3, 4], [[1, 2], [3, 4]]),
        ("[N,1,2,1]", 2, [[1], [2]], [[[1], [2]]]),
        ("[N,L,2]", 2, [], []),
        ("[N,H,W]", 2, [[], []], [[], []]),
    ],
)
def test_row_is_fitted_to_the_input(score_alone, shape, depth, row, expected):
    columns = {"x": (array(INT, depth), [row])}
    assert score_alone(models.identity("int32", shape), columns) == {"y": [expected]}


@pytest.mark.parametrize(
    ("shape", "depth", "row", "reason"),
    [
        ("[N]", 1, [1, 2], "has 2 value(s)"),
        ("[N,L,2]", 1, [1, 2, 3], "takes a multiple of 2"),
        ("[N,2,3]", 2, [[1, 2], [3, 4], [5, 6]], "has shape [3,2]"),
        ("[N,H,W]", 2, [[1, 2, 3], [4]], "inner arrays of unequal length"),
        ("[N,2,2]", 2, [[1, 2], [3]], "inner arrays of unequal length"),
    ],
)
def test_row_that_does_not_fit(score_alone, shape, depth, row, reason):
    columns = {"x": (array(INT, depth), [row])}
    results = score_alone(models.identity("int32", shape), columns, errorCol="why")
    assert results["y"] == [None]
    assert reason in results["why"][0]


def test_null_is_never_an_error_even_in_an_invalid_row(score_alone):
    model = models.model("(int64[N] a, int64[N] b) => (int64[N] y)", "y = Add(a, b)")
    columns = {"a": (DOUBLE, [1.5, None]), "b": (DOUBLE, [None, 1.5])}
    assert score_alone(model, columns) == {"y": [None, None]}


def test_null_row_is_filled_only_if_its_size_is_known(score_alone):
    for kind in (ArrayType(FLOAT, containsNull=False), VECTOR):
        columns = {"x": (kind, [None])}
        assert score_alone(models.scale(1.0, "[N,2]"), columns, fillNulls=3) == {"y": [[3, 3]]}
        assert score_alone(models.scale(1.0, "[N,L]"), columns, fillNulls=3) == {"y": [None]}


def test_sparse_index_past_the_size_does_not_reach_the_next_row(score_alone):
    broken = SparseVector(3, [2], [9])
    broken.size = 2
    columns = {"x": (VECTOR, [broken, Vectors.sparse(2, {})])}
    assert score_alone(models.scale(), columns, handleInvalid="keep") == {"y": [None, [0, 0]]}


def test_zero_as_missing_covers_arrays_too(score_alone):
    results = score_alone(models.scale(), {"x": (array(INT), [[0, 1]])}, zeroAsMissing=True)
    assert same(results, {"y": [[NAN, 2.0]]})


def test_string_with_a_zero_byte_is_whole(score_alone):
    columns = {"x": (STRING, ["a\0b", "\0", None])}
    results = score_alone(models.identity("string"), columns, fillNulls="c\0")
    assert results == {"y": ["a\0b", "\0", "c\0"]}
