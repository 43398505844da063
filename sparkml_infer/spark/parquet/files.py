"""Opening with pyarrow a file that Spark has listed."""

import functools
from urllib.parse import unquote, urlsplit

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from sparkml_infer.spark.parquet.layout import Obstacle

_PYARROW_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "hdfs": "hdfs", "abfss": "abfss"}
#: pyarrow would try to reach Google's storage for 15 minutes.
_QUERIES = {"gs": "?retry_limit_seconds=15"}
#: For each column. Without a buffer, its whole part of a row group would be read at once.
_BUFFER_BYTES = 256 << 10
_CHECKSUMS = {"page_checksum_verification": True} if pa.cpp_version_info.major >= 15 else {}


def open_parquet(uri: str, size: int) -> pq.ParquetFile:
    files, path = locate(uri)
    source = files.open_input_file(path)
    if source.size() != size:
        raise Obstacle(f"it has {source.size():,} bytes for a worker and had {size:,} for Spark")
    return pq.ParquetFile(
        source,
        buffer_size=_BUFFER_BYTES,
        pre_buffer=False,
        coerce_int96_timestamp_unit="us",  # Nanoseconds would wrap around outside 1677 to 2262.
        **_CHECKSUMS,
    )


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    scheme, host, quoted, *_ = urlsplit(uri)
    path = unquote(quoted)
    if scheme == "file":
        return fs.LocalFileSystem(), path
    if scheme == "dbfs":  # Databricks mounts it on every machine.
        return fs.LocalFileSystem(), path if path.startswith("/Volumes/") else f"/dbfs{path}"
    if scheme not in _PYARROW_SCHEMES:
        raise Obstacle(f"pyarrow has no file system for {scheme}:")
    files, root = _connect(f"{_PYARROW_SCHEMES[scheme]}://{host}/{_QUERIES.get(scheme, '')}")
    return files, root.rstrip("/") + path


@functools.cache
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    connected: tuple[fs.FileSystem, str] = fs.FileSystem.from_uri(root)
    return connected
