"""Files through a Spark Connect server, which offers little more than DataFrames."""

import contextlib
import posixpath
import re
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pyarrow.parquet as pq
from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkml_infer.pyspark_internals import delete_over_connect
from sparkml_infer.pyspark_internals import from_arrow_schema as from_arrow_schema
from sparkml_infer.storage.overwriting import SAVED_STAGE, check_may_write
from sparkml_infer.storage.paths import SparkPath, list_files, literal, whole_files

# More at once could pass gRPC's limit, or fill a small server's heap.
_CHUNK_BYTES = 32 << 20
_ROOT = re.compile(r"^[\w+.-]+:(//[^/]*)?(?=/|$)")
_SHOW_ALL = {"ignoredPathSegmentRegex": "(?!)"}
_NO_CONNECTOR = re.compile(r"ClassNotFoundException|No FileSystem for scheme")


@contextlib.contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        raise OSError(str(error).partition("JVM stacktrace")[0].strip()) from None


class ConnectPath:
    """A path through Spark Connect. Like Spark's readers, it hides names that start with . or _."""

    can_rename = False

    def __init__(self, spark: SparkSession, uri: str) -> None:
        self._spark = spark
        self._uri = uri

    def __truediv__(self, name: str) -> "ConnectPath":
        return ConnectPath(self._spark, posixpath.join(self._uri, name))

    @property
    def name(self) -> str:
        return posixpath.basename(_ROOT.sub("", self._uri).rstrip("/"))

    @property
    def parent(self) -> "ConnectPath":
        return ConnectPath(self._spark, self._uri.rstrip("/").removesuffix(self.name))

    def real(self) -> "ConnectPath":
        """Return the whole path. Only the server's own machine could follow its links."""
        return ConnectPath(self._spark, self.resolved())

    def qualified(self) -> str:
        return self._uri

    def has_connector(self) -> bool:
        if self._uri.startswith(("http:", "https:")):  # Spark's readers need a file's length.
            return False
        try:
            self.exists()
        except OSError as error:
            return not _NO_CONNECTOR.search(str(error))
        return True

    def exists(self) -> bool:
        return self._files() is not None

    @_as_os_error()
    def has_match(self) -> bool:
        return list_files(self._spark, self._uri) is not None

    def move_to(self, target: SparkPath) -> None:
        raise OSError("Spark Connect cannot rename files")

    @_as_os_error()
    def resolved(self) -> str:
        """Return the whole URI, which the server gives only in the error about a missing path."""
        name = uuid.uuid4().hex
        try:
            whole_files(self._spark, literal((self / name)._uri)).inputFiles()
        except AnalysisException as error:
            if match := re.search(rf"does not exist: (.*)/{name}", str(error), re.DOTALL):
                # Hadoop has removed any dots and doubled slashes, and kept the escapes.
                return re.sub(r"\\(.)", r"\1", match[1])
            raise
        raise OSError("the server does not say where that path is")

    @_as_os_error()
    def mark(self) -> None:
        """Have the server's driver make this folder with a _SUCCESS. No task writes a file."""
        nothing = self._spark.sql("SELECT '' AS text, 0 AS part WHERE false")
        writer = nothing.write.option("mapreduce.fileoutputcommitter.marksuccessfuljobs", "true")
        writer.partitionBy("part").text(self._uri)

    def names(self) -> list[str] | None:
        entries = self._entries(self._files())
        if entries is None:
            return None
        return sorted(entries)

    def entries(self) -> dict[str, bool] | None:
        """List the folder. From Spark 4.3, the entries include the hidden ones."""
        return self._entries(self._files(_SHOW_ALL))

    def _entries(self, files: list[str] | None) -> dict[str, bool] | None:
        if files is None:
            return None
        # The server answers with whole URIs, and this path may be relative to its own folder.
        normal_path = posixpath.normpath(_ROOT.sub("", self._uri) or "/")
        if normal_path.startswith("/"):
            split = str.partition
        else:
            split = str.rpartition
        prefix = re.sub(r"^(\.\./)*/*", "/", f"{normal_path}/")
        relative = (split(f"{file}/", prefix)[2].partition("/") for file in files)
        entries = {name: bool(below) for name, _, below in relative}
        if "" in entries:
            return None
        return entries

    @_as_os_error()
    def download(self, target: Path) -> None:
        versions = set()
        with target.open("wb") as file:
            while True:
                chunk = F.substring("content", file.tell() + 1, _CHUNK_BYTES)
                row = (
                    whole_files(self._spark, literal(self._uri))
                    .select(chunk, "length", "modificationTime")
                    .first()
                )
                versions.add(row and row[1:])
                if len(versions) > 1:
                    raise OSError("the file changed while it was being read")
                if row is None or file.write(row[0]) == 0 or file.tell() >= row.length:
                    return

    @_as_os_error()
    def delete(self) -> None:
        delete_over_connect(self._spark, self._uri)

    def replace_with(self, folder: Path, overwrite: bool) -> None:
        """Upload a saved stage to here.

        Connect cannot rename. New pieces join the old ones, and the metadata then names them.
        """
        check_may_write(self, SAVED_STAGE, overwrite)
        pieces = self / "model"
        had_earlier = self.exists()
        metadata = self / "metadata"
        earlier = pieces.names() or []
        earlier_metadata = metadata.names() or []
        try:
            for part in sorted((folder / "model").iterdir()):
                pieces._append(part)
            metadata._append_line((folder / "metadata" / "part-00000").read_text())
        except OSError:
            added = [pieces / name for name in pieces.names() or [] if name not in earlier]
            for path in added if had_earlier else [self]:
                path.delete()
            raise
        for name in earlier_metadata:
            (metadata / name).delete()
        for name in earlier:
            (pieces / name).delete()

    @_as_os_error()
    def _append(self, parquet: Path) -> None:
        table = pq.read_table(parquet)
        rows = self._spark.createDataFrame(table, from_arrow_schema(table.schema))
        rows.coalesce(1).write.parquet(self._uri, mode="append", compression="none")

    @_as_os_error()
    def _append_line(self, text: str) -> None:
        line = self._spark.createDataFrame([[text.strip()]], "value string")
        line.coalesce(1).write.mode("append").text(self._uri, compression="none")

    @_as_os_error()
    def _files(self, options: Mapping[str, str] | None = None) -> list[str] | None:
        """Return the path of every file at or below this one."""
        uris = list_files(self._spark, literal(self._uri), options)
        if uris is None:
            return None
        return [unquote(urlsplit(uri).path) for uri in uris]
