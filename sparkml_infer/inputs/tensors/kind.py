"""Binding columns that hold an input's own values, and refusing what the schema shows is wrong."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyspark.sql.types import StructField

from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.graph.vocabulary import string_use
from sparkml_infer.inputs.base import ColumnPlan, ColumnUse, InputPlan
from sparkml_infer.inputs.binding import (
    BindContext,
    Binding,
    BoundInput,
    Claim,
    Fills,
    InputKind,
    InputRequest,
    OneOrEach,
    able_to_hold,
    named_columns,
)
from sparkml_infer.inputs.columns import ColumnForm, Columns, column_form
from sparkml_infer.inputs.matching import candidates, rival_columns
from sparkml_infer.inputs.tensors.checks import check_order, checked_shape, joined_form
from sparkml_infer.inputs.tensors.encoder import TEXT_CHARACTERS, TensorEncoder
from sparkml_infer.inputs.tensors.shapes import ROW_ELEMENTS
from sparkml_infer.model import roles
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    STRING,
    RowShape,
    Scalar,
    Variable,
    find_variable,
    names_text,
    row_shape,
    tensor_dtype,
)


@dataclass(frozen=True)
class TensorOptions:
    pad_value: OneOrEach
    zero_as_missing: bool

    @property
    def set_params(self) -> list[str]:
        flags = {"padValue": self.pad_value is not None, "zeroAsMissing": self.zero_as_missing}
        return [name for name, is_set in flags.items() if is_set]


class TensorKind(InputKind):
    """Numbers or strings, and arrays or Vectors of them, which are fed as they are."""

    limits = (ROW_ELEMENTS, TEXT_CHARACTERS)

    def claim(
        self, request: InputRequest, needed: Sequence[Variable], columns: Columns | None
    ) -> list[Claim]:
        if columns is None:
            names = named_columns(request, needed)
        else:
            matched = _match_columns(request, needed, columns)
            names = {
                variable: [field.name for field in fields] for variable, fields in matched.items()
            }
        return [Claim(names.get(variable, []), variable, filled_as=variable) for variable in needed]

    def bind(self, context: BindContext, claims: Sequence[Claim]) -> Binding:
        names = {claimed.lead: claimed.names for claimed in claims}
        if context.columns is None:
            bound = [
                _as_declared(variable, column_names) for variable, column_names in names.items()
            ]
        else:
            bound = _bind_columns(context.request, names, context.fills, context.columns)
        return Binding(
            bound, [TensorEncoder([variable.name for variable in names])] if names else []
        )

    def column_uses(
        self, context: BindContext, binding: Binding
    ) -> Iterator[tuple[str, ColumnUse]]:
        assert context.columns is not None
        for plan in (bound.plan for bound in binding.inputs):
            for column in plan.columns:
                if plan.dtype == STRING:
                    yield column.name, _string_use(context.graph, plan.variable)
                else:
                    width = _row_width(context.columns.get(column.name), plan)
                    yield column.name, ColumnUse("numbers", width)


def _string_use(graph: ModelBundle | None, variable: Variable) -> ColumnUse:
    use = None
    if graph:
        use = string_use(graph, variable.name)
    if use and use.is_text:
        return ColumnUse("text")
    return ColumnUse("categories", known=use.categories if use else None)


def _row_width(field: StructField, plan: InputPlan) -> int | None:
    """Return how many values each row of a column has, if that is fixed."""
    if size := column_form(field, plan.variable).size:
        return size
    if len(plan.columns) > 1 or plan.pad_value is not None:
        return None
    return math.prod(size or 0 for size in plan.row_shape) or None


def _as_declared(variable: Variable, names: Sequence[str]) -> BoundInput:
    declared = row_shape(variable)
    shape: RowShape = (None,) if declared is None else declared
    return BoundInput(InputPlan(variable, tuple(map(ColumnPlan, names)), shape), shape)


def _bind_columns(
    request: InputRequest, names: Mapping[Variable, Sequence[str]], fills: Fills, columns: Columns
) -> list[BoundInput]:
    fields = {variable: [columns.get(name) for name in names[variable]] for variable in names}
    forms = {variable: joined_form(fields[variable], variable) for variable in fields}
    shapes = {variable: _row_shape(variable, forms[variable]) for variable in fields}
    pads = _choose_pads(request, shapes, forms)
    zero_as_missing = request.options_of(TensorOptions).zero_as_missing
    floating = [variable for variable in fields if tensor_dtype(variable).kind == "f"]
    if zero_as_missing and not floating:
        raise SchemaError(
            "zeroAsMissing turns zeros into NaN, which none of the inputs "
            f"{', '.join(map(str, fields)) or 'for text or images'} can hold. Unset it."
        )
    bound = []
    for variable in fields:
        plan = InputPlan(
            variable,
            tuple(
                ColumnPlan(field.name, fills.get((variable.name, field.name)))
                for field in fields[variable]
            ),
            shapes[variable],
            pads.get(variable),
            zero_as_missing and variable in floating,
        )
        bound.append(BoundInput(plan, checked_shape(plan, forms[variable])))
    return bound


def _row_shape(variable: Variable, form: ColumnForm) -> RowShape:
    declared = row_shape(variable)
    if declared is None:
        return (None,) * form.depth
    return declared


def _match_columns(
    request: InputRequest, needed: Sequence[Variable], columns: Columns
) -> dict[Variable, list[StructField]]:
    """Return the columns of the inputs that the chosen outputs need, in the model's order."""
    chosen_columns = named_columns(request, needed)
    matched = {
        variable: [
            columns.get(name)
            for name in chosen_columns.get(variable) or [_alike(variable, needed, columns)]
        ]
        for variable in needed
    }
    if request.signature and len(request.model.inputs) == 1:
        check_order(matched[needed[0]], request.signature, "The model's MLflow signature")
    return matched


def _alike(variable: Variable, needed: Sequence[Variable], columns: Columns) -> str:
    matches = candidates(variable, columns)
    if len(matches) == 1:
        names = (field.name for field in columns.fields)
        matches += rival_columns(matches[0], names, {other.name for other in needed})
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise SchemaError(
            f"The input {variable} fits the columns {format_names(matches)}. "
            f"Rename all but one, or choose with inputs={{{variable.name!r}: column}}."
        )
    raise SchemaError(
        f"No column is named like the input {variable}. The DataFrame has {columns}. "
        f"Set inputCol, inputCols or inputs={{{variable.name!r}: column}}."
    )


def _choose_pads(
    request: InputRequest,
    shapes: Mapping[Variable, RowShape],
    forms: Mapping[Variable, ColumnForm],
) -> dict[Variable, Scalar]:
    pad_value = request.options_of(TensorOptions).pad_value
    inputs = request.model.inputs
    if pad_value is None:
        return {}
    if not isinstance(pad_value, Mapping):
        # A value meant for the tokens must not complete a short row of features beside them.
        dynamic = [variable for variable, shape in shapes.items() if None in shape]
        meant = dynamic or [variable for variable in shapes if forms[variable].size is None]
        able = []
        if meant:
            able = able_to_hold("padValue", pad_value, meant)
        # Nor must a padding id of 1 switch the mask on.
        return {
            variable: 0 if roles.role_of(variable) in (roles.MASK, roles.TYPES) else pad_value
            for variable in able
        }
    pads: dict[Variable, Scalar] = {}
    for key, value in pad_value.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            raise SchemaError(
                f"padValue names {key!r}, but the model's inputs are {names_text(inputs)}."
            )
        able_to_hold(f"padValue[{key!r}]", value, [variable])
        pads |= {other: value for other in shapes if other.name == variable.name}
    return pads
