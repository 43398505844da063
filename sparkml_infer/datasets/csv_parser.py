"""Parsing CSV with Python's strict parser, from the lines that Spark reads.

Spark brings the bytes, so every file system and compression of its own works. Its CSV parser is
not used, since it takes the rest of a file for one value where a quote never closes. So does
pyarrow's, which is far faster, and is therefore given only the runs of lines that hold no quote.
"""

import codecs
import csv
import io
import itertools
import posixpath
import re
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from sparkml_infer.errors import DataError, LoneQuoteError

#: The columns of a batch of lines. Any partition columns follow them.
LINE_COLUMNS = 3
FINDINGS = pa.schema(
    {
        "rows": pa.int64(),
        "spans_lines": pa.bool_(),
        "is_later_part": pa.bool_(),
        "malformed": pa.int64(),
        "first_malformed": pa.string(),
        "error": pa.string(),
        "has_lone_quote": pa.bool_(),
    }
)

_CELLS_IN_A_BATCH = 50_000
_CHARACTERS_IN_A_BATCH = 16 << 20
_FEWEST_ROWS_IN_A_BATCH = 500
_MOST_ROWS_IN_A_BATCH = 10_000
# A quote that never closes would otherwise gather a whole file in memory.
_MOST_CHARACTERS_IN_A_VALUE = 1 << 28
_LINES_WITH_HEADER = 8
# What pyarrow is given at once. For fewer lines, the call would cost more than it saves.
_FEWEST_PLAIN_LINES = 64
_MOST_PLAIN_CHARACTERS = 256 << 20
# The parser takes a separator of one character, so this one stands in for a longer one.
_STAND_IN = "\U0010fffd"
_LONE_QUOTE = (
    "A quoted value holds a lone quote, or is never closed. Double the quotes inside values. If a "
    "backslash escapes them, add --read-option 'escape=\\'."
)
#: One mark of UTF-32 starts with one of UTF-16, so it comes first.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
_quoting = reprlib.Repr()
_quoting.maxstring = 80


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quote: str = '"'
    #: None: a quote is doubled.
    escape: str | None = None
    comment: str | None = None
    #: None: UTF-8, and any other bytes are an error.
    encoding: str | None = None
    skip_lines: int = 0
    has_header: bool = True
    null: str = ""
    strips_start: bool = False
    strips_end: bool = False
    drops_malformed: bool = False
    is_strict: bool = True

    @property
    def can_be_split(self) -> bool:
        """Whether Spark, which looks for the byte of a line feed, finds the starts of lines."""
        return b"a\n".decode(self.encoding or "utf-8", "replace") == "a\n"


class Record(NamedTuple):
    cells: list[str]
    text: str
    #: That of its first line, counted from the start of the part.
    number: int


@dataclass(frozen=True)
class Part:
    """The lines that one task gets of one file."""

    uri: str
    is_start: bool
    partitions: Sequence[str | None]
    chunks: Iterator[bytes]

    def place(self, text: str, number: int) -> str:
        name = posixpath.basename(unquote(self.uri))
        line = ""
        if self.is_start:
            line = f" in line {number:,}"
        return f"{name} has {quoted_line(text)}{line}"


def quoted_line(text: str) -> str:
    return _quoting.repr(text.strip("\r\n"))


def wrong_encoding(place: str) -> DataError:
    return DataError(
        f"The input is not UTF-8: {place}. Name its encoding, such as --encoding windows-1252 or "
        "--encoding utf-16. With --encoding utf-8, it is taken as it is."
    )


def parts(batches: Iterable[pa.RecordBatch]) -> Iterator[Part]:
    """Group a task's lines by their file.

    The columns are a line's bytes, its file, and where the task's part of that file starts.
    """

    def runs() -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
        for batch in filter(len, batches):
            files = batch.column(1)
            starts = batch.column(2).to_numpy()
            other_file = pc.not_equal(files[1:], files[:-1]).to_numpy(zero_copy_only=False)
            edges = np.flatnonzero(other_file | (starts[1:] != starts[:-1])) + 1
            for first, end in itertools.pairwise([0, *edges.tolist(), len(batch)]):
                yield (files[first].as_py(), int(starts[first])), batch.slice(first, end - first)

    for (uri, start), group in itertools.groupby(runs(), key=lambda run: run[0]):
        _, first = next(group)
        # The header's chunk goes to the slower parser, so it is kept short.
        head = filter(len, (first[:_LINES_WITH_HEADER], first[_LINES_WITH_HEADER:]))
        pieces = itertools.chain(head, (batch for _, batch in group))  # noqa: B031
        partitions = [column[0].as_py() for column in first.columns[LINE_COLUMNS:]]
        yield Part(uri, start == 0, partitions, (_joined(piece[0]) for piece in pieces))


def _joined(lines: pa.Array) -> bytes:
    as_one = pa.ListArray.from_arrays([0, len(lines)], lines)
    return bytes(pc.binary_join(as_one, pa.scalar(b"\n", lines.type))[0].as_py())


def _encoding_of(start: bytes, dialect: Dialect) -> str | None:
    """Return the encoding that a file's byte-order mark states, and otherwise the user's."""
    marked = (name for name, marks in _MARKS.items() if start.startswith(marks))
    return next(marked, dialect.encoding)


def decoded_start(start: bytes, dialect: Dialect) -> str:
    """Return the text of a file's first bytes, which may break off anywhere."""
    return start.decode(_encoding_of(start, dialect) or "utf-8", "replace").removeprefix("\ufeff")


def _blocks(part: Part, dialect: Dialect) -> Iterator[str]:
    """Yield runs of whole lines with their own endings, which a quoted value keeps."""
    first = next(part.chunks, b"")
    if part.is_start:
        encoding = _encoding_of(first, dialect)
    else:
        encoding = dialect.encoding
    decoder = codecs.getincrementaldecoder(encoding or "utf-8")("replace")
    ready = ""
    rest = ""
    count = 0
    for position, chunk in enumerate(itertools.chain([first], part.chunks)):
        if encoding is None:
            _check_is_utf8(chunk, part, count)
            count += chunk.count(b"\n") + 1
        text = decoder.decode(b"\n" + chunk if position else chunk)
        if part.is_start and not position:
            text = text.removeprefix("\ufeff")
        text = rest + text
        end = max(text.rfind("\n"), text.rfind("\r", 0, -1)) + 1  # A line feed may yet follow.
        if ready:
            yield ready
        ready = text[:end]
        rest = text[end:]
    # Spark drops the last line feed, which in UTF-16 may be half of a character.
    ending = ""
    if decoder.getstate()[0]:
        ending = decoder.decode(b"\n", final=True)
    yield ready + rest + ending


def _check_is_utf8(chunk: bytes, part: Part, lines_before: int) -> None:
    try:
        chunk.decode()
        wrong = chunk.find(b"\0")  # As in UTF-16.
    except UnicodeDecodeError as error:
        wrong = error.start
    if wrong >= 0:
        before = chunk.count(b"\n", 0, wrong)
        line = chunk.split(b"\n")[before].decode(errors="replace")
        raise wrong_encoding(part.place(line, lines_before + before + 1))


def records(part: Part, dialect: Dialect, width: int = 0) -> Iterator[Record | pa.Table]:
    """Yield the records of a part, without skipped and blank lines.

    A spreadsheet writes an empty row as its separators.

    Given a `width`, runs of plain rows with that many values come as tables. A header never does.
    """
    number = to_skip = dialect.skip_lines if part.is_start else 0
    held: list[str] = []
    tables: list[pa.Table] = []
    separator = dialect.separator
    comment = dialect.comment
    is_plain = len(separator) == 1 and dialect.escape is None
    awaits_header = part.is_start

    def fed() -> Iterator[str]:
        nonlocal to_skip
        for block in _blocks(part, dialect):
            if not (held or awaits_header) and (table := _plain_rows(block, dialect, width)):
                tables.append(table)
                yield "\n"  # A blank line makes the parser return, so the table is given in order.
                continue
            for line in io.StringIO(block, newline=""):
                if to_skip:
                    to_skip -= 1
                    continue
                is_comment = comment and not held and line.startswith(comment)
                held.append("\n" if is_comment else line)
                yield held[-1] if is_plain else _for_the_parser(held[-1], dialect)

    csv.field_size_limit(_MOST_CHARACTERS_IN_A_VALUE)
    reader = csv.reader(
        fed(),
        delimiter=separator if len(separator) == 1 else _STAND_IN,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape,
        skipinitialspace=dialect.strips_start,
        strict=dialect.is_strict,
    )
    try:
        for cells in reader:
            if tables:
                number += len(tables[0])
                yield tables.pop()
            text = "".join(held)
            # That line ending is the file's, and not the value's.
            if len(held) > 1 and text.endswith(("\r\n", "\r")):
                cells = [cell.replace("\r\n", "\n") for cell in cells]
            if len(separator) > 1:
                cells = [cell.replace(_STAND_IN, separator) for cell in cells]
            if cells and (cells[0].strip() or text.replace(separator, "").strip()):
                awaits_header = False
                yield Record(cells, text, number + 1)
            number += len(held)
            held.clear()
    except csv.Error as error:
        raise LoneQuoteError(
            f"{part.place(held[0], number + 1)} ({error}). {_LONE_QUOTE}"
        ) from None


def _plain_rows(block: str, dialect: Dialect, width: int) -> pa.Table | None:
    """Parse a block with pyarrow, or return None unless each line has `width` unquoted values."""
    is_fit = width and len(block) <= _MOST_PLAIN_CHARACTERS and dialect.separator != " "
    marks = filter(None, (dialect.quote, dialect.comment, "\ufeff"))
    if not is_fit or any(mark in block for mark in marks):
        return None
    if block.count("\n") < _FEWEST_PLAIN_LINES:
        return None
    names = list(map(str, range(width)))
    try:
        data = block.encode()
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator, quote_char=False, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), check_utf8=False
            ),
        )
    except ValueError:  # The strict parser finds the line, and takes any separator.
        return None
    first, last = (pc.match_substring_regex(table[edge], r"[!-~\pL]") for edge in (0, width - 1))
    # Otherwise one may be blank.
    if not pc.all(pc.or_(first, last)).as_py():
        return None
    return table


def _for_the_parser(line: str, dialect: Dialect) -> str:
    if escape := dialect.escape:
        # Spark escapes only a quote and the escape itself. The parser would drop it everywhere.
        if dialect.quote not in line:
            line = line.replace(escape, escape * 2)
        else:
            pair = f"{re.escape(escape)}[{re.escape(escape + dialect.quote)}]?"
            line = re.sub(pair, lambda match: match[0].ljust(2, escape), line)
    if len(dialect.separator) > 1:
        return line.replace(dialect.separator, _STAND_IN)
    return line


@dataclass(frozen=True)
class Parser:
    dialect: Dialect
    #: The first file's header, which all must have. Without a header, as many empty names.
    header: Sequence[str]
    #: The columns of the files, and then those of partition folders.
    names: Sequence[str]
    #: A value may span lines, so a task must get a file from its start.
    needs_whole_files: bool = False

    def rows(self, part: Part) -> Iterator[Record | pa.Table]:
        """Yield the records below the header, whether they are sound or not."""
        if self.needs_whole_files and not part.is_start:
            raise DataError(
                "Spark split a CSV file that must be read whole. Allow the command to set "
                "spark.sql.files.maxPartitionBytes and spark.sql.files.openCostInBytes."
            )
        part_records = records(part, self.dialect, len(self.header))
        if part.is_start and self.dialect.has_header and (first := next(part_records, None)):
            header_names, expected = (
                [name.strip().lower() for name in cells] for cells in (first.cells, self.header)
            )
            if header_names != expected:
                raise DataError(
                    f"The headers differ: {part.place(first.text, first.number)}. Give every file "
                    "the same header, or score them apart."
                )
        return part_records

    def check(self, _: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Yield what one task found, as a row of FINDINGS."""
        findings = dict.fromkeys(FINDINGS.names) | {"rows": 0, "malformed": 0}
        count = 0
        malformed = 0
        width = len(self.header)
        for part in parts(batches):
            findings["is_later_part"] = findings["is_later_part"] or not part.is_start
            try:
                for row in () if findings["error"] else self.rows(part):
                    if isinstance(row, pa.Table):
                        count += len(row)
                        continue
                    cells, text, number = row
                    count += len(cells) == width or not self.dialect.drops_malformed
                    if text.find("\n", 0, -1) >= 0:
                        findings["spans_lines"] = True
                    if len(cells) != width and not self.dialect.drops_malformed:
                        malformed += 1
                        findings["first_malformed"] = findings["first_malformed"] or part.place(
                            text, number
                        )
            except DataError as error:
                findings["has_lone_quote"] = isinstance(error, LoneQuoteError)
                findings["error"] = str(error)
        yield pa.RecordBatch.from_pylist(
            [findings | {"rows": count, "malformed": malformed}], FINDINGS
        )

    def parse(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Parse lines into a column of strings for each of `names`."""
        for part in parts(batches):
            for cells in self._batched(part):
                yield self._columns(cells, part.partitions)

    def split(self, _: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Parse lines into one list of strings a row, which Spark can deal out to other tasks."""
        for batch in self.parse(batches):
            offsets = np.arange(len(batch) + 1, dtype=np.int32) * batch.num_columns
            cells = _transposed(pa.concat_arrays(batch.columns), batch.num_columns)
            yield pa.record_batch([pa.ListArray.from_arrays(offsets, cells)], ["cells"])

    def parse_split(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in filter(len, batches):
            columns = _sliced(_transposed(batch.column(0).flatten(), len(batch)), len(self.names))
            yield pa.RecordBatch.from_arrays(columns, list(self.names))

    def _batched(self, part: Part) -> Iterator[pa.Array]:
        """Yield the cells of some rows at a time, column after column."""
        width = len(self.header)
        rows = max(_CELLS_IN_A_BATCH // width, _FEWEST_ROWS_IN_A_BATCH)
        most_cells = min(rows, _MOST_ROWS_IN_A_BATCH) * width
        gathered: list[str] = []  # A list for each row would burden the garbage collector.
        characters = 0

        def taken() -> pa.Array:
            nonlocal gathered, characters
            cells = pa.array(gathered, pa.string())
            gathered = []
            characters = 0
            if len(cells):
                return _transposed(cells, len(cells) // width)
            return cells

        for row in self.rows(part):
            if isinstance(row, pa.Table):
                before = _sliced(taken(), width)
                pairs = zip(before, row.columns, strict=True)
                yield pa.concat_arrays(
                    [array for first, column in pairs for array in (first, *column.chunks)]
                )
            elif len(row.cells) == width:
                gathered += row.cells
                characters += len(row.text)
            elif not self.dialect.drops_malformed:  # The file came or changed after the check.
                raise DataError(f"A line is malformed: {part.place(row.text, row.number)}.")
            if len(gathered) == most_cells or characters > _CHARACTERS_IN_A_BATCH:
                yield taken()
        if gathered:
            yield taken()

    def _columns(self, cells: pa.Array, constants: Sequence[str | None]) -> pa.RecordBatch:
        count = len(cells) // len(self.header)
        dialect = self.dialect
        if dialect.strips_start:
            cells = pc.ascii_ltrim_whitespace(cells)
        if dialect.strips_end:
            cells = pc.ascii_rtrim_whitespace(cells)
        for null in {"", dialect.null}:
            is_null = pc.equal(cells, null).fill_null(False).to_numpy(zero_copy_only=False)
            if is_null.any():
                cells = cells.take(pa.array(np.arange(len(cells)), mask=is_null))
        columns = _sliced(cells, len(self.header))
        columns += [pa.repeat(pa.scalar(value, pa.string()), count) for value in constants]
        return pa.RecordBatch.from_arrays(columns, list(self.names))


def _transposed(cells: pa.Array, lines: int) -> pa.Array:
    return cells.take(np.arange(len(cells)).reshape(lines, -1).T.ravel())


def _sliced(cells: pa.Array, count: int) -> list[pa.Array]:
    rows = len(cells) // count
    return [cells.slice(column * rows, rows) for column in range(count)]
