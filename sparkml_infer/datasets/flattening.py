"""Fitting columns to a format that lacks their types, so that they can be read back."""

import re
from dataclasses import replace

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.datasets.places import Place
from sparkml_infer.datasets.written_numbers import NUMBER
from sparkml_infer.spark.column_types import is_text, is_vector
from sparkml_infer.spark.names import column

# Spark's defaults would cut times to milliseconds, and drop null fields.
_EXACT = {
    "timestampformat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSSXXX",
    "timestampntzformat": "yyyy-MM-dd'T'HH:mm:ss.SSSSSS",
    "ignorenullfields": "false",
}
_OPTIONS = {
    "json": _EXACT,
    "csv": {
        **_EXACT,
        "header": "true",
        "escape": '"',
        "ignoreleadingwhitespace": "false",
        "ignoretrailingwhitespace": "false",
    },
}
_WITHOUT_VECTORS = ("avro", "csv", "json", "orc", "xml")
#: What a spreadsheet would run, unless it is a number. Python and Java read this alike.
_FORMULA = (
    "^(?!\\s*"
    + NUMBER.replace(r"\.", "[.,]")
    + "\\s*$)(?=[\t\r]|\\s*[-=+@\uff0d\uff1d\uff0b\uff20])"
)


def with_write_options(place: Place) -> Place:
    return replace(place, options={**_OPTIONS.get(place.format, {}), **place.options})


def fitted(frame: DataFrame, format: str) -> DataFrame:
    if format not in _WITHOUT_VECTORS:
        return frame
    frame = frame.select(*map(_without_vector, frame.schema.fields))
    return frame.select(*map(_as_cell, frame.schema.fields)) if format == "csv" else frame


def _without_vector(field: T.StructField) -> Column:
    value = column(field.name)
    if not is_vector(field.dataType):
        return value
    return F.when(value.isNotNull(), vector_to_array(value)).alias(field.name)


def _as_cell(field: T.StructField) -> Column:
    value, kind = column(field.name), field.dataType
    if isinstance(kind, T.ArrayType | T.MapType | T.StructType):
        value = F.to_json(value, _EXACT)
    elif isinstance(kind, T.BinaryType):
        value = _as_text(F.regexp_replace(F.base64(value), r"\s", ""))
    elif is_text(kind) or isinstance(kind, T.NullType):
        value = _as_text(value.cast("string"))
    return value.alias(re.sub(_FORMULA, "'", field.name))


def _as_text(value: Column) -> Column:
    return F.regexp_replace(value, _FORMULA, "'")
