"""The values that stand in for nulls and for padding, checked against each input's type."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from sparkml_infer.columns.input_plan import Value
from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.model.dtypes import holds
from sparkml_infer.model.variables import (
    ARGUMENT_PREFIX,
    RowShape,
    Variable,
    find_variable,
    names_text,
    tensor_dtype,
)
from sparkml_infer.spark.column_types import ColumnForm
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.text import roles

#: {(model input, column): fill}
Fills: TypeAlias = dict[tuple[str, str], Value]


def choose_fills(
    request: ScoringRequest, names: Mapping[Variable, Sequence[str]], columns: Columns
) -> Fills:
    """A column's own entry wins over its input's."""
    pairs = [(variable, name) for variable in names for name in names[variable]]
    fill_nulls, inputs = request.fill_nulls, request.bundle.inputs
    if fill_nulls is None:
        return {}
    if not pairs:
        raise SchemaError("fillNulls cannot stand in for an image. Unset it.")
    if not isinstance(fill_nulls, Mapping):
        able = _able_to_hold("fillNulls", fill_nulls, list(names))
        return {(variable.name, name): fill_nulls for variable, name in pairs if variable in able}
    by_input: Fills = {}
    by_column: Fills = {}
    for key, value in fill_nulls.items():
        of_column = [pair for pair in pairs if columns.same(pair[1], key)]
        named = find_variable(key, inputs, ARGUMENT_PREFIX)
        chosen = of_column or [pair for pair in pairs if named and pair[0].name == named.name]
        if not chosen and named is None:
            raise SchemaError(
                f"fillNulls names {key!r}, which is neither an input ({names_text(inputs)}) "
                f"nor a column that feeds one ({listing(name for _, name in pairs)})."
            )
        for variable, name in chosen:
            _able_to_hold(f"fillNulls[{key!r}]", value, [variable])
            (by_column if of_column else by_input)[variable.name, name] = value
    return by_input | by_column


def choose_pads(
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
        able = _able_to_hold("padValue", pad_value, meant) if meant else []
        # Nor must a padding id of 1 switch the mask on.
        return {v: 0 if roles.role_of(v) in (roles.MASK, roles.TYPES) else pad_value for v in able}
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
