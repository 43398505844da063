"""What `stage.profile` returns, and saving it."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from sparkml_infer.errors import ParamError, PersistenceError
from sparkml_infer.monitoring import page
from sparkml_infer.monitoring.drift import Drift, measure_drift, shift_size
from sparkml_infer.monitoring.measurements import PHASES, Measurements
from sparkml_infer.monitoring.report_json import FORMAT, read_json, write_json
from sparkml_infer.monitoring.sbe import decode_histograms, encode_histograms
from sparkml_infer.storage.store import copy_permissions, replacing

logger = logging.getLogger(__name__)

_MOST_INDICES_PRINTED = 10
#: A saved report names its kind within so many bytes of its start.
_RECOGNISED_BYTES = 1024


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
    categories, text_lengths : dict
        The counts of each column of categories or labels, and of the lengths of each text.
    not_covered : dict
        The inputs that the report leaves out, each with the reason.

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

    #: The report that this one is compared with when it is shown. It is not saved.
    baseline: ScoringReport | None = field(default=None, compare=False)

    def __repr__(self) -> str:
        times = ", ".join(f"{self.seconds[phase]:.2f} s {text}" for phase, text in PHASES.items())
        lines = [
            *(
                _drift_lines(measure_drift(self, self.baseline))
                if self.baseline and self.rows
                else ()
            ),
            f"{self.rows:,} rows: {self.rows_scored:,} scored, {self.rows_null:,} null, "
            f"{self.rows_invalid:,} invalid",
            *(f"  {reason.rows:,}: {reason.text}" for reason in self.reasons),
            *(f"Not covered: {name!r}. {why}" for name, why in self.not_covered.items()),
            f"Padding: {self.padding_share:.1%}",
            f"Time on {', '.join(self.seconds_by_device) or 'no device'}: {times}",
            self.bottleneck,
        ]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return page.fragment(self, self.baseline)

    def compare(self, baseline: ScoringReport) -> dict[str, float]:
        """Measure how far each column has drifted from a baseline.

        Parameters
        ----------
        baseline : ScoringReport
            Any report on the same columns.

        Returns
        -------
        dict
            The population stability index of each column that both have, the largest first.

        Examples
        --------
        >>> stage.profile(df, report).compare(report)["prediction"]
        0.0
        """
        drift = measure_drift(self, checked_baseline(baseline))
        for gap in drift.gaps:
            logger.warning("%s", gap)
        return drift.indices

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
        >>> import json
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


def _drift_lines(drift: Drift) -> Iterator[str]:
    yield f"Drift: {drift.summary} The largest population stability indices:"
    for name, index in list(drift.indices.items())[:_MOST_INDICES_PRINTED]:
        yield f"{index:9.3f}  {name!r}  {shift_size(index)}".rstrip()
    yield from drift.gaps
