"""What became of a run's rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pyspark.sql import Column
from pyspark.sql import functions as F

from sparkml_infer.errors import DataError
from sparkml_infer.scoring.plan import ON_CPU

#: Columns that stand beside the results until these are written.
REASON, DEVICE = "sparkml_infer_reason", "sparkml_infer_device"


def measures() -> list[Column]:
    """The aggregates that an Outcome is made of."""
    return [
        F.count(F.lit(1)).alias("rows"),
        F.count(REASON).alias("unscored"),
        F.min(REASON).alias("reason"),
        F.min(DEVICE).alias("lowest"),
        F.max(DEVICE).alias("highest"),
    ]


@dataclass(frozen=True)
class Outcome:
    scored: int
    unscored: int
    #: That of one row without a result.
    reason: str | None
    device: str

    @classmethod
    def of(cls, measured: Iterable[Mapping[str, Any]]) -> "Outcome":
        """A stream is measured for each of its batches."""
        parts = [part for part in measured if part["rows"]]
        unscored = sum(part["unscored"] for part in parts)
        return cls(
            scored=sum(part["rows"] for part in parts) - unscored,
            unscored=unscored,
            reason=next(filter(None, (part["reason"] for part in parts)), None),
            device=device_text({part[end] for part in parts for end in ("lowest", "highest")}),
        )

    @property
    def is_failure(self) -> bool:
        return self.unscored > 0 and not self.scored

    def checked(self) -> "Outcome":
        if self.is_failure:
            raise DataError(f"None of the {self.unscored:,} rows got a result. {self.reason}")
        return self


def device_text(seen: set[int | None]) -> str:
    indices = {index for index in seen if index is not None}
    gpus = indices - {ON_CPU}
    names = ["cpu"] if ON_CPU in indices else []
    if gpus:
        names.append(f"cuda:{min(gpus)}" if len(indices) == 1 else "cuda")
    return " and ".join(names) or "none"
