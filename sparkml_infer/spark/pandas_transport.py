"""The iterator pandas UDF transport, which every Spark has.

On its way into a pandas UDF a null number becomes NaN, and integers beside it become doubles. So
the JVM also sends where the nulls were, and the worker puts the Arrow array back together.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.types import StructType

from sparkml_infer.batching.arrays import Mask, bounds_of
from sparkml_infer.batching.gathering import gathered
from sparkml_infer.errors import SchemaError
from sparkml_infer.inputs.arrow import list_depth, list_lengths, null_mask
from sparkml_infer.inputs.columns import array_of, innermost
from sparkml_infer.pyspark_internals import arrow_originals
from sparkml_infer.pyspark_internals import to_arrow_type as to_arrow_type
from sparkml_infer.spark.function_task import FunctionScorer
from sparkml_infer.spark.job import Job, TaskScorer
from sparkml_infer.spark.transports import append_once, arguments, pack

#: Takes as many series as `encode` gave columns.
Decoder: TypeAlias = Callable[[Iterator[pd.Series]], pa.Array]

# Any number would do. A row that holds this one merely takes the slow route.
_UNUSUAL = -117


class FinishedColumn(pd.arrays.ArrowExtensionArray):  # type: ignore[misc]
    """An Arrow array that is already exactly what the JVM expects.

    Spark maps a converter over an array result, which makes a Python object of every element and
    then reads each NaN as null. For our types that converter changes no value, so it is skipped.
    """

    def map(self, *_: Any, **__: Any) -> "FinishedColumn":
        return self


def by_pandas_udf(frame: DataFrame, job: Job, result_type: StructType, name: str) -> DataFrame:
    sent, packing = pack(frame, job.plan.columns)
    encoded = [_encode(column, data_type) for column, data_type in sent]
    decoders = [decoder for _, decoder in encoded]

    @job.on_worker
    def score(
        scorer: TaskScorer, batches: Iterable[tuple[pd.Series, ...]]
    ) -> Iterator[pd.DataFrame]:
        unpacked = (
            packing.unpack([decode(received) for decode in decoders])
            for received in map(iter, map(arguments, batches))
        )
        for columns in gathered(unpacked, scorer.plan.gathered_rows):
            yield from map(_to_pandas, scorer.score(columns))

    def score_onnx(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        return score(batches)

    udf = F.pandas_udf(score_onnx, result_type)  # type: ignore[attr-defined]
    call = udf(*(part for parts, _ in encoded for part in parts))
    return append_once(frame, job.plan, call, name)


def score_series(
    scorer: FunctionScorer, batches: Iterator[tuple[pd.Series, ...]]
) -> Iterator[pd.DataFrame | pd.Series]:
    """Score a function's arguments from their Arrow originals, which have exact nulls and types."""
    for arrays in gathered(_originals(batches), scorer.gathered_rows):
        yield from map(_to_pandas, scorer.score(arrays))


def _originals(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[list[pa.Array]]:
    while True:
        with arrow_originals() as originals:
            batch = next(batches, None)
        if batch is None:
            return
        yield [_original(argument, originals) for argument in arguments(batch)]


def _original(
    argument: pd.Series | pd.DataFrame, originals: Sequence[tuple[Any, pa.ChunkedArray]]
) -> pa.Array:
    for converted, original in originals:
        if converted is argument:
            return _one_chunk(original)
    # It is the result of another pandas UDF in this worker, whose NaN Spark too reads as null.
    if isinstance(argument, pd.DataFrame):
        fields = [_original(argument[name], originals) for name in argument]
        return pa.StructArray.from_arrays(fields, list(argument))
    array = elements = _one_chunk(pa.array(argument))
    while list_depth(elements.type):
        elements = elements.flatten()
    if not originals and pa.types.is_floating(elements.type) and elements.null_count:
        raise SchemaError(
            "This Spark does not let a function tell null from NaN. Use transform for such rows."
        )
    return array


def _to_pandas(results: pa.Array) -> pd.DataFrame | pd.Series:
    if not pa.types.is_struct(results.type):
        return pd.Series(FinishedColumn(results), copy=False)
    pairs = zip(results.type, results.flatten(), strict=True)
    return pd.DataFrame({field.name: FinishedColumn(array) for field, array in pairs}, copy=False)


def _encode(column: Column, data_type: T.DataType) -> tuple[list[Column], Decoder]:
    """Return the columns to send in place of `column`, and a function that restores it."""
    if isinstance(data_type, T.StructType):
        fields = {
            field.name: _encode(column[field.name], field.dataType) for field in data_type.fields
        }
        decoders = {name: decoder for name, (_, decoder) in fields.items()}
        return [part for parts, _ in fields.values() for part in parts], partial(_struct, decoders)
    if isinstance(data_type, T.TimestampType):  # Local times would repeat when the clocks go back.
        parts, decode = _encode(F.unix_micros(column), T.LongType())
        return parts, lambda received: decode(received).cast(pa.timestamp("us", "UTC"))
    element, depth = innermost(data_type)
    if isinstance(element, T.NullType | T.CharType | T.VarcharType):
        if isinstance(element, T.NullType):
            element = T.ByteType()
        else:
            element = T.StringType()
        data_type = array_of(element, depth)
        column = column.cast(data_type)
    arrow_type = to_arrow_type(array_of(element, depth))
    if depth == 0 and isinstance(element, T.LongType | T.FloatType | T.DoubleType):
        return [_zero_for_null(column, element), column.isNull()], partial(_scalars, arrow_type)
    if depth == 0:  # NaN or None can only mean null here, and smaller integers survive as doubles.
        return [column], lambda received: _from_pandas(next(received), arrow_type)
    becomes_nan = isinstance(element, T.IntegralType | T.FloatType | T.DoubleType)
    if not (becomes_nan and _may_hold_null(data_type)):
        return [column], lambda received: _lists(next(received), arrow_type)
    return _encode_numeric_arrays(column, element, depth), partial(_masked_lists, arrow_type)


def _encode_numeric_arrays(column: Column, element: T.DataType, depth: int) -> list[Column]:
    flat = column
    for _ in range(depth - 1):
        flat = F.flatten(flat)
    # transform() is interpreted and slow. array_contains is compiled, and gives false only if the
    # array holds no null.
    suspect = ~F.array_contains(flat, F.lit(_UNUSUAL).cast(element)).eqNullSafe(False)
    nulls = F.when(suspect, _null_flags(column, depth))
    if isinstance(element, T.IntegralType):
        filled = _each_element(column, depth, lambda value: _zero_for_null(value, element))
        column = F.when(suspect, filled).otherwise(column)
    return [column, nulls]


def _null_flags(column: Column, depth: int) -> Column:
    """Return a 1 or 0 for each element, as text, since Spark is slow to send null arrays."""
    if depth == 0:
        return F.when(column.isNull(), "1").otherwise("0")
    return F.array_join(F.transform(column, lambda inner: _null_flags(inner, depth - 1)), "")


def _each_element(column: Column, depth: int, change: Callable[[Column], Column]) -> Column:
    if depth == 0:
        return change(column)
    return F.transform(column, lambda inner: _each_element(inner, depth - 1, change))


def _zero_for_null(column: Column, element: T.DataType) -> Column:
    is_integer = isinstance(element, T.IntegralType)
    if is_integer:
        return F.coalesce(column, F.lit(0).cast(element))
    return column


def _may_hold_null(data_type: T.DataType) -> bool:
    return isinstance(data_type, T.ArrayType) and (
        data_type.containsNull or _may_hold_null(data_type.elementType)
    )


def _struct(decoders: dict[str, Decoder], received: Iterator[pd.Series]) -> pa.Array:
    """Rebuild a struct. A null struct comes back as a struct of nulls, which reads the same."""
    fields = [decode(received) for decode in decoders.values()]
    return pa.StructArray.from_arrays(fields, list(decoders))


def _scalars(arrow_type: pa.DataType, received: Iterator[pd.Series]) -> pa.Array:
    values = next(received).to_numpy(arrow_type.to_pandas_dtype())
    return pa.array(values, arrow_type, mask=next(received).to_numpy(bool))


def _from_pandas(series: pd.Series, arrow_type: pa.DataType) -> pa.Array:
    return _one_chunk(pa.array(series, arrow_type))


def _lists(series: pd.Series, arrow_type: pa.DataType) -> pa.Array:
    return _one_chunk(pa.array(series.to_numpy(object), arrow_type, from_pandas=False))


def _one_chunk(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(array, pa.ChunkedArray):
        return array.combine_chunks()
    return array


def _masked_lists(arrow_type: pa.DataType, received: Iterator[pd.Series]) -> pa.Array:
    array = _lists(next(received), arrow_type)
    flags = next(received)
    flagged = flags.notna().to_numpy()
    nulls = np.frombuffer("".join(flags[flagged]).encode(), "S1") == b"1"
    if nulls.any():
        return _with_nulls(array, flagged, nulls)
    return array


def _with_nulls(array: pa.Array, flagged: Mask, nulls: Mask) -> pa.Array:
    """Restore an array's null elements.

    `nulls` tells which of the elements within the `flagged` entries of `array` are null.
    """
    if not list_depth(array.type):
        mask = np.zeros(len(array), bool)
        mask[flagged] = nulls
        return pa.array(array.to_numpy(), array.type, mask=mask)
    lengths = list_lengths(array)
    inner = _with_nulls(array.flatten(), np.repeat(flagged, lengths), nulls)
    offsets = pa.array(bounds_of(lengths), pa.int32())
    return pa.ListArray.from_arrays(offsets, inner, mask=pa.array(null_mask(array)))
