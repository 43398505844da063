"""A report gives away no row, and does not grow with the rows."""

import json
import pickle

import numpy as np
import pyarrow as pa
import pytest

from sparkml_infer import OnnxTransformer
from sparkml_infer.inputs.tensors.numbers import all_numbers
from sparkml_infer.monitoring.sketches import CategorySketch, NumberSketch
from tests.support import models, pictures
from tests.support.reports import report_of
from tests.support.tables import DOUBLE, LONG, STRING, frame_of


def numbers_in(report):
    found = set()
    json.loads(report.to_json(), parse_float=lambda text: found.add(float(text)))
    return found


@pytest.mark.parametrize("rows", [3, 40, 1000, 100_000])
def test_only_the_least_and_the_greatest_value_are_stored(rows):
    values, later = np.random.default_rng(0).lognormal(10, 1, (2, rows))
    values[1:3] = values[0]
    report = report_of({"x": values})
    assert numbers_in(report) & set(values) == {values.min(), values.max()}
    assert numbers_in(report_of({"x": later}, report)).isdisjoint(later)
    assert len(report.distributions["x"].quantiles) <= min(rows / 5, 110) + 2


@pytest.mark.parametrize(
    ("counts", "known", "named"),
    [
        ({"usual": 100, "rare": 19, "enough": 20}, None, {"usual", "enough"}),
        ({"usual": 9801, "rare": 99, "enough": 100}, None, {"usual", "enough"}),
        ({"usual": 100, "rare": 19, "single": 1}, ["single", "absent"], {"usual", "single"}),
    ],
)
def test_category_is_named_only_if_it_is_known_or_common(counts, known, named):
    report = report_of({"x": np.repeat(list(counts), list(counts.values()))}, known=known)
    for text in (report.to_json(), report.to_html()):
        assert {name for name in [*counts, "absent"] if name in text} == named


def test_one_array_cannot_make_a_value_common():
    sketch = CategorySketch(None)
    sketch.add(pa.array([["private"] * 50]))
    assert sketch.categories("input").counts == {}


def test_sketches_and_reports_do_not_grow():
    def sizes(rows):
        numbers, names = NumberSketch(None, 2048), CategorySketch(None)
        values = np.random.default_rng(0).random(rows)
        texts = pa.array(values).cast(pa.string())
        for start in range(0, rows, 10_000):
            numbers.add(all_numbers(pa.array(values[start : start + 10_000])))
            names.add(texts.slice(start, 10_000))
        report = report_of({"x": values, "name": texts})
        return np.array([len(pickle.dumps([numbers, names])), len(report.to_json())])

    assert (sizes(40_000) < [200_000, 12_000]).all()
    assert (sizes(400_000) < [200_000, 12_000]).all()


@pytest.mark.parametrize(
    ("model", "kind", "value"),
    [
        (models.lookup(), DOUBLE, 4711.25),
        (models.lookup(), LONG, 4711),
        (models.model("(string[N] x) => (float[N] y)", "y = Cast<to=1>(x)"), STRING, "no 4711"),
        (pictures.pixels(), STRING, "4711.png"),
        (pictures.pixels(), STRING, "../4711.png"),
    ],
)
def test_reason_quotes_no_value(spark, tmp_path, model, kind, value):
    takes_paths = str(value).endswith(".png")
    params = {"imageConfig": pictures.UNCHANGED, "pathRoot": str(tmp_path)} if takes_paths else {}
    stage = OnnxTransformer(model=model, **params)
    (reason,) = stage.profile(frame_of(spark, x=(kind, [value]))).reasons
    assert "'x'" in reason.text
    assert "4711" not in reason.text
