"""Opening a path through Spark's connectors, in a classic session or over Connect."""

import uuid
from pathlib import Path, PurePath, PurePosixPath

from pyspark.sql import SparkSession

from sparkml_infer.pyspark_internals import is_connect
from sparkml_infer.storage.connect import ConnectPath
from sparkml_infer.storage.paths import SparkPath
from sparkml_infer.storage.uris import Uri


def spark_path(spark: SparkSession, uri: str) -> SparkPath:
    if is_connect(spark):
        return ConnectPath(spark, uri)
    from sparkml_infer.storage.hadoop import HadoopPath  # A thin client has no py4j.

    return HadoopPath(spark, uri)


class ConnectorFiles:
    def __init__(self, spark: SparkSession, uri: Uri, scratch: Path) -> None:
        self._spark = spark
        self._uri = uri
        self._scratch = scratch
        self._is_web = uri.scheme in ("http", "https")

    def names(self, path: PurePath) -> list[str] | None:
        if self._is_web:
            return None
        return self._at(path).names()

    def fetch(self, path: PurePath) -> Path | None:
        # A web address names one file, and its query may be a signature for that one alone.
        if not (path == PurePosixPath(self._uri.path) if self._is_web else self._at(path).exists()):
            return None
        target = self._scratch / uuid.uuid4().hex
        self._at(path).download(target)
        return target

    def _at(self, path: PurePath) -> SparkPath:
        return spark_path(self._spark, self._uri.with_secrets(str(path), query=self._is_web))
