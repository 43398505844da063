"""Everything that a worker needs to know. It travels inside the task, so it holds no weights."""

from dataclasses import dataclass
from pathlib import Path

from sparkml_infer.columns.encoders import Encoder
from sparkml_infer.columns.input_plan import InputPlan
from sparkml_infer.columns.outputs import Field
from sparkml_infer.model.behaviour import RowCost
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.scoring.heads import Head
from sparkml_infer.scoring.rounding import Rounding

REASON_FIELD = "reason"
#: The index of the GPU that a row went to, or ON_CPU.
DEVICE_FIELD, ON_CPU = "device", -1


def wire_name(head: int, field: str) -> str:
    return f"{field}{head}"


@dataclass(frozen=True)
class ScoringPlan:
    bundle: ModelBundle
    device: Device
    options: RuntimeOptions
    #: In the order of the model's inputs.
    inputs: tuple[InputPlan, ...]
    #: They make the values of some of those inputs.
    encoders: tuple[Encoder, ...]
    heads: tuple[Head, ...]
    #: None: as many rows as fit the byte budget.
    batch_size: int | None
    #: A batch with fewer rows is padded to this many.
    fewest_rows: int
    cost: RowCost
    raises_on_invalid: bool
    #: Whether the results have REASON_FIELD: why a row got none, else null.
    gives_reasons: bool
    gives_device: bool
    #: Batches between speed lines, or 0 for none.
    log_every: int
    rounding: Rounding

    @property
    def has_tokens(self) -> bool:
        return any(plan.holds_tokens for plan in self.inputs)

    @property
    def paths(self) -> list[Path]:
        """The files that a worker needs."""
        names = [name for encoder in self.encoders for name in encoder.files]
        return [*self.bundle.paths, *(self.bundle.folder / name for name in names)]

    @property
    def columns(self) -> list[str]:
        """The columns that the scorer reads, each once."""
        return list(dict.fromkeys(column.name for plan in self.inputs for column in plan.columns))

    @property
    def fields(self) -> dict[str, Field]:
        """What the scorer gives, apart from REASON_FIELD and DEVICE_FIELD."""
        return {
            wire_name(index, name): field
            for index, head in enumerate(self.heads)
            for name, field in head.fields.items()
        }
