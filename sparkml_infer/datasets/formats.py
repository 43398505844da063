"""Opening an input with the reader for its format."""

import logging
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.csv_files import read_csv
from sparkml_infer.datasets.json_files import read_json
from sparkml_infer.datasets.places import IMAGE_SUFFIXES, IMAGES, TABLE, Place
from sparkml_infer.datasets.reading import Input, Reading
from sparkml_infer.errors import DataError, ParamError, listing
from sparkml_infer.spark.frames import bound_batches
from sparkml_infer.spark.parquet.source import open_parquet_source
from sparkml_infer.storage.paths import spark_path
from sparkml_infer.storage.table_logs import STREAM, read_table

logger = logging.getLogger(__name__)

_CHOOSE_FILES = ("recursivefilelookup", "pathglobfilter", "modifiedbefore", "modifiedafter")
#: Without merging, Spark takes one file's schema and drops columns that only others have.
_MERGED = {"mergeschema": "true"}

_ENDINGS = tuple(f".{suffix}" for suffix in IMAGE_SUFFIXES)


def open_input(reading: Reading, place: Place) -> Input:
    if reading.skip_lines and place.format != "csv":
        raise ParamError(f"--skip-lines is for CSV, and the input is {place.format}. Remove it.")
    if place.table and place.table.format != STREAM:
        return Input(place, read_table(reading.spark, place.table, place.options))
    opened = _READERS.get(place.format, _read_by_name)(reading, place)
    if not opened.raw.columns:
        raise DataError(f"The input {place} is empty.")
    if place.format in _READERS and place.options.keys().isdisjoint(_CHOOSE_FILES):
        _check_reads_every_file(opened)
    return opened


def _check_reads_every_file(opened: Input) -> None:
    """Spark passes over folders that are not named as partitions, without a word."""
    if unread := set(opened.place.files) - set(opened.raw.inputFiles()):
        raise DataError(
            f"Spark would not read {len(unread):,} file(s) in folders inside the input, such as "
            f"{unquote(min(unread))}. Add --read-option recursiveFileLookup=true, or =false to "
            "leave them out."
        )


def _read_by_name(reading: Reading, place: Place) -> Input:
    if "encoding" in place.options:  # Spark 4 knows only a few without this, and not Windows'.
        reading.set({"spark.sql.legacy.javaCharsets": "true"})
    reader = reading.spark.read.options(**place.options)
    is_table = place.format == TABLE
    frame = reader.table(place.location) if is_table else reader.load(place.location, place.format)
    return Input(place, frame)


def _read_orc(reading: Reading, place: Place) -> Input:
    return _read_by_name(reading, replace(place, options=_MERGED | dict(place.options)))


def _read_parquet(reading: Reading, place: Place) -> Input:
    options = _MERGED | dict(place.options)
    source = open_parquet_source(reading.spark, place.location, place.table, options)
    return Input(place, source.frame, hint=source.hint, parquet=source)


def read_images(reading: Reading, place: Place) -> Input:
    spark = reading.spark
    place = replace(
        place, format="binaryFile", options={"recursivefilelookup": "true", **place.options}
    )
    raw = spark.read.options(**place.options).load(place.location, place.format)
    listed, found = len(raw.inputFiles()), _only_images(raw).count()
    if listed and not found:
        raise DataError(f"No file in {place} has a name that ends in {listing(_ENDINGS)}.")
    if found < listed:
        logger.warning(
            "%d file(s) are empty or not named as images, and are left out.", listed - found
        )
    names = spark_path(spark, place.location).names() or []
    if hidden := [n for n in names if n.startswith("_") and n.lower().endswith(_ENDINGS)]:
        raise DataError(f"Spark reads no file whose name starts with _. Rename {listing(hidden)}.")
    bound_batches(spark)
    return Input(place, raw, _only_images, content_column="content")


def _only_images(files: DataFrame) -> DataFrame:
    return files.where(F.lower(F.substring_index("path", ".", -1)).isin(*IMAGE_SUFFIXES))


_READERS: dict[str, Callable[[Reading, Place], Input]] = {
    "csv": read_csv,
    "json": read_json,
    "orc": _read_orc,
    "parquet": _read_parquet,
    IMAGES: read_images,
}
