"""Where a data set lies, and in which format."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from pyspark.sql import SparkSession

from sparkml_infer.errors import DataError, ParamError, format_names
from sparkml_infer.storage.hidden_files import underscored_files
from sparkml_infer.storage.overwriting import STREAM
from sparkml_infer.storage.table_logs import LoggedTable, list_input
from sparkml_infer.storage.uris import Uri

TABLE = "table"
IMAGES = "images"
IMAGE_SUFFIXES = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "webp", "gif", "bmp", "tif", "tiff", "avif"),
    *("jp2", "j2k", "ppm", "pgm", "pbm"),
)

_OTHER_NAMES = {"jsonl": "json", "ndjson": "json", "tsv": "csv"}
_SUFFIXES = ("parquet", "orc", "avro", "csv", "json", *_OTHER_NAMES)
_SUFFIX = re.compile(r"\.(\w+)(?:\.(?:gz|bz2|zst|deflate|lz4|snappy))?/*$")
_PLAIN_FILES = ("avro", "csv", "json", "libsvm", "orc", "parquet", "text", "xml")


@dataclass(frozen=True)
class DatasetLocation:
    #: A path, a pattern or a table's name.
    location: str
    #: One of Spark's, TABLE or IMAGES.
    format: str
    #: For Spark's reader or writer, with keys in lower case.
    options: Mapping[str, str]
    #: For an input of files, the URI of each at or below it.
    files: Sequence[str] = ()
    #: The files there that Spark passes over because a name starts with _, without escapes.
    underscored: Sequence[str] = ()
    #: The table that an input's path names, if it is no folder of plain files.
    table: LoggedTable | None = None

    def __str__(self) -> str:
        return str(Uri.parse(self.location) or self.location)


def input_place(
    spark: SparkSession, location: str, format: str | None, options: Mapping[str, str]
) -> DatasetLocation:
    unchecked = named_place(location, format or "parquet", options)
    if not (is_plain_files(unchecked.format) or unchecked.format in (IMAGES, "binaryfile")):
        return unchecked
    table, files = list_input(spark, location)
    if files is None:
        raise DataError(
            f"The input {unchecked} does not exist. For a table, add --read-format table."
        )
    if table and table.format != STREAM:
        return replace(named_place(location, table.format, options), table=table)
    underscored = underscored_files(spark, location, files)
    images = [uri for uri in underscored if format_named(uri) == IMAGES]
    format = format or _format_found(location, [*files, *images] or underscored)
    place = named_place(location, format, options)
    return replace(place, files=files, underscored=underscored, table=table)


def is_plain_files(format: str) -> bool:
    """Return whether a data set of this format is nothing but a folder of files."""
    return format.lower() in _PLAIN_FILES or format.endswith("FileFormat")


def output_place(location: str, format: str | None, options: Mapping[str, str]) -> DatasetLocation:
    place = named_place(location, format or format_named(location) or "parquet", options)
    if place.format == IMAGES:
        raise ParamError("Results cannot be written as images. Choose another --output.")
    return place


def named_place(location: str, format: str, options: Mapping[str, str]) -> DatasetLocation:
    if not location.strip():
        raise ParamError("--input and --output cannot be empty.")
    # A class's name keeps its case.
    if "." in format:
        name = format
    else:
        name = format.lower()
    lower_options = {key.lower(): value for key, value in options.items()}
    if "delimiter" in lower_options:
        lower_options["sep"] = lower_options.pop("delimiter")
    implied = {"sep": "\t"} if name == "tsv" else {}
    return DatasetLocation(location, _OTHER_NAMES.get(name, name), implied | lower_options)


def format_named(path: str) -> str | None:
    match = _SUFFIX.search(path.lower())
    suffix = match[1] if match else None
    if suffix in IMAGE_SUFFIXES:
        return IMAGES
    if suffix not in _SUFFIXES:
        return None
    return suffix


def _format_found(location: str, files: Sequence[str]) -> str:
    """Tell the format from the names of the files, or else from that of their folder."""
    formats = Counter(filter(None, map(format_named, files)))
    if formats[IMAGES] * 2 > formats.total():  # A list of labels often lies among them.
        return IMAGES
    if len(formats) > 1:
        raise DataError(
            f"The input holds files of the formats {format_names(sorted(formats))}. Choose some "
            "with a pattern, such as 'folder/*.csv'."
        )
    by_files = next(iter(formats), None)
    by_folder = format_named(location)
    is_tsv = (by_files, by_folder) == (
        "csv",
        "tsv",
    )  # Spark names its parts .csv whatever they hold.
    if is_tsv:
        return "tsv"
    return by_files or by_folder or "parquet"
