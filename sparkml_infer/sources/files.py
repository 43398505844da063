"""Reading files from wherever a model lies."""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import TYPE_CHECKING, Protocol
from urllib.request import url2pathname

import pyarrow as pa
import pyarrow.fs

from sparkml_infer.errors import ModelError
from sparkml_infer.sources import hub, mlflow_models
from sparkml_infer.sources.uris import Uri

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from sparkml_infer.spark.storage import SparkPath


class Files(Protocol):
    def names(self, path: PurePath) -> list[str] | None:
        """What a folder holds, or None if `path` is no folder."""

    def fetch(self, path: PurePath) -> Path | None:
        """A local file with the content of `path`, or None if there is no such file."""


def is_remote(location: str) -> bool:
    """Whether it is a URI that Spark's file systems may be needed for."""
    uri = Uri.parse(location)
    if uri is None or uri.scheme in (*mlflow_models.SCHEMES, hub.SCHEME):
        return False
    return uri.scheme != "file" or uri.host not in (None, "", "localhost")


@contextlib.contextmanager
def open_location(location: str) -> Iterator[tuple[Files, PurePath, str]]:
    """The files that `location` is among, its path there, and its name without secrets.

    Downloads last until the exit.
    """
    uri = Uri.parse(location)
    if uri is not None and uri.scheme == hub.SCHEME:
        repository = hub.HubFiles(location)
        yield repository, repository.path, repository.origin
        return
    if uri is None or not is_remote(location):
        # Spark takes a file: URI literally, while Path.as_uri() escapes it.
        spellings = [uri.path, url2pathname(uri.path)] if uri else [location]
        paths = [Path(spelling).expanduser() for spelling in spellings]
        try:
            yield LocalFiles(), next(filter(Path.exists, paths), paths[0]), str(uri or location)
        except OSError as error:
            raise ModelError(f"Cannot read the model {uri or location}: {error}") from None
        return

    with tempfile.TemporaryDirectory() as scratch:
        try:
            yield _remote_files(uri, Path(scratch)), PurePosixPath(uri.path or "/"), str(uri)
        except (OSError, pa.ArrowException) as error:
            # From None, since the first error may quote a secret.
            reason = uri.scrub(str(error))
            raise ModelError(f"Cannot read the model {uri}: {reason}") from None


def _remote_files(uri: Uri, scratch: Path) -> Files:
    from sparkml_infer.spark.sessions import running_session
    from sparkml_infer.spark.storage import spark_path

    spark = running_session()
    if spark is not None and spark_path(spark, uri.with_secrets(uri.path or "/")).has_connector():
        return ConnectorFiles(spark, uri, scratch)
    if uri.scheme in ("s3", "s3a"):  # PySpark from pip has no S3 connector.
        return S3Files(uri, scratch)
    problem = "Start a SparkSession first" if spark is None else "Add its connector to Spark"
    raise ModelError(
        f"Cannot read the model {uri}: {uri.scheme}: is read through Spark. {problem}, or "
        "download the model."
    )


class LocalFiles:
    def names(self, path: PurePath) -> list[str] | None:
        return sorted(child.name for child in Path(path).iterdir()) if Path(path).is_dir() else None

    def fetch(self, path: PurePath) -> Path | None:
        return Path(path) if Path(path).is_file() else None


class ConnectorFiles:
    def __init__(self, spark: "SparkSession", uri: Uri, scratch: Path) -> None:
        self._spark, self._uri, self._scratch = spark, uri, scratch
        self._is_web = uri.scheme in ("http", "https")

    def names(self, path: PurePath) -> list[str] | None:
        return None if self._is_web else self._at(path).names()

    def fetch(self, path: PurePath) -> Path | None:
        # A web address names one file, and its query may be a signature for that one alone.
        if not (path == PurePosixPath(self._uri.path) if self._is_web else self._at(path).exists()):
            return None
        target = self._scratch / uuid.uuid4().hex
        self._at(path).download(target)
        return target

    def _at(self, path: PurePath) -> "SparkPath":
        from sparkml_infer.spark.storage import spark_path

        return spark_path(self._spark, self._uri.with_secrets(str(path), query=self._is_web))


class S3Files:
    def __init__(self, uri: Uri, scratch: Path) -> None:
        address = "s3" + uri.with_secrets("").removeprefix(uri.scheme)
        self._files, self._bucket = pyarrow.fs.FileSystem.from_uri(address)
        self._scratch = scratch

    def names(self, path: PurePath) -> list[str] | None:
        if self._files.get_file_info(self._key(path)).type != pyarrow.fs.FileType.Directory:
            return None
        found = self._files.get_file_info(pyarrow.fs.FileSelector(self._key(path)))
        return sorted(info.base_name for info in found)

    def fetch(self, path: PurePath) -> Path | None:
        if not self._files.get_file_info(self._key(path)).is_file:
            return None
        target = self._scratch / uuid.uuid4().hex
        pyarrow.fs.copy_files(self._key(path), str(target), source_filesystem=self._files)
        return target

    def _key(self, path: PurePath) -> str:
        return f"{self._bucket}{path}".rstrip("/")
