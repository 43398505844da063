"""Numbers and arrays that are written as text."""

import pyarrow as pa
import pytest

from sparkml_infer.datasets.text_values import WHOLE, TextColumnParser
from tests.support.tables import NAN, same

WRONG, INF = "wrong", float("inf")


def read(texts, element, depth=0, decimal_comma=False):
    column = TextColumnParser("x", element, depth, bool(depth), decimal_comma)
    values, is_wrong = column.read(pa.array(texts, pa.string()))
    assert values.type == column.type
    return [WRONG if wrong else v for v, wrong in zip(values.to_pylist(), is_wrong, strict=True)]


def assert_reads(expected, *arguments, **options):
    """Alone too, since one odd text changes the way in which all are read."""
    together = read(list(expected), *arguments, **options)
    alone = [read([text], *arguments, **options)[0] for text in expected]
    assert same(together, alone)
    assert together == list(expected.values()) or same(together, list(expected.values()))


def test_doubles():
    numbers = {"1.5": 1.5, " +2e3 ": 2e3, ".5": 0.5, "5.": 5.0, "TRUE": 1.0, "1e-400": 0.0}
    special = {"-Infinity": -INF, "inf": INF, "NaN": NAN, "": None, " ": None, None: None}
    wrong = dict.fromkeys(["1d", "0x10", "1_000", "1,5", "1e400", "1 2", "--1", "\u0661"], WRONG)
    assert_reads(numbers | special | wrong, pa.float64())


def test_whole_numbers_are_exact():
    exact = {str(number): number for number in (2**53 + 1, -(2**63), 2**64 - 1)}
    other = {"2.0": 2, "+1e3": 1000, "false": 0, "9007199254740993.0": 2**53 + 1, "0e-30": 0}
    wrong = ["1e-30", "1e-400", "1.0000000000000000000001", "1.9", "0x10", "nan", "inf", "1e30"]
    assert_reads(exact | other | dict.fromkeys(wrong, WRONG), WHOLE)


def test_decimal_commas():
    assert_reads({"1,5": 1.5, "1.500": WRONG, "1.000,5": WRONG}, pa.float64(), decimal_comma=True)


@pytest.mark.parametrize("text", ["[1, x]", '["x"]', "[[1]]", "1", "[1] 2", "[1e400]", "[" * 5000])
def test_arrays(text):
    expected = {'[1, null, "2", true]': [1.0, None, 2.0, 1.0], "[]": [], "": None, text: WRONG}
    assert_reads(expected, pa.float64(), 1)
