"""Opening a CSV input: its dialect, its header, and a check of every line before the job."""

import codecs
import contextlib
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkml_infer.datasets.csv_header import with_header_found
from sparkml_infer.datasets.csv_parser import FINDINGS, Dialect, Parser, Part, Record, records
from sparkml_infer.datasets.places import DatasetLocation
from sparkml_infer.datasets.reading import Input, ReadContext, TextRows
from sparkml_infer.errors import DataError, ParamError, format_names
from sparkml_infer.inputs.columns import quoted
from sparkml_infer.inputs.matching import candidates_among
from sparkml_infer.pyspark_internals import from_arrow_schema as from_arrow_schema
from sparkml_infer.sessions import slots

_LINE = "sparkml_infer_line"
_TITLE_ADVICE = "The first line must be the header, so pass over any title row with --skip-lines."
_SEPARATORS = {";": "';'", "\t": "tab", "|": "'|'", ",": "','"}
_SAMPLED_LINES = 1000
_SAMPLED_CELLS = 20_000
_BYTES_OF_A_SAMPLED_LINE = 4 << 20
_FEWEST_ROWS_IN_A_TASK = 2000
# With these, Spark gives each file whole to a task of its own.
_WHOLE_FILES = dict.fromkeys(
    ("spark.sql.files.maxPartitionBytes", "spark.sql.files.openCostInBytes"), str(1 << 40)
)


@dataclass(frozen=True)
class _Header:
    dialect: Dialect
    cells: list[str]
    names: list[str]
    #: Some rows below it.
    sample: list[list[str]]
    #: What is odd about it, and the fix.
    hint: str


def read_csv(reading: ReadContext, place: DatasetLocation) -> Input:
    spark = reading.spark
    dialect = _dialect(place.options, reading.skip_lines)
    # A folder named zip=00501 gives text too.
    reading.set({"spark.sql.sources.partitionColumnTypeInference.enabled": "false"})
    options = {**place.options, "linesep": _line_separator(place.options), "encoding": "UTF-8"}
    as_text = replace(place, format="text", options=options)
    raw = spark.read.options(**options).schema(f"{_LINE} string").text(place.location)
    partitions = raw.columns[1:]
    lines = partial(_lines, partitions)
    needed = [name for name in reading.needed_columns() if not candidates_among(name, partitions)]
    header = _read_header(lines(raw), dialect, place, needed)
    if twice := [name for name in header.names if name.lower() in map(str.lower, partitions)]:
        raise DataError(
            f"The header and a partition folder both name {format_names(twice)}. Rename one."
        )
    parser = Parser(header.dialect, header.cells, [*header.names, *partitions])
    parser, findings = _checked(reading, partial(lines, raw), parser, header.hint)

    rows = sum(task.rows for task in findings)
    tasks = min(slots(spark), rows // _FEWEST_ROWS_IN_A_TASK)
    spreads = tasks > len(findings) and not reading.streams
    text = TextRows(
        StructType([StructField(name, StringType()) for name in parser.names]),
        parser.parse_split if spreads else parser.parse,
        {
            name: [row[position] for row in header.sample if row[position] != dialect.null]
            for position, name in enumerate(header.names)
        },
        count=rows,
    )
    if spreads:
        tidy = partial(_spread, reading, parser, partitions, tasks)
    else:
        tidy = lines
    return Input(as_text, raw, tidy, text=text, hint=header.hint)


def _lines(partitions: Sequence[str], raw: DataFrame) -> DataFrame:
    others = (f"{quoted(name)} as partition{position}" for position, name in enumerate(partitions))
    return raw.selectExpr(
        f"cast({_LINE} as binary) as line",
        "_metadata.file_path as file",
        "_metadata.file_block_start as start",
        *others,
    )


def _spread(
    reading: ReadContext, parser: Parser, partitions: Sequence[str], tasks: int, raw: DataFrame
) -> DataFrame:
    """Repartition the rows in order, so that all tasks score where few can read the files."""
    rows = reading.map(_lines(partitions, raw), parser.split, "cells array<string>")
    numbered = rows.withColumn("position", F.monotonically_increasing_id())
    spread = numbered.repartitionByRange(tasks, "position")
    return spread.sortWithinPartitions("position").drop("position")


def _line_separator(options: Mapping[str, str]) -> str:
    """Return the line separator for Spark. The parser finds carriage returns itself."""
    separator = options.get("linesep", "\n")
    if not separator.strip("\r\n"):
        return "\n"
    return separator


def _dialect(options: Mapping[str, str], skip_lines: int) -> Dialect:
    """Read the dialect from the options of Spark's own CSV reader."""

    def is_on(key: str, default: bool = False) -> bool:
        return options.get(key, str(default)).lower() == "true"

    quote = options.get("quote", '"').strip("\0")
    escape = options.get("escape", quote).strip("\0")
    separator = options.get("sep", ",")
    with contextlib.suppress(UnicodeError):  # Spark reads \t and \u0001 as escapes.
        separator = separator.encode("ascii").decode("unicode_escape")
    if not separator or set(separator) & {quote, "\r", "\n"} or max(len(quote), len(escape)) > 1:
        raise ParamError(
            "The separator cannot be empty, a quote or a line break, and quote and escape are one "
            "character each."
        )
    if options.get("emptyvalue"):
        raise ParamError("emptyValue is not supported, since an empty value is null. Remove it.")
    return Dialect(
        separator=separator,
        quote=quote,
        escape=escape if quote and escape not in ("", quote) else None,
        comment=options.get("comment", "").strip("\0") or None,
        encoding=_encoding(options.get("encoding", options.get("charset"))),
        skip_lines=skip_lines,
        has_header=is_on("header", True),
        null=options.get("nullvalue", ""),
        strips_start=is_on("ignoreleadingwhitespace"),
        strips_end=is_on("ignoretrailingwhitespace"),
        drops_malformed=options.get("mode", "").upper() == "DROPMALFORMED",
        is_strict=options.get("unescapedquotehandling", "RAISE_ERROR").upper() == "RAISE_ERROR",
    )


def _encoding(name: str | None) -> str | None:
    try:
        b"a".decode(name or "utf-8", "replace")
    except LookupError:
        raise ParamError(
            f"There is no encoding {name!r}. Name one such as windows-1252 or utf-16."
        ) from None
    return name and codecs.lookup(name).name


def _read_header(
    lines: DataFrame, dialect: Dialect, place: DatasetLocation, needed: Sequence[str]
) -> _Header:
    shortened = lines.select(F.substring("line", 1, _BYTES_OF_A_SAMPLED_LINE), "file")
    head = shortened.where("start = 0").head(dialect.skip_lines + _SAMPLED_LINES)
    first: list[Record] = []
    for uri, file_rows in itertools.groupby(head, key=lambda row: str(row.file)):
        data = b"\n".join(row[0] for row in file_rows)
        if needed and dialect.has_header:
            dialect = with_header_found(data, dialect, needed, "sep" in place.options)
        first = _first_records(uri, data, dialect)
        if first and "ignoreleadingwhitespace" not in place.options and _is_spaced(first):
            dialect = replace(dialect, strips_start=True)
            first = _first_records(uri, data, dialect)
        if first:
            break
    if not first:
        raise DataError(f"The input {place} is empty.")
    cells = first[0].cells
    sample = [row.cells for row in first[dialect.has_header :] if len(row.cells) == len(cells)]
    numbered = [f"_c{position}" for position in range(len(cells))]
    if not dialect.has_header:
        return _Header(dialect, [""] * len(cells), numbered, sample, "")
    # pandas leaves its index unnamed.
    names = [cell.strip() or number for cell, number in zip(cells, numbered, strict=True)]
    hint = _hint(first[0].text, cells, dialect)
    counts = Counter(map(str.lower, names))
    if twice := [name for name in names if counts[name.lower()] > 1]:
        raise DataError(
            f"The header repeats a name: {format_names(twice)}. Rename one. {hint}".strip()
        )
    return _Header(dialect, cells, names, sample, hint)


def _first_records(uri: str, data: bytes, dialect: Dialect) -> list[Record]:
    """Parse the records at the start of a file.

    The sample may break off anywhere, so faults are left to the check of the whole file.
    """
    lenient = replace(dialect, is_strict=False, encoding=dialect.encoding or "utf-8")
    first_records: list[Record] = []
    for record in records(Part(uri, True, (), iter([data])), lenient):
        first_records.append(record)
        if len(first_records) > max(_SAMPLED_CELLS // len(first_records[0].cells), 2):
            break
    return first_records


def _is_spaced(first: Sequence[Record]) -> bool:
    """Return whether a space follows every separator, and so is no part of the values."""
    header, *rows = (record.cells[1:] for record in first[:2])
    return bool(header) and all(cell.startswith(" ") for row in (header, *rows) for cell in row)


def _hint(line: str, cells: list[str], dialect: Dialect) -> str:
    if line.lower().startswith("sep="):
        return (
            f"The first line, {line.strip()!r}, is a note for Excel. Add --skip-lines 1, and give "
            "--separator."
        )
    others = [separator for separator in _SEPARATORS if separator != dialect.separator]
    if line.count(commonest := max(others, key=line.count)) >= len(cells):
        return (
            f"The separator seems to be {commonest!r}, so add --separator {_SEPARATORS[commonest]}."
        )
    if len(cells) == 1 or not all(cells[1:]):
        return _TITLE_ADVICE
    return ""


def _checked(
    reading: ReadContext, lines: partial[DataFrame], parser: Parser, hint: str
) -> tuple[Parser, list[Row]]:
    """Check every line in a pass of its own, so that a job of hours does not end at a bad one.

    Tasks first check parts of files. That is the whole truth if every line is one sound row.
    Otherwise files are checked from their starts, which also gives the numbers of their lines.
    """

    def check(parser: Parser) -> list[Row]:
        return reading.map(lines(), parser.check, from_arrow_schema(FINDINGS)).collect()

    # A stream may get files that were never checked.
    findings = None
    if parser.dialect.can_be_split and not reading.streams:
        findings = check(parser)
    if findings is None or any(
        finding.spans_lines or finding.malformed or finding.error for finding in findings
    ):
        reading.set(_WHOLE_FILES)
        parser = replace(parser, needs_whole_files=True)
        if findings is None or any(task.is_later_part for task in findings):
            findings = check(parser)
    rows, malformed = (sum(task[key] for task in findings) for key in ("rows", "malformed"))
    if failed := next((task for task in findings if task.error), None):
        needs_hint = failed.has_lone_quote and hint != _TITLE_ADVICE
        raise DataError(f"{hint} {failed.error}".strip() if needs_hint else failed.error)
    if malformed:
        place = next(filter(None, (task.first_malformed for task in findings)))
        advice = "Correct or remove them."
        if malformed == rows > 1:
            advice = _TITLE_ADVICE
        raise DataError(
            f"{malformed:,} of {rows:,} lines do not have the header's {len(parser.header)} "
            f"value(s): {place}. {hint or advice}"
        )
    return parser, findings
