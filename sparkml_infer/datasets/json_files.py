"""Reading JSON lines."""

from dataclasses import replace

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.datasets.inputs import Input
from sparkml_infer.datasets.places import Place
from sparkml_infer.datasets.text_files import UNDECODED, example, place_of, wrong_encoding
from sparkml_infer.errors import DataError


def read_json(spark: SparkSession, place: Place) -> Input:
    is_utf8 = place.options.get("encoding", "utf8").lower().replace("-", "") == "utf8"
    if is_utf8 and place.options.keys().isdisjoint({"multiline", "mode"}):
        _check_lines(spark, place)
    place = replace(place, options={"mode": "FAILFAST", **place.options})
    return Input(place, spark.read.options(**place.options).json(place.location), is_text=True)


def _check_lines(spark: SparkSession, place: Place) -> None:
    """Spark would drop whatever follows the first object of a line, even under FAILFAST."""
    lines = spark.read.options(**place.options).text(place.location)
    line = F.col("value")
    values = F.from_json(
        F.concat(F.lit("["), line, F.lit("]")), "array<string>", {**place.options} or None
    )
    is_sound = line.rlike(r"^\s*$") | (line.rlike(r"^\s*[{\[]") & F.size(values).eqNullSafe(1))
    ((undecoded, malformed),) = (
        lines.select(line, F.input_file_name().alias("file"))
        .agg(example(line.rlike(UNDECODED), line), example(~is_sound, line))
        .collect()
    )
    if undecoded and "encoding" not in place.options:
        raise wrong_encoding(place_of(undecoded))
    if malformed:
        raise DataError(
            f"A line is not one JSON object: {place_of(malformed)}. Correct it. If the file is one "
            "document over many lines, add --read-option multiLine=true."
        )
