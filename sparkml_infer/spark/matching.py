"""Choosing the columns for each model input."""

import re
from collections.abc import Sequence

from pyspark.sql.types import StructField

from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.model.variables import ARGUMENT_PREFIX, Variable, find_variable, names_text
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest


def match_columns(
    request: ScoringRequest, needed: Sequence[Variable], columns: Columns
) -> dict[Variable, list[StructField]]:
    """The columns of the inputs that the chosen outputs need, in the model's order."""
    named = named_columns(request, needed)
    matched = {
        variable: [columns.get(name) for name in named.get(variable) or [_alike(variable, columns)]]
        for variable in needed
    }
    if request.signature and len(request.bundle.inputs) == 1:
        _check_order(matched[needed[0]], request.signature)
    return matched


def named_columns(
    request: ScoringRequest, needed: Sequence[Variable]
) -> dict[Variable, Sequence[str]]:
    """The columns that Params give. Names and positions are those of the whole model."""
    if request.input_columns is not None:
        if len(needed) > 1:
            raise SchemaError(
                f"inputCol and inputCols feed a model with one input, but this one has "
                f"{names_text(needed)}. Unset them to match columns by name, or use "
                "inputs={model input: column}."
            )
        return dict.fromkeys(needed, request.input_columns)
    inputs = request.bundle.inputs
    named: dict[Variable, Sequence[str]] = {}
    for key, names in request.inputs.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            reversed_ = any(find_variable(name, inputs, ARGUMENT_PREFIX) for name in names)
            raise SchemaError(
                f"The model has no input {key!r}. Its inputs are {names_text(inputs)}. inputs is "
                "{model input: column}" + (", so this entry looks reversed." if reversed_ else ".")
            )
        if variable in named:
            raise SchemaError(f"inputs names the input {variable.name!r} twice. Remove one.")
        named[variable] = names
    return named


def _alike(variable: Variable, columns: Columns) -> str:
    found = candidates(variable, columns)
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


def candidates(variable: Variable, columns: Columns) -> list[str]:
    """The names that are closest to the input's: equal, equal but for case, or once sanitised."""
    names = [field.name for field in columns.fields]
    for spelling in (str, str.lower, _sanitised):
        if found := [name for name in names if spelling(name) == spelling(variable.name)]:
            return found
    return []


def _sanitised(name: str) -> str:
    """Exporters put underscores for punctuation, and one before a leading digit."""
    return re.sub(r"^(?=\d)|\W", "_", name.lower())


def _check_order(fields: Sequence[StructField], signature: Sequence[str]) -> None:
    given = [name.lower() for name in _assembled_from(fields) or [field.name for field in fields]]
    expected = [name.lower() for name in signature]
    shared = set(given) & set(expected)
    if len(given) == len(expected) and any(given.index(n) != expected.index(n) for n in shared):
        raise SchemaError(
            f"The model's MLflow signature has the columns {listing(signature)} in that order, but "
            f"it was given {listing(given)}. Use the signature's order."
        )


def _assembled_from(fields: Sequence[StructField]) -> list[str]:
    """The names that a VectorAssembler recorded for a lone Vector column."""
    groups = (fields[0].metadata or {}).get("ml_attr", {}).get("attrs", {})
    slots = sorted((a["idx"], a.get("name", "")) for group in groups.values() for a in group)
    return [name for _, name in slots] if len(fields) == 1 else []
