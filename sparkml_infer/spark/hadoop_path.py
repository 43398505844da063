"""Files through the driver's JVM. They are streamed, so their size does not matter."""

import contextlib
import functools
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        raise OSError(error.java_exception.toString()) from None
    except PySparkException as error:
        raise OSError(str(error)) from None


class HadoopPath:
    @_as_os_error()
    def __init__(self, spark: SparkSession, uri: str) -> None:
        self._spark: Any = spark
        context: Any = spark.sparkContext
        self._jvm = context._jvm
        # Hadoop reads "?" as part of a file's name, unless it is given a parsed URI.
        is_web = uri.startswith(("http://", "https://"))
        self._path = self._java_path(self._jvm.java.net.URI(uri) if is_web else uri)

    def __truediv__(self, name: str) -> "HadoopPath":
        return HadoopPath(self._spark, f"{self._path.toString()}/{name}")

    def has_connector(self) -> bool:
        file_system = self._jvm.org.apache.hadoop.fs.FileSystem
        try:
            file_system.getFileSystemClass(self._path.toUri().getScheme(), self._settings)
        except Py4JJavaError:
            return False
        return True

    @_as_os_error()
    def exists(self) -> bool:
        return bool(self._files.exists(self._path))

    @_as_os_error()
    def names(self) -> list[str] | None:
        if not self._files.isDirectory(self._path):
            return None
        return sorted(status.getPath().getName() for status in self._files.listStatus(self._path))

    @_as_os_error()
    def download(self, target: Path) -> None:
        source = self._files.open(self._path)
        sink = self._jvm.java.io.FileOutputStream(str(target))
        self._jvm.org.apache.hadoop.io.IOUtils.copyBytes(source, sink, 1 << 20, True)

    @_as_os_error()
    def delete(self) -> None:
        self._files.delete(self._path, True)

    @_as_os_error()
    def replace_with(self, folder: Path) -> None:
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

    @property
    def _settings(self) -> Any:
        return self._spark._jsparkSession.sessionState().newHadoopConf()

    @functools.cached_property
    def _files(self) -> Any:
        return self._path.getFileSystem(self._settings)

    def _rename(self, source: Any, target: Any) -> None:
        if not self._files.rename(source, target):
            raise OSError(f"could not rename {source.getName()} to {target.getName()}")

    def _java_path(self, location: Any) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(location)
