"""What `stage.profile` returns, and its JSON. docs/monitoring.md describes the format."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from sparkml_infer.errors import ParamError, PersistenceError
from sparkml_infer.monitoring import page
from sparkml_infer.monitoring.histogram import APART, Histogram, StatsType, bins_of, slots_of
from sparkml_infer.monitoring.measurements import (
    PHASES,
    ROLES,
    Distribution,
    Measurements,
    PartitionTimes,
    Reason,
    stability_indices,
)
from sparkml_infer.monitoring.sbe import decode_histograms, encode_histograms
from sparkml_infer.storage.store import copy_permissions, replacing

FORMAT, FORMAT_VERSION = "sparkml_infer.ScoringReport", 1
#: A saved report names its kind within so many bytes of its start.
_RECOGNISED_BYTES = 1024

_PLAIN_TYPES: dict[object, tuple[type, ...]] = {str: (str,), int: (int,), float: (int, float)}


@dataclass(frozen=True, repr=False)
class ScoringReport(Measurements):
    """The rows, times and distributions of one scoring job. Get one from a stage's `profile`.

    It prints as text, and a notebook draws it. The examples of its methods go on from this one.

    Attributes
    ----------
    rows, rows_scored, rows_null, rows_invalid, rows_truncated : int
        All rows, and what became of them.
    reasons : list
        The commonest causes of a missing result, each with `text` and `rows`.
    seconds, seconds_by_device, partitions
        The time spent loading, waiting, converting and in the model.
    padding_share : float
        The part of the model's input values that was filler.
    bottleneck : str
        What limits the job, and what to try.
    histograms, distributions : dict
        The counts of each numeric input and result, by name.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sparkml_infer import OnnxRegressor
    >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
    >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
    >>> df = spark.createDataFrame([(1,), (2,)], "rooms int")
    >>> report = stage.profile(df)
    >>> report.rows, list(report.histograms)
    (2, ['rooms', 'prediction'])
    """

    #: The report that gave the edges, which pages draw behind this one. It is not saved.
    baseline: ScoringReport | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        times = ", ".join(f"{self.seconds[phase]:.2f} s {text}" for phase, text in PHASES.items())
        lines = [
            f"{self.rows:,} rows: {self.rows_scored:,} scored, {self.rows_null:,} null, "
            f"{self.rows_invalid:,} invalid",
            *(f"  {reason.rows:,}: {reason.text}" for reason in self.reasons),
            f"Padding: {self.padding_share:.1%}",
            f"Time on {', '.join(self.seconds_by_device) or 'no device'}: {times}",
            self.bottleneck,
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return page.fragment(self, self.baseline)

    def compare(self, baseline: ScoringReport) -> dict[str, float]:
        """Measure how far each distribution has drifted from a baseline.

        Parameters
        ----------
        baseline : ScoringReport
            It must have the same edges, which ``profile(df, baseline)`` ensures.

        Returns
        -------
        dict
            The population stability index of each histogram that both have, the largest first.

        Examples
        --------
        >>> stage.profile(df, report).compare(report)["prediction"]
        0.0
        """
        return stability_indices(self, checked_baseline(baseline))

    def to_html(self, baseline: ScoringReport | None = None) -> str:
        """Draw the report as one page that loads nothing else.

        Parameters
        ----------
        baseline : ScoringReport, optional
            The report to draw behind this one. By default it is the one that `profile` was given.

        Returns
        -------
        str

        Examples
        --------
        >>> "<svg" in report.to_html()
        True
        """
        return page.whole(self, self.baseline if baseline is None else checked_baseline(baseline))

    def to_sbe(self) -> bytes:
        """Encode the bins of `histograms`, in that order. The form holds no names.

        Returns
        -------
        bytes

        Examples
        --------
        >>> from sparkml_infer import decode_histograms
        >>> len(decode_histograms(report.to_sbe()))
        2
        """
        return encode_histograms(self.histograms.values())

    def to_json(self) -> str:
        """Write the report as JSON, without its baseline.

        Returns
        -------
        str

        Examples
        --------
        >>> json.loads(report.to_json())["rows_scored"]
        2
        """
        return write_json(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> ScoringReport:
        """Read a report from JSON.

        Parameters
        ----------
        text : str or bytes
            What `to_json` gave.

        Returns
        -------
        ScoringReport

        Examples
        --------
        >>> ScoringReport.from_json(report.to_json()) == report
        True
        """
        try:
            return cls(**read_json(text))
        except ValueError as error:
            raise PersistenceError(f"Cannot read the report: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the report to a JSON file. An earlier report is replaced in one step.

        Parameters
        ----------
        path : str or path
            A file on this machine.

        Returns
        -------
        None

        Examples
        --------
        >>> report.save("report.json")
        """
        save_bytes(path, self.to_json().encode())

    def save_html(
        self, path: str | os.PathLike[str], baseline: ScoringReport | None = None
    ) -> None:
        """Write the page of `to_html` to a file.

        Parameters
        ----------
        path : str or path
            A file on this machine.
        baseline : ScoringReport, optional
            The report to draw behind this one. By default it is the one that `profile` was given.

        Returns
        -------
        None

        Examples
        --------
        >>> report.save_html("report.html")
        """
        save_bytes(path, self.to_html(baseline).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ScoringReport:
        """Read a report from a JSON file.

        Parameters
        ----------
        path : str or path
            A file on this machine.

        Returns
        -------
        ScoringReport

        Examples
        --------
        >>> report.save("report.json")
        >>> ScoringReport.load("report.json").rows
        2
        """
        try:
            return cls(**read_json(Path(path).expanduser().read_bytes()))
        except (OSError, ValueError) as error:
            raise PersistenceError(f"Cannot load the report {path}: {_cause(error)}") from None


def checked_baseline(baseline: object) -> ScoringReport:
    if not isinstance(baseline, ScoringReport):
        raise ParamError(
            f"baseline must be a ScoringReport, not a {type(baseline).__name__}. Make one with "
            "profile(df) or ScoringReport.load(path)."
        )
    return baseline


def check_may_replace(path: str | os.PathLike[str]) -> None:
    """Refuse to save a report over a file that is not empty and not a report."""
    file = Path(path).expanduser()
    if not file.is_file():
        return
    with file.open("rb") as opened:
        start = opened.read(_RECOGNISED_BYTES)
    if not start or FORMAT.encode() in start or page.TITLE_TAG.encode() in start:
        return
    try:
        decode_histograms(file.read_bytes())
    except PersistenceError:
        raise PersistenceError(
            f"Cannot save the report to {path}: that file is not an earlier report. Nothing was "
            "changed. Choose another name, or remove the file yourself."
        ) from None


def save_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    target = Path(path).expanduser().resolve()
    try:
        check_may_replace(path)
        with replacing(target) as partial:
            partial.touch()
            if target.is_file():
                copy_permissions(target, partial)
            partial.write_bytes(content)
    except OSError as error:
        raise PersistenceError(f"Cannot save the report to {path}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.strerror}. Give a file on this machine, in a folder that exists."
    return str(error)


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
    for each in (each for each in fields(record) if each.type in _PLAIN_TYPES):
        value = plain[each.name] = values[each.name]
        if type(value) not in _PLAIN_TYPES[each.type] or not (
            each.type is str or 0 <= float(value) < math.inf
        ):
            raise ValueError(f"{each.name} is {value!r}")
    return plain
