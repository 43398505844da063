"""Telling a folder of plain files from a table, whose log says which of its files count."""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from sparkml_infer.errors import DataError
from sparkml_infer.redaction import without_secrets
from sparkml_infer.storage.connectors import spark_path
from sparkml_infer.storage.overwriting import STREAM, TABLE_LOGS, table_noun
from sparkml_infer.storage.paths import list_files, literal

#: {format: {Spark's release: the package that was tested with it, or its like}}
_PACKAGES = {
    "delta": {
        "3.5": "io.delta:delta-spark_2.12:3.3.3",
        **{spark: f"io.delta:delta-spark_{spark}_2.13:4.4.1" for spark in ("4.0", "4.1", "4.2")},
    },
    "iceberg": {
        "3.5": "org.apache.iceberg:iceberg-spark-runtime-3.5_2.12:1.10.0",
        "4.0": "org.apache.iceberg:iceberg-spark-runtime-4.0_2.13:1.12.0",
        "4.1": "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
    },
}
#: For any other release of Spark.
_PACKAGE_NAMES = {
    "delta": "io.delta:delta-spark_{}_2.13",
    "hudi": "org.apache.hudi:hudi-spark{}-bundle",
    "iceberg": "org.apache.iceberg:iceberg-spark-runtime-{}_2.13",
}
_DATA_OF_TABLES = (".parquet", ".orc", ".avro")
# Each costs a few calls to the file system. Tables below a path nearly always lie in all alike.
_MOST_FOLDERS = 64
_ROOT = re.compile(r"([\w+.-]+:(?://[^/]*)?)?(.*)", re.DOTALL)


@dataclass(frozen=True)
class LoggedTable:
    #: "delta", "hudi", "iceberg" or STREAM.
    format: str
    root: str

    def __str__(self) -> str:
        return f"the {table_noun(self.format)} {without_secrets(self.root)}"


def table_at(spark: SparkSession, location: str) -> LoggedTable | None:
    """Return the table whose own folder `location` is, if there is one."""
    if literal(location) != location:
        return None
    for format, log in TABLE_LOGS.items():
        if _has_match(spark, posixpath.join(location, log)):
            return LoggedTable(format, location)
    return None


def list_input(spark: SparkSession, location: str) -> tuple[LoggedTable | None, list[str] | None]:
    """Return the table that `location` names as a whole, and the URIs of its plain files.

    The files are None if nothing is there. It is an error if they are only a part of a table, or
    come from several.
    """
    # The log comes first, because Databricks refuses to list a Delta table's folder.
    table = table_at(spark, location)
    if table and table.format != STREAM:
        return table, []
    files = list_files(spark, location)
    if table:
        return table, files
    if tables := list(_tables_around(spark, [unquote(file) for file in files or ()])):
        raise DataError(
            f"The files at {location} belong to {tables[0]}, whose log says "
            "which of them count. Read as plain files, they could give deleted or unfinished rows. "
            "Give the table's own folder, or load it with Spark, filter it and call transform."
        )
    return None, files


def read_table(spark: SparkSession, table: LoggedTable, options: Mapping[str, str]) -> DataFrame:
    try:
        frame = spark.read.options(**options).load(table.root, table.format)
        _ = frame.schema  # Spark Connect looks for the format only when it is asked.
        return frame
    except Exception as error:  # Which kind it is differs between Sparks.
        if "DATA_SOURCE_NOT_FOUND" not in str(error):
            raise
        raise DataError(
            f"Spark cannot find the data source: {table.format}. It needs that for {table}, since "
            f"only its log says which files count. {package_advice(spark, table.format)}"
        ) from None


def package_advice(spark: SparkSession, format: str) -> str:
    """Return what to do about a session that lacks a table format."""
    release = ".".join(spark.version.split(".")[:2])
    known = _PACKAGES.get(format, {})
    package = known.get(release) or _PACKAGE_NAMES[format].format(release)
    advice = f"Add {package} to spark.jars.packages, and configure the session as its guide says."
    if known and release not in known:
        advice += f" If that has no release yet, use Spark {max(known)}."
    return advice


def _tables_around(spark: SparkSession, files: Sequence[str]) -> Iterator[LoggedTable]:
    by_root: dict[str, dict[str, list[str]]] = {}
    for file in files:
        match = _ROOT.fullmatch(file)
        assert match is not None
        by_root.setdefault(match[1] or "", {}).setdefault(posixpath.dirname(match[2]), []).append(
            file
        )
    for root, by_folder in by_root.items():
        data_folders = sorted(by_folder)
        tried = data_folders[:: max(len(data_folders) // _MOST_FOLDERS, 1)]
        # Folders that are no partitions are far more often tables.
        tried += list({re.sub(r"(/[^/=]+=[^/]*)+$", "", folder) for folder in data_folders})[
            : _MOST_FOLDERS * 16
        ]
        folders = sorted(
            {ancestor for folder in tried for ancestor in _with_parents(folder)}, reverse=True
        )
        escaped = [literal(folder.lstrip("/")).replace(",", r"\,") for folder in folders]
        logs = [posixpath.join(folder, log) for folder in escaped for log in TABLE_LOGS.values()]
        if _has_match(spark, f"{root}/{{{','.join(logs)}}}", if_unreadable=True):
            yield from _tables_in(spark, root, folders, by_folder)


def _tables_in(
    spark: SparkSession, root: str, folders: Iterable[str], by_folder: Mapping[str, list[str]]
) -> Iterator[LoggedTable]:
    for folder in folders:
        for format, log in TABLE_LOGS.items():
            if _has_match(spark, posixpath.join(root + literal(folder), log)):
                start = f"{folder.rstrip('/')}/"
                inside = (
                    file
                    for folder_uri, folder_files in by_folder.items()
                    if f"{folder_uri}/".startswith(start)
                    for file in folder_files
                )
                if any(_may_be_data(file, format) for file in inside):
                    yield LoggedTable(format, root + folder)
                    return


def _may_be_data(file: str, format: str) -> bool:
    """Return whether a file may be part of a table.

    Others, such as an export, may lie beside it.
    """
    name = posixpath.basename(file)
    if format == STREAM:
        return name.startswith("part-")
    return name.endswith(_DATA_OF_TABLES) and "/_delta_log/" not in file


def _with_parents(folder: str) -> Iterator[str]:
    yield folder or "/"
    while folder.strip("/"):
        yield (folder := posixpath.dirname(folder))


def _has_match(spark: SparkSession, pattern: str, *, if_unreadable: bool = False) -> bool:
    """Return whether a pattern matches anything.

    A user may well be denied the folders above their data.
    """
    try:
        return spark_path(spark, pattern).has_match()
    except OSError:
        return if_unreadable
