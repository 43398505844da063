"""Opening a folder of images as an input."""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.places import IMAGE_SUFFIXES, DatasetLocation
from sparkml_infer.datasets.reading import Input, ReadContext
from sparkml_infer.errors import DataError, format_names
from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.sessions import slots
from sparkml_infer.spark.frames import bound_batches
from sparkml_infer.storage.file_rows import FILE_ROW, read_file_rows
from sparkml_infer.storage.hidden_files import SHOW_UNDERSCORES, can_show_underscores

logger = logging.getLogger(__name__)

CONTENT = "content"
_ENDINGS = tuple(f".{suffix}" for suffix in IMAGE_SUFFIXES)
_RECURSIVE = {"recursivefilelookup": "true"}


def read_images(reading: ReadContext, place: DatasetLocation) -> Input:
    spark = reading.spark
    options = _RECURSIVE | dict(place.options)
    underscored = [uri for uri in place.underscored if uri.lower().endswith(_ENDINGS)]
    if can_show_underscores(spark):
        options = SHOW_UNDERSCORES | options
        underscored = []
    elif options.get("pathglobfilter", "").startswith("[^_]"):
        underscored = []
    raw = spark.read.options(**options).load(place.location, "binaryFile")
    visible_count = len(raw.inputFiles())
    images = _only_images(raw).count()
    if visible_count and not (images or underscored):
        raise DataError(f"No file in {place} has a name that ends in {format_names(_ENDINGS)}.")
    if images < visible_count:
        logger.warning(
            "%d file(s) are empty or not named as images, and are left out.", visible_count - images
        )
    if underscored:
        raw = raw.union(_read_on_workers(reading, underscored, options))
    bound_batches(spark)
    as_files = replace(place, format="binaryFile", options=options)
    return Input(as_files, raw, _only_images, content_column=CONTENT)


def _only_images(files: DataFrame) -> DataFrame:
    return files.where(F.lower(F.substring_index("path", ".", -1)).isin(*IMAGE_SUFFIXES))


def _read_on_workers(reading: ReadContext, uris: list[str], options: dict[str, str]) -> DataFrame:
    """Return the rows that `binaryFile` would give for files that it cannot see."""
    spark = reading.spark
    if reading.streams or is_connect(spark) or options != _RECURSIVE:
        raise DataError(
            f"Spark {spark.version} would pass over {uris[0]}, because a name starts with _. "
            "Before Spark 4.3, such images are read only by a classic session, with no "
            "--checkpoint and no --read-option. Rename them, or add --read-option "
            "'pathGlobFilter=[^_]*' to leave them out."
        )
    uri_rows = spark.createDataFrame([(uri,) for uri in uris], "uri string")
    return reading.map(uri_rows.repartition(slots(spark)), read_file_rows, FILE_ROW)
