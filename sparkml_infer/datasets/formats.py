"""Opening an input with the reader for its format."""

import posixpath
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote

from sparkml_infer.datasets.csv_files import read_csv
from sparkml_infer.datasets.image_files import CONTENT, read_images
from sparkml_infer.datasets.json_files import read_json
from sparkml_infer.datasets.places import IMAGES, TABLE, DatasetLocation, format_named
from sparkml_infer.datasets.reading import Input, ReadContext
from sparkml_infer.errors import DataError, ParamError
from sparkml_infer.spark.catalog import find_table
from sparkml_infer.spark.parquet.source import ParquetSource, open_parquet_source
from sparkml_infer.storage.overwriting import STREAM

_CHOOSE_NAMES = ("pathglobfilter", "ignoredpathsegmentregex")
_CHOOSE_FILES = ("recursivefilelookup", "pathglobfilter", "modifiedbefore", "modifiedafter")
#: Without merging, Spark takes one file's schema and drops columns that only others have.
_MERGED = {"mergeschema": "true"}


def content_column(place: DatasetLocation) -> str | None:
    """Return the column for a model that is given none, which is left out of the output."""
    if place.format != IMAGES:
        return None
    return CONTENT


def open_input(reading: ReadContext, place: DatasetLocation) -> Input:
    if reading.skip_lines and place.format != "csv":
        raise ParamError(f"--skip-lines is for CSV, and the input is {place.format}. Remove it.")
    if place.table and place.table.format != STREAM:
        source = open_parquet_source(reading.spark, place.location, place.table, place.options)
        return Input(place, source.frame, parquet=source)
    if place.format != IMAGES and place.options.keys().isdisjoint(_CHOOSE_NAMES):
        _check_hides_no_data(place)
    opened = _READERS.get(place.format, _read_by_name)(reading, place)
    if not opened.raw.columns:
        raise DataError(f"The input {place} is empty.")
    if place.format in _READERS and place.options.keys().isdisjoint(_CHOOSE_FILES):
        _check_reads_every_file(opened)
    return opened


def _check_hides_no_data(place: DatasetLocation) -> None:
    """Refuse files like the input's own that Spark would pass over for their names."""
    suffixes = {posixpath.splitext(uri)[1].lower() for uri in place.files} - {""}
    hidden = [
        uri
        for uri in place.underscored
        if format_named(uri) == place.format or posixpath.splitext(uri)[1].lower() in suffixes
    ]
    if hidden:
        raise DataError(
            f"Spark would pass over {len(hidden):,} file(s), such as {hidden[0]}, because a name "
            "starts with _. Rename them, or add --read-option 'pathGlobFilter=[^_]*' to leave "
            "them out."
        )


def _check_reads_every_file(opened: Input) -> None:
    """Refuse folders that are not named as partitions, which Spark silently passes over."""
    if unread := set(opened.place.files) - set(opened.raw.inputFiles()):
        raise DataError(
            f"Spark would not read {len(unread):,} file(s) in folders inside the input, such as "
            f"{unquote(min(unread))}. Add --read-option recursiveFileLookup=true, or =false to "
            "leave them out."
        )


def _read_by_name(reading: ReadContext, place: DatasetLocation) -> Input:
    if "encoding" in place.options:  # Spark 4 knows only a few without this, and not Windows'.
        reading.set({"spark.sql.legacy.javaCharsets": "true"})
    reader = reading.spark.read.options(**place.options)
    if place.format != TABLE:
        return Input(place, reader.load(place.location, place.format))
    frame = reader.table(place.location)
    table = find_table(reading.spark, place.location)
    if table is None or table.format not in ("delta", "iceberg", "parquet"):
        return Input(place, frame)
    return Input(place, frame, parquet=ParquetSource(place.location, frame, is_named=True))


def _read_orc(reading: ReadContext, place: DatasetLocation) -> Input:
    return _read_by_name(reading, replace(place, options=_MERGED | dict(place.options)))


def _read_parquet(reading: ReadContext, place: DatasetLocation) -> Input:
    options = _MERGED | dict(place.options)
    source = open_parquet_source(reading.spark, place.location, place.table, options)
    return Input(place, source.frame, hint=source.hint, parquet=source)


_READERS: dict[str, Callable[[ReadContext, DatasetLocation], Input]] = {
    "csv": read_csv,
    "json": read_json,
    "orc": _read_orc,
    "parquet": _read_parquet,
    IMAGES: read_images,
}
