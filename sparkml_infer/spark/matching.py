"""Choosing the columns for each model input."""

from collections.abc import Sequence

from pyspark.sql.types import StructField

from sparkml_infer.errors import ModelError, SchemaError, listing
from sparkml_infer.model.variables import ARGUMENT_PREFIX, Variable, find_variable, names_text
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest


def match_columns(request: ScoringRequest, columns: Columns) -> dict[Variable, list[StructField]]:
    """The columns of every input, in the model's order."""
    inputs = request.bundle.inputs
    if not inputs:
        raise ModelError("The model has no inputs, so it cannot score rows.")
    named = _named_columns(request, columns)
    return {
        variable: [columns.get(name) for name in named.get(variable) or [_alike(variable, columns)]]
        for variable in inputs
    }


def _named_columns(request: ScoringRequest, columns: Columns) -> dict[Variable, Sequence[str]]:
    inputs = request.bundle.inputs
    if request.input_columns is not None:
        if len(inputs) > 1:
            raise SchemaError(
                f"inputCol and inputCols feed a model with one input, but this one has "
                f"{names_text(inputs)}. Use inputs={{model input: column}}."
            )
        return {inputs[0]: request.input_columns}
    named: dict[Variable, Sequence[str]] = {}
    for key, names in request.inputs.items():
        variable = find_variable(key, inputs, ARGUMENT_PREFIX)
        if variable is None:
            reversed_ = any(find_variable(name, inputs, ARGUMENT_PREFIX) for name in names)
            raise SchemaError(
                f"The model has no input {key!r}. Its inputs are {names_text(inputs)}, and the "
                f"columns are {columns}. inputs is {{model input: column}}"
                + (", so this entry looks reversed." if reversed_ else ".")
            )
        if variable in named:
            raise SchemaError(f"inputs names the input {variable.name!r} twice. Remove one.")
        named[variable] = names
    return named


def _alike(variable: Variable, columns: Columns) -> str:
    """The one column that has the input's name, exactly or else in another letter case."""
    names = [field.name for field in columns.fields]
    for spelling in (str, str.lower):
        candidates = [name for name in names if spelling(name) == spelling(variable.name)]
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            raise SchemaError(
                f"The input {variable} fits the columns {listing(candidates)}. "
                f"Rename all but one, or choose with inputs={{{variable.name!r}: column}}."
            )
    raise SchemaError(
        f"No column is named like the input {variable}. The DataFrame has {columns}. "
        f"Set inputCol, inputCols or inputs={{{variable.name!r}: column}}."
    )
