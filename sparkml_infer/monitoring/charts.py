"""The SVG charts of a report: bars along an axis for numbers, and a bar for each category."""

import math
from collections.abc import Sequence
from xml.etree.ElementTree import Element

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.monitoring.markup import tag
from sparkml_infer.monitoring.measurements import Categories, Distribution
from sparkml_infer.monitoring.quantiles import histogram_curve, quantile_curve

_WIDTH = 280
_HEIGHT = 112
_FLOOR = 94
_TALLEST = 78
#: The bars lie between two margins, which hold the bars for values below and above them.
_MARGIN = 26
_OUTER_BAR = 14
_LONE_BAR = 24
_MOST_BARS = 40
#: The axis may leave out this share of the values at each end.
_TAIL = 0.005
#: A column is skewed if its axis is this many times as long as the middle half of its values.
_SKEW = 5

_MOST_CATEGORIES = 8
_LONGEST_LABEL = 16
_LABEL_WIDTH = 100
_LONGEST_BAR = 140
_LINE_HEIGHT = 18


def number_chart(current: Distribution, baseline: Distribution | None) -> Element:
    drawn = {"baseline": baseline, "current": current}
    filled = {kind: column for kind, column in drawn.items() if column and column.finite_count}
    if not filled:
        empty = tag("text", "no finite value", x=_WIDTH // 2, y=_FLOOR // 2, text_anchor="middle")
        return _svg([empty], _HEIGHT, "No finite value")
    edges, scale = _axis(list(filled.values()))
    shares = {kind: _bar_shares(column, edges) for kind, column in filled.items()}
    tallest = max(bars.max() for bars in shares.values())
    parts = [tag("path", d=_bars(bars / tallest), class_=kind) for kind, bars in shares.items()]
    parts.append(tag("path", d=f"M{_MARGIN} {_FLOOR + 0.5}H{_WIDTH - _MARGIN}", class_="axis"))
    parts.append(tag("text", f"tallest bar {tallest:.1%}", x=_MARGIN, y=10))
    parts.append(tag("text", scale, x=_WIDTH - _MARGIN, y=10, text_anchor="end"))

    labels = _axis_labels(edges, has_middle=bool(scale))
    description = f"Histogram from {labels[0][0]} to {labels[-1][0]}"
    for side, sign, x in ((0, "<", _OUTER_BAR // 2), (-1, ">", _WIDTH - _OUTER_BAR // 2)):
        if any(bars[side] for bars in shares.values()):
            labels.append((sign, x, "middle"))
    parts += [tag("text", text, x=x, y=_HEIGHT - 4, text_anchor=side) for text, x, side in labels]
    return _svg(parts, _HEIGHT, description)


def _axis(columns: Sequence[Distribution]) -> tuple[Array, str]:
    """Return the edges of the bars, and the name of their scale unless it is linear."""
    bodies = [_body(column) for column in columns]
    low = min(float(body[0]) for body in bodies)
    high = max(float(body[-1]) for body in bodies)
    if low == high or not math.isfinite(2 * (high - low)):
        return np.array([low, high]), ""
    spreads = [np.subtract(*np.percentile(body, [75, 25])) for body in bodies]
    if any(np.ptp(body) > _SKEW * spread > 0 for body, spread in zip(bodies, spreads, strict=True)):
        if 0 < low * _SKEW < high:
            return np.geomspace(low, high, _MOST_BARS + 1), "log scale"
        centre = np.median(bodies[0])
        unit = min(filter(None, spreads))
        first, last = np.arcsinh((np.array([low, high]) - centre) / unit)
        steps = np.linspace(first, last, _MOST_BARS + 1)
        return np.hstack([low, centre + unit * np.sinh(steps[1:-1]), high]), "tails compressed"
    # Short tails are drawn whole.
    reach = (high - low) / 10
    ends = low, high
    for column in columns:
        for value, below, equal in column.quantiles or ():
            if (equal or 0 < below < 1) and ends[0] - reach <= value <= ends[1] + reach:
                low = min(low, value)
                high = max(high, value)
    if all(map(_holds_whole_numbers, columns)):
        # Bars that held unequally many whole numbers would look like a comb.
        step = math.ceil((high - low + 1) / _MOST_BARS)
        return np.append(np.arange(low, high + 0.5, step), high), ""
    return np.linspace(low, high, _MOST_BARS + 1), ""


def _body(column: Distribution) -> Array:
    """Return some values in order that span a column without its far tails."""
    if not column.quantiles:
        starts, shares = histogram_curve(column.histogram)
        levels = np.linspace(_TAIL, 1 - _TAIL, 100)
        return np.asarray(starts[np.maximum(shares.searchsorted(levels) - 1, 0)])
    body = [
        value
        for value, below, equal in column.quantiles
        if below + equal >= _TAIL and below <= 1 - _TAIL
    ]
    if body:
        return np.array(body)
    return quantile_curve(column.quantiles)[0]


def _holds_whole_numbers(column: Distribution) -> bool:
    whole = (equal for value, _, equal in column.quantiles or () if value.is_integer())
    return sum(whole) > 0.5


def _bar_shares(column: Distribution, edges: Array) -> Array:
    """Return the shares of the values below the axis, in each bar, and above it."""
    starts = np.append(edges[:-1], math.nextafter(edges[-1], math.inf))
    shares = np.diff(column.share_below(starts), prepend=0, append=1).round(9)
    return np.asarray(shares * column.finite_count / column.histogram.total)


def _bars(heights: Array) -> str:
    """Return the path of the bars. A rare value still gets one that can be seen."""
    count = len(heights) - 2
    if count > 1:
        width = (_WIDTH - 2 * _MARGIN) / count
    else:
        width = _LONE_BAR
    inner = [((_WIDTH - width * count) / 2 + width * bar, width) for bar in range(count)]
    places = [(0, _OUTER_BAR), *inner, (_WIDTH - _OUTER_BAR, _OUTER_BAR)]
    return "".join(
        f"M{left:.1f} {_FLOOR}v-{max(height * _TALLEST, 1):.1f}h{breadth - 0.7:.1f}V{_FLOOR}z"
        for (left, breadth), height in zip(places, heights, strict=True)
        if height > 0
    )


def _axis_labels(edges: Array, has_middle: bool) -> list[tuple[str, int, str]]:
    """Return the text, place and anchor of each label."""
    ticks = [(edges[0], _MARGIN, "start"), (edges[-1], _WIDTH - _MARGIN, "end")]
    if edges[0] == edges[-1]:
        return [(f"{edges[0]:.12g}", _WIDTH // 2, "middle")]
    if has_middle:
        ticks.insert(1, (edges[len(edges) // 2], _WIDTH // 2, "middle"))
    for digits in range(3, 18):
        texts = [f"{float(f'{value:.{digits}g}'):.{max(digits, 10)}g}" for value, _, _ in ticks]
        errors = [abs(float(text) - tick[0]) for text, tick in zip(texts, ticks, strict=True)]
        if len(set(texts)) == len(texts) and max(errors) <= edges[-1] / 100 - edges[0] / 100:
            break
    return [(text, x, side) for text, (_, x, side) in zip(texts, ticks, strict=True)]


def category_chart(
    current: tuple[Categories, int], baseline: tuple[Categories, int] | None = None
) -> Element:
    """Draw the shares of the commonest categories. Each column comes with its number of rows."""
    if baseline:
        drawn = {"baseline": baseline, "current": current}
    else:
        drawn = {"current": current}
    shares = {kind: _category_shares(*column) for kind, column in drawn.items()}
    largest: dict[str, float] = {}
    for by_name, _ in shares.values():
        for name, share in by_name.items():
            largest[name] = max(share, largest.get(name, 0))
    names = sorted(largest, key=lambda name: -largest[name])[:_MOST_CATEGORIES]

    bars: dict[str, list[float]] = {}
    for kind, (by_name, rest) in shares.items():
        rest["other"] += sum(share for name, share in by_name.items() if name not in names)
        bars[kind] = [*(by_name.get(name, 0) for name in names), *rest.values()]
    labels = [*names, *shares["current"][1]]
    longest = max(map(max, bars.values())) or 1
    lines = [
        _category_line(label, {kind: bars[kind][position] for kind in bars}, longest, is_name)
        for position, label in enumerate(labels)
        if (is_name := position < len(names)) or any(row[position] for row in bars.values())
    ]
    for position, line in enumerate(lines):
        line.set("transform", f"translate(0 {position * _LINE_HEIGHT})")
    return _svg(lines, max(len(lines), 1) * _LINE_HEIGHT, "Shares of the categories")


def _category_shares(column: Categories, rows: int) -> tuple[dict[str, float], dict[str, float]]:
    """Return the shares of the named categories, and of the rest."""
    null_share = column.null_rows / max(rows, 1)
    weight = (1 - null_share) / max(column.total + column.null_elements, 1)
    rest = {
        "other": column.other * weight,
        "unseen by model": column.unseen * weight,
        "null": null_share + column.null_elements * weight,
    }
    return {name: count * weight for name, count in column.counts.items()}, rest


def _category_line(label: str, shares: dict[str, float], longest: float, is_name: bool) -> Element:
    if len(label) <= _LONGEST_LABEL:
        shown = label
    else:
        shown = f"{label[: _LONGEST_LABEL - 1]}…"
    style = "normal" if is_name else "italic"
    parts = [
        tag("title", label),
        tag("text", shown, x=_LABEL_WIDTH - 4, y=12, text_anchor="end", font_style=style),
        tag("text", f"{shares['current']:.1%}", x=_WIDTH, y=12, text_anchor="end"),
    ]
    height = (_LINE_HEIGHT - 4) // len(shares)
    for position, (kind, share) in enumerate(shares.items()):
        length = f"{max(share / longest * _LONGEST_BAR, 1) if share else 0:.1f}"
        top = 2 + position * height
        parts.append(tag("rect", x=_LABEL_WIDTH, y=top, width=length, height=height, class_=kind))
    return tag("g", *parts)


def _svg(parts: Sequence[Element], height: int, label: str) -> Element:
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=label)
