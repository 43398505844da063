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
from sparkml_infer.datasets.places import Place
from sparkml_infer.datasets.reading import Input, Reading, TextRows
from sparkml_infer.errors import DataError, ParamError, listing
from sparkml_infer.inputs.columns import quoted
from sparkml_infer.inputs.matching import candidates_among
from sparkml_infer.pyspark_internals import from_arrow_schema as from_arrow_schema
from sparkml_infer.sessions import slots

_LINE = "sparkml_infer_line"
_TITLE_ADVICE = "The first line must be the header, so pass over any title row with --skip-lines."
_SEPARATORS = {";": "';'", "\t": "tab", "|": "'|'", ",": "','"}
_SAMPLED_LINES, _SAMPLED_CELLS, _BYTES_OF_A_SAMPLED_LINE = 1000, 20_000, 4 << 20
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


def read_csv(reading: Reading, place: Place) -> Input:
    spark, dialect = reading.spark, _dialect(place.options, reading.skip_lines)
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
            f"The header and a partition folder both name {listing(twice)}. Rename one."
        )
    parser = Parser(header.dialect, header.cells, [*header.names, *partitions])
    parser, found = _checked(reading, partial(lines, raw), parser, header.hint)

    rows = sum(task.rows for task in found)
    tasks = min(slots(spark), rows // _FEWEST_ROWS_IN_A_TASK)
    spreads = tasks > len(found) and not reading.streams
    text = TextRows(
        StructType([StructField(name, StringType()) for name in parser.names]),
        parser.parse_split if spreads else parser.parse,
        {
            name: [row[at] for row in header.sample if row[at] != dialect.null]
            for at, name in enumerate(header.names)
        },
        count=rows,
    )
    tidy = partial(_spread, reading, parser, partitions, tasks) if spreads else lines
    return Input(as_text, raw, tidy, text=text, hint=header.hint)


def _lines(partitions: Sequence[str], raw: DataFrame) -> DataFrame:
    others = (f"{quoted(name)} as partition{at}" for at, name in enumerate(partitions))
    return raw.selectExpr(
        f"cast({_LINE} as binary) as line",
        "_metadata.file_path as file",
        "_metadata.file_block_start as start",
        *others,
    )


def _spread(
    reading: Reading, parser: Parser, partitions: Sequence[str], tasks: int, raw: DataFrame
) -> DataFrame:
    """Where few tasks can read the files, all can still score their rows, in order."""
    rows = reading.map(_lines(partitions, raw), parser.split, "cells array<string>")
    numbered = rows.withColumn("position", F.monotonically_increasing_id())
    spread = numbered.repartitionByRange(tasks, "position")
    return spread.sortWithinPartitions("position").drop("position")


def _line_separator(options: Mapping[str, str]) -> str:
    """The parser finds carriage returns itself."""
    given = options.get("linesep", "\n")
    return "\n" if not given.strip("\r\n") else given


def _dialect(options: Mapping[str, str], skip_lines: int) -> Dialect:
    """From the options that Spark's own CSV reader has for it."""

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
    lines: DataFrame, dialect: Dialect, place: Place, needed: Sequence[str]
) -> _Header:
    shortened = lines.select(F.substring("line", 1, _BYTES_OF_A_SAMPLED_LINE), "file")
    head = shortened.where("start = 0").head(dialect.skip_lines + _SAMPLED_LINES)
    first: list[Record] = []
    for uri, own in itertools.groupby(head, key=lambda row: str(row.file)):
        data = b"\n".join(row[0] for row in own)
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
    hint, counts = _hint(first[0].text, cells, dialect), Counter(map(str.lower, names))
    if twice := [name for name in names if counts[name.lower()] > 1]:
        raise DataError(f"The header repeats a name: {listing(twice)}. Rename one. {hint}".strip())
    return _Header(dialect, cells, names, sample, hint)


def _first_records(uri: str, data: bytes, dialect: Dialect) -> list[Record]:
    """The sample may break off anywhere, so faults are left to the check of the whole file."""
    lenient = replace(dialect, is_strict=False, encoding=dialect.encoding or "utf-8")
    found: list[Record] = []
    for record in records(Part(uri, True, (), iter([data])), lenient):
        found.append(record)
        if len(found) > max(_SAMPLED_CELLS // len(found[0].cells), 2):
            break
    return found


def _is_spaced(first: Sequence[Record]) -> bool:
    """Whether a space follows every separator, in the rows too, and so is no part of the values."""
    header, *rows = (record.cells[1:] for record in first[:2])
    return bool(header) and all(cell.startswith(" ") for row in (header, *rows) for cell in row)


def _hint(line: str, cells: list[str], dialect: Dialect) -> str:
    if line.lower().startswith("sep="):
        return (
            f"The first line, {line.strip()!r}, is a note for Excel. Add --skip-lines 1, and give "
            "--separator."
        )
    others = [each for each in _SEPARATORS if each != dialect.separator]
    if line.count(commonest := max(others, key=line.count)) >= len(cells):
        return (
            f"The separator seems to be {commonest!r}, so add --separator {_SEPARATORS[commonest]}."
        )
    return _TITLE_ADVICE if len(cells) == 1 or not all(cells[1:]) else ""


def _checked(
    reading: Reading, lines: partial[DataFrame], parser: Parser, hint: str
) -> tuple[Parser, list[Row]]:
    """One pass ahead, so that a job of hours does not end at a bad line.

    Tasks first check parts of files. That is the whole truth if every line is one sound row.
    Otherwise files are checked from their starts, which also gives the numbers of their lines.
    """

    def check(parser: Parser) -> list[Row]:
        return reading.map(lines(), parser.check, from_arrow_schema(FINDINGS)).collect()

    # A stream may get files that were never checked.
    found = check(parser) if parser.dialect.can_be_split and not reading.streams else None
    if found is None or any(f.spans_lines or f.malformed or f.error for f in found):
        reading.set(_WHOLE_FILES)
        parser = replace(parser, needs_whole_files=True)
        if found is None or any(task.is_later_part for task in found):
            found = check(parser)
    rows, malformed = (sum(task[key] for task in found) for key in ("rows", "malformed"))
    if failed := next((task for task in found if task.error), None):
        needs_hint = failed.has_lone_quote and hint != _TITLE_ADVICE
        raise DataError(f"{hint} {failed.error}".strip() if needs_hint else failed.error)
    if malformed:
        place = next(filter(None, (task.first_malformed for task in found)))
        advice = _TITLE_ADVICE if malformed == rows > 1 else "Correct or remove them."
        raise DataError(
            f"{malformed:,} of {rows:,} lines do not have the header's {len(parser.header)} "
            f"value(s): {place}. {hint or advice}"
        )
    return parser, found
