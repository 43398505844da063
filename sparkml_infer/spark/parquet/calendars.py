"""Spark 2 and Hive wrote old dates in the Julian calendar, which pyarrow does not convert."""

import json
from collections.abc import Iterable, Mapping

import pyarrow.parquet as pq

from sparkml_infer.spark.parquet.layout import Wanted

#: From 2 January 1900 on, the calendars and their time zones agree.
_FIRST_SAFE_DAY = -25_566
_TICKS_IN_A_DAY = {None: 1, "milliseconds": 86_400_000, "microseconds": 86_400_000_000}


def may_hold_legacy_dates(
    column: pq.ColumnSchema,
    chunks: Iterable[pq.ColumnChunkMetaData],
    notes: Mapping[bytes, bytes],
    wanted: Wanted,
) -> bool:
    if column.physical_type == "INT96":  # It has no statistics.
        return not _is_gregorian(notes, b"legacyINT96", b"3.1.0", wanted.trusts_int96)
    if column.logical_type.type not in ("DATE", "TIMESTAMP"):
        return False
    if _is_gregorian(notes, b"legacyDateTime", b"3.0.0", wanted.trusts_dates):
        return False
    unit = json.loads(column.logical_type.to_json()).get("timeUnit")
    return not all(_starts_from(chunk, _FIRST_SAFE_DAY * _TICKS_IN_A_DAY[unit]) for chunk in chunks)


def _is_gregorian(notes: Mapping[bytes, bytes], mark: bytes, since: bytes, otherwise: bool) -> bool:
    version = notes.get(b"org.apache.spark.version")
    if version is None:
        return otherwise
    return version >= since and b"org.apache.spark." + mark not in notes


def _starts_from(chunk: pq.ColumnChunkMetaData, earliest: int) -> bool:
    statistics = chunk.statistics
    if statistics is None:
        return not chunk.num_values
    if statistics.has_min_max:
        return bool(statistics.min_raw >= earliest)
    return bool(statistics.null_count == chunk.num_values)
