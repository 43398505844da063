"""What a stage asks for, before it has met a DataFrame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sparkml_infer.columns.input_plan import Value
from sparkml_infer.model.behaviour import OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.variables import RowShape
from sparkml_infer.scoring.heads import Head

OneOrEach: TypeAlias = Value | Mapping[str, Value] | None


@dataclass(frozen=True)
class HeadRequest:
    #: The outputs or inner tensors that the head reads.
    tensors: Sequence[str]
    #: Makes the head, once their layouts are known.
    make: Callable[[Mapping[str, OutputLayout]], Head]


@dataclass(frozen=True)
class ScoringRequest:
    bundle: ModelBundle
    device: Device
    options: RuntimeOptions
    locale: str | None
    #: The columns of a model with one input.
    input_columns: Sequence[str] | None
    inputs: Mapping[str, Sequence[str]]
    #: The columns that the model was trained on, in order, if it says.
    signature: Sequence[str] | None
    heads: Sequence[HeadRequest]
    output_shapes: Mapping[str, RowShape]
    batch_size: int | None
    pad_value: OneOrEach
    fill_nulls: OneOrEach
    zero_as_missing: bool
    handle_invalid: str
    error_column: str | None
    transport: str
