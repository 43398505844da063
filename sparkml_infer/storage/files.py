"""Opening files without Spark: on this machine, and wherever pyarrow has a file system."""

import functools
import uuid
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Protocol
from urllib.parse import unquote

from pyarrow import fs

from sparkml_infer.errors import FastPathClosed
from sparkml_infer.storage.uris import Uri

_PYARROW_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "hdfs": "hdfs", "abfss": "abfss"}
WORKER_SCHEMES = ("file", "dbfs", *_PYARROW_SCHEMES)
#: Without these, pyarrow would try to reach Google's storage for 15 minutes, and would write three
#: replicas to HDFS. With 0, Hadoop takes the cluster's own dfs.replication.
_DEFAULT_OPTIONS = {"gs": "retry_limit_seconds=15", "hdfs": "replication=0"}


class Files(Protocol):
    def names(self, path: PurePath) -> list[str] | None:
        """Return what a folder holds, or None if `path` is no folder."""

    def fetch(self, path: PurePath) -> Path | None:
        """Return a local file with the content of `path`, or None if there is no such file."""


class LocalFiles:
    def names(self, path: PurePath) -> list[str] | None:
        if not Path(path).is_dir():
            return None
        return sorted(child.name for child in Path(path).iterdir())

    def fetch(self, path: PurePath) -> Path | None:
        if not Path(path).is_file():
            return None
        return Path(path)


class MergedFiles:
    """Several folders, seen as one whose own path is empty."""

    def __init__(self, files: Files, folders: Sequence[PurePath]) -> None:
        self._files = files
        self._folders = folders

    def names(self, path: PurePath) -> list[str] | None:
        listed = [self._files.names(folder / path) for folder in self._folders]
        if all(names is None for names in listed):
            return None
        return sorted({name for names in listed for name in names or ()})

    def fetch(self, path: PurePath) -> Path | None:
        return next(
            filter(None, (self._files.fetch(folder / path) for folder in self._folders)), None
        )


class S3Files:
    def __init__(self, uri: Uri, scratch: Path) -> None:
        address = "s3" + uri.with_secrets("").removeprefix(uri.scheme)
        self._files, self._bucket = fs.FileSystem.from_uri(address)
        self._scratch = scratch

    def names(self, path: PurePath) -> list[str] | None:
        if self._files.get_file_info(self._key(path)).type != fs.FileType.Directory:
            return None
        infos = self._files.get_file_info(fs.FileSelector(self._key(path)))
        return sorted(info.base_name for info in infos)

    def fetch(self, path: PurePath) -> Path | None:
        if not self._files.get_file_info(self._key(path)).is_file:
            return None
        target = self._scratch / uuid.uuid4().hex
        fs.copy_files(self._key(path), str(target), source_filesystem=self._files)
        return target

    def _key(self, path: PurePath) -> str:
        return f"{self._bucket}{path}".rstrip("/")


def locate(uri: str) -> tuple[fs.FileSystem, str]:
    """Open the file system of an escaped URI. Any credentials and query in it go to pyarrow."""
    parsed = Uri.parse(uri)
    assert parsed is not None
    scheme = parsed.scheme
    path = unquote(parsed.path)
    if scheme == "file":
        return fs.LocalFileSystem(), path
    if scheme == "dbfs":  # Databricks mounts it on every machine.
        return fs.LocalFileSystem(), path if path.startswith("/Volumes/") else f"/dbfs{path}"
    if scheme not in _PYARROW_SCHEMES:
        raise FastPathClosed(f"pyarrow has no file system for {scheme}:")
    query = parsed.query
    default = _DEFAULT_OPTIONS.get(scheme, "")
    if default.partition("=")[0] not in query:
        query = f"{query}&{default}".lstrip("&")
    place = replace(parsed, scheme=_PYARROW_SCHEMES[scheme], query=query)
    files, root = _connect(place.with_secrets("/"))
    return files, root.rstrip("/") + path


@functools.cache
def _connect(root: str) -> tuple[fs.FileSystem, str]:
    connected: tuple[fs.FileSystem, str] = fs.FileSystem.from_uri(root)
    return connected
