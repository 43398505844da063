import math
from bisect import bisect_right

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sparkml_infer import Histogram, ParamError, StatsType

pytestmark = pytest.mark.filterwarnings("error")

KIND, INF, NAN = StatsType.ACTIVATIONS, math.inf, math.nan
FINITE = st.floats(allow_nan=False, allow_infinity=False)
SPANS = st.tuples(FINITE, FINITE).map(sorted)


@settings(deadline=None)
@given(st.lists(st.floats()), st.integers(1, 50), st.none() | SPANS)
@example([-1.7976931348623157e308, 1.7976931348623157e308, INF, -INF], 3, None)
@example([0.0, 5e-324, 3.5e-323], 10, None)
@example([1.0, math.nextafter(1, 2)], 50, None)
def test_every_value_is_counted_where_it_belongs(values, bins, span):
    histogram = Histogram.of(KIND, values, bins, span)
    edges, finite = histogram.edges.tolist(), list(filter(math.isfinite, values))
    assert edges == sorted(edges)
    assert [edges[0], edges[-1]] == (span or [min(finite, default=0), max(finite, default=0)])
    places = [bisect_right(edges[:-1], v) - 1 for v in finite if edges[0] <= v <= edges[-1]]
    assert histogram.counts == tuple(map(places.count, range(len(edges) - 1)))
    assert histogram.below == sum(value < edges[0] for value in finite)
    assert histogram.above == sum(value > edges[-1] for value in finite)
    assert histogram.nan == sum(map(math.isnan, values))
    assert histogram.negative_infinity == values.count(-INF)
    assert histogram.positive_infinity == values.count(INF)
    assert histogram.total == len(values)


@settings(deadline=None)
@given(st.lists(st.floats()), st.lists(st.floats()), SPANS)
def test_merging_equals_counting_together(first, second, span):
    one, other, both = (Histogram.of(KIND, v, 7, span) for v in (first, second, first + second))
    assert one.merge(other) == other.merge(one) == both


def test_agrees_with_numpy_on_many_floats():
    values = np.random.default_rng(0).standard_normal((500, 400), np.float32)
    counts, edges = np.histogram(values.astype(float), 20)
    histogram = Histogram.of(KIND, values)
    assert (histogram.counts, histogram.edges.tolist()) == (tuple(counts), edges.tolist())


def test_constant_has_one_bin():
    assert Histogram.of(KIND, [3, 3, NAN]) == Histogram(KIND, 3, 3, [2], nan=1)
    assert Histogram.of(KIND, [2, 3, 4], span=(3, 3)) == Histogram(
        KIND, 3, 3, [1], below=1, above=1
    )


def test_counts_do_not_wrap():
    huge = Histogram(KIND, 0, 1, np.array([2**63 - 1]))
    assert huge.merge(huge).counts == (2**64 - 2,)


@pytest.mark.parametrize(
    "other",
    [
        (KIND, 0, 2, [1, 1]),
        (KIND, 0, 1, [1, 1, 1]),
        (StatsType.PARAMETERS, 0, 1, [1, 1]),
        (KIND, 0, 1, [1, None]),
        (KIND, None, 1, [1, 1]),
    ],
)
def test_only_like_histograms_merge(other):
    with pytest.raises(ParamError):
        Histogram(KIND, 0, 1, [1, 1]).merge(Histogram(*other))


@pytest.mark.parametrize(
    "arguments",
    [
        (9, 0, 1, [1]),
        (KIND, 2, 1, [1]),
        (KIND, 0, 1, [-1]),
        (KIND, 0, 1, [1.5]),
        (KIND, "0", 1, []),
    ],
)
def test_impossible_histogram_is_refused(arguments):
    with pytest.raises(ParamError):
        Histogram(*arguments)


@pytest.mark.parametrize(
    "arguments", [(["1"],), ([1, None],), ([1], 0), ([1], 2, (1, 0)), ([1], 2, (0, INF))]
)
def test_what_cannot_be_counted_is_refused(arguments):
    with pytest.raises(ParamError):
        Histogram.of(KIND, *arguments)
