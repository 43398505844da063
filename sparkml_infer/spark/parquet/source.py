"""Opening a Parquet path with Spark's reader, as far as that can read it."""

import contextlib
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from sparkml_infer.errors import DataError, SchemaError, SparkMLInferError, format_names, shortened
from sparkml_infer.pyspark_internals import from_arrow_type as from_arrow_type
from sparkml_infer.spark.parquet.footers import damaged_file_error
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import STREAM
from sparkml_infer.storage.paths import list_files
from sparkml_infer.storage.table_logs import LoggedTable, read_table

_UNKNOWN_TYPE = re.compile(
    "PARQUET_TYPE_|Illegal Parquet type|Parquet type not|Unknown logical type|UNSUPPORTED_TIME_TYPE"
)
#: How the different Sparks name a file that they failed to read.
_UNREADABLE_FILE = re.compile(
    r"(?:error while reading file|Could not read footer for file:) ([a-z][\w+.-]*:/.*?)\. "
    r"|RuntimeException: ([a-z][\w+.-]*:/.*?) is not a Parquet file"
)
_UNSIGNED = {"uint8": T.ShortType(), "uint16": T.IntegerType(), "uint32": T.LongType()}


@dataclass(frozen=True)
class ParquetSource:
    path: str
    frame: DataFrame
    #: The table that the path names, if it is no folder of plain files.
    table: LoggedTable | None = None
    #: {column: its type}, for those that Spark cannot read. The frame lacks them.
    unreadable: Mapping[str, str] = field(default_factory=dict)
    #: Whether `path` is the name of a table or a view in a catalog.
    is_named: bool = False

    @property
    def hint(self) -> str:
        """A hint for an error about a missing column."""
        if not self.unreadable:
            return ""
        types = format_names(dict.fromkeys(self.unreadable.values()))
        return (
            f"Spark cannot read the column(s) {format_names(self.unreadable)} of type {types}. "
            "Name the columns to keep with keepCols, or write the files with timestamps in "
            "microseconds and floats of 32 bits."
        )

    def check_can_keep(self, keep: Sequence[str] | None) -> None:
        if self.unreadable and keep is None:
            raise SchemaError("Every column is kept by default.")


@contextlib.contextmanager
def naming_unreadable_files() -> Iterator[None]:
    """Raise a DataError of one line in place of Spark's trace about a file that it cannot read."""
    try:
        yield
    except SparkMLInferError:
        raise
    except Exception as error:  # Which kind it is differs between Sparks.
        match = _UNREADABLE_FILE.search(str(error))
        if match is None:
            raise
        file = unquote(match[1] or match[2])
        if re.search("is not a Parquet file|CANNOT_READ_FILE_FOOTER", str(error)):
            raise damaged_file_error(file) from None
        cause = " ".join(shortened(error).split())
        raise DataError(f"Cannot read the file {file}: {cause}") from None


@naming_unreadable_files()
def open_parquet_source(
    spark: SparkSession, path: str, table: LoggedTable | None, options: Mapping[str, str]
) -> ParquetSource:
    if table and table.format != STREAM:  # Spark's own reader follows a stream's log.
        return ParquetSource(path, read_table(spark, table, options), table)
    try:
        frame = spark.read.options(**options).parquet(path)
        _ = frame.schema  # Spark Connect reads no footer until it is asked.
        return ParquetSource(path, frame, table)
    except Exception as error:  # Which kind it is differs between Sparks.
        if not _UNKNOWN_TYPE.search(str(error)):
            raise
    readable = T.StructType()
    unreadable = {}
    for stored in _stored_schema(spark, path):
        try:
            readable.add(stored.name, _spark_type(stored.type))
        except (PySparkException, TypeError):
            unreadable[stored.name] = str(stored.type)
    frame = spark.read.options(**options).schema(readable).parquet(path)
    return ParquetSource(path, frame, table, unreadable)


def _stored_schema(spark: SparkSession, path: str) -> pa.Schema:
    """Return the schema of the first file, through Spark, which alone is sure to reach it."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "first.parquet")
        spark_path(spark, unquote(min(list_files(spark, path) or [path]))).download(copy)
        return pq.read_schema(copy)


def _spark_type(stored: pa.DataType) -> T.DataType:
    if pa.types.is_dictionary(stored):
        return _spark_type(stored.value_type)
    if pa.types.is_map(stored):
        return T.MapType(_spark_type(stored.key_type), _spark_type(stored.item_type))
    if pa.types.is_struct(stored):
        return T.StructType(
            [T.StructField(field.name, _spark_type(field.type)) for field in stored]
        )
    if pa.types.is_nested(stored):
        return T.ArrayType(_spark_type(stored.value_type))
    is_too_fine = pa.types.is_timestamp(stored) and stored.unit == "ns"
    if is_too_fine or str(stored).startswith(("halffloat", "time32", "time64")):
        raise TypeError("Spark has no such type.")
    if pa.types.is_unsigned_integer(stored):
        return _UNSIGNED.get(str(stored), T.DecimalType(20, 0))
    return from_arrow_type(stored, prefer_timestamp_ntz=True)
