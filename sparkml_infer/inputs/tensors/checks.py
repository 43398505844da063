"""Checking that columns fit an input, which a function's worker does as well as the driver."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pyspark.sql.types import NullType, StructField

from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.inputs.base import InputPlan
from sparkml_infer.inputs.columns import ColumnForm, column_form, last_name
from sparkml_infer.inputs.tensors.shapes import can_fit, fit_shapes, misfit_text
from sparkml_infer.model.variables import RowShape, Variable


def check_fit(plan: InputPlan, fields: Sequence[StructField]) -> None:
    """Check columns that were not known when the plan was made."""
    checked_shape(plan, joined_form(fields, plan.variable))


def joined_form(fields: Sequence[StructField], variable: Variable) -> ColumnForm:
    forms = [column_form(field, variable) for field in fields]
    sizes = [form.size for form in forms if form.size is not None]
    joined = ColumnForm(1, sum(sizes) if len(sizes) == len(forms) else None)
    if len(forms) == 1:
        return forms[0]
    return joined


def checked_shape(plan: InputPlan, form: ColumnForm) -> RowShape:
    if not can_fit(plan.row_shape, form.depth):
        raise SchemaError(
            f"{plan.source_text} has {form.depth} level(s) of arrays, but a row of the input "
            f"{plan.variable} has {len(plan.row_shape)} axes. Nest one array for each axis after "
            "the first, or give one flat array if at most one of those is dynamic."
        )
    if form.size is None:
        return plan.row_shape
    column_shapes = np.full((1, form.depth), form.size)
    shapes, unfit = fit_shapes(column_shapes, plan)
    if unfit[0]:
        raise SchemaError(
            f"{misfit_text(column_shapes[0], plan)} Check the columns against the model."
        )
    sizes = zip(plan.row_shape, shapes[0].tolist(), strict=True)
    return tuple(size if declared is None else declared for declared, size in sizes)


def check_order(fields: Sequence[StructField], signature: Sequence[str], whose: str) -> None:
    names = [name.lower() for name in assembled_from(fields) or [field.name for field in fields]]
    expected = [name.lower() for name in signature]
    if set(names) & set(expected):
        column_names = names
    else:
        column_names = list(map(last_name, names))
    shared = set(column_names) & set(expected)
    if len(column_names) == len(expected) and any(
        column_names.index(name) != expected.index(name) for name in shared
    ):
        raise SchemaError(
            f"{whose} has the columns {format_names(signature)} in that order, but it was given "
            f"{format_names(column_names)}. Use the model's order."
        )


def check_assembled_order(metadata: dict[str, Any], names: Sequence[str]) -> None:
    """Refuse a Vector whose metadata shows the model's columns in another order."""
    fields = [StructField("", NullType(), metadata=metadata)]
    if assembled_from(fields):
        check_order(fields, names, "The model")


def assembled_from(fields: Sequence[StructField]) -> list[str]:
    """Return the names that a VectorAssembler recorded for a lone Vector column."""
    groups = (fields[0].metadata or {}).get("ml_attr", {}).get("attrs", {})
    slots = sorted(
        (attribute["idx"], attribute.get("name", ""))
        for group in groups.values()
        for attribute in group
    )
    if len(fields) != 1:
        return []
    return [name for _, name in slots]
