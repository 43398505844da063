"""The population stability index, against exact ones from numpy."""

import math
import sys
from collections import Counter

import numpy as np
import pytest

from sparkml_infer import ParamError, ScoringReport
from tests.support.reports import in_format_1, report_of

ROWS = 50_000
#: Each makes a sample from a generator and the size of a shift.
SHAPES = {
    "normal": lambda rng, shift: rng.normal(shift, 1, ROWS),
    "skewed": lambda rng, shift: rng.lognormal(2 * shift, 2, ROWS),
    "cauchy": lambda rng, shift: rng.standard_cauchy(ROWS) + shift,
    "pareto": lambda rng, shift: rng.pareto(0.5, ROWS) * (1 + 3 * shift),
    "epoch": lambda rng, shift: 1.79e12 + np.round(1000 * (rng.random(ROWS) + shift / 4.5)),
    "tiny": lambda rng, shift: rng.normal(shift, 1, ROWS) * 1e-200,
    "counts": lambda rng, shift: rng.poisson(3 + shift, ROWS),
    "ages": lambda rng, shift: np.round(rng.normal(45 + 12 * shift, 12, ROWS)),
    "mostly zero": lambda rng, shift: rng.exponential(1 + shift, ROWS) * (rng.random(ROWS) < 0.35),
    "two humps": lambda rng, shift: rng.normal(100 * (rng.random(ROWS) < 0.33 + shift / 9), 1),
    "outliers": lambda rng, shift: np.append(rng.normal(shift, 1, ROWS), [999_999, -1e12]),
}


def index(before, now, *, apart=True, **settings):
    baseline = ScoringReport.from_json(report_of({"x": before}, **settings).to_json())
    return report_of({"x": now}, None if apart else baseline, **settings).compare(baseline)["x"]


def by_formula(before, now):
    before, now = np.maximum(before, 1e-4), np.maximum(now, 1e-4)
    return ((before - now) * np.log(before / now)).sum()


def exact_index(before, now):
    deciles = np.quantile(before, np.arange(1, 10) / 10, method="inverted_cdf")
    heavy = [value for value in deciles if np.mean(before == value) >= 0.1]
    edges = np.unique([*heavy, *np.nextafter(deciles, np.inf)])
    counts = (np.bincount(edges.searchsorted(x, "right"), None, 30) for x in (before, now))
    return by_formula(*(each / each.sum() for each in counts))


def exact_category_index(before, now):
    names = set(before) | set(now)
    counts = Counter(before), Counter(now)
    return by_formula(*([each[name] / each.total() for name in names] for each in counts))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("shift", [0, 0.3, 1, 2, 4])
def test_numbers_equal_the_exact_index(shape, shift):
    rng = np.random.default_rng(0)
    before, now = SHAPES[shape](rng, 0), SHAPES[shape](rng, shift)
    expected = exact_index(before, now)
    for apart in (True, False):
        found = index(before, now, apart=apart)
        assert found == pytest.approx(expected, rel=0.1, abs=0.02)
        assert shift or found < 0.05


@pytest.mark.parametrize("rows", [500, 2000])
def test_one_outlier_hides_no_shift_in_few_rows(rows):
    before, again = np.random.default_rng(0).normal(size=(2, rows))
    before[0] = 999_999
    assert index(before, again + 4) == pytest.approx(exact_index(before, again + 4), rel=0.1)
    assert index(before, again) < 0.05
    assert index(before, before) == 0


def test_two_classes():
    expected = by_formula([0.5, 0.5], [0.2, 0.8])
    assert index([0] * 50 + [1] * 50, [0] * 2 + [1] * 8) == pytest.approx(expected)


def test_rounding_of_a_common_value_is_no_shift():
    leaves = np.repeat([0.1, 0.35, 0.8], 100)
    assert index(leaves, leaves.astype(np.float32)) < 0.001


def test_numbers_at_the_ends_of_the_range():
    values = np.random.default_rng(0).uniform(-1, 1, 1000) * sys.float_info.max
    assert index(values, values) == 0
    assert index(values, abs(values)) > 1
    assert "<svg" in report_of({"x": values}).to_html()


@pytest.mark.parametrize("stranger", [-5, 5, 50, math.nan, math.inf, -math.inf, None])
@pytest.mark.parametrize("usual", [[0, 10], [0, 0]])
def test_values_that_the_baseline_lacks(usual, stranger):
    kinds = len(set(usual))
    expected = by_formula([1 / kinds] * kinds + [0], [0.5 / kinds] * kinds + [0.5])
    assert index(usual, [*usual, stranger, stranger], apart=False) == pytest.approx(expected)


def test_column_that_is_all_null():
    assert index([None] * 3, [None] * 5) == 0
    assert index([1, 2], [None]) > 10 < index([None], [1, 2])


def cities(seed, shares, rows=20_000):
    names = [f"city {number}" for number in range(len(shares))]
    return np.random.default_rng(seed).choice(names, rows, p=shares / np.sum(shares)).tolist()


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize(
    ("shares_before", "shares_now"),
    [
        ([60, 30, 10], [10, 10, 80]),
        ([60, 30, 10], [55, 33, 12]),
        ([60, 30, 10], [60, 40, 0]),
        ([98, 2, 0], [90, 2, 8]),
        (1 / np.arange(1, 41), 1 / np.arange(40, 0, -1)),
    ],
)
def test_categories_equal_the_exact_index(shares_before, shares_now, is_listed):
    before, now = cities(0, shares_before), cities(1, shares_now)
    known = sorted({*before, *now}) if is_listed else None
    expected = exact_category_index(before, now)
    assert index(before, now, known=known) == pytest.approx(expected, rel=0.1, abs=0.02)


@pytest.mark.parametrize("is_listed", [True, False])
@pytest.mark.parametrize("count", [3, 100, 500, 3000])
def test_categories_are_stable_until_they_are_spelled_otherwise(count, is_listed):
    """With 100, about half fall just short of being named."""
    before, again = cities(0, np.ones(count)), cities(1, np.ones(count))
    known = sorted({*before, *again}) if is_listed else None
    assert index(before, again, known=known) < 0.05
    if is_listed or count <= 500:
        assert index(before, list(map(str.upper, again)), known=known) > 0.25


def test_shares_of_nulls_and_unseen_categories():
    found = index(["a", "b"] * 50, ["a", "b", "new", None] * 25, known=["a", "b"])
    assert found == pytest.approx(by_formula([0.5, 0.5, 0, 0], [0.25] * 4))


def test_baseline_of_format_1():
    before, again = np.random.default_rng(0).normal(size=(2, ROWS))
    baseline = in_format_1(report_of({"x": before, "flag": before > 0}))
    for edges in (baseline, None):
        indices = report_of({"x": again + 0.5, "flag": again > 0}, edges).compare(baseline)
        assert indices["x"] == pytest.approx(exact_index(before, again + 0.5), rel=0.1)
        assert indices["flag"] < 0.01


def test_baseline_of_format_1_with_an_outlier_is_said_to_be_blind():
    values = np.random.default_rng(0).normal(size=1000)
    columns = {"x": np.append(values, 999_999), "flag": np.append(values > 1, True)}
    report = report_of(columns, in_format_1(report_of(columns)))
    assert "most values of 'x' lie in one of its bins" in str(report)


def test_largest_comes_first_and_lone_columns_are_named(caplog):
    baseline = report_of({"a": [0, 1], "b": [0, 1], "old": [0, 1]})
    report = report_of({"a": [0, 1], "b": [1, 1], "new": [0, 1]}, baseline)
    assert list(report.compare(baseline)) == ["b", "a"]
    assert "lacks them: 'new'" in caplog.text
    assert str(report).splitlines()[:5] == [
        "Drift: 1 of 2 columns have shifted. The largest population stability indices:",
        "    4.604  'b'  large",
        "    0.000  'a'",
        "Not compared, since the baseline lacks them: 'new'.",
        "Not compared, since only the baseline has them: 'old'.",
    ]


@pytest.mark.parametrize(
    ("baseline", "cause"),
    [
        (in_format_1(report_of({"x": [0, 2]})), "other edges"),
        (report_of({"z": [0, 1]}), "has 'x' and the baseline 'z'"),
        (report_of({"x": []}), "baseline has no rows"),
        ("baseline.json", "ScoringReport.load"),
    ],
)
def test_what_cannot_be_compared(baseline, cause):
    with pytest.raises(ParamError, match=cause):
        in_format_1(report_of({"x": [0, 1]})).compare(baseline)
