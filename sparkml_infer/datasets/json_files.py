"""Reading JSON, and refusing a file that Spark would misread."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, Row, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.datasets import json_values
from sparkml_infer.datasets.csv_parser import quoted_line, wrong_encoding
from sparkml_infer.datasets.places import DatasetLocation
from sparkml_infer.datasets.reading import Input, ReadContext, TextRows
from sparkml_infer.datasets.text_columns import SAMPLED_CHARACTERS
from sparkml_infer.errors import DataError
from sparkml_infer.inputs.columns import Columns, innermost, is_text, quoted
from sparkml_infer.pyspark_internals import from_arrow_schema as from_arrow_schema

#: What Java makes of bytes that it cannot decode, and what UTF-16 looks like as UTF-8.
_UNDECODED = "[\ufffd\x00]"
_SAMPLED_ROWS = 1000


def read_json(reading: ReadContext, place: DatasetLocation) -> Input:
    spark = reading.spark
    if "encoding" in place.options:  # Spark 4 knows only a few without this, and not Windows'.
        reading.set({"spark.sql.legacy.javaCharsets": "true"})
    is_utf8 = place.options.get("encoding", "utf8").lower().replace("-", "") == "utf8"
    if is_utf8 and place.options.keys().isdisjoint({"multiline", "mode"}):
        _check_lines(spark, place)
    findings = _examine(reading, place)
    _check_keys(findings, Columns.of(spark.range(0)))
    place = replace(place, options={"mode": "FAILFAST", **place.options})
    raw = spark.read.options(**place.options).json(place.location)
    text = TextRows(raw.schema, None, {}, _inexact_columns(findings, raw.schema))
    return Input(place, raw, text=replace(text, samples=_samples(raw)))


def _check_lines(spark: SparkSession, place: DatasetLocation) -> None:
    """Refuse text after the first object of a line, which Spark drops even under FAILFAST."""
    lines = spark.read.options(**place.options).text(place.location)
    line = F.col("value")
    values = F.from_json(
        F.concat(F.lit("["), line, F.lit("]")), "array<string>", {**place.options} or None
    )
    is_sound = line.rlike(r"^\s*$") | (line.rlike(r"^\s*[{\[]") & F.size(values).eqNullSafe(1))
    ((undecoded, malformed),) = (
        lines.select(line, F.input_file_name().alias("file"))
        .agg(_example(line.rlike(_UNDECODED), line), _example(~is_sound, line))
        .collect()
    )
    if undecoded and "encoding" not in place.options:
        raise wrong_encoding(_place_of(undecoded))
    if malformed:
        raise DataError(
            f"A line is not one JSON object: {_place_of(malformed)}. Correct it. If the file is "
            "one document over many lines, add --read-option multiLine=true."
        )


def _example(condition: Column, text: Column) -> Column:
    """Return an aggregate that gives the `file` and `text` of one row that meets the condition."""
    # Java's regex also replaces bytes that are not UTF-8, on which Connect's client would fail.
    shown = F.regexp_replace(text, r"^\R+|\R+$", "")
    return F.min(F.when(condition, F.struct(F.col("file"), shown.alias("text"))))


def _place_of(finding: Row) -> str:
    return f"{posixpath.basename(unquote(finding.file))} has {quoted_line(finding.text)}"


def _examine(reading: ReadContext, place: DatasetLocation) -> list[Row]:
    is_document = place.options.get("multiline", "").lower() == "true"
    reader = reading.spark.read.options(**{**place.options, "wholetext": str(is_document)})
    texts = reader.schema("sparkml_infer_text string").text(place.location)
    examine = partial(json_values.examine, place.options.get("encoding", "utf-8"))
    data = texts.selectExpr("cast(sparkml_infer_text as binary) as text")
    return reading.map(data, examine, from_arrow_schema(json_values.FINDINGS)).collect()


def _check_keys(findings: Iterable[Row], columns: Columns) -> None:
    """Refuse keys that collide, since Spark would keep the value of only one of them."""
    spellings: dict[tuple[str, ...], tuple[str, ...]] = {}
    for kind, path, _ in sorted(findings, key=lambda finding: finding.path):
        if kind == "twice":
            raise DataError(f"An object has the key {'.'.join(path)!r} twice. Remove one.")
        other = spellings.setdefault(tuple(key.lower() for key in path), tuple(path))
        if other != tuple(path) and all(map(columns.same, other, path)):
            raise DataError(
                f"The keys {'.'.join(other)!r} and {'.'.join(path)!r} differ only in case, which "
                "Spark ignores. Spell them alike, or add --conf spark.sql.caseSensitive=true."
            )


def _inexact_columns(findings: Iterable[Row], schema: T.StructType) -> dict[str, str]:
    inexact = {}
    for kind, path, text in findings:
        read_as = _type_at(schema, path)
        key = ".".join(path)
        if kind == "empty" and read_as is not None and not is_text(read_as):
            raise DataError(
                f'The key {key!r} holds "" in one object and {read_as.typeName()} values in '
                'others. Write null in place of "".'
            )
        # Spark 3.5 rounds a fraction on its way to a string too.
        is_rounded = isinstance(read_as, T.DoubleType) or (
            kind == "fraction" and read_as and is_text(read_as)
        )
        if kind in ("integer", "fraction") and is_rounded:
            inexact[path[0]] = (
                f"The key {key!r} holds {text[:60]}, which Spark would round to a double. Add "
                "--read-option prefersDecimal=true, write it as a string, or leave the column out."
            )
    return inexact


def _type_at(kind: T.DataType, path: Sequence[str]) -> T.DataType | None:
    """Return the type at a path, or None inside a value that Spark keeps as text."""
    for key in path:
        if not (isinstance(kind, T.StructType) and key in kind.names):
            return None
        kind = innermost(kind[key].dataType)[0]
    return kind


def _samples(raw: DataFrame) -> Mapping[str, list[str]]:
    names = [field.name for field in raw.schema.fields if is_text(field.dataType)]
    starts = (f"substring({quoted(name)}, 1, {SAMPLED_CHARACTERS})" for name in names)
    rows = []
    if names:
        rows = raw.selectExpr(*starts).head(_SAMPLED_ROWS)
    return {
        name: [row[position] for row in rows if row[position]]
        for position, name in enumerate(names)
    }
