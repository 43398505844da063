"""Opening an input with Spark's reader for its format."""

from collections.abc import Callable
from dataclasses import replace
from urllib.parse import unquote

from pyspark.sql import SparkSession

from sparkml_infer.datasets.csv_files import read_csv
from sparkml_infer.datasets.image_files import read_images
from sparkml_infer.datasets.inputs import Input
from sparkml_infer.datasets.json_files import read_json
from sparkml_infer.datasets.places import IMAGES, TABLE, Place
from sparkml_infer.errors import DataError
from sparkml_infer.spark.listing import list_files

_CHOOSE_FILES = ("recursivefilelookup", "pathglobfilter", "modifiedbefore", "modifiedafter")


def open_input(spark: SparkSession, place: Place) -> Input:
    if "encoding" in place.options:  # Spark 4 knows only a few without this, and not Windows'.
        spark.conf.set("spark.sql.legacy.javaCharsets", "true")
    opened = _READERS.get(place.format, _read_by_name)(spark, place)
    if not opened.raw.columns:
        raise DataError(f"The input {place} is empty.")
    if place.format in _READERS and place.options.keys().isdisjoint(_CHOOSE_FILES):
        _check_reads_every_file(opened)
    return opened


def _check_reads_every_file(opened: Input) -> None:
    """Spark passes over folders that are not named as partitions, without a word."""
    listed = list_files(opened.raw.sparkSession, opened.place.location) or ()
    if unread := set(listed) - set(opened.raw.inputFiles()):
        raise DataError(
            f"Spark would not read {len(unread):,} file(s) in folders inside the input, such as "
            f"{unquote(min(unread))}. Add --read-option recursiveFileLookup=true, or =false to "
            "leave them out."
        )


def _read_by_name(spark: SparkSession, place: Place) -> Input:
    reader = spark.read.options(**place.options)
    is_table = place.format == TABLE
    frame = reader.table(place.location) if is_table else reader.load(place.location, place.format)
    return Input(place, frame)


def _read_merged(spark: SparkSession, place: Place) -> Input:
    """Without merging, Spark takes one file's schema and drops columns that only others have."""
    merged = _read_by_name(spark, replace(place, options={"mergeschema": "true", **place.options}))
    is_plain = (
        place.format == "parquet"
        and not place.options
        and merged.raw.schema == spark.read.parquet(place.location).schema
    )
    return replace(merged, is_plain_parquet=is_plain)


_READERS: dict[str, Callable[[SparkSession, Place], Input]] = {
    "csv": read_csv,
    "json": read_json,
    "orc": _read_merged,
    "parquet": _read_merged,
    IMAGES: read_images,
}
