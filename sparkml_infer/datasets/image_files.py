"""Reading a folder of image files."""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from sparkml_infer.datasets.inputs import Input, Reading
from sparkml_infer.datasets.places import IMAGE_SUFFIXES, Place
from sparkml_infer.errors import DataError, listing
from sparkml_infer.spark.arrow_batches import bound_batches
from sparkml_infer.spark.storage import spark_path

logger = logging.getLogger(__name__)

_ENDINGS = tuple(f".{suffix}" for suffix in IMAGE_SUFFIXES)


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
