"""The shapes and types of a Python model's outputs, from what is stated or from a trial."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from sparkml_infer.engines.python.failures import error_text
from sparkml_infer.engines.python.results import as_arrow
from sparkml_infer.errors import ParamError, first_line
from sparkml_infer.model.native import PREDICTION
from sparkml_infer.model.probe_result import ArrowLayout, OutputLayout
from sparkml_infer.model.python_model import RESULT, SCORES
from sparkml_infer.model.variables import (
    DOUBLE,
    STRING,
    RowShape,
    Variable,
    row_shape,
    tensor_dtype,
)
from sparkml_infer.model_kinds.python.trials import Trial
from sparkml_infer.pyspark_internals import from_arrow_type, to_arrow_type

#: MLflow's names that Arrow lacks or reads otherwise.
_LOGGED_TYPES = {
    "boolean": pa.bool_(),
    "datetime": pa.timestamp("us", "UTC"),
    "integer": pa.int32(),
    "long": pa.int64(),
    "str": pa.string(),
}


def tensor_layout(variable: Variable, trial: Trial, stated: RowShape | None) -> OutputLayout:
    name = variable.name
    dtype = tensor_dtype(variable)
    shape = row_shape(variable)
    if (sample := trial.results.get(name)) is not None:
        shape = sample.shape[1:]
        if name in (PREDICTION, SCORES) and sample.dtype == STRING:
            dtype = STRING
        elif name == SCORES and sample.dtype.kind != "f":
            dtype = np.dtype(bool if sample.dtype == bool else np.int64)
    if stated is not None:
        shape = stated
    usual = tuple(size or 1 for size in shape or ())
    is_stated = stated is not None and None not in stated
    return OutputLayout(name, dtype, shape, follows={}, usual_shape=usual, stated=is_stated)


def result_layout(
    trial: Trial, stated: pa.DataType | None, logged: Sequence[Mapping[str, Any]]
) -> ArrowLayout:
    """Take the user's type, or else the signature's if it fits, or else the one that was seen."""
    sample = trial.results.get(RESULT)
    zone = trial.layout.time_zone
    kind = stated if stated is not None else _logged_type(logged)
    if sample is not None and kind is not None:
        try:
            as_arrow(sample, kind, zone)
        except Exception as error:  # pandas and pyarrow raise errors of many kinds.
            if stated is not None:
                wanted = from_arrow_type(stated).simpleString()
                raise ParamError(
                    f"resultType is {wanted}, which does not fit the model's result on made-up "
                    f"rows ({first_line(error)})."
                ) from None
            kind = None
    if sample is not None and kind is None:
        with contextlib.suppress(pa.ArrowException, TypeError, ValueError):
            kind = _as_in_spark(as_arrow(sample, None, zone).type)
    failure = f" It raised {error_text(trial.errors[0])}." if trial.errors else ""
    return ArrowLayout(RESULT, DOUBLE, (), arrow_type=kind, failure=failure)


def _as_in_spark(kind: pa.DataType) -> pa.DataType:
    """Return the widest type of a kind, since real rows may need more than the made-up ones did."""
    if pa.types.is_null(kind):
        raise TypeError("Nulls show no type.")
    if pa.types.is_integer(kind):
        return pa.int64()
    if pa.types.is_floating(kind):
        return pa.float64()
    if pa.types.is_list(kind):
        return pa.list_(_as_in_spark(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _as_in_spark(field.type)) for field in kind])
    return to_arrow_type(from_arrow_type(kind))


def _logged_type(outputs: Sequence[Mapping[str, Any]]) -> pa.DataType | None:
    try:
        types = [(output.get("name"), _type_of(output)) for output in outputs]
    except (KeyError, TypeError, ValueError):
        return None
    if len(types) == 1 and types[0][0] is None:
        return types[0][1]
    if types and all(isinstance(name, str) for name, _ in types):
        return pa.struct(types)
    return None


def _type_of(output: Mapping[str, Any]) -> pa.DataType:
    name = output["type"]
    if name == "array":
        return pa.list_(_type_of(output["items"]))
    if name == "object" and "properties" in output:
        return pa.struct([(key, _type_of(field)) for key, field in output["properties"].items()])
    if name == "map":
        return pa.map_(pa.string(), _type_of(output["values"]))
    if name == "tensor":
        kind = _type_of({"type": output["tensor-spec"]["dtype"]})
        for size in output["tensor-spec"]["shape"][1:]:
            kind = kind if size == 1 else pa.list_(kind)
        return kind
    return _LOGGED_TYPES.get(name) or to_arrow_type(from_arrow_type(pa.type_for_alias(name)))
