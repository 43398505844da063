"""Fitting columns to a format that lacks their types, so that they can be read back."""

import re
from dataclasses import replace

from pyspark.ml.functions import vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.datasets.places import DatasetLocation
from sparkml_infer.inputs.columns import column, is_text, is_vector, quoted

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
    r"^(?=[\t\r]|\s*[-=+@\uff0d\uff1d\uff0b\uff20])"
    r"(?!\s*[-+]?(?:(?:\d+(?:[.,]\d*)?|[.,]\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))\s*$)"
)
_GUARD = "'"
_LINE_BREAK = "\r\n"


def with_write_options(place: DatasetLocation) -> DatasetLocation:
    return replace(place, options={**_OPTIONS.get(place.format, {}), **place.options})


def cast_for_format(frame: DataFrame, format: str) -> DataFrame:
    if format not in _WITHOUT_VECTORS:
        return frame
    vectors = [field.name for field in frame.schema.fields if is_vector(field.dataType)]
    if vectors:
        frame = frame.withColumns({name: _as_array(column(name)) for name in vectors})
    # As SQL, since building a Column takes many calls to the JVM, and there may be thousands.
    if format == "csv":
        return frame.selectExpr(*map(_as_cell, frame.schema.fields))
    return frame


def _as_array(vector: Column) -> Column:
    return F.when(vector.isNotNull(), vector_to_array(vector))


def _as_cell(field: T.StructField) -> str:
    value = quoted(field.name)
    kind = field.dataType
    if isinstance(kind, T.ArrayType | T.MapType | T.StructType):
        options = ", ".join(_literal(text) for pair in _EXACT.items() for text in pair)
        value = f"to_json({value}, map({options}))"
    elif isinstance(kind, T.BinaryType):
        value = _as_text(f"translate(base64({value}), {_literal(_LINE_BREAK)}, '')")
    elif is_text(kind) or isinstance(kind, T.NullType):
        value = _as_text(f"cast({value} as string)")
    return f"{value} as {quoted(re.sub(_FORMULA, _GUARD, field.name))}"


def _as_text(value: str) -> str:
    return f"regexp_replace({value}, {_literal(_FORMULA)}, {_literal(_GUARD)})"


def _literal(text: str) -> str:
    """Write a text as a SQL literal that no setting of Spark's parser reads otherwise."""
    return f"cast(x'{text.encode().hex()}' as string)"
