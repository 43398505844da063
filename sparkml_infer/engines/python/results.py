"""Turning what a Python model returns into a tensor, or into an Arrow array of any type."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkml_infer.batching.arrays import Array


class WrongLengthError(ValueError):
    """A model did not return one result for each row."""


def by_row(result: Any, count: int) -> Any:
    """Return a result as a DataFrame, a Series, an array or a list, with an entry for each row."""
    if hasattr(result, "toarray"):
        result = result.toarray()
    elif isinstance(result, pa.Array | pa.Table) or type(result).__module__.startswith("polars"):
        result = result.to_pandas()
    elif isinstance(result, Mapping):
        result = pd.DataFrame({name: _column(by_row(part, count)) for name, part in result.items()})
    elif isinstance(result, pd.Index | pd.api.extensions.ExtensionArray):
        result = pd.Series(result)
    elif not isinstance(result, pd.DataFrame | pd.Series | list):
        result = np.asarray(result)
    length = len(result) if getattr(result, "ndim", 1) else 1
    if length != count:
        raise WrongLengthError(f"it returned {length:,} result(s) for {count:,} rows")
    # A model that sorts or groups its rows leaves them their labels.
    if isinstance(result, pd.DataFrame | pd.Series) and _is_shuffled(result.index):
        return result.sort_index()
    return result


def _is_shuffled(index: pd.Index) -> bool:
    if index.is_monotonic_increasing:
        return False
    return bool(index.sort_values().equals(pd.RangeIndex(len(index))))


def _column(values: Any) -> Any:
    if isinstance(values, pd.Series):
        return values.reset_index(drop=True)
    if isinstance(values, np.ndarray) and values.ndim > 1:
        return list(values)
    return values


def as_tensor(rows: Any) -> Array:
    """Return rows as numbers, or else as objects. A row of one value has no axis."""
    tensor = np.asarray(rows)
    if tensor.dtype == object and tensor.ndim == 1 and isinstance(tensor[0], list | np.ndarray):
        tensor = np.array(list(tensor))
    if tensor.dtype == object and not any(isinstance(value, str) for value in tensor.flat):
        tensor = np.array(np.where(pd.isna(tensor), np.nan, tensor).tolist())
    if tensor.dtype.kind not in "biuf":
        tensor = tensor.astype(object)
    if tensor.size == len(tensor):
        return tensor.reshape(len(tensor))
    return tensor


def as_arrow(rows: Any, kind: pa.DataType | None, time_zone: str) -> pa.Array:
    """Convert rows to a type without losing anything, or to the type that their values show."""
    if kind is not None and pa.types.is_struct(kind) and getattr(rows, "ndim", 1) == 2:
        return _struct(_with_names(pd.DataFrame(rows), kind), kind, time_zone)
    if isinstance(rows, pd.DataFrame):
        if kind is None and all(isinstance(name, str) for name in rows.columns):
            return _struct(rows, None, time_zone)
        rows = rows.to_numpy()
    if isinstance(rows, np.ndarray) and rows.ndim > 1:
        return _lists(rows, kind, time_zone)
    if kind is not None and pa.types.is_nested(kind):
        return pa.array([None if row is np.nan else row for row in rows], kind)
    array = _inferred(rows, keeps_nan=kind is None or pa.types.is_floating(kind))
    if pa.types.is_timestamp(array.type) and (kind is None or getattr(kind, "tz", None)):
        array = _in_utc(array, time_zone)
    if kind is None:
        return array
    return array.cast(kind)


def _inferred(values: Any, keeps_nan: bool) -> pa.Array:
    if isinstance(values, list):
        values = pd.Series(values, dtype=object)
    are_floats = isinstance(values.dtype, np.dtype) and values.dtype.kind == "f"
    array = pa.array(values, from_pandas=not (keeps_nan and are_floats))
    if isinstance(array, pa.ChunkedArray):
        array = array.combine_chunks()
    if pa.types.is_dictionary(array.type):
        return array.dictionary_decode()
    return array


def _in_utc(times: pa.Array, time_zone: str) -> pa.Array:
    if not times.type.tz:
        as_standard_time = np.zeros(len(times), bool)
        local = times.to_pandas().dt.tz_localize(time_zone, as_standard_time, "shift_forward")
        times = pa.array(local)
    return times.cast(pa.timestamp("us", "UTC"), safe=False)


def _with_names(frame: pd.DataFrame, kind: pa.StructType) -> pd.DataFrame:
    """Return the columns for a struct: by name, or in order if no name is one of its fields."""
    names = [field.name for field in kind]
    if frame.columns.isin(names).any():
        return frame[names]
    return frame.set_axis(names, axis=1)


def _struct(frame: pd.DataFrame, kind: pa.StructType | None, time_zone: str) -> pa.Array:
    fields = [
        as_arrow(frame[name], None if kind is None else kind.field(name).type, time_zone)
        for name in frame.columns
    ]
    return pa.StructArray.from_arrays(fields, list(frame.columns))


def _lists(tensor: Array, kind: pa.DataType | None, time_zone: str) -> pa.Array:
    if tensor.size == len(tensor) and not (kind is not None and pa.types.is_list(kind)):
        return as_arrow(tensor.ravel(), kind, time_zone)
    if kind is not None and not pa.types.is_list(kind):
        raise ValueError(f"it returned {tensor[0].size} values a row, which are no {kind}")
    inner = tensor.reshape(len(tensor) * tensor.shape[1], *tensor.shape[2:])
    element = None if kind is None else kind.value_type
    if inner.ndim > 1 and element is None:
        elements = pa.array(inner.tolist())
    else:
        elements = as_arrow(inner, element, time_zone)
    offsets = np.arange(len(tensor) + 1, dtype=np.int32) * tensor.shape[1]
    return pa.ListArray.from_arrays(offsets, elements, kind)
