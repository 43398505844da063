"""What a stage asks for, before it has met a DataFrame."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sparkml_infer.columns.input_plan import Value
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.options import RuntimeOptions

OneOrEach: TypeAlias = Value | Mapping[str, Value] | None


@dataclass(frozen=True)
class OutputRequest:
    #: The model's name for it, or OUTPUT_i.
    key: str
    column: str
    #: "nested", "flat" or "vector".
    format: str


@dataclass(frozen=True)
class ScoringRequest:
    bundle: ModelBundle
    device: Device
    options: RuntimeOptions
    #: The columns of a model with one input.
    input_columns: Sequence[str] | None
    inputs: Mapping[str, Sequence[str]]
    outputs: Sequence[OutputRequest]
    batch_size: int | None
    pad_value: OneOrEach
    fill_nulls: OneOrEach
    zero_as_missing: bool
    handle_invalid: str
    error_column: str | None
    transport: str
