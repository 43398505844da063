"""Everything that a worker needs to know. It travels inside the task, so it holds no weights."""

from dataclasses import dataclass

from sparkml_infer.columns.input_plan import InputPlan
from sparkml_infer.model.behaviour import OutputLayout, RowCost
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.options import RuntimeOptions

REASON_FIELD = "reason"


@dataclass(frozen=True)
class OutputPlan:
    layout: OutputLayout
    #: One flat array a row, whatever the shape.
    flat: bool = False
    #: The number of values that every row must have, where the schema promises one.
    size: int | None = None

    @property
    def depth(self) -> int:
        return 1 if self.flat or self.layout.row_shape is None else len(self.layout.row_shape)


@dataclass(frozen=True)
class ScoringPlan:
    bundle: ModelBundle
    device: Device
    options: RuntimeOptions
    #: In the order of the model's inputs.
    inputs: tuple[InputPlan, ...]
    outputs: tuple[OutputPlan, ...]
    #: None: as many rows as fit the byte budget.
    batch_size: int | None
    #: A batch with fewer rows is padded to this many.
    fewest_rows: int
    cost: RowCost
    raises_on_invalid: bool
    #: Whether the results end with REASON_FIELD: why a row got none, else null.
    gives_reasons: bool

    @property
    def columns(self) -> list[str]:
        """The columns that the scorer reads, each once."""
        return list(dict.fromkeys(column.name for plan in self.inputs for column in plan.columns))

    @property
    def result_fields(self) -> list[str]:
        outputs = [f"output{index}" for index in range(len(self.outputs))]
        return [*outputs, REASON_FIELD] if self.gives_reasons else outputs
