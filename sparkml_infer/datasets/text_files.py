"""What the checks of CSV and JSON files share."""

import posixpath
import reprlib
from urllib.parse import unquote

from pyspark.sql import Column, Row
from pyspark.sql import functions as F

from sparkml_infer.errors import DataError

#: What Java makes of bytes that it cannot decode, and what UTF-16 looks like as UTF-8.
UNDECODED = "[\ufffd\x00]"
_SHOWN_CHARACTERS = 80
_quoting = reprlib.Repr()
_quoting.maxstring = _SHOWN_CHARACTERS


def example(condition: Column, text: Column) -> Column:
    """An aggregate: the `file` and `text` of one row that meets the condition."""
    # Java's regex also replaces bytes that are not UTF-8, on which Connect's client would fail.
    shown = F.regexp_replace(text, r"^\R+|\R+$", "")
    return F.min(F.when(condition, F.struct(F.col("file"), shown.alias("text"))))


def file_name(found: Row) -> str:
    return str(posixpath.basename(unquote(found.file)))


def place_of(found: Row) -> str:
    return f"{file_name(found)} has {_quoting.repr(found.text)}"


def wrong_encoding(place: str) -> DataError:
    return DataError(
        f"The input is not UTF-8: {place}. Name its encoding, such as --encoding windows-1252 or "
        "--encoding utf-16. With --encoding utf-8, it is taken as it is."
    )
