import json
import math
import pickle
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from sparkml_infer import Histogram, PersistenceError, ScoringReport, StatsType, decode_histograms
from sparkml_infer.monitoring.measurements import Distribution, Reason
from tests.support.reports import report_of

#: Written by `profile` in the first release. It is never made again.
SAVED = Path(__file__).with_name("saved") / "report-1.json"
REPORT = report_of(
    {"年齢": [0.1, 1 / 3, math.nan, math.inf, None], "same": [7] * 5, "city": list("aabbb")},
    known=["a"],
    reasons=(Reason("Column '年齢' holds a null.", 1),),
)


def test_round_trip(tmp_path):
    report_of({"x": [1]}).save(tmp_path / "report.json")
    REPORT.save(tmp_path / "report.json")
    assert ScoringReport.load(tmp_path / "report.json") == REPORT
    assert ScoringReport.from_json(REPORT.to_json()) == pickle.loads(pickle.dumps(REPORT))
    assert [path.name for path in tmp_path.iterdir()] == ["report.json"]
    assert decode_histograms(REPORT.to_sbe())[1] == Histogram(StatsType.ACTIVATIONS, 7, 7, [5])


def test_only_an_earlier_report_is_replaced(tmp_path):
    file, link = tmp_path / "report", tmp_path / "latest"
    link.symlink_to(file)
    file.write_bytes(REPORT.to_sbe())
    file.chmod(0o600)
    for save in (REPORT.save_html, REPORT.save, REPORT.save):
        save(link)
    assert ScoringReport.load(file) == REPORT
    assert (link.is_symlink(), file.stat().st_mode & 0o777) == (True, 0o600)
    file.write_text('{"learner": {}}')
    with pytest.raises(PersistenceError, match="not an earlier report"):
        REPORT.save(file)
    assert file.read_text() == '{"learner": {}}'


def test_format_version_1_opens_whole():
    report = ScoringReport.load(SAVED)
    assert (report.rows_scored, report.rows_null, report.rows_invalid) == (3, 1, 1)
    assert report.reasons[1] == Reason("Column 'x' holds a null.", 1)
    assert (report.padding_share, report.partitions[0].device) == (0.25, "cpu")
    assert report.distributions["x[0]"] == Distribution(
        "input", Histogram(StatsType.ACTIVATIONS, 1, 3, [1, 1], nan=1), null_rows=2
    )
    assert report.histograms["factor"] == Histogram(StatsType.PARAMETERS, 2, 2, [1])
    assert json.loads(report.to_json()) == json.loads(SAVED.read_bytes())


def test_format_version_2_opens_whole():
    saved = SAVED.with_name("report-2.json")
    report = ScoringReport.load(saved)
    assert report.categories["city"].counts == {"Lyon": 30, "Graz": 10}
    assert report.categories["city"].unseen_counts == {"LYON": 20}
    assert report.text_lengths["note"].quantiles == ((3, 0, 0.5), (6, 0.5, 0), (9, 0.5, 0.5))
    assert json.loads(report.to_json()) == json.loads(saved.read_bytes())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_as_an_editor_saves_it(tmp_path, encoding):
    text = json.dumps(json.loads(REPORT.to_json()), indent=2, ensure_ascii=False, sort_keys=True)
    (tmp_path / "report.json").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    assert ScoringReport.load(tmp_path / "report.json") == REPORT


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"format_version": 2', '"format_version": 3', "version 3.*Upgrade"),
        ('"format":', '"other":', "no report"),
        ("{}}\n", "", "cut off"),
        ("[[7.0, 0.0, 1.0]]", "[[7.0, 0.0, 2.0]]", "no usable"),
        ("[[7.0, 0.0, 1.0]]", "[[7.0]]", "damaged"),
        ('{"a": 2}', '{"a": -2}', "no usable"),
        ('{"a": 2}', "[2]", "damaged"),
        ('"other_by_hash": []', '"other_by_hash": [1]', "no usable"),
        ('"rows_null": 0', '"rows_null": "0"', "rows_null is '0'"),
        ('"rows_null": 0', '"rows_null": -1', "rows_null is -1"),
        ('"rows_null": 0, ', "", "'rows_null' is missing"),
        ('"waiting": 0.2', '"waiting": NaN', "waiting is nan"),
        ('"counts": [5]', '"counts": [null]', "null count"),
        ('"counts": [5]', '"counts": []', "no usable"),
        ('"counts": [5]', f'"counts": [{2**64}]', "no usable"),
        ('"min_value": 7.0', '"min_value": null', "no edges"),
        ('"role": "input"', '"role": "other"', "no usable"),
        ('"partitions": [', '"partitions": [3, ', "damaged"),
    ],
)
def test_damaged_report_is_refused(old, new, cause):
    with pytest.raises(PersistenceError, match=cause):
        ScoringReport.from_json(REPORT.to_json().replace(old, new))


def test_path_that_is_not_there(tmp_path):
    for act in (REPORT.save, REPORT.save_html, ScoringReport.load):
        with pytest.raises(PersistenceError, match=r"no-folder.*on this machine"):
            act(tmp_path / "no-folder" / "report.json")


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text)


@pytest.mark.parametrize("draw", [ScoringReport.to_html, ScoringReport._repr_html_])
def test_names_and_messages_stay_text(draw):
    def page_with(text):
        baseline = report_of({text: [0, 1], f"{text} gone": [0, 1], "c": [text] * 2}, known=[text])
        texts = {"model": text, "bottleneck": text, "reasons": [Reason(text, 1)]}
        return Page(
            draw(report_of({text: [1, 5], "c": [text] * 2}, baseline, known=[text], **texts))
        )

    hostile = "</style></svg><script>alert(1)</script><img src=x onerror='a'>\" &amp; {0} %s"
    page, plain = page_with(hostile), page_with("plain")
    assert (page.tags, page.attributes) == (plain.tags, plain.attributes)
    assert page.texts.count(hostile) == 6
    assert {"script", "link", "img"}.isdisjoint(page.tags)
    assert {"src", "href"}.isdisjoint(dict(page.attributes))


def bar_heights(page, kind):
    path = page.attributes[page.attributes.index(("class", kind)) - 1][1]
    return list(map(float, re.findall(r"v-([\d.]+)", path)))


def test_drift_leads_and_the_baseline_is_drawn_behind():
    baseline = report_of({"x": [0, 0, 0, 1]})
    loaded = ScoringReport.from_json(report_of({"x": [0, 1]}).to_json())
    page = Page(loaded.to_html(baseline))
    assert (bar_heights(page, "baseline"), bar_heights(page, "current")) == ([78, 26], [52, 52])
    assert {"tallest bar 75.0%", "PSI 0.27 large"} <= set(page.texts)
    assert page.texts.index("Drift") < page.texts.index("Rows")
    assert "Drift" not in Page(loaded.to_html()).texts


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).lognormal(0, 2, 5000),
        np.random.default_rng(0).standard_cauchy(5000),
        np.append(np.random.default_rng(0).normal(size=5000), 999_999),
        np.append(np.random.default_rng(0).normal(size=99), 999_999),
    ],
)
def test_skewed_column_is_spread_over_the_bars(values):
    heights = bar_heights(Page(report_of({"x": values}).to_html()), "current")
    assert max(heights) / sum(heights) < 0.25


def test_categories_are_bars():
    baseline = report_of({"x": list("aaab")}, known=["a", "b"])
    page = Page(report_of({"x": ["a", "a", "z", None]}, baseline, known=["a", "b"]).to_html())
    widths = [float(value) for name, value in page.attributes if name == "width"]
    assert widths == pytest.approx(np.array([3, 2, 1, 0, 0, 1, 0, 1]) / 3 * 140, abs=0.1)
    assert {"a", "b", "unseen by model", "null", "50.0%"} <= set(page.texts)


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([], {"no finite value"}),
        ([math.nan, None], {"no finite value", "1 null, 1 NaN"}),
        ([7, 7], {"7"}),
        ([1e9, 1e9 + 1], {"1000000000", "1000000001"}),
    ],
)
def test_axis_labels(values, labels):
    assert labels <= set(Page(report_of({"x": values}).to_html()).texts)
