"""Reading CSV as text, and refusing a file that Spark would misread."""

from dataclasses import replace
from functools import partial

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkml_infer.datasets.csv_header import TITLE_ADVICE, Header, read_header
from sparkml_infer.datasets.inputs import Input
from sparkml_infer.datasets.places import Place
from sparkml_infer.datasets.text_files import (
    UNDECODED,
    example,
    file_name,
    place_of,
    wrong_encoding,
)
from sparkml_infer.errors import DataError
from sparkml_infer.spark.failures import raising
from sparkml_infer.spark.listing import list_files
from sparkml_infer.spark.names import column
from sparkml_infer.spark.sessions import slots

#: Holds a line that has too few or too many values.
_MALFORMED = "sparkml_infer_malformed"
#: CSV as spreadsheets and pandas write it.
_OPTIONS = {
    "header": "true",
    "multiline": "true",
    "escape": '"',
    "unescapedquotehandling": "RAISE_ERROR",
    "columnnameofcorruptrecord": _MALFORMED,
}
_FEWEST_ROWS_IN_A_TASK = 2000
_LONE_QUOTE = (
    "A quoted value holds a lone quote, or is never closed. Double the quotes inside values. If a "
    "backslash escapes them, add --read-option 'escape=\\'."
)


def read_csv(spark: SparkSession, place: Place) -> Input:
    place = replace(place, options=_OPTIONS | dict(place.options))
    # With a filter on all columns, that rule doubles its work for each one that is renamed.
    spark.conf.set("spark.sql.constraintPropagation.enabled", "false")
    header = read_header(spark, place)
    # Otherwise a file with its columns in another order would be read by position.
    by_position = header.has_unnamed_columns and len(list_files(spark, place.location) or ()) == 1
    found = {"enforceschema": str(by_position), "ignoreleadingwhitespace": str(header.is_spaced)}
    place = replace(place, options=found | dict(place.options))
    fields = [*header.written, _MALFORMED, *header.partitions]
    schema = StructType([StructField(name, StringType()) for name in fields])
    raw = spark.read.options(**place.options).schema(schema).csv(place.location)
    try:
        rows = _count_sound_rows(raw, header, place)
    except Exception as failure:  # Which kind it is differs between Sparks.
        if "Unescaped quote character" in str(failure):
            raise DataError(f"{header.doubt} {_LONE_QUOTE}".strip()) from failure
        raise
    tasks = min(slots(spark), rows // _FEWEST_ROWS_IN_A_TASK)
    return Input(
        place,
        raw,
        partial(_tidy, header),
        is_text=True,
        doubt=header.doubt,
        # A value may span lines, so Spark gives a whole file to one task.
        tasks=tasks if tasks > len(raw.inputFiles()) else None,
    )


def _tidy(header: Header, raw: DataFrame) -> DataFrame:
    named = raw.toDF(*header.names, _MALFORMED, *header.partitions)
    malformed = F.col(_MALFORMED)
    # For a file that came or changed after the check.
    failure = raising(DataError, F.concat(F.lit("A line is malformed: "), malformed)).isNull()
    is_kept = F.when(_is_blank(header.names), False).when(malformed.isNotNull(), failure)
    return named.where(is_kept.otherwise(True)).drop(_MALFORMED)


def _is_blank(names: list[str]) -> Column:
    """Spreadsheets write an empty row as its separators."""
    line = F.coalesce(_MALFORMED, F.concat_ws("", *map(column, names)))
    return line.rlike(r"^\s*$") | F.col(_MALFORMED).rlike(r"^[\s,;|]*$").eqNullSafe(True)


def _count_sound_rows(raw: DataFrame, header: Header, place: Place) -> int:
    """One pass ahead, so that a job of hours does not end at a bad line."""
    named = raw.toDF(*header.names, _MALFORMED, *header.partitions)
    malformed, line = F.col(_MALFORMED), F.concat_ws(",", *map(column, header.names))
    rows = named.where(~_is_blank(header.names)).select(
        F.input_file_name().alias("file"),
        malformed,
        line.alias("line"),
        column(header.names[-1]).contains("\n").alias("spans_lines"),
    )
    ((count, undecoded, count_malformed, first_malformed, spans_lines),) = rows.agg(
        F.count("file"),
        example(F.col("line").rlike(UNDECODED), F.col("line")),
        F.count(malformed),
        example(malformed.isNotNull(), malformed),
        F.max("spans_lines"),
    ).collect()
    if undecoded and "encoding" not in place.options:
        raise wrong_encoding(place_of(undecoded))
    if first_malformed:
        advice = TITLE_ADVICE if count_malformed == count > 1 else "Correct or remove them."
        raise DataError(
            f"{count_malformed:,} of {count:,} lines do not have the header's {len(header.names)} "
            f"value(s): {place_of(first_malformed)}. {header.doubt or advice}"
        )
    if spans_lines:
        _check_quotes_close(raw.sparkSession, place)
    return int(count)


def _check_quotes_close(spark: SparkSession, place: Place) -> None:
    """Spark would take the rest of the file for one value of the last column."""
    quote = place.options.get("quote", '"')
    if not quote or place.options["escape"] != quote:
        return
    unsplit = {**place.options, "header": "false", "quote": "", "sep": "\x01", "mode": "PERMISSIVE"}
    lines = spark.read.options(**unsplit).schema("line string").csv(place.location)
    quotes = F.length("line") - F.length(F.translate("line", quote, ""))
    counted = lines.select(F.input_file_name().alias("file"), quotes.alias("quotes"))
    by_file = counted.groupBy("file").agg(F.sum("quotes").alias("quotes"))
    if odd := by_file.where("quotes % 2 = 1").first():
        raise DataError(
            f"{file_name(odd)} has a quote that is never closed, which "
            "would make one value of the lines after it. Close it, or double it inside quotes."
        )
