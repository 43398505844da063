"""A report as JSON. docs/monitoring.md describes the format."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from sparkml_infer.monitoring.histogram import APART, Histogram, StatsType, bins_of, slots_of
from sparkml_infer.monitoring.measurements import (
    ROLES,
    Distribution,
    Measurements,
    PartitionTimes,
    Reason,
)

FORMAT, FORMAT_VERSION = "sparkml_infer.ScoringReport", 1

_PLAIN_TYPES: dict[object, tuple[type, ...]] = {str: (str,), int: (int,), float: (int, float)}


def write_json(report: Measurements) -> str:
    document = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        **_plain_fields(Measurements, vars(report)),
        "reasons": list(map(vars, report.reasons)),
        "partitions": list(map(vars, report.partitions)),
        "distributions": [_entry(name, each) for name, each in report.distributions.items()],
    }
    return json.dumps(document, allow_nan=False) + "\n"


def read_json(text: str | bytes) -> dict[str, Any]:
    """The fields of `Measurements`. A ValueError says why there are none."""
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"it is cut off or not JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is JSON, but no report.")
    if (version := document.get("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"it has format version {version}, and this release reads {FORMAT_VERSION}. Upgrade "
            "sparkml_infer."
        )
    try:
        return {
            **_plain_fields(Measurements, document),
            "reasons": tuple(Reason(**_plain_fields(Reason, e)) for e in document["reasons"]),
            "partitions": tuple(
                PartitionTimes(**_plain_fields(PartitionTimes, e)) for e in document["partitions"]
            ),
            "distributions": dict(map(_named_distribution, document["distributions"])),
        }
    except KeyError as error:
        raise ValueError(f"it is damaged ({error} is missing or unknown).") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"it is damaged ({error}).") from None


def _entry(name: str, distribution: Distribution) -> dict[str, Any]:
    histogram = distribution.histogram
    assert histogram.stat_type is not None
    return {
        "name": name,
        **_plain_fields(Distribution, vars(distribution)),
        "stat_type": histogram.stat_type.name,
        **{key: getattr(histogram, key) for key in ("min_value", "max_value", *APART, "counts")},
    }


def _named_distribution(entry: Mapping[str, Any]) -> tuple[str, Distribution]:
    histogram = Histogram(
        StatsType[entry["stat_type"]],
        entry["min_value"],
        entry["max_value"],
        entry["counts"],
        **{key: entry[key] for key in APART},
    )
    is_whole = bins_of(histogram).count > 0 and sum(slots_of(histogram)) < 2**59
    if not (is_whole and isinstance(entry["name"], str) and entry["role"] in ROLES):
        raise ValueError(f"{entry['name']!r} has no usable name, role or counts")
    return entry["name"], Distribution(histogram=histogram, **_plain_fields(Distribution, entry))


def _plain_fields(record: type, values: Mapping[str, Any]) -> dict[str, Any]:
    """The texts and numbers among a dataclass's fields, checked. No number here is negative."""
    plain = {}
    for field in (field for field in fields(record) if field.type in _PLAIN_TYPES):
        value = plain[field.name] = values[field.name]
        if type(value) not in _PLAIN_TYPES[field.type] or not (
            field.type is str or 0 <= float(value) < math.inf
        ):
            raise ValueError(f"{field.name} is {value!r}")
    return plain
