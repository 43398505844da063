"""The JSON of a report. docs/monitoring.md describes the format."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from itertools import pairwise
from typing import Any

from sparkml_infer.monitoring.histogram import APART, Histogram, StatsType, bins_of, slots_of
from sparkml_infer.monitoring.measurements import (
    BUCKETS,
    ROLES,
    Categories,
    Distribution,
    Measurements,
    PartitionTimes,
    Reason,
)
from sparkml_infer.monitoring.quantiles import Quantile

FORMAT = "sparkml_infer.ScoringReport"
FORMAT_VERSION = 2

_PLAIN_TYPES: dict[object, tuple[type, ...]] = {str: (str,), int: (int,), float: (int, float)}
#: Sums of counts up to this fit an int64.
_MOST_COUNTED = 2**59


def write_json(report: Measurements) -> str:
    document = {
        "format": FORMAT,
        "format_version": 1,
        **_plain_fields(Measurements, vars(report)),
        "reasons": list(map(vars, report.reasons)),
        "partitions": list(map(vars, report.partitions)),
        "distributions": _distribution_entries(report.distributions),
    }
    added = {
        "categories": [
            {"name": name, **vars(counts)} for name, counts in report.categories.items()
        ],
        "text_lengths": _distribution_entries(report.text_lengths),
        "not_covered": dict(report.not_covered),
    }
    # A report that was loaded from version 1 has none of this, and is saved as it was.
    if any(added.values()) or any("quantiles" in entry for entry in document["distributions"]):
        document |= {"format_version": FORMAT_VERSION, **added}
    return json.dumps(document, allow_nan=False) + "\n"


def read_json(text: str | bytes) -> dict[str, Any]:
    """Return the fields of `Measurements`, or raise a ValueError that says why there are none."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is cut off or not JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is JSON, but no report.")
    if (version := document.get("format_version")) not in (1, FORMAT_VERSION):
        raise ValueError(
            f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade sparkml_infer."
        )
    if version == 1:
        document |= {"categories": [], "text_lengths": [], "not_covered": {}}
    try:
        return {
            **_plain_fields(Measurements, document),
            "reasons": _records(Reason, document["reasons"]),
            "partitions": _records(PartitionTimes, document["partitions"]),
            "distributions": dict(map(_named_distribution, document["distributions"])),
            "categories": dict(map(_named_categories, document["categories"])),
            "text_lengths": dict(map(_named_distribution, document["text_lengths"])),
            "not_covered": {name: str(why) for name, why in document["not_covered"].items()},
        }
    except KeyError as error:
        raise ValueError(f"it is damaged ({error} is missing or unknown).") from None
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"it is damaged ({error}).") from None


def _distribution_entries(distributions: Mapping[str, Distribution]) -> list[dict[str, Any]]:
    entries = []
    for name, distribution in distributions.items():
        histogram = distribution.histogram
        assert histogram.stat_type is not None
        entry = {
            "name": name,
            "role": distribution.role,
            **_plain_fields(Distribution, vars(distribution)),
            "stat_type": histogram.stat_type.name,
        }
        if distribution.quantiles is not None:
            entry["quantiles"] = distribution.quantiles
        for key in ("min_value", "max_value", *APART, "counts"):
            entry[key] = getattr(histogram, key)
        entries.append(entry)
    return entries


def _named_distribution(entry: Mapping[str, Any]) -> tuple[str, Distribution]:
    histogram = Histogram(
        StatsType[entry["stat_type"]],
        entry["min_value"],
        entry["max_value"],
        entry["counts"],
        **{key: entry[key] for key in APART},
    )
    is_whole = bins_of(histogram).count > 0 and sum(slots_of(histogram)) < _MOST_COUNTED
    quantiles = None
    if "quantiles" in entry:
        quantiles = tuple(Quantile(*map(float, point)) for point in entry["quantiles"])
        is_whole = is_whole and _are_sound(quantiles)
    plain = _plain_fields(Distribution, entry)
    return _name(entry, is_whole), Distribution(
        entry["role"], histogram, quantiles=quantiles, **plain
    )


def _are_sound(quantiles: tuple[Quantile, ...]) -> bool:
    are_in_range = all(
        math.isfinite(value) and 0 <= below <= 1 and 0 <= equal <= 1
        for value, below, equal in quantiles
    )
    return are_in_range and all(
        first.value < second.value and first.share_below <= second.share_below
        for first, second in pairwise(quantiles)
    )


def _named_categories(entry: Mapping[str, Any]) -> tuple[str, Categories]:
    column = Categories(
        role=entry["role"],
        counts=dict(entry["counts"].items()),
        other_by_hash=tuple(entry["other_by_hash"]),
        unseen_counts=dict(entry["unseen_counts"].items()),
        **_plain_fields(Categories, entry),
    )
    counts = [*column.counts.values(), *column.other_by_hash, *column.unseen_counts.values()]
    is_whole = (
        all(type(count) is int and count >= 0 for count in counts)
        and len(column.other_by_hash) in (0, BUCKETS)
        and sum(column.other_by_hash) <= column.other
        and column.total < _MOST_COUNTED
    )
    return _name(entry, is_whole), column


def _name(entry: Mapping[str, Any], is_whole: bool) -> str:
    if not (is_whole and isinstance(entry["name"], str) and entry["role"] in ROLES):
        raise ValueError(f"{entry['name']!r} has no usable name, role or counts")
    return entry["name"]


def _records(record: type, entries: list[Mapping[str, Any]]) -> tuple[Any, ...]:
    return tuple(record(**_plain_fields(record, entry)) for entry in entries)


def _plain_fields(record: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a dataclass's texts and numbers, checked. No number here is negative."""
    plain = {}
    for field in fields(record):
        if field.type not in _PLAIN_TYPES:
            continue
        value = values[field.name]
        is_typed = type(value) in _PLAIN_TYPES[field.type]
        if not (is_typed and (field.type is str or 0 <= float(value) < math.inf)):
            raise ValueError(f"{field.name} is {value!r}")
        plain[field.name] = value
    return plain
