"""A model that is called as a function, on a worker: choosing the plan that fits the arguments."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark.sql import Row
from pyspark.sql import types as T

from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.arguments import Argument, signatures_text
from sparkml_infer.inputs.columns import Columns, innermost
from sparkml_infer.inputs.features.kind import float32_features
from sparkml_infer.inputs.tensors.kind import check_fit
from sparkml_infer.model.variables import row_shape
from sparkml_infer.pyspark_internals import from_arrow_type, to_arrow_type
from sparkml_infer.scoring.plan import REASON_FIELD
from sparkml_infer.spark.job import TaskScorer, TaskSetup
from sparkml_infer.spark.transports import arguments

_MOST_TYPES_KEPT = 1024
#: How Spark stores a Vector.
VECTOR_TYPE = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


@dataclass(frozen=True)
class Overload:
    arguments: tuple[Argument, ...]
    setup: TaskSetup

    def takes(self, types: Sequence[T.DataType]) -> bool:
        given = {a.name: kind for a, kind in zip(self.arguments, types, strict=True)}
        # The result of an input without a declared rank has the rank of the column.
        ranked = (each for each in self.setup.plan.inputs if row_shape(each.variable) is None)
        strict = {each.columns[0].name for each in ranked if len(each.columns) == 1}
        return all(
            a.takes(given[a.name])
            and (a.name not in strict or innermost(given[a.name])[1] == a.depth)
            for a in self.arguments
        )

    def setup_for(self, types: Sequence[T.DataType]) -> TaskSetup:
        """With the checks and the choices for which the driver would have used the schema."""
        plan, by_name = self.setup.plan, {a.name: a for a in self.arguments}
        schema = T.StructType(list(map(T.StructField, by_name, types)))
        columns = Columns(schema, case_sensitive=True)
        for each in plan.inputs:
            if any(by_name[column.name].depth for column in each.columns):
                check_fit(each, [columns.get(column.name) for column in each.columns])
        if not isinstance(plan.engine, NativeSpec):
            return self.setup
        narrow = float32_features(plan.encoders, plan.inputs, columns)
        engine = replace(plan.engine, float32_features=narrow)
        return replace(self.setup, plan=replace(plan, engine=engine))


class FunctionScorer:
    def __init__(self, overloads: Sequence[Overload], result: pa.DataType, folder: Path) -> None:
        self._overloads, self._result, self._folder = overloads, result, folder
        self._scorers: dict[Hashable, TaskScorer] = {}
        # Row by row, the types change with every null.
        self._choose = functools.lru_cache(_MOST_TYPES_KEPT)(self._choose_anew)

    def score(self, arrays: Sequence[pa.Array]) -> Iterator[pa.Array]:
        """The function's values for these arguments, in pieces."""
        overload, scorer = self._choose(*(array.type for array in arrays))
        pairs = zip(overload.arguments, arrays, strict=True)
        given = {argument.name: _typed(array, argument) for argument, array in pairs}
        for packed in scorer.score([given[name] for name in scorer.columns]):
            fields = dict(zip((f.name for f in packed.type), packed.flatten(), strict=True))
            results = [array for _, array in scorer.plan.result_arrays(fields)]
            results += [fields[REASON_FIELD]] if scorer.plan.gives_reasons else []
            if not pa.types.is_struct(self._result):
                yield _as_type(results[0], self._result)
            else:
                typed = [_as_type(a, f.type) for a, f in zip(results, self._result, strict=True)]
                yield pa.StructArray.from_arrays(typed, fields=list(self._result))

    def _choose_anew(self, *kinds: pa.DataType) -> tuple[Overload, TaskScorer]:
        for at, overload in enumerate(self._overloads):
            if len(overload.arguments) != len(kinds):
                continue
            pairs = zip(kinds, overload.arguments, strict=True)
            types = [a.planned_type if _lost_type(k, a) else _spark_type(k) for k, a in pairs]
            if overload.takes(types):
                setup = overload.setup_for(types)
                key = at, getattr(setup.plan.engine, "float32_features", None)
                return overload, self._scorers.setdefault(key, TaskScorer(setup, self._folder))
        came = ", ".join(_spark_type(kind).simpleString() for kind in kinds)
        raise SchemaError(
            f"The function takes {signatures_text([each.arguments for each in self._overloads])}, "
            f"but was given ({came}). Cast the arguments, or name the stage's columns with "
            "inputCols or inputs, which sets their number and order."
        )


def run_function(
    overloads: Sequence[Overload],
    result: pa.DataType,
    score: Callable[..., Any],
    folder: Path,
    *received: Any,
) -> Any:
    return score(FunctionScorer(overloads, result, folder), *received)


def score_arrays(
    scorer: FunctionScorer, batches: Iterable[tuple[pa.Array, ...]]
) -> Iterator[pa.Array]:
    for batch in batches:
        yield from scorer.score(arguments(batch))


def row_scorer(scorer: FunctionScorer) -> Callable[[Sequence[Any]], Any]:
    """For a plain Python UDF, which is given one row at a time."""

    def score(values: Sequence[Any]) -> Any:
        (result,) = scorer.score(list(map(_array_of_one, values)))
        return _as_python(result[0].as_py(), result.type)

    return score


def _array_of_one(value: Any) -> pa.Array:
    if hasattr(value, "toArray"):
        return pa.array([value.__UDT__.serialize(value)], VECTOR_TYPE)
    return pa.array([value.asDict(recursive=True) if isinstance(value, Row) else value])


def _as_python(value: Any, kind: pa.DataType) -> Any:
    """Arrow gives a map as a list of pairs, and Spark wants a dict."""
    if value is None or not pa.types.is_nested(kind):
        return value
    if pa.types.is_struct(kind):
        return tuple(_as_python(value[field.name], field.type) for field in kind)
    if pa.types.is_map(kind):
        return dict(value)
    is_flat = not pa.types.is_nested(kind.value_type)
    return value if is_flat else [_as_python(item, kind.value_type) for item in value]


def _spark_type(kind: pa.DataType) -> T.DataType:
    """A Vector counts as an array of doubles."""
    if pa.types.is_struct(kind) and [f.name for f in kind] == [f.name for f in VECTOR_TYPE]:
        return T.ArrayType(T.DoubleType())
    return from_arrow_type(kind)


def _lost_type(kind: pa.DataType, argument: Argument) -> bool:
    """Nulls and empty arrays that came through Python have none."""
    depth = 0
    while pa.types.is_list(kind):
        kind, depth = kind.value_type, depth + 1
    return pa.types.is_null(kind) and depth <= argument.depth


def _typed(array: pa.Array, argument: Argument) -> pa.Array:
    if _lost_type(array.type, argument):
        return pa.array(array.to_pylist(), to_arrow_type(argument.planned_type))
    return array


def _as_type(array: pa.Array, kind: pa.DataType) -> pa.Array:
    return array if array.type == kind else array.cast(kind)
