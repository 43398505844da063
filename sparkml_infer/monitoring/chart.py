"""A histogram as SVG, over its baseline."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.monitoring.histogram import Histogram, bins_of
from sparkml_infer.monitoring.markup import tag

_MOST_BARS = 40
_WIDTH, _HEIGHT, _FLOOR, _TALLEST = 280, 112, 94, 78
#: The bins lie between two margins, which hold the bars for values below and above them.
_MARGIN, _OUTER_BAR, _LONE_BAR = 26, 14, 24


def chart(current: Histogram, baseline: Histogram | None) -> Element:
    drawn = {"baseline": baseline, "current": current}
    shares = {kind: _shares(each) for kind, each in drawn.items() if each is not None}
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


def _shares(histogram: Histogram) -> Array:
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
