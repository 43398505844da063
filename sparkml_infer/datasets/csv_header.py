"""Finding a CSV file's header line and its separator from the columns that the model needs."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparkml_infer.datasets.csv_parser import Dialect, Part, decoded_start, records
from sparkml_infer.inputs.matching import candidates_among

SEPARATORS = (",", ";", "\t", "|")
_MOST_LINES_ABOVE_HEADER = 100
_EXCELS_NOTE = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)


def with_header_found(
    data: bytes, dialect: Dialect, needed: Sequence[str], has_separator: bool
) -> Dialect:
    """Return the dialect under which the first line that names all `needed` columns is the header.

    It is unchanged if no line names them. `data` is the start of a file, and `has_separator` says
    that the user gave one.
    """
    lines = io.StringIO(decoded_start(data, dialect), newline="").readlines()
    if has_separator:
        separators = [dialect.separator]
    else:
        separators = list(SEPARATORS)
    if lines and not has_separator and (note := _EXCELS_NOTE.fullmatch(lines[0])):
        separators = [note[1]]
    first = dialect.skip_lines
    for number, line in enumerate(lines[first : first + _MOST_LINES_ABOVE_HEADER], first):
        readings = {
            separator: cells
            for separator in separators
            for cells in _cells(line, replace(dialect, separator=separator))
            if all(candidates_among(name, cells) for name in needed)
        }
        if not readings:
            continue
        if dialect.separator not in readings and len(readings) > 1:
            return dialect
        if dialect.separator in readings:
            separator = dialect.separator
        else:
            separator = next(iter(readings))
        separated = replace(dialect, separator=separator)
        # The parser passes over blank lines and comments itself, and other files may have none.
        above = [cells for earlier in lines[first:number] for cells in _cells(earlier, separated)]
        width = len(readings[separator])
        # One value may equal the one name by chance, so a full row above is no title then.
        if len(needed) == 1 < width and any(len(cells) == width and all(cells) for cells in above):
            return dialect
        return replace(separated, skip_lines=number if above else first)
    return dialect


def _cells(line: str, dialect: Dialect) -> Iterator[list[str]]:
    """Yield the names in a line, unless it is blank."""
    alone = replace(dialect, is_strict=False, skip_lines=0, encoding="utf-8")
    for record in records(Part("", True, (), iter([line.encode()])), alone):
        yield [cell.strip().strip(dialect.quote) for cell in record.cells]
