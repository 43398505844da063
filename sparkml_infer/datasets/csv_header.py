"""The first line of a CSV input, and what it says about the rest."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from pyspark.sql import SparkSession

from sparkml_infer.datasets.places import Place
from sparkml_infer.datasets.text_files import UNDECODED, wrong_encoding
from sparkml_infer.errors import DataError, listing

TITLE_ADVICE = "The first line must be the header, so remove any title row above it."

_AS_IT_COMES = {
    "header": "false",
    "enforceschema": "true",
    "inferschema": "false",
    "unescapedquotehandling": "STOP_AT_DELIMITER",
}
_SEPARATORS = {";": "';'", "\t": "tab", "|": "'|'", ",": "','"}


@dataclass(frozen=True)
class Header:
    #: As Spark's reader is to know the columns, and as the user does.
    written: list[str]
    names: list[str]
    #: The columns that the names of folders add.
    partitions: list[str]
    #: What is odd about it, and the fix.
    doubt: str
    has_unnamed_columns: bool = False
    #: A space follows every separator, in the rows too, and is no part of the values.
    is_spaced: bool = False


def read_header(spark: SparkSession, place: Place) -> Header:
    frame = spark.read.options(**{**place.options, **_AS_IT_COMES}).csv(place.location)
    numbered = [name for name in frame.columns if re.fullmatch(r"_c\d+", name)]
    lines = [[cell or "" for cell in line[: len(numbered)]] for line in frame.head(2)]
    partitions = frame.columns[len(numbered) :]
    if not lines:
        raise DataError(f"The input {place} is empty.")
    is_spaced = len(numbered) > 1 and all(c.startswith(" ") for line in lines for c in line[1:])
    if place.options["header"].lower() != "true":
        return Header(numbered, numbered, partitions, "", is_spaced=is_spaced)
    cells = [cell.lstrip() for cell in lines[0]] if is_spaced else lines[0]
    if re.search(UNDECODED, "".join(cells)) and "encoding" not in place.options:
        raise wrong_encoding("its header cannot be read")

    names = [cell.strip() or number for cell, number in zip(cells, numbered, strict=True)]
    doubt, lowered = _doubt(cells, place.options), [name.lower() for name in names]
    if twice := [name for name in names if lowered.count(name.lower()) > 1]:
        raise DataError(f"The header repeats a name: {listing(twice)}. Rename one. {doubt}".strip())
    # pandas leaves its index unnamed. Spark can hold one such name against other files' headers.
    written = [
        cell if cells.count(cell) == 1 else name for cell, name in zip(cells, names, strict=True)
    ]
    return Header(written, names, partitions, doubt, "" in cells, is_spaced)


def _doubt(cells: list[str], options: Mapping[str, str]) -> str:
    line = "".join(cells)
    if line.lower().startswith("sep="):
        return f"The first line, {line!r}, is a note for Excel. Remove it, and give --separator."
    others = [each for each in _SEPARATORS if each != options.get("sep", ",")]
    if line.count(commonest := max(others, key=line.count)) >= len(cells):
        return (
            f"The separator seems to be {commonest!r}, so add --separator {_SEPARATORS[commonest]}."
        )
    return TITLE_ADVICE if len(cells) == 1 or not all(cells[1:]) else ""
