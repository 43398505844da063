"""Opening a Parquet file with pyarrow, and whether that would read it as Spark does."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import types as T

from sparkml_infer.errors import DataError, FastPathClosed
from sparkml_infer.storage.files import locate

#: For each column. Without a buffer, its whole part of a row group would be read at once.
_BUFFER_BYTES = 256 << 10
_CHECKSUMS = {"page_checksum_verification": True} if pa.cpp_version_info.major >= 15 else {}

_PLAIN = {
    T.NullType(): pa.null(),
    T.BooleanType(): pa.bool_(),
    T.ByteType(): pa.int8(),
    T.ShortType(): pa.int16(),
    T.IntegerType(): pa.int32(),
    T.LongType(): pa.int64(),
    T.FloatType(): pa.float32(),
    T.DoubleType(): pa.float64(),
    T.StringType(): pa.string(),
    T.BinaryType(): pa.binary(),
    T.DateType(): pa.date32(),
    T.TimestampType(): pa.timestamp("us", "UTC"),
    T.TimestampNTZType(): pa.timestamp("us"),
}
#: What else pyarrow may call the values that Spark reads as one of those.
_OTHER_NAMES = {
    pa.int16(): {"uint8"},
    pa.int32(): {"uint16", "null"},
    pa.int64(): {"uint32"},
    pa.decimal128(20, 0): {"uint64"},
    pa.string(): {"large_string", "string_view"},
    pa.binary(): {"large_binary", "binary_view", "fixed_size_binary"},
    pa.date32(): {"date64"},
}
_PADDED_ON_READING = "__CHAR_VARCHAR_TYPE_STRING"

#: From 2 January 1900 on, the calendars and their time zones agree.
_FIRST_SAFE_DAY = -25_566
#: From about 3700 BC to the year 280,000.
_SAFE_INT96_SECONDS = range(-180 * 10**9, 8_800 * 10**9)
_TICKS_IN_A_DAY = {None: 1, "milliseconds": 86_400_000, "microseconds": 86_400_000_000}


@dataclass(frozen=True)
class WantedColumns:
    """The columns to read, in the types that Spark gives them."""

    stored: pa.Schema
    #: The columns whose values stand in the names of folders.
    partitions: pa.Schema
    #: Whether Spark would take old dates, and old INT96 timestamps, from other writers as they are.
    trusts_dates: bool
    trusts_int96: bool
    #: For an Iceberg table, the entry of each column in its current schema.
    iceberg_fields: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class DataFile:
    uri: str
    #: None if the table does not tell.
    size: int | None
    #: Its values of `WantedColumns.partitions`, as a serialised Arrow batch of one row.
    partition: bytes
    #: For each row group, its rows and the uncompressed bytes of the wanted columns.
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file."""

    file: DataFile
    rows: range


def damaged_file_error(uri: str) -> DataError:
    return DataError(
        f"The file {uri} is cut off, damaged or not Parquet. Restore it or move it out of the "
        "input. If it is in another format, load it with Spark, or give the command --read-format."
    )


def open_parquet(uri: str, size: int | None, int96_unit: str = "us") -> pq.ParquetFile:
    """Open a file. In nanoseconds, INT96 timestamps would wrap around outside 1677 to 2262."""
    files, path = locate(uri)
    source = files.open_input_file(path)
    if size not in (None, source.size()):
        raise FastPathClosed(
            f"it has {source.size():,} bytes for a worker and had {size:,} for Spark"
        )
    return pq.ParquetFile(
        source,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        **_CHECKSUMS,
    )


def checked_row_groups(
    file: pq.ParquetFile, wanted: WantedColumns
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return the rows of each row group, and the uncompressed bytes of its wanted columns."""
    types = _checked_types(file.schema_arrow, wanted.stored)
    footer = file.metadata
    notes = footer.metadata or {}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    sizes = [0] * len(groups)
    for leaf, (name, *_) in enumerate(file.reader.column_paths):
        if name not in types:
            continue
        chunks = [group.column(leaf) for group in groups]
        if may_hold_legacy_dates(footer.schema.column(leaf), chunks, notes, wanted):
            raise FastPathClosed(f"{name!r} may hold dates before 1900 in the legacy calendar")
        if any(chunk.compression == "LZO" for chunk in chunks):
            raise FastPathClosed(f"{name!r} is compressed with LZO")
        if any(_may_hold_unreadable_page(chunk, footer.created_by) for chunk in chunks):
            raise FastPathClosed(
                f"pyarrow before 20 cannot read version 2 pages of nulls in {name!r}"
            )
        if "fixed_size_list" in types[name] and any(map(_may_hold_null, chunks)):
            raise FastPathClosed(f"pyarrow cannot read nulls in the fixed-size lists of {name!r}")
        sizes = [size + _decoded_bytes(chunk) for size, chunk in zip(sizes, chunks, strict=True)]
    return tuple(group.num_rows for group in groups), tuple(sizes)


def check_int96_range(
    uri: str, size: int | None, file: pq.ParquetFile, wanted: WantedColumns
) -> None:
    """Close the fast path for INT96 timestamps that pyarrow would read otherwise than Spark.

    Spark writes a negative day before 4713 BC and after about the year 287,000, and pyarrow takes
    that for a large one. Only a reading in seconds shows it, because INT96 has no statistics.
    """
    leaves = enumerate(file.reader.column_paths)
    names = {path[0] for leaf, path in leaves if file.schema.column(leaf).physical_type == "INT96"}
    for name in names.intersection(wanted.stored.names):
        with open_parquet(uri, size, "s") as in_seconds:
            for batch in in_seconds.iter_batches(columns=[name], use_threads=False):
                if not all(map(_is_in_int96_range, _timestamps(batch.column(name)))):
                    raise FastPathClosed(f"pyarrow would misread the farthest times in {name!r}")


def check_iceberg_fields(file: pq.ParquetFile, wanted: WantedColumns) -> None:
    """Close the fast path if a name meant another column when the file was written.

    Iceberg finds columns by their ids, so they can be renamed, or dropped and added again.
    """
    if wanted.iceberg_fields is None:
        return
    note = (file.metadata.metadata or {}).get(b"iceberg.schema", b'{"fields": []}')
    written = {field["name"]: (field["id"], field["type"]) for field in json.loads(note)["fields"]}
    for name in wanted.stored.names:
        current = wanted.iceberg_fields[name]
        if written.get(name) != (current["id"], current["type"]):
            raise FastPathClosed(f"the column {name!r} may have changed since it was written")


def _timestamps(array: pa.Array) -> list[pa.Array]:
    """Return the arrays of timestamps in seconds, however deep they lie."""
    if pa.types.is_struct(array.type):
        return [timestamps for field in array.flatten() for timestamps in _timestamps(field)]
    if pa.types.is_nested(array.type):
        return _timestamps(array.values)
    if pa.types.is_timestamp(array.type) and array.type.unit == "s":
        return [array]
    return []


def _is_in_int96_range(timestamps: pa.Array) -> bool:
    ends = pc.min_max(timestamps.cast(pa.int64())).as_py().values()
    return all(end is None or end in _SAFE_INT96_SECONDS for end in ends)


def _decoded_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Estimate a column's size in memory. Numbers that repeat take far less room in the file."""
    width = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}.get(chunk.physical_type, 0)
    return int(max(chunk.total_uncompressed_size, chunk.num_values * width))


def columns_with_values(file: pq.ParquetFile, groups: Sequence[int]) -> set[str]:
    """Return the columns that the statistics do not show to be all null or empty."""
    chunks = (
        (path[0], file.metadata.row_group(group).column(leaf))
        for leaf, path in enumerate(file.reader.column_paths)
        for group in groups
    )
    return {
        name
        for name, chunk in chunks
        if chunk.statistics is None or chunk.statistics.null_count != chunk.num_values
    }


def _checked_types(file_schema: pa.Schema, wanted: pa.Schema) -> dict[str, str]:
    alike: dict[str, list[pa.Field]] = {}
    for field in file_schema:
        alike.setdefault(field.name.lower(), []).append(field)
    types = {}
    for field in wanted:
        candidates = alike.get(field.name.lower(), [])
        if [field.name for field in candidates] != [field.name]:
            raise FastPathClosed(
                f"the schemas differ, and it has no one column named {field.name!r}"
            )
        file_type = candidates[0].type
        if not reads_alike(file_type, field.type):
            raise FastPathClosed(
                f"the schemas differ: {field.name!r} is {file_type}, and {field.type} for Spark"
            )
        if file_type != field.type:
            pa.nulls(1, file_type).cast(field.type)  # An older pyarrow may lack this cast.
        types[field.name] = str(file_type)
    return types


def _may_hold_unreadable_page(chunk: pq.ColumnChunkMetaData, writer: str) -> bool:
    """Return whether a column may hold a page that pyarrow cannot read.

    Only for version 1 pages does Spark's writer list the levels' encoding as well.
    """
    if pa.cpp_version_info.major >= 20 or not writer.startswith("parquet-mr"):
        return False
    is_version_1 = len(chunk.encodings) > 1 and {"RLE", "BIT_PACKED"} & set(chunk.encodings)
    return not is_version_1 and _may_hold_null(chunk)


def _may_hold_null(chunk: pq.ColumnChunkMetaData) -> bool:
    return bool(chunk.num_values) and (chunk.statistics is None or chunk.statistics.null_count != 0)


def arrow_field(field: T.StructField) -> pa.Field:
    if "char(" in (field.metadata or {}).get(_PADDED_ON_READING, "").replace("varchar", ""):
        raise FastPathClosed(f"Spark pads the values of the char column {field.name!r}")
    return pa.field(field.name, _arrow_type(field.dataType, field.name))


def _arrow_type(data_type: T.DataType, name: str) -> pa.DataType:
    match data_type:
        case T.UserDefinedType():
            return _arrow_type(data_type.sqlType(), name)
        case T.StructType():
            return pa.struct(map(arrow_field, data_type.fields))
        case T.ArrayType():
            return pa.list_(_arrow_type(data_type.elementType, name))
        case T.MapType():
            return pa.map_(
                *(
                    _arrow_type(inner_type, name)
                    for inner_type in (data_type.keyType, data_type.valueType)
                )
            )
        case T.DecimalType():
            return pa.decimal128(data_type.precision, data_type.scale)
    if data_type not in _PLAIN:
        raise FastPathClosed(f"only Spark reads the {data_type.simpleString()} in {name!r}")
    return _PLAIN[data_type]


def reads_alike(actual: pa.DataType, wanted: pa.DataType) -> bool:
    """Return whether a cast of what pyarrow finds gives the values that Spark reads."""
    if pa.types.is_dictionary(actual):
        return reads_alike(actual.value_type, wanted)
    if pa.types.is_map(wanted):
        return (
            pa.types.is_map(actual)
            and reads_alike(actual.key_type, wanted.key_type)
            and reads_alike(actual.item_type, wanted.item_type)
        )
    if pa.types.is_list(wanted):
        is_list = type(actual) in (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
        return is_list and reads_alike(actual.value_type, wanted.value_type)
    if pa.types.is_struct(wanted):
        return (
            pa.types.is_struct(actual)
            and [field.name for field in actual] == [field.name for field in wanted]
            and all(
                reads_alike(member.type, wanted_member.type)
                for member, wanted_member in zip(actual, wanted, strict=True)
            )
        )
    if pa.types.is_timestamp(wanted):  # INT96 has no zone for pyarrow.
        is_coarse = pa.types.is_timestamp(actual) and actual.unit != "ns"
        return is_coarse and (wanted.tz is not None or actual.tz is None)
    if pa.types.is_decimal(wanted) and pa.types.is_decimal(actual):
        return bool(actual.precision == wanted.precision and actual.scale == wanted.scale)
    return actual == wanted or str(actual).partition("[")[0] in _OTHER_NAMES.get(wanted, ())


def may_hold_legacy_dates(
    column: pq.ColumnSchema,
    chunks: Iterable[pq.ColumnChunkMetaData],
    notes: Mapping[bytes, bytes],
    wanted: WantedColumns,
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
