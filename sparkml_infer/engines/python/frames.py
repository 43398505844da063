"""Turning Arrow columns into what a Python model would get from pandas."""

import contextlib
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array
from sparkml_infer.model.python_model import ColumnHint, FrameColumn, FrameLayout
from sparkml_infer.model.variables import Scalar

#: The unit in which this pandas parses times.
_TIME_UNIT = "us" if int(pd.__version__.partition(".")[0]) >= 3 else "ns"
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_CONSTANT = "const"


def model_input(rows: pa.RecordBatch, layout: FrameLayout) -> Any:
    """Return the rows in the layout's form. The model may change them in place."""
    if layout.joined or layout.form == "matrix":
        matrix = _matrix(rows, layout)
        if layout.form == "matrix":
            return _with_constant(matrix, layout.constant)
        frame = pd.DataFrame(matrix, columns=[column.name for column in layout.columns])
    else:
        frame = pd.DataFrame(
            {column.name: _series(rows, column, layout) for column in layout.columns}
        )
    if layout.form == "series":
        return frame.iloc[:, 0]
    if layout.form == "records":
        return _records(frame)
    if layout.constant is not None:
        frame.insert(layout.constant, _CONSTANT, 1.0)
    return frame


def is_list(array: pa.Array) -> bool:
    return isinstance(array.type, _LISTS)


def _with_constant(matrix: Array, position: int | None) -> Array:
    if position is None:
        return matrix
    return np.insert(matrix, position, 1, axis=1)


def _records(frame: pd.DataFrame) -> list[Any]:
    if frame.shape[1] == 1 and isinstance(frame.iloc[0, 0], dict):
        return list(frame.iloc[:, 0])
    return list(frame.to_dict("records"))


def _matrix(rows: pa.RecordBatch, layout: FrameLayout) -> Array:
    columns = [FrameColumn(name, name, layout.columns[0].hint) for name in layout.joined]
    blocks = [_block(rows, column, layout) for column in columns or layout.columns]
    if len(blocks) == 1 and not layout.joined:
        return blocks[0].copy()
    matrix = np.hstack([block.reshape(rows.num_rows, -1) for block in blocks])
    if layout.joined and matrix.shape[1] != len(layout.columns):
        raise ValueError(f"it takes {len(layout.columns)} values a row, not {matrix.shape[1]}")
    return matrix


def _block(rows: pa.RecordBatch, column: FrameColumn, layout: FrameLayout) -> Array:
    """Return a column's values with a line for each row, and an axis for each level of arrays."""
    if column.source is None or not is_list(array := rows.column(column.source)):
        return np.asarray(_series(rows, column, layout))[:, np.newaxis]
    shape = [rows.num_rows]
    while is_list(array):
        lengths = pc.unique(pc.list_value_length(array)).to_pylist()
        if len(lengths) != 1 or lengths == [None]:
            raise ValueError(f"the arrays of {column.source!r} differ in length")
        shape += lengths
        array = array.flatten()
    return np.asarray(_values(array, column.hint, layout)).reshape(shape)


def _series(rows: pa.RecordBatch, column: FrameColumn, layout: FrameLayout) -> Any:
    if column.source is None:
        return np.full(rows.num_rows, np.nan)
    array = rows.column(column.source)
    if layout.uses_levels and column.hint.levels is not None:
        return _categories(array, column.hint.levels, layout.keeps_unseen)
    return _values(array, column.hint, layout)


def _values(array: pa.Array, hint: ColumnHint, layout: FrameLayout) -> Any:
    kind = array.type
    if pa.types.is_decimal(kind):  # Arrow's direct cast can be a bit off. Text is exact.
        return _numbers(array.cast(pa.string()).cast(pa.float64()), hint, layout)
    if pa.types.is_null(kind) and not hint.values and not hint.is_missing_none:
        return _numbers(array.cast(pa.float64()), hint, layout)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return _numbers(array, hint, layout)
    if pa.types.is_boolean(kind) and not (array.null_count and hint.holds_objects):
        return _numbers(array, hint, layout)
    if pa.types.is_timestamp(kind):
        return _times(array, layout.time_zone)
    if pa.types.is_date(kind) and not (layout.dates_as_objects or hint.holds_objects):
        return _times(array, layout.time_zone)
    if pa.types.is_map(kind):
        return pd.Series([None if row is None else dict(row) for row in array.to_pylist()])
    return _objects(array, hint)


def _numbers(array: pa.Array, hint: ColumnHint, layout: FrameLayout) -> Array:
    if hint.number_type:
        with contextlib.suppress(pa.ArrowInvalid):
            converted = array.cast(hint.number_type)
            if hint.number_type != "bool" or converted.cast(array.type).equals(array):
                array = converted
    if array.null_count and pa.types.is_boolean(array.type):
        array = array.cast(pa.int8())
    values: Array = array.to_numpy(zero_copy_only=False)
    if array.null_count and isinstance(hint.marker, int | float):
        values = np.where(array.is_null().to_numpy(zero_copy_only=False), hint.marker, values)
    if layout.zero_as_missing:
        values = np.where(values == 0, np.nan, values)
    return values


def _times(array: pa.Array, time_zone: str) -> pd.Series:
    """Return dates or times without a zone, as they read in the session's."""
    zone = getattr(array.type, "tz", None)
    times = array.cast(pa.timestamp(_TIME_UNIT, zone)).to_pandas()
    if zone:
        return times.dt.tz_convert(time_zone).dt.tz_localize(None)
    return times


def _objects(array: pa.Array, hint: ColumnHint) -> pd.Series:
    if isinstance(hint.marker, str):
        array = array.cast(pa.string()).fill_null(hint.marker)
    if hint.is_missing_none:
        return pd.Series(array.to_numpy(zero_copy_only=False), dtype=object)
    series = array.to_pandas()
    if array.null_count and series.dtype == object and not pa.types.is_nested(array.type):
        values = series.to_numpy(copy=True)
        values[array.is_null().to_numpy(zero_copy_only=False)] = np.nan
        return pd.Series(values, dtype=object)
    return series


def _categories(array: pa.Array, levels: tuple[Scalar, ...], keeps_unseen: bool) -> pd.Categorical:
    known = pd.Index(levels)
    common = pa.string() if isinstance(levels[0], str) else pa.float64()
    values = array.cast(common)
    keys = pa.array(levels).cast(common)
    codes = pc.index_in(values, value_set=keys)
    if keeps_unseen and codes.null_count > values.null_count:
        unseen = pc.unique(array.filter(codes.is_null())).to_pandas().dropna()
        known = known.append(pd.Index(unseen))
        keys = pa.concat_arrays([keys, pa.array(unseen.tolist()).cast(common)])
        codes = pc.index_in(values, value_set=keys)
    return pd.Categorical.from_codes(codes.fill_null(-1).to_numpy(), known)
