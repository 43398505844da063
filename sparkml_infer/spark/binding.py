"""Binding columns of numbers, text and images to the inputs that the chosen outputs need."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sparkml_infer.columns.encoders import Encoder
from sparkml_infer.columns.fitting import excess_text
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.errors import ModelError, SchemaError
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.variables import RowShape, Variable, row_shape
from sparkml_infer.spark.image_binding import bind_image
from sparkml_infer.spark.matching import match_columns, named_columns
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.raw_columns import RawColumns, find_images, find_text
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.spark.stand_ins import choose_fills
from sparkml_infer.spark.tensor_binding import BoundInput, bind_tensors
from sparkml_infer.spark.text_binding import BoundText, bind_text


@dataclass(frozen=True)
class Binding:
    #: In the order of the model's inputs.
    inputs: Sequence[BoundInput]
    text: BoundText | None
    encoders: tuple[Encoder, ...]


def bind(
    request: ScoringRequest, bundle: ModelBundle, columns: Columns | None, *, checks: bool
) -> Binding:
    """Without `checks`, as for a description, the model's declared shapes stand for numbers."""
    text, images, names = assign_columns(request, bundle, columns)
    # A fill for a text column is a string, though the input takes numbers.
    as_text = {replace(text.lead, dtype=STRING): text.names} if text else {}
    fills = choose_fills(request, {**names, **as_text}, columns) if columns and checks else {}
    if columns and checks:
        bound = bind_tensors(request, names, fills, columns)
    else:
        bound = [_as_declared(variable, own) for variable, own in names.items()]

    encoders: list[Encoder] = []
    for raw in images:
        encoder, plans = bind_image(request, raw)
        encoders.append(encoder)
        bound += [BoundInput(plan, plan.row_shape) for plan in plans]
    bound_text = None
    if text:
        sources = tuple(ColumnPlan(name, fills.get((text.lead.name, name))) for name in text.names)
        shapes = {each.plan.variable: each.known_shape for each in bound}
        bound_text = bind_text(request, bundle, text, sources, shapes)
        encoders.append(bound_text.encoder)
        bound += [BoundInput(plan, plan.row_shape) for plan in bound_text.plans]
    bound.sort(key=lambda each: bundle.inputs.index(each.plan.variable))
    if checks:
        bound = [_limited(each, request.limits) for each in bound]
    return Binding(bound, bound_text, tuple(encoders))


def assign_columns(
    request: ScoringRequest, bundle: ModelBundle, columns: Columns | None
) -> tuple[RawColumns | None, list[RawColumns], dict[Variable, Sequence[str]]]:
    """The columns that hold text, those that hold images, and those of each other input."""
    if not bundle.inputs:
        raise ModelError("The chosen outputs depend on no input, so they cannot score rows.")
    text = find_text(request, bundle.inputs, columns)
    for_images = replace(request, input_columns=None) if text else request
    images = find_images(for_images, bundle.inputs, columns)
    encoded = [variable for raw in [*images, text] if raw for variable in raw.variables]
    others = [variable for variable in bundle.inputs if variable not in encoded]
    if encoded:
        request = replace(request, input_columns=None, signature=None)
    names = _column_names(request, others, columns)
    return text, images, {variable: names.get(variable, []) for variable in others}


def _limited(bound: BoundInput, limits: Limits) -> BoundInput:
    """Refused here if the schema shows it, since probing would make such rows."""
    plan, least = replace(bound.plan, limits=limits), math.prod(n or 1 for n in bound.known_shape)
    if least > limits.row_elements:
        raise SchemaError(excess_text(least, plan))
    return replace(bound, plan=plan)


def _column_names(
    request: ScoringRequest, variables: Sequence[Variable], columns: Columns | None
) -> Mapping[Variable, Sequence[str]]:
    if columns is None:
        return named_columns(request, variables)
    matched = match_columns(request, variables, columns)
    return {variable: [field.name for field in fields] for variable, fields in matched.items()}


def _as_declared(variable: Variable, names: Sequence[str]) -> BoundInput:
    declared = row_shape(variable)
    shape: RowShape = (None,) if declared is None else declared
    return BoundInput(InputPlan(variable, tuple(map(ColumnPlan, names)), shape), shape)
