"""A report as an HTML page, with no script and nothing to fetch."""

from collections.abc import Iterator, Mapping
from xml.etree.ElementTree import Element

from sparkml_infer.errors import format_names
from sparkml_infer.monitoring.charts import category_chart, number_chart
from sparkml_infer.monitoring.drift import LARGE, MODERATE, Drift, measure_drift, shift_size
from sparkml_infer.monitoring.markup import NOT_MATHS, as_html, table, tag
from sparkml_infer.monitoring.measurements import (
    PHASES,
    Categories,
    Distribution,
    Measurements,
    seconds_of,
    shared_summaries,
    summary_of,
)

_TITLE = "Scoring report"
TITLE_TAG = f"<title>{_TITLE}</title>"
_HEADINGS = {"output": "Outputs", "input": "Inputs", "tensor": "Inner tensors", "weight": "Weights"}
_MOST_PARTITIONS = 20
_MOST_SHIFTS = 10
_MOST_UNSEEN = 5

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
    if not report.rows:
        baseline = None
    if baseline:
        drift = measure_drift(report, baseline)
    else:
        drift = Drift({}, [])
    return tag(
        "div",
        tag("style", _STYLE),
        tag("h1", _TITLE),
        tag("p", report.model, class_="quiet"),
        *(_drift(report, baseline, drift) if baseline else ()),
        *_rows(report),
        *_columns(report, baseline, drift.indices),
        *_times(report),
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
    figures = (tag("div", tag("b", value), label) for label, value in totals.items())
    yield tag("h2", "Rows")
    yield tag("div", *figures, class_="totals")
    if report.reasons:
        rows = ((reason.text, f"{reason.rows:,}") for reason in report.reasons)
        yield table(["Why rows got no result", "Rows"], rows)
    for name, why in report.not_covered.items():
        yield tag("p", "Not covered: ", tag("b", name), f". {why}")


def _times(report: Measurements) -> Iterator[Element]:
    def cells(seconds: Mapping[str, float]) -> list[str]:
        total = sum(seconds.values()) or 1
        return [f"{spent:,.2f} s ({spent / total:.0%})" for spent in seconds.values()]

    yield tag("h2", "Time")
    yield tag("p", report.bottleneck)
    if not report.partitions:
        return
    phases = [text[0].upper() + text[1:] for text in PHASES.values()]
    by_device = ([device, *cells(seconds)] for device, seconds in report.seconds_by_device.items())
    yield table(["Device", *phases], by_device)
    slowest = sorted(
        report.partitions, key=lambda partition: -sum(seconds_of([partition]).values())
    )
    shown = slowest[:_MOST_PARTITIONS]
    rows = (
        [
            str(partition.partition),
            partition.device,
            f"{partition.rows:,}",
            f"{partition.batches:,}",
            *cells(seconds_of([partition])),
        ]
        for partition in shown
    )
    yield tag(
        "details",
        tag("summary", f"The slowest partitions ({len(shown)} of {len(slowest):,})"),
        table(["Partition", "Device", "Rows", "Batches", *phases], rows),
    )


def _drift(report: Measurements, baseline: Measurements, drift: Drift) -> Iterator[Element]:
    yield tag("h2", "Drift")
    yield tag(
        "p",
        tag("b", drift.summary),
        f" A population stability index (PSI) from {MODERATE} is a moderate shift, and from "
        f"{LARGE} a large one.",
    )
    if shifted := [(name, _index_cell(index)) for name, index in drift.shifted.items()]:
        yield table(["Largest shifts", ""], shifted[:_MOST_SHIFTS])
    yield from (tag("p", gap) for gap in drift.gaps)
    yield tag(
        "p",
        tag("span", class_="key current"),
        f"Current, {report.rows:,} rows \N{EM SPACE}",
        tag("span", class_="key baseline"),
        f"Baseline, {baseline.rows:,} rows",
    )


def _columns(
    report: Measurements, baseline: Measurements | None, indices: Mapping[str, float]
) -> Iterator[Element]:
    """Yield a chart of each column under its role's heading, the largest shifts first."""
    figures: dict[str, list[Element]] = {role: [] for role in _HEADINGS}
    shifts = {name: index for name, index in indices.items() if index >= MODERATE}
    for name in sorted(report.column_names, key=lambda name: -shifts.get(name, 0)):
        shared = baseline and shared_summaries(report, baseline, name)
        current, earlier = shared or (summary_of(report, name), None)
        if isinstance(current, Categories):
            pairs = []
            if baseline and isinstance(earlier, Categories):
                pairs = [(earlier, baseline.rows)]
            chart = category_chart((current, report.rows), *pairs)
        else:
            chart = number_chart(current, earlier if isinstance(earlier, Distribution) else None)
        notes = ["Length in characters" if name in report.text_lengths else "", _notes(current)]
        if earlier and _notes(earlier):
            notes.append(f"Baseline: {_notes(earlier)}")
        caption = tag("figcaption", tag("b", name), _index_cell(indices[name]) if shared else "")
        lines = (tag("div", note, class_="quiet") for note in notes if note)
        figures[current.role].append(tag("figure", caption, chart, *lines))
    for role, heading in _HEADINGS.items():
        if figures[role]:
            yield tag("h2", heading)
            yield tag("div", *figures[role], class_="charts")


def _notes(column: Distribution | Categories) -> str:
    """Return what a column's chart does not show."""
    if isinstance(column, Categories):
        unseen = list(column.unseen_counts)[:_MOST_UNSEEN]
        if not unseen:
            return ""
        return f"Unseen values include {format_names(unseen)}"
    histogram = column.histogram
    counts = {
        "null": column.null_rows,
        "null inside arrays": column.null_elements,
        "NaN": histogram.nan,
        "infinite": histogram.negative_infinity + histogram.positive_infinity,
    }
    return ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)


def _index_cell(index: float) -> Element:
    size = shift_size(index)
    return tag("span", f"PSI {index:.2f} {size}".strip(), class_=f"index {size}".strip())
