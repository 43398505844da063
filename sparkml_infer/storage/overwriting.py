"""The rule for what an output may replace: an earlier output of its kind, or an empty folder."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:  # Workers may lack it.
    from typing_extensions import Self

STREAM = "stream"
STREAM_LOG = "_spark_metadata"
#: {format: the pattern of its log, in the table's root}
TABLE_LOGS = {
    "delta": "_delta_log",
    "hudi": ".hoodie",
    "iceberg": "metadata/*.metadata.json*",
    STREAM: STREAM_LOG,
}

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_SUFFIXES = r"(?:\.(?:avro|bz2|csv|deflate|gz|json|lz4|orc|parquet|snappy|txt|xml|zstd?))*"
# Spark SQL and this package put a UUID in each name. Hadoop's older writers only number them.
_PART = rf"part-(?:[mr]-)?\d{{5,}}(?:-[^/]*{_UUID}[^/]*|{_SUFFIXES})"
# Databricks adds the `_started_` and `_committed_` files.
_MARKER = r"_SUCCESS|_metadata|_common_metadata|_(?:started|committed)_(?:vacuum)?\d+"
_PARTITION_FOLDER = r"[^/=]+=[^/]*/"


def _files_named(pattern: str) -> str:
    """Return a pattern for those files, Spark's markers, and Hadoop's checksums of both."""
    return rf"(?:{pattern}|{_MARKER}|\.(?:{pattern}|{_MARKER})\.crc)"


class ListablePath(Protocol):
    """A path whose content can be listed. Failures are raised as OSError."""

    @property
    def name(self) -> str:
        """The last part of the path, which is empty for the root."""

    @property
    def parent(self) -> Self: ...

    def __truediv__(self, name: str) -> Self: ...

    def qualified(self) -> str: ...

    def exists(self) -> bool: ...

    def entries(self) -> dict[str, bool] | None:
        """Return {name: whether it is a folder}, or None if this path is no folder."""

    def real(self) -> Self:
        """Return the path with its symbolic links followed."""


class NotReplaceable(FileExistsError):
    """A place holds something other than an earlier output. The message continues its name."""


@dataclass(frozen=True)
class OutputKind:
    noun: str
    #: Matches the relative path of each file. The path of an empty folder ends in a slash.
    content: str
    #: The start of a path that an earlier output has, unless its folder is empty.
    required_prefix: str = ""


RESULTS = OutputKind("an earlier output", rf"(?:{_PARTITION_FOLDER})*{_files_named(_PART)}?")
SAVED_STAGE = OutputKind(
    "a saved stage",
    "metadata/" + _files_named(rf"part-\d{{5}}(?:-[^/]*{_UUID}[^/]*\.txt)?") + "?"
    f"|model/{_files_named(_PART)}?",
    required_prefix="metadata/",
)


def check_may_write(target: ListablePath, kind: OutputKind, overwrite: bool) -> None:
    """Raise a FileExistsError unless an output of that kind may take the place of `target`."""
    exists = target.exists()
    if exists and not overwrite:
        raise FileExistsError
    check_outside_tables(target)
    if exists:
        _check_holds_only(target, kind)


def check_outside_tables(target: ListablePath) -> None:
    """Raise NotReplaceable for a place inside a table, whose own cleanup would delete new files."""
    folder = target.real()
    while folder.name:
        folder = folder.parent
        if format := _table_format(folder):
            log = TABLE_LOGS[format].partition("/")[0]
            raise NotReplaceable(
                f"lies inside the {table_noun(format)} {folder.qualified()}, whose log is {log!r}. "
                "Choose a place outside it."
            )


def table_noun(format: str) -> str:
    if format == STREAM:
        return "stream's output"
    return f"{format.title()} table"


def part_files(target: ListablePath) -> list[str]:
    """Return the names of the files that hold the rows of an earlier output."""
    names = (path.rpartition("/")[2] for path in _walk(target))
    return [name for name in names if re.fullmatch(_PART, name)]


def _check_holds_only(target: ListablePath, kind: OutputKind) -> None:
    advice = "Nothing was changed. Choose another place, or remove it yourself."
    if target.entries() is None:
        raise NotReplaceable(f"is a file, and not {kind.noun}. {advice}")
    foreign = _first_foreign(target, kind)
    if format := _table_format(target):
        log = foreign or TABLE_LOGS[format]
        raise NotReplaceable(
            f"is a {table_noun(format)}, and not {kind.noun}: it holds {log!r}. {advice}"
        )
    if foreign:
        raise NotReplaceable(f"holds {foreign!r}, which is no part of {kind.noun}. {advice}")


def _first_foreign(target: ListablePath, kind: OutputKind) -> str | None:
    paths = []
    for path in _walk(target):
        if not re.fullmatch(kind.content, path):
            return path
        paths.append(path)
    if any(path.startswith(kind.required_prefix) for path in paths):
        return None
    return next(iter(paths), None)


def _walk(folder: ListablePath, prefix: str = "") -> Iterator[str]:
    """Yield the relative path of each file and empty folder, with the visible ones first."""
    entries = folder.entries() or {}
    if prefix and not entries:
        yield prefix
    for name in sorted(entries, key=lambda name: (name.startswith("."), name)):
        if entries[name]:
            yield from _walk(folder / name, f"{prefix}{name}/")
        else:
            yield prefix + name


def _table_format(folder: ListablePath) -> str | None:
    for format, log in TABLE_LOGS.items():
        log_folder, _, pattern = log.partition("/")
        with contextlib.suppress(OSError):  # A user may be denied the folders above their own.
            if not pattern and (folder / log_folder).exists():
                return format
            if pattern and any(
                fnmatchcase(name, pattern) for name in (folder / log_folder).entries() or ()
            ):
                return format
    return None
