"""Binding columns to the model's inputs, and refusing what the schema already shows to be wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql.types import StructField

from sparkml_infer.columns.fitting import can_fit, fit_shapes, misfit_text
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan, Value
from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.model.dtypes import holds
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    RowShape,
    Variable,
    find_variable,
    names_text,
    row_shape,
    tensor_dtype,
)
from sparkml_infer.spark.column_types import ColumnForm, column_form
from sparkml_infer.spark.matching import match_columns
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest


@dataclass(frozen=True)
class BoundInput:
    plan: InputPlan
    #: The plan's row shape, with the dynamic axes that the schema pins down filled in.
    known_shape: RowShape


def bind_inputs(
    request: ScoringRequest, needed: Sequence[Variable], columns: Columns
) -> list[BoundInput]:
    """`needed` are the inputs that the chosen outputs depend on. Params may name others too."""
    fields = match_columns(request, needed, columns)
    forms = {variable: _joined_form(fields[variable], variable) for variable in fields}
    shapes = {variable: _row_shape(variable, forms[variable]) for variable in fields}
    fills = _fills(request, fields, columns)
    pads = _pads(request, shapes, forms)
    floating = [variable for variable in fields if tensor_dtype(variable).kind == "f"]
    if request.zero_as_missing and not floating:
        raise SchemaError(
            f"zeroAsMissing turns zeros into NaN, which none of the inputs "
            f"{', '.join(map(str, fields))} can hold. Unset it."
        )
    bound = []
    for variable in fields:
        plan = InputPlan(
            variable,
            tuple(ColumnPlan(f.name, fills.get((variable, f.name))) for f in fields[variable]),
            shapes[variable],
            pads.get(variable),
            request.zero_as_missing and variable in floating,
        )
        bound.append(BoundInput(plan, _checked_shape(plan, forms[variable])))
    return bound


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


def _fills(
    request: ScoringRequest, fields: Mapping[Variable, Sequence[StructField]], columns: Columns
) -> dict[tuple[Variable, str], Value]:
    """The fill for each input and column. A column's own entry wins over its input's."""
    pairs = [(variable, field.name) for variable in fields for field in fields[variable]]
    fill_nulls, inputs = request.fill_nulls, request.bundle.inputs
    if fill_nulls is None:
        return {}
    if not isinstance(fill_nulls, Mapping):
        able = _able_to_hold("fillNulls", fill_nulls, list(fields))
        return {pair: fill_nulls for pair in pairs if pair[0] in able}
    by_input: dict[tuple[Variable, str], Value] = {}
    by_column: dict[tuple[Variable, str], Value] = {}
    for key, value in fill_nulls.items():
        of_column = [pair for pair in pairs if columns.same(pair[1], key)]
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        chosen = of_column or [pair for pair in pairs if pair[0] == variable]
        if not chosen and variable is None:
            raise SchemaError(
                f"fillNulls names {key!r}, which is neither an input ({names_text(inputs)}) "
                f"nor a column that feeds one ({listing(name for _, name in pairs)})."
            )
        for pair in chosen:
            _able_to_hold(f"fillNulls[{key!r}]", value, [pair[0]])
            (by_column if of_column else by_input)[pair] = value
    return by_input | by_column


def _pads(
    request: ScoringRequest,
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
        return (
            dict.fromkeys(_able_to_hold("padValue", pad_value, meant), pad_value) if meant else {}
        )
    pads = {}
    for key, value in pad_value.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            raise SchemaError(
                f"padValue names {key!r}, but the model's inputs are {names_text(inputs)}."
            )
        _able_to_hold(f"padValue[{key!r}]", value, [variable])
        pads[variable] = value
    return pads


def _able_to_hold(param: str, value: Value, variables: Sequence[Variable]) -> list[Variable]:
    able = [variable for variable in variables if holds(tensor_dtype(variable), value)]
    if not able:
        raise SchemaError(
            f"{param} is {value!r}, which does not fit the input {', '.join(map(str, variables))}. "
            "Give a value of the input's type."
        )
    return able
