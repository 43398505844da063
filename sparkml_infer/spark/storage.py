"""Files wherever Spark has a connector."""

from __future__ import annotations

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from pyspark.sql import SparkSession

from sparkml_infer.spark.sessions import is_connect


class SparkPath(Protocol):
    """Failures are raised as OSError, with the JVM's message and without its trace."""

    can_rename: bool

    def __truediv__(self, name: str) -> SparkPath: ...

    def qualified(self) -> str:
        """As a whole URI, without escapes. Spark Connect can only give it as it was given."""

    def has_connector(self) -> bool: ...

    def exists(self) -> bool: ...

    def has_match(self) -> bool:
        """Whether anything matches this path as a pattern, even if it is hidden."""

    def move_to(self, target: SparkPath) -> None:
        """For a path that `can_rename`. The folder of `target` is made if it is missing."""

    def touch(self) -> None:
        """Make an empty file and its folders, for a path that `can_rename`."""

    def names(self) -> list[str] | None:
        """What the folder holds, or None if this is no folder."""

    def download(self, target: Path) -> None: ...

    def delete(self) -> None: ...

    def replacement(self, *, overwrite: bool) -> AbstractContextManager[str]:
        """Where to write what is to stand here. After a failure, all is as it was, or the
        error says where the earlier content lies.

        Only a path that `can_rename` can be overwritten.
        """

    def replace_with(self, folder: Path) -> None:
        """Upload a saved stage to here. What is here now goes only once the upload is whole."""


def spark_path(spark: SparkSession, uri: str) -> SparkPath:
    if is_connect(spark):
        from sparkml_infer.spark.connect_path import ConnectPath

        return ConnectPath(spark, uri)
    from sparkml_infer.spark.hadoop_path import HadoopPath  # A Connect client may lack py4j.

    return HadoopPath(spark, uri)
