"""Files through the driver's JVM. They are streamed, so their size does not matter."""

import contextlib
import functools
import logging
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_infer.pyspark_internals import hadoop_settings, jvm_of
from sparkml_infer.storage.paths import SparkPath

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except Py4JJavaError as error:
        raise OSError(error.java_exception.toString()) from None
    except PySparkException as error:
        raise OSError(str(error)) from None


class HadoopPath:
    can_rename = True

    @_as_os_error()
    def __init__(self, spark: SparkSession, uri: str) -> None:
        self._spark, self._jvm = spark, jvm_of(spark)
        # Hadoop reads "?" as part of a file's name, unless it is given a parsed URI.
        is_web = uri.startswith(("http://", "https://"))
        self._path = self._java_path(self._jvm.java.net.URI(uri) if is_web else uri)

    def __truediv__(self, name: str) -> "HadoopPath":
        return HadoopPath(self._spark, f"{self._path.toString()}/{name}")

    @_as_os_error()
    def qualified(self) -> str:
        return str(self._files.makeQualified(self._path).toString())

    def has_connector(self) -> bool:
        file_system = self._jvm.org.apache.hadoop.fs.FileSystem
        try:
            file_system.getFileSystemClass(
                self._path.toUri().getScheme(), hadoop_settings(self._spark)
            )
        except Py4JJavaError:
            return False
        return True

    @_as_os_error()
    def exists(self) -> bool:
        return bool(self._files.exists(self._path))

    @_as_os_error()
    def has_match(self) -> bool:
        found = self._files.globStatus(self._path)
        return found is not None and len(found) > 0

    @_as_os_error()
    def move_to(self, target: SparkPath) -> None:
        assert isinstance(target, HadoopPath)
        self._files.mkdirs(target._path.getParent())
        self._rename(self._path, target._path)

    @_as_os_error()
    def touch(self) -> None:
        self._files.create(self._path).close()

    @_as_os_error()
    def names(self) -> list[str] | None:
        if not self._files.isDirectory(self._path):
            return None
        return sorted(self._names_in(self._path))

    @_as_os_error()
    def download(self, target: Path) -> None:
        source = self._files.open(self._path)
        sink = self._jvm.java.io.FileOutputStream(str(target))
        self._jvm.org.apache.hadoop.io.IOUtils.copyBytes(source, sink, 1 << 20, True)

    @_as_os_error()
    def delete(self) -> None:
        self._files.delete(self._path, True)

    @contextlib.contextmanager
    def replacement(self, *, overwrite: bool) -> Iterator[str]:
        incoming = self._hidden_sibling("incoming")
        try:
            yield incoming.toString()
            if self.exists() and not overwrite:
                raise OSError("it already exists")
            self._swap_in(incoming)
        finally:
            self._discard(incoming)

    @_as_os_error()
    def replace_with(self, folder: Path) -> None:
        with self.replacement(overwrite=True) as incoming:
            self._files.copyFromLocalFile(*map(self._java_path, (folder.as_posix(), incoming)))

    @_as_os_error()
    def _swap_in(self, incoming: Any) -> None:
        """On an object store a rename copies file after file, and may stop at any of them."""
        outgoing, had_earlier = self._hidden_sibling("outgoing"), self.exists()
        is_aside, own_names = not had_earlier, self._names_in(incoming)
        try:
            if had_earlier:
                self._rename(self._path, outgoing)
                is_aside = True
            self._rename(incoming, self._path)
        except BaseException as failure:
            try:
                self._undo(outgoing, own_names if is_aside else None)
            except (OSError, Py4JJavaError, PySparkException):
                if not had_earlier:
                    raise OSError(f"{failure}. What lies there now is not whole") from failure
                where = "lies in" if is_aside else "lies partly there, and partly in"
                raise OSError(
                    f"{failure}. What was there before {where} {outgoing.toString()}. Move it back "
                    "by hand"
                ) from failure
            raise
        self._discard(outgoing)

    def _undo(self, outgoing: Any, new_names: set[str] | None) -> None:
        """`new_names` are those of what was being moved in, if it came to that."""
        if new_names is not None and self.exists():
            if not self._names_in(self._path) <= new_names:
                raise OSError("something else was written there")
            self._files.delete(self._path, True)
        if not self._files.exists(outgoing):
            return
        if not self.exists():
            self._rename(outgoing, self._path)
            return
        start = len(outgoing.toString())
        found = self._files.listFiles(outgoing, True)
        moved = [found.next().getPath() for _ in iter(found.hasNext, False)]
        for file in moved:
            home = self._path.suffix(file.toString()[start:])
            if not self._files.exists(home):  # One that is still there is the original.
                self._files.mkdirs(home.getParent())
                self._rename(file, home)
        self._discard(outgoing)

    def _names_in(self, folder: Any) -> set[str]:
        return {status.getPath().getName() for status in self._files.listStatus(folder)}

    def _discard(self, hidden: Any) -> None:
        try:
            self._files.delete(hidden, True)
        except (Py4JJavaError, PySparkException):
            logger.warning("The folder %s is no longer needed. Remove it.", hidden.toString())

    @_as_os_error()
    def _hidden_sibling(self, role: str) -> Any:
        """Hidden, or a reader of the folder above would take it for data."""
        own = self._files.makeQualified(self._path)
        if own.isRoot():
            raise OSError("it is the root of its file system. Name a folder in it")
        return self._java_path(
            f"{own.getParent().toString()}/.{own.getName()}.{role}-{uuid.uuid4().hex}"
        )

    @functools.cached_property
    def _files(self) -> Any:
        return self._path.getFileSystem(hadoop_settings(self._spark))

    @_as_os_error()
    def _rename(self, source: Any, target: Any) -> None:
        if not self._files.rename(source, target):
            raise OSError(f"could not rename {source.getName()} to {target.getName()}")

    def _java_path(self, location: Any) -> Any:
        return self._jvm.org.apache.hadoop.fs.Path(location)
