"""Files through the driver's JVM. They are streamed, so their size does not matter."""

import contextlib
import copy
import functools
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from sparkml_infer.pyspark_internals import hadoop_settings, jvm_of
from sparkml_infer.storage.overwriting import SAVED_STAGE, check_may_write
from sparkml_infer.storage.paths import SparkPath, literal
from sparkml_infer.storage.swaps import RENAME_AT_ONCE, discard, hidden_name, swap

_ROOT = re.compile(r"^[^/]*(//[^/]*)?")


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
        self._spark = spark
        self._jvm = jvm_of(spark)
        self._java_path = self._jvm.org.apache.hadoop.fs.Path
        # Hadoop reads "?" as part of a file's name, unless it is given a parsed URI.
        is_web = uri.startswith(("http://", "https://"))
        self._path = self._java_path(self._jvm.java.net.URI(uri) if is_web else uri)

    @property
    def name(self) -> str:
        return _ROOT.sub("", self.qualified()).rpartition("/")[2]

    @property
    def renames_at_once(self) -> bool:
        return self.qualified().partition(":")[0] in RENAME_AT_ONCE

    def __truediv__(self, name: str) -> "HadoopPath":
        return self._at(f"{self.qualified().removesuffix('/')}/{name}")

    @property
    def parent(self) -> "HadoopPath":
        return HadoopPath(self._spark, self.qualified().removesuffix(self.name))

    def real(self) -> "HadoopPath":
        if not self.qualified().startswith("file:"):
            return self
        return self._at("file:" + os.path.realpath(self.qualified().removeprefix("file:")))

    def sibling(self, name: str) -> "HadoopPath":
        if not self.name:
            raise OSError("it is the root of its file system. Name a folder in it")
        return self._at(self.qualified().removesuffix(self.name) + name)

    @_as_os_error()
    def siblings(self, prefix: str) -> list["HadoopPath"]:
        # A search by pattern would fail on any neighbour with a colon in its name.
        only = self._jvm.org.apache.hadoop.fs.GlobFilter(f"{literal(prefix)}*")
        statuses = self._files.listStatus(self.sibling(prefix)._path.getParent(), only)
        return [self.sibling(status.getPath().getName()) for status in statuses]

    def qualified(self) -> str:
        return self._qualified

    resolved = qualified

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
        statuses = self._files.globStatus(self._path)
        return statuses is not None and len(statuses) > 0

    @_as_os_error()
    def matches(self) -> list["HadoopPath"]:
        """Return what this path matches as a pattern, even if it is hidden."""
        if literal(self.qualified()) == self.qualified():
            return [self]
        statuses = self._files.globStatus(self._path) or ()
        return [self._at(status.getPath().toString()) for status in statuses]

    @_as_os_error()
    def move_to(self, target: SparkPath) -> None:
        assert isinstance(target, HadoopPath)
        self._files.mkdirs(target._path.getParent())
        if not self._files.rename(self._path, target._path):
            raise OSError(f"could not rename {self.name} to {target.name}")

    @_as_os_error()
    def touch(self) -> None:
        self._files.create(self._path).close()

    @_as_os_error()
    def names(self) -> list[str] | None:
        if not self._files.isDirectory(self._path):
            return None
        return sorted(status.getPath().getName() for status in self._files.listStatus(self._path))

    @_as_os_error()
    def entries(self) -> dict[str, bool] | None:
        if not self._files.isDirectory(self._path):
            return None
        statuses = self._files.listStatus(self._path)
        return {status.getPath().getName(): status.isDirectory() for status in statuses}

    @_as_os_error()
    def make_folder_like(self, earlier: "HadoopPath") -> None:
        if not (self.renames_at_once and earlier.exists()):  # Object stores have no modes.
            return
        self._files.mkdirs(self._path)
        wanted = self._files.getFileStatus(earlier._path)
        new_status = self._files.getFileStatus(self._path)
        if new_status.getGroup() != wanted.getGroup():
            self._files.setOwner(self._path, None, wanted.getGroup())
        if not new_status.getPermission().equals(wanted.getPermission()):
            self._files.setPermission(self._path, wanted.getPermission())

    @_as_os_error()
    def download(self, target: Path) -> None:
        source = self._files.open(self._path)
        sink = self._jvm.java.io.FileOutputStream(str(target))
        self._jvm.org.apache.hadoop.io.IOUtils.copyBytes(source, sink, 1 << 20, True)

    @_as_os_error()
    def delete(self) -> None:
        self._files.delete(self._path, True)

    @_as_os_error()
    def replace_with(self, folder: Path, overwrite: bool) -> None:
        target = self.real()
        run = uuid.uuid4().hex
        incoming = target.sibling(hidden_name(target.name, "incoming", run))
        try:
            incoming.make_folder_like(target)
            for child in folder.iterdir():
                # S3A copies a folder only if the source has its scheme.
                source = self._java_path(self._jvm.java.net.URI(child.as_uri()))
                self._files.copyFromLocalFile(source, (incoming / child.name)._path)
            check_may_write(target, SAVED_STAGE, overwrite)
            swap(target, run, lambda: incoming.move_to(target), incoming.names() or ())
        finally:
            discard(incoming)

    @_as_os_error()
    def _at(self, qualified: str) -> "HadoopPath":
        """Return another path on the same file system, which is slow to look up again."""
        other = copy.copy(self)
        other._path = self._java_path(qualified)
        other._qualified = qualified
        return other

    @functools.cached_property
    @_as_os_error()
    def _qualified(self) -> str:
        return str(self._files.makeQualified(self._path).toString())

    @functools.cached_property
    def _files(self) -> Any:
        return self._path.getFileSystem(hadoop_settings(self._spark))
