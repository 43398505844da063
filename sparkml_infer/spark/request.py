"""What a stage asks for, before it has met a DataFrame."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from sparkml_infer.columns.input_plan import InputPlan, Value
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.devices import Device
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.variables import RowShape
from sparkml_infer.scoring.heads import Head

OneOrEach: TypeAlias = Value | Mapping[str, Value] | None


@dataclass(frozen=True)
class Findings:
    """What binding and probing a request showed."""

    inputs: Sequence[InputPlan]
    layouts: Mapping[str, OutputLayout]


@dataclass(frozen=True)
class HeadRequest:
    #: The outputs or inner tensors that the head reads.
    tensors: Sequence[str]
    #: Makes the head, once the model has been probed.
    make: Callable[[Behaviour], Head]
    #: For a first head that extends the graph: gives the request that replaces this one.
    rewrite: Callable[[ScoringRequest, Findings], ScoringRequest] | None = None
    #: Whether `make` looks at the outputs' values for made-up rows.
    needs_samples: bool = False


@dataclass(frozen=True)
class ScoringRequest:
    #: The stage's uid.
    stage: str
    bundle: ModelBundle
    device: Device
    options: RuntimeOptions
    locale: str | None
    #: The columns of a model with one input.
    input_columns: Sequence[str] | None
    inputs: Mapping[str, Sequence[str]]
    #: The columns that the model was trained on, in order, if it says.
    signature: Sequence[str] | None
    #: Those beside the model, with the user's tokenizer in place of its own.
    configs: Configs
    max_length: int | None
    image_config: Mapping[str, Any] | None
    limits: Limits
    heads: Sequence[HeadRequest]
    output_shapes: Mapping[str, RowShape]
    batch_size: int | None
    pad_value: OneOrEach
    fill_nulls: OneOrEach
    zero_as_missing: bool
    handle_invalid: str
    error_column: str | None
    transport: str
    staging_dir: str | None
    log_every: int
    #: A column for each row's DEVICE_FIELD, which only the command line asks for.
    device_column: str | None = None
