"""What `stage.profile` returns."""

from __future__ import annotations

import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from sparkml_infer.errors import ParamError, PersistenceError
from sparkml_infer.monitoring import page
from sparkml_infer.monitoring.drift import stability_indices
from sparkml_infer.monitoring.measurements import PHASES, Measurements
from sparkml_infer.monitoring.report_json import read_json, write_json
from sparkml_infer.monitoring.sbe import encode_histograms


@dataclass(frozen=True, repr=False)
class ScoringReport(Measurements):
    """The rows, times and distributions of one scoring job. A notebook draws it."""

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
        """The population stability index of each histogram that both have, the largest first.

        They need equal edges, which `profile(df, baseline=baseline)` gives.
        """
        return stability_indices(self, checked_baseline(baseline))

    def to_html(self, baseline: ScoringReport | None = None) -> str:
        """A page that loads nothing else. By default the baseline is that of `profile`."""
        return page.whole(self, self.baseline if baseline is None else checked_baseline(baseline))

    def to_sbe(self) -> bytes:
        """The bins of `histograms`, in that order. The form holds no names."""
        return encode_histograms(self.histograms.values())

    def to_json(self) -> str:
        return write_json(self)

    @classmethod
    def from_json(cls, text: str | bytes) -> ScoringReport:
        try:
            return cls(**read_json(text))
        except ValueError as error:
            raise PersistenceError(f"Cannot read the report: {error}") from None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write JSON to a file of this machine. One that exists is replaced in one step."""
        write_whole(path, self.to_json().encode())

    def save_html(
        self, path: str | os.PathLike[str], baseline: ScoringReport | None = None
    ) -> None:
        write_whole(path, self.to_html(baseline).encode())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ScoringReport:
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


def write_whole(path: str | os.PathLike[str], content: bytes) -> None:
    target = Path(path).expanduser()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            partial = Path(scratch, "partial")
            partial.write_bytes(content)
            partial.replace(target)
    except OSError as error:
        raise PersistenceError(f"Cannot save the report to {path}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{error.strerror}. Give a file on this machine, in a folder that exists."
    return str(error)
