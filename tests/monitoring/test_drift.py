import math

import numpy as np
import pytest

from sparkml_infer import ParamError
from tests.support.reports import report_of


def index(before, now):
    baseline = report_of({"x": before})
    return report_of({"x": now}, baseline).compare(baseline)["x"]


def by_formula(before, now):
    return sum((a - b) * math.log(a / b) for a, b in zip(before, now, strict=True))


def test_two_classes():
    expected = by_formula([0.5, 0.5], [0.2, 0.8])
    assert index([0] * 50 + [1] * 50, [0] * 2 + [1] * 8) == pytest.approx(expected)


def test_equals_the_index_over_the_baselines_deciles():
    rng = np.random.default_rng(0)
    before, now = rng.normal(0, 1, 200_000), rng.normal(0.5, 1, 100_000)
    edges = [-np.inf, *np.quantile(before, np.arange(1, 10) / 10), np.inf]
    shares = [np.histogram(values, edges)[0] / len(values) for values in (before, now)]
    assert index(before, now) == pytest.approx(by_formula(*shares), rel=0.02)


def test_same_distribution_is_stable():
    first, second = np.random.default_rng(0).normal(size=(2, 1000))
    assert index(first, first) == 0
    assert index(first, second) < 0.05


def test_long_tail_hides_no_shift():
    before, now = np.random.default_rng(0).lognormal(0, 1.5, (2, 100_000))
    assert index(before, now) < 0.01
    assert index(before, now * 2) > 0.15


@pytest.mark.parametrize("stranger", [-5, 5, 50, math.nan, math.inf, -math.inf, None])
@pytest.mark.parametrize("usual", [[0, 10], [0, 0]])
def test_values_that_the_baseline_lacks(usual, stranger):
    kinds = len(set(usual))
    expected = by_formula([1 / kinds] * kinds + [1e-4], [0.5 / kinds] * kinds + [0.5])
    assert index(usual, [*usual, stranger, stranger]) == pytest.approx(expected)


def test_column_that_is_all_null():
    assert index([None] * 3, [None] * 5) == 0
    assert index([1, 2], [None]) > 10 < index([None], [1, 2])


def test_largest_comes_first_and_lone_columns_are_named(caplog):
    baseline = report_of({"a": [0, 1], "b": [0, 1], "old": [0, 1]})
    report = report_of({"a": [0, 1], "b": [1, 1], "new": [0, 1]}, baseline)
    assert list(report.compare(baseline)) == ["b", "a"]
    assert "'new', 'old'" in caplog.text


@pytest.mark.parametrize(
    ("baseline", "cause"),
    [
        (report_of({"x": [0, 2]}), r"other edges.*baseline=baseline"),
        (report_of({"z": [0, 1]}), "has 'x' and the baseline 'z'"),
        (report_of({"x": []}), "baseline has no rows"),
        ("baseline.json", "ScoringReport.load"),
    ],
)
def test_what_cannot_be_compared(baseline, cause):
    with pytest.raises(ParamError, match=cause):
        report_of({"x": [0, 1]}).compare(baseline)
