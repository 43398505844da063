"""Files wherever Spark has a connector. They are streamed, so their size does not matter."""

import uuid
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.sql import SparkSession


def has_connector(spark: SparkSession, scheme: str) -> bool:
    context: Any = spark.sparkContext
    file_system = context._jvm.org.apache.hadoop.fs.FileSystem
    try:
        file_system.getFileSystemClass(scheme, context._jsc.hadoopConfiguration())
    except Py4JJavaError:
        return False
    return True


class HadoopPath:
    """Failures are raised as Py4JJavaError, which `java_reason` shortens."""

    def __init__(self, spark: SparkSession, uri: str) -> None:
        session: Any = spark
        self._spark = spark
        self._jvm = session.sparkContext._jvm
        # Hadoop reads "?" as part of a file's name, unless it is given a parsed URI.
        is_web = uri.startswith(("http://", "https://"))
        self._path = self._java_path(self._jvm.java.net.URI(uri) if is_web else uri)
        self._files = self._path.getFileSystem(
            session._jsparkSession.sessionState().newHadoopConf()
        )

    def __truediv__(self, name: str) -> "HadoopPath":
        return HadoopPath(self._spark, f"{self._path.toString()}/{name}")

    def exists(self) -> bool:
        return bool(self._files.exists(self._path))

    def names(self) -> list[str] | None:
        """What the folder holds, or None if this is no folder."""
        if not self._files.isDirectory(self._path):
            return None
        return sorted(status.getPath().getName() for status in self._files.listStatus(self._path))

    def download(self, target: Path) -> None:
        source = self._files.open(self._path)
        sink = self._jvm.java.io.FileOutputStream(str(target))
        self._jvm.org.apache.hadoop.io.IOUtils.copyBytes(source, sink, 1 << 20, True)

    def delete(self) -> None:
        self._files.delete(self._path, True)

    def replace_with(self, folder: Path) -> None:
        """Upload a local folder to here. What is here now goes only once the upload is whole."""
        target, tag = self._files.makeQualified(self._path), uuid.uuid4().hex
        incoming, outgoing = (target.suffix(f".{role}-{tag}") for role in ("incoming", "outgoing"))
        try:
            self._files.copyFromLocalFile(self._java_path(folder.as_posix()), incoming)
            had_earlier = self.exists()
            if had_earlier:
                self._rename(target, outgoing)
            try:
                self._rename(incoming, target)
            except BaseException:
                if had_earlier:
                    self._rename(outgoing, target)
                raise
            self._files.delete(outgoing, True)
        finally:
            self._files.delete(incoming, True)

    def _rename(self, source: Any, target: Any) -> None:
        if not self._files.rename(source, target):
            raise OSError(f"could not rename {source.getName()} to {target.getName()}")

    def _java_path(self, location: Any) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(location)


def java_reason(error: Exception) -> str:
    """The message without its trace."""
    return str(error.java_exception.toString() if isinstance(error, Py4JJavaError) else error)
