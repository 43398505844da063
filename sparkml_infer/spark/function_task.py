"""A model that is called as a function, on a worker: choosing the plan that fits the arguments."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import types as T

from sparkml_infer.batching.gathering import gathered
from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.inputs.arguments import Argument, order_by_name, signatures_text
from sparkml_infer.inputs.columns import Columns, innermost
from sparkml_infer.inputs.tensors.checks import check_assembled_order, check_fit
from sparkml_infer.model.variables import row_shape
from sparkml_infer.pyspark_internals import field_metadata, from_arrow_type, to_arrow_type
from sparkml_infer.scoring.plan import REASON_FIELD
from sparkml_infer.spark.job import TaskScorer, TaskSetup
from sparkml_infer.spark.transports import arguments

#: The only field of a struct that carries a lone argument, so that its metadata comes along.
WRAPPED = "sparkml_infer_argument"
#: How Spark stores a Vector.
_VECTOR_FIELDS = ["type", "size", "indices", "values"]


@dataclass(frozen=True)
class Overload:
    arguments: tuple[Argument, ...]
    setup: TaskSetup

    def takes(self, types: Sequence[T.DataType]) -> bool:
        type_by_name = {
            argument.name: kind for argument, kind in zip(self.arguments, types, strict=True)
        }
        # The result of an input without a declared rank has the rank of the column.
        ranked = (
            input_plan
            for input_plan in self.setup.plan.inputs
            if row_shape(input_plan.variable) is None
        )
        strict = {plan.columns[0].name for plan in ranked if len(plan.columns) == 1}
        return all(
            argument.takes(type_by_name[argument.name])
            and (
                argument.name not in strict
                or innermost(type_by_name[argument.name])[1] == argument.depth
            )
            for argument in self.arguments
        )

    def setup_for(self, types: Sequence[T.DataType]) -> TaskSetup:
        """Set up a task, with the checks that the driver would have made on the schema."""
        plan = self.setup.plan
        by_name = {argument.name: argument for argument in self.arguments}
        schema = T.StructType(list(map(T.StructField, by_name, types)))
        columns = Columns(schema, case_sensitive=True)
        for input_plan in plan.inputs:
            if any(by_name[column.name].depth for column in input_plan.columns):
                check_fit(input_plan, [columns.get(column.name) for column in input_plan.columns])
        return replace(self.setup, plan=plan.for_columns(schema))


@dataclass(frozen=True)
class FunctionSpec:
    """The part of a function that a worker knows before the arguments arrive."""

    overloads: Sequence[Overload]
    result: pa.DataType
    #: The model's columns in order, if it names them, which a Vector's metadata must agree with.
    column_order: Sequence[str]


class FunctionScorer:
    def __init__(self, spec: FunctionSpec, folder: Path) -> None:
        self._overloads = spec.overloads
        self._result = spec.result
        self._column_order = spec.column_order
        self._folder = folder
        self.gathered_rows = spec.overloads[0].setup.plan.gathered_rows
        self._choose = functools.cache(self._choose_anew)

    def score(
        self, arrays: Sequence[pa.Array], keywords: Mapping[str, pa.Array] | None = None
    ) -> Iterator[pa.Array]:
        """Yield the function's values for positional and named arguments, in pieces."""
        if keywords:
            values = list(keywords.values())
            arrays = [
                *arrays,
                *(values[position] for position in self._order(len(arrays), list(keywords))),
            ]
        elif len(arrays) == 1:
            arrays = self._unpacked(arrays[0])
        overload, scorer = self._choose(*(array.type for array in arrays))
        pairs = zip(overload.arguments, arrays, strict=True)
        by_name = {argument.name: _typed(array, argument) for argument, array in pairs}
        for packed in scorer.score([by_name[name] for name in scorer.columns]):
            fields = dict(zip((field.name for field in packed.type), packed.flatten(), strict=True))
            results = [array for _, array in scorer.plan.result_arrays(fields)]
            if scorer.plan.gives_reasons:
                results += [fields[REASON_FIELD]]
            if len(results) == 1:
                yield _as_type(results[0], self._result)
            else:
                typed = [
                    _as_type(array, field.type)
                    for array, field in zip(results, self._result, strict=True)
                ]
                yield pa.StructArray.from_arrays(typed, fields=list(self._result))

    def _unpacked(self, array: pa.Array) -> list[pa.Array]:
        """Return the arguments that a function's only argument stands for."""
        if not pa.types.is_struct(array.type) or self._is_one_value(array.type):
            return [array]
        fields = list(array.type)
        names = [field.name for field in fields]
        if names == [WRAPPED]:
            order = [0]
        else:
            order = self._order(0, names, ignores_others=True)
        if len(order) == 1:
            check_assembled_order(field_metadata(fields[order[0]]), self._column_order)
        values = array.flatten()
        if names == [WRAPPED]:
            return self._unpacked(values[0])
        return [values[position] for position in order]

    def _is_one_value(self, kind: pa.StructType) -> bool:
        """Return whether a struct is a Vector or a picture, and so no record of arguments."""
        if [field.name for field in kind] == _VECTOR_FIELDS:
            return True
        lone = [
            overload.arguments[0] for overload in self._overloads if len(overload.arguments) == 1
        ]
        return any(
            argument.type.takes_structs and argument.takes(from_arrow_type(kind))
            for argument in lone
        )

    def _order(self, positional: int, names: list[str], ignores_others: bool = False) -> list[int]:
        signatures = [overload.arguments for overload in self._overloads]
        if ignores_others:  # A struct of all columns may hold both the features and their Vector.
            signatures = sorted(signatures, key=lambda arguments: len(arguments) == 1)
        order = order_by_name(signatures, positional, names, ignores_others=ignores_others)
        if order is None:
            raise SchemaError(
                f"The function takes {signatures_text(signatures)}, but was given the names "
                f"{format_names(names)}. Give exactly one for each argument."
            )
        return order

    def _choose_anew(self, *kinds: pa.DataType) -> tuple[Overload, TaskScorer]:
        for overload in self._overloads:
            if len(overload.arguments) != len(kinds):
                continue
            pairs = zip(kinds, overload.arguments, strict=True)
            types = [
                argument.planned_type if _lost_type(kind, argument) else _spark_type(kind)
                for kind, argument in pairs
            ]
            if overload.takes(types):
                return overload, TaskScorer(overload.setup_for(types), self._folder)
        came = ", ".join(_spark_type(kind).simpleString() for kind in kinds)
        raise SchemaError(
            "The function takes "
            f"{signatures_text([overload.arguments for overload in self._overloads])}, but was "
            f"given ({came}). Cast the arguments, or name the stage's columns with inputCols or "
            "inputs, which sets their number and order."
        )


def run_function(
    spec: FunctionSpec, score: Callable[..., Any], folder: Path, *received: Any
) -> Any:
    return score(FunctionScorer(spec, folder), *received)


def score_arrays(
    scorer: FunctionScorer, batches: Iterable[tuple[pa.Array, ...]]
) -> Iterator[pa.Array]:
    for arrays in gathered(map(arguments, batches), scorer.gathered_rows):
        yield from scorer.score(arrays)


def batch_scorer(scorer: FunctionScorer) -> Callable[..., pa.Array]:
    """Return a function of one batch, for the kind of UDF that SQL can give named arguments."""

    def score(arrays: Sequence[pa.Array], keywords: Mapping[str, pa.Array]) -> pa.Array:
        first, *others = scorer.score(arrays, keywords)
        if others:
            return pa.concat_arrays([first, *others])
        return first

    return score


def _spark_type(kind: pa.DataType) -> T.DataType:
    """Return the Spark type of an Arrow type. A Vector counts as an array of doubles."""
    if pa.types.is_struct(kind) and [field.name for field in kind] == _VECTOR_FIELDS:
        return T.ArrayType(T.DoubleType())
    return from_arrow_type(kind)


def _lost_type(kind: pa.DataType, argument: Argument) -> bool:
    """Return whether only nulls came, as from a literal or another UDF, which have no type."""
    depth = 0
    while pa.types.is_list(kind):
        kind = kind.value_type
        depth += 1
    return pa.types.is_null(kind) and depth <= argument.depth


def _typed(array: pa.Array, argument: Argument) -> pa.Array:
    if _lost_type(array.type, argument):
        return pa.array(array.to_pylist(), to_arrow_type(argument.planned_type))
    return array


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    if array.type == kind:
        return array
    return array.cast(kind)
