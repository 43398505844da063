"""Paths wherever Spark has a connector, and the files that its readers see there.

Those readers pass over names that start with a dot or an underscore.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Protocol

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from sparkml_infer.storage.overwriting import ListablePath


class SparkPath(ListablePath, Protocol):
    """A path that Spark has a connector for. Failures are OSErrors, without the JVM's trace."""

    can_rename: bool

    def qualified(self) -> str:
        """Return the whole URI without escapes, or over Spark Connect the path as given."""

    def resolved(self) -> str:
        """Return the whole URI, asking the server under Spark Connect."""

    def has_connector(self) -> bool: ...

    def has_match(self) -> bool:
        """Return whether anything matches this path as a pattern, even if it is hidden."""

    def move_to(self, target: SparkPath) -> None:
        """Move a path that `can_rename`. The folder of `target` is made if it is missing."""

    def names(self) -> list[str] | None:
        """Return what the folder holds, or None if this is no folder."""

    def download(self, target: Path) -> None: ...

    def delete(self) -> None: ...

    def replace_with(self, folder: Path, overwrite: bool) -> None:
        """Upload a saved stage to here. What is here now goes only once the upload is whole."""


def literal(path: str) -> str:
    """Return a pattern that matches only this path."""
    return re.sub(r"[][{}*?\\]", r"\\\g<0>", path)


def whole_files(
    spark: SparkSession, pattern: str, options: Mapping[str, str] | None = None
) -> DataFrame:
    reader = spark.read.options(**options or {})
    return reader.load(pattern, "binaryFile", recursiveFileLookup=True)


def list_files(
    spark: SparkSession, pattern: str, options: Mapping[str, str] | None = None
) -> list[str] | None:
    """Return the URI of every file at or below what `pattern` matches.

    None if it matches nothing.
    """
    try:
        return whole_files(spark, pattern, options).inputFiles()
    except AnalysisException as error:
        if "PATH_NOT_FOUND" in str(error):
            return None
        raise
