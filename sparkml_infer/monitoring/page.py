"""A report as HTML and SVG, with no script and nothing to fetch.

The page is built as a tree, so that no name or message is ever read as markup.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, tostring

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.monitoring.histogram import Histogram, bins_of
from sparkml_infer.monitoring.measurements import (
    LARGE,
    MODERATE,
    PHASES,
    Distribution,
    Measurements,
    seconds_of,
    stability_indices,
)

#: Without these classes, notebooks typeset whatever stands between two dollar signs.
NOT_MATHS = "tex2jax_ignore mathjax_ignore"

_TITLE = "Scoring report"
TITLE_TAG = f"<title>{_TITLE}</title>"
_HEADINGS = {"output": "Outputs", "input": "Inputs", "tensor": "Inner tensors", "weight": "Weights"}
_MOST_PARTITIONS, _MOST_SHIFTS = 20, 10

# Every rule names our own class, and colours are see-through, to fit any notebook's theme.
_STYLE = """
& { font: 14px/1.45 system-ui, sans-serif; max-width: 1240px; margin: 0 auto; padding: 8px; }
& h1 { font-size: 22px; margin: 8px 0 0; }
& h2 { font-size: 16px; margin: 26px 0 8px; }
& p { margin: 6px 0; max-width: 820px; }
& p, & figcaption, & td:first-child { overflow-wrap: anywhere; }
& .quiet { opacity: .72; font-size: 12px; }
& .totals { display: flex; flex-wrap: wrap; gap: 8px 32px; margin: 16px 0; }
& .totals b { display: block; font-size: 22px; }
& .scrolls { overflow-x: auto; margin: 10px 0; }
& table { border-collapse: collapse; font-variant-numeric: tabular-nums; margin: 0; }
& th, & td { padding: 4px 12px; border-bottom: 1px solid #8884; text-align: right; }
& th:first-child, & td:first-child { text-align: left; padding-left: 0; min-width: 110px; }
& td:first-child { max-width: 700px; }
& .charts { display: grid; gap: 12px; grid-template: none / repeat(auto-fill, minmax(270px, 1fr)); }
& figure { margin: 0; padding: 10px; border: 1px solid #8884; border-radius: 6px; }
& figcaption { display: flex; justify-content: space-between; align-items: start; gap: 8px; }
& svg { display: block; width: 100%; margin-top: 4px; }
& svg text { font-size: 10px; fill: currentColor; opacity: .72; }
& .axis { stroke: #888; }
& .current { fill: #1f77d099; background: #1f77d099; }
& .baseline { fill: #e8891a99; background: #e8891a99; }
& .key { display: inline-block; width: 12px; height: 12px; margin: 0 5px -1px 0; }
& .index { white-space: nowrap; padding: 0 6px; border-radius: 4px; font-size: 12px; }
& .moderate { background: #e8b01a55; }
& .large { background: #e0303055; }
""".replace("&", ".sparkml-infer-report")

_MOST_BARS = 40
_WIDTH, _HEIGHT, _FLOOR, _TALLEST = 280, 112, 94, 78
#: The bins lie between two margins, which hold the bars for values below and above them.
_MARGIN, _OUTER_BAR, _LONE_BAR = 26, 14, 24


def tag(name: str, /, *content: Element | str, **attributes: object) -> Element:
    """In an attribute's name, `_` stands for `-`, or ends a keyword as in `class_`."""
    named = {key.rstrip("_").replace("_", "-"): str(value) for key, value in attributes.items()}
    element = Element(name, named)
    for item in content:
        if isinstance(item, Element):
            element.append(item)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + item
        else:
            element.text = (element.text or "") + item
    return element


def table(header: Sequence[str], rows: Iterable[Sequence[Element | str]]) -> Element:
    head = tag("thead", tag("tr", *(tag("th", title) for title in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body), class_="scrolls")


def as_html(element: Element) -> str:
    return tostring(element, encoding="unicode", method="html")


def whole(report: Measurements, baseline: Measurements | None) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("meta", name="color-scheme", content="light dark"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("title", _TITLE),
    )
    body = tag("body", _content(report, baseline))
    return f"<!DOCTYPE html>\n{as_html(tag('html', head, body, lang='en'))}\n"


def fragment(report: Measurements, baseline: Measurements | None) -> str:
    return as_html(_content(report, baseline))


def _content(report: Measurements, baseline: Measurements | None) -> Element:
    baseline = baseline if report.rows else None
    indices = stability_indices(report, baseline) if baseline else {}
    return tag(
        "div",
        tag("style", _STYLE),
        tag("h1", _TITLE),
        tag("p", report.model, class_="quiet"),
        *_rows(report),
        *_times(report),
        *(_drift(report, baseline, indices) if baseline else ()),
        *_distributions(report, baseline, indices),
        class_=f"sparkml-infer-report {NOT_MATHS}",
    )


def _rows(report: Measurements) -> Iterator[Element]:
    totals = {
        "rows scored": f"{report.rows_scored:,}",
        "null": f"{report.rows_null:,}",
        "invalid": f"{report.rows_invalid:,}",
        **({"truncated": f"{report.rows_truncated:,}"} if report.rows_truncated else {}),
        "padding": f"{report.padding_share:.1%}",
    }
    figures = (tag("div", tag("b", value), what) for what, value in totals.items())
    yield tag("div", *figures, class_="totals")
    if report.reasons:
        rows = ((reason.text, f"{reason.rows:,}") for reason in report.reasons)
        yield table(["Why rows got no result", "Rows"], rows)


def _times(report: Measurements) -> Iterator[Element]:
    def cells(seconds: Mapping[str, float]) -> list[str]:
        total = sum(seconds.values()) or 1
        return [f"{each:,.2f} s ({each / total:.0%})" for each in seconds.values()]

    yield tag("h2", "Time")
    yield tag("p", report.bottleneck)
    if not report.partitions:
        return
    phases = [text[0].upper() + text[1:] for text in PHASES.values()]
    by_device = ([device, *cells(seconds)] for device, seconds in report.seconds_by_device.items())
    yield table(["Device", *phases], by_device)
    slowest = sorted(report.partitions, key=lambda each: -sum(seconds_of([each]).values()))
    shown = slowest[:_MOST_PARTITIONS]
    rows = (
        [str(p.partition), p.device, f"{p.rows:,}", f"{p.batches:,}", *cells(seconds_of([p]))]
        for p in shown
    )
    yield tag(
        "details",
        tag("summary", f"The slowest partitions ({len(shown)} of {len(slowest):,})"),
        table(["Partition", "Device", "Rows", "Batches", *phases], rows),
    )


def _drift(
    report: Measurements, baseline: Measurements, indices: Mapping[str, float]
) -> Iterator[Element]:
    shifted = [(name, _index_cell(index)) for name, index in indices.items() if index >= MODERATE]
    yield tag("h2", "Drift")
    yield tag(
        "p",
        f"{len(shifted)} of {len(indices)} histograms have shifted. A population stability index "
        f"(PSI) from {MODERATE} is a moderate shift, and from {LARGE} a large one.",
    )
    if shifted:
        yield table(["Largest shifts", ""], shifted[:_MOST_SHIFTS])
    if gone := [name for name in baseline.distributions if name not in indices]:
        yield tag("p", f"Only in the baseline: {', '.join(gone)}")
    yield tag(
        "p",
        tag("span", class_="key current"),
        f"Current, {report.rows:,} rows \N{EM SPACE}",
        tag("span", class_="key baseline"),
        f"Baseline, {baseline.rows:,} rows",
    )


def _distributions(
    report: Measurements, baseline: Measurements | None, indices: Mapping[str, float]
) -> Iterator[Element]:
    earlier = baseline.distributions if baseline else {}
    for role, heading in _HEADINGS.items():
        figures = [
            _figure(name, each, earlier.get(name), indices.get(name))
            for name, each in report.distributions.items()
            if each.role == role
        ]
        if figures:
            yield tag("h2", heading)
            yield tag("div", *figures, class_="charts")


def _figure(
    name: str, current: Distribution, baseline: Distribution | None, index: float | None
) -> Element:
    notes = [_apart(current), baseline and _apart(baseline) and f"Baseline: {_apart(baseline)}"]
    return tag(
        "figure",
        tag("figcaption", tag("b", name), "" if index is None else _index_cell(index)),
        chart(current.histogram, baseline.histogram if baseline else None),
        *(tag("div", note, class_="quiet") for note in notes if note),
    )


def _apart(distribution: Distribution) -> str:
    histogram = distribution.histogram
    counts = {
        "below": histogram.below,
        "above": histogram.above,
        "null": distribution.null_rows,
        "null inside arrays": distribution.null_elements,
        "NaN": histogram.nan,
        "infinite": histogram.negative_infinity + histogram.positive_infinity,
    }
    return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)


def _index_cell(index: float) -> Element:
    size = "large" if index >= LARGE else "moderate" if index >= MODERATE else ""
    return tag("span", f"PSI {index:.2f} {size}".strip(), class_=f"index {size}".strip())


def chart(current: Histogram, baseline: Histogram | None) -> Element:
    drawn = {"baseline": baseline, "current": current}
    shares = {kind: _bin_shares(each) for kind, each in drawn.items() if each is not None}
    tallest = max(each.max() for each in shares.values())
    places = _places(len(shares["current"]) - 2)
    parts = [
        tag("path", d=_bars(places, each / (tallest or 1)), class_=kind)
        for kind, each in shares.items()
    ]
    parts.append(tag("path", d=f"M{_MARGIN} {_FLOOR + 0.5}H{_WIDTH - _MARGIN}", class_="axis"))
    parts.append(tag("text", f"tallest bar {tallest:.1%}", x=_MARGIN, y=10))

    bins = bins_of(current)
    low, high = _distinct_texts(bins.low, bins.high)
    labels = [(low, _MARGIN, "start"), (high, _WIDTH - _MARGIN, "end")]
    if bins.low == bins.high:
        labels = [(low if tallest else "no finite value", _WIDTH // 2, "middle")]
    for side, sign, x in ((0, "<", _OUTER_BAR // 2), (-1, ">", _WIDTH - _OUTER_BAR // 2)):
        if any(each[side] for each in shares.values()):
            labels.append((sign, x, "middle"))
    parts += [tag("text", text, x=x, y=_HEIGHT - 4, text_anchor=at) for text, x, at in labels]
    label = f"Histogram from {low} to {high}"
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=label)


def _bin_shares(histogram: Histogram) -> Array:
    """Of the values below, in each bar, and above."""
    counts = np.array(histogram.counts)
    starts = np.arange(0, len(counts), math.ceil(len(counts) / _MOST_BARS))
    bars = np.hstack([histogram.below, np.add.reduceat(counts, starts), histogram.above])
    return np.asarray(bars / max(histogram.total, 1))


def _places(bars: int) -> list[tuple[float, float]]:
    """The left side and the width of each bar."""
    width = (_WIDTH - 2 * _MARGIN) / bars if bars > 1 else _LONE_BAR
    inner = [((_WIDTH - width * bars) / 2 + width * bar, width) for bar in range(bars)]
    return [(0, _OUTER_BAR), *inner, (_WIDTH - _OUTER_BAR, _OUTER_BAR)]


def _bars(places: list[tuple[float, float]], heights: Array) -> str:
    """A rare value still gets a bar that can be seen."""
    return "".join(
        f"M{left:.1f} {_FLOOR}v-{max(height * _TALLEST, 1):.1f}h{width - 0.7:.1f}V{_FLOOR}z"
        for (left, width), height in zip(places, heights, strict=True)
        if height
    )


def _distinct_texts(low: float, high: float) -> tuple[str, str]:
    digits = next((n for n in range(4, 18) if f"{low:.{n}g}" != f"{high:.{n}g}"), 6)
    return f"{low:.{digits}g}", f"{high:.{digits}g}"
