"""Binding columns that hold an input's own values, and refusing what the schema shows is wrong."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pyspark.sql.types import StructField

from sparkml_infer.columns.fitting import can_fit, fit_shapes, misfit_text
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.errors import SchemaError
from sparkml_infer.model.variables import (
    RowShape,
    Variable,
    row_shape,
    tensor_dtype,
)
from sparkml_infer.spark.column_types import ColumnForm, column_form
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.spark.stand_ins import Fills, choose_pads


@dataclass(frozen=True)
class BoundInput:
    plan: InputPlan
    #: The plan's row shape, with the dynamic axes that the schema pins down filled in.
    known_shape: RowShape


def bind_tensors(
    request: ScoringRequest, names: Mapping[Variable, Sequence[str]], fills: Fills, columns: Columns
) -> list[BoundInput]:
    fields = {variable: [columns.get(name) for name in names[variable]] for variable in names}
    forms = {variable: _joined_form(fields[variable], variable) for variable in fields}
    shapes = {variable: _row_shape(variable, forms[variable]) for variable in fields}
    pads = choose_pads(request, shapes, forms)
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
