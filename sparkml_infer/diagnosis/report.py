"""What `doctor` returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    #: An error stops scoring or makes it wrong. A warning costs speed, or stops only some models.
    level: Literal["error", "warning"]
    problem: str
    fix: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """Prints as text, in a notebook too."""

    findings: Sequence[Finding]
    _facts: Sequence[str]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)

    def __repr__(self) -> str:
        found = [f"{f.level.upper()}: {f.problem}\n  Fix: {f.fix}" for f in self.findings]
        return "\n\n".join(["\n".join(self._facts), *(found or ["No problem found."])])
