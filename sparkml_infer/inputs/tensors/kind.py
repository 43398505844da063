"""Binding columns that hold an input's own values, and refusing what the schema shows is wrong."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pyspark.sql.types import NullType, StructField

from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.inputs.base import ColumnPlan, InputPlan, Value
from sparkml_infer.inputs.binding import (
    BindContext,
    Binding,
    BoundInput,
    Claim,
    Fills,
    InputRequest,
    able_to_hold,
    candidates,
    named_columns,
    rival_columns,
)
from sparkml_infer.inputs.columns import ColumnForm, Columns, column_form, last_name
from sparkml_infer.inputs.tensors.encoder import TensorEncoder
from sparkml_infer.inputs.tensors.shapes import can_fit, fit_shapes, misfit_text
from sparkml_infer.inputs.text import roles
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    RowShape,
    Variable,
    find_variable,
    names_text,
    row_shape,
    tensor_dtype,
)


def claim(
    request: InputRequest, needed: Sequence[Variable], columns: Columns | None
) -> list[Claim]:
    if columns is None:
        names = named_columns(request, needed)
    else:
        matched = _match_columns(request, needed, columns)
        names = {variable: [field.name for field in fields] for variable, fields in matched.items()}
    return [Claim(names.get(variable, []), variable, filled_as=variable) for variable in needed]


def bind(context: BindContext, claims: Sequence[Claim]) -> Binding:
    names = {each.lead: each.names for each in claims}
    if context.columns is None:
        bound = [_as_declared(variable, own) for variable, own in names.items()]
    else:
        bound = _bind_columns(context.request, names, context.fills, context.columns)
    return Binding(bound, [TensorEncoder([variable.name for variable in names])] if names else [])


def _as_declared(variable: Variable, names: Sequence[str]) -> BoundInput:
    declared = row_shape(variable)
    shape: RowShape = (None,) if declared is None else declared
    return BoundInput(InputPlan(variable, tuple(map(ColumnPlan, names)), shape), shape)


def _bind_columns(
    request: InputRequest, names: Mapping[Variable, Sequence[str]], fills: Fills, columns: Columns
) -> list[BoundInput]:
    fields = {variable: [columns.get(name) for name in names[variable]] for variable in names}
    forms = {variable: _joined_form(fields[variable], variable) for variable in fields}
    shapes = {variable: _row_shape(variable, forms[variable]) for variable in fields}
    pads = _choose_pads(request, shapes, forms)
    floating = [variable for variable in fields if tensor_dtype(variable).kind == "f"]
    if request.zero_as_missing and not floating:
        raise SchemaError(
            "zeroAsMissing turns zeros into NaN, which none of the inputs "
            f"{', '.join(map(str, fields)) or 'for text or images'} can hold. Unset it."
        )
    bound = []
    for variable in fields:
        plan = InputPlan(
            variable,
            tuple(ColumnPlan(f.name, fills.get((variable.name, f.name))) for f in fields[variable]),
            shapes[variable],
            pads.get(variable),
            request.zero_as_missing and variable in floating,
        )
        bound.append(BoundInput(plan, _checked_shape(plan, forms[variable])))
    return bound


def check_fit(plan: InputPlan, fields: Sequence[StructField]) -> None:
    """For columns that were not known when the plan was made."""
    _checked_shape(plan, _joined_form(fields, plan.variable))


def _joined_form(fields: Sequence[StructField], variable: Variable) -> ColumnForm:
    forms = [column_form(field, variable) for field in fields]
    sizes = [form.size for form in forms if form.size is not None]
    joined = ColumnForm(1, sum(sizes) if len(sizes) == len(forms) else None)
    return forms[0] if len(forms) == 1 else joined


def _row_shape(variable: Variable, form: ColumnForm) -> RowShape:
    declared = row_shape(variable)
    return (None,) * form.depth if declared is None else declared


def _checked_shape(plan: InputPlan, form: ColumnForm) -> RowShape:
    if not can_fit(plan.row_shape, form.depth):
        raise SchemaError(
            f"{plan.source_text} has {form.depth} level(s) of arrays, but a row of the input "
            f"{plan.variable} has {len(plan.row_shape)} axes. Nest one array for each axis after "
            "the first, or give one flat array if at most one of those is dynamic."
        )
    if form.size is None:
        return plan.row_shape
    found = np.full((1, form.depth), form.size)
    shapes, unfit = fit_shapes(found, plan)
    if unfit[0]:
        raise SchemaError(f"{misfit_text(found[0], plan)} Check the columns against the model.")
    sizes = zip(plan.row_shape, shapes[0].tolist(), strict=True)
    return tuple(size if declared is None else declared for declared, size in sizes)


def _match_columns(
    request: InputRequest, needed: Sequence[Variable], columns: Columns
) -> dict[Variable, list[StructField]]:
    """The columns of the inputs that the chosen outputs need, in the model's order."""
    named = named_columns(request, needed)
    matched = {
        variable: [
            columns.get(name) for name in named.get(variable) or [_alike(variable, needed, columns)]
        ]
        for variable in needed
    }
    if request.signature and len(request.bundle.inputs) == 1:
        check_order(matched[needed[0]], request.signature, "The model's MLflow signature")
    return matched


def _alike(variable: Variable, needed: Sequence[Variable], columns: Columns) -> str:
    found = candidates(variable, columns)
    if len(found) == 1:
        names = (field.name for field in columns.fields)
        found += rival_columns(found[0], names, {other.name for other in needed})
    if len(found) == 1:
        return found[0]
    if found:
        raise SchemaError(
            f"The input {variable} fits the columns {listing(found)}. "
            f"Rename all but one, or choose with inputs={{{variable.name!r}: column}}."
        )
    raise SchemaError(
        f"No column is named like the input {variable}. The DataFrame has {columns}. "
        f"Set inputCol, inputCols or inputs={{{variable.name!r}: column}}."
    )


def check_order(fields: Sequence[StructField], signature: Sequence[str], whose: str) -> None:
    names = [name.lower() for name in _assembled_from(fields) or [field.name for field in fields]]
    expected = [name.lower() for name in signature]
    given = names if set(names) & set(expected) else list(map(last_name, names))
    shared = set(given) & set(expected)
    if len(given) == len(expected) and any(given.index(n) != expected.index(n) for n in shared):
        raise SchemaError(
            f"{whose} has the columns {listing(signature)} in that order, but it was given "
            f"{listing(given)}. Use the model's order."
        )


def check_assembled_order(metadata: dict[str, Any], names: Sequence[str]) -> None:
    """Refuse a Vector whose metadata shows the model's columns in another order."""
    fields = [StructField("", NullType(), metadata=metadata)]
    if _assembled_from(fields):
        check_order(fields, names, "The model")


def _assembled_from(fields: Sequence[StructField]) -> list[str]:
    """The names that a VectorAssembler recorded for a lone Vector column."""
    groups = (fields[0].metadata or {}).get("ml_attr", {}).get("attrs", {})
    slots = sorted((a["idx"], a.get("name", "")) for group in groups.values() for a in group)
    return [name for _, name in slots] if len(fields) == 1 else []


def _choose_pads(
    request: InputRequest,
    shapes: Mapping[Variable, RowShape],
    forms: Mapping[Variable, ColumnForm],
) -> dict[Variable, Value]:
    pad_value, inputs = request.pad_value, request.bundle.inputs
    if pad_value is None:
        return {}
    if not isinstance(pad_value, Mapping):
        # A value meant for the tokens must not complete a short row of features beside them.
        dynamic = [variable for variable, shape in shapes.items() if None in shape]
        meant = dynamic or [variable for variable in shapes if forms[variable].size is None]
        able = able_to_hold("padValue", pad_value, meant) if meant else []
        # Nor must a padding id of 1 switch the mask on.
        return {v: 0 if roles.role_of(v) in (roles.MASK, roles.TYPES) else pad_value for v in able}
    pads: dict[Variable, Value] = {}
    for key, value in pad_value.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            raise SchemaError(
                f"padValue names {key!r}, but the model's inputs are {names_text(inputs)}."
            )
        able_to_hold(f"padValue[{key!r}]", value, [variable])
        pads |= {fed: value for fed in shapes if fed.name == variable.name}
    return pads
