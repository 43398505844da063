"""Moving and deleting files with pyarrow, for a process that has no JVM or no connector."""

from __future__ import annotations

import contextlib
import os
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from sparkml_infer.storage.files import locate
from sparkml_infer.storage.store import copy_permissions
from sparkml_infer.storage.swaps import RENAME_AT_ONCE, move_each
from sparkml_infer.storage.uris import Uri


@dataclass(frozen=True)
class ArrowPath:
    """A path that pyarrow can open, and that can be sent to a worker.

    Others raise FastPathClosed.
    """

    #: Its path has no escapes.
    uri: Uri

    @classmethod
    def normalised(cls, uri: Uri) -> ArrowPath:
        """Make the path that Hadoop would take a URI for."""
        return cls(replace(uri, path=posixpath.normpath(f"/{uri.path.lstrip('/')}")))

    @classmethod
    def of_qualified(cls, qualified: str) -> ArrowPath:
        """Make a path from one of Hadoop's URIs, in which a question mark is part of a name."""
        uri = Uri.parse(quote(qualified, safe=":/@"))
        assert uri is not None
        return cls.normalised(replace(uri, path=unquote(uri.path)))

    @property
    def name(self) -> str:
        return posixpath.basename(self.uri.path)

    @property
    def renames_at_once(self) -> bool:
        return self.uri.scheme in RENAME_AT_ONCE

    def __truediv__(self, name: str) -> ArrowPath:
        return ArrowPath(replace(self.uri, path=posixpath.join(self.uri.path, name)))

    def sibling(self, name: str) -> ArrowPath:
        if not self.name:
            raise OSError("it is the root of its file system. Name a folder in it")
        return self.parent / name

    def siblings(self, prefix: str) -> list[ArrowPath]:
        return [self.sibling(name) for name in self.parent.names() or () if name.startswith(prefix)]

    def qualified(self) -> str:
        return str(self.uri)

    def exists(self) -> bool:
        with self._located() as (files, path):
            return bool(files.get_file_info(path).type != fs.FileType.NotFound)

    def names(self) -> list[str] | None:
        entries = self.entries()
        if entries is None:
            return None
        return sorted(entries)

    def entries(self) -> dict[str, bool] | None:
        with self._located() as (files, path):
            if files.get_file_info(path).type != fs.FileType.Directory:
                return None
            infos = files.get_file_info(fs.FileSelector(path))
        return {info.base_name: info.type == fs.FileType.Directory for info in infos}

    def real(self) -> ArrowPath:
        if self.uri.scheme != "file":
            return self
        return ArrowPath(replace(self.uri, path=os.path.realpath(self.uri.path)))

    def link_target(self) -> ArrowPath:
        """Return where this path leads if it is itself a link, and otherwise the path."""
        if Path(self.uri.path).is_symlink():
            return self.real()
        return self

    def make_folder_like(self, earlier: ArrowPath) -> None:
        if self.uri.scheme == "file" and earlier.exists():
            Path(self.uri.path).mkdir(parents=True, exist_ok=True)
            copy_permissions(Path(earlier.uri.path), Path(self.uri.path))

    def read(self) -> tuple[bytes, int]:
        """Return the file's content, and the time of its last change in nanoseconds."""
        with self._located() as (files, path), files.open_input_file(path) as file:
            return file.read(), files.get_file_info(path).mtime_ns

    def touch(self) -> None:
        self._make_parent()
        self.create().close()

    def create(self) -> pa.NativeFile:
        with self._located() as (files, path):
            return files.open_output_stream(path, compression=None)

    def move_to(self, target: ArrowPath) -> None:
        names = None
        if not self.renames_at_once:
            names = self.names()
        if names is not None:  # An object store has no folders to rename.
            move_each((self / name, target / name) for name in names)
            self.delete()
            return
        target._make_parent()
        with self._located() as (files, path), target._located() as (_, new_path):
            files.move(path, new_path)

    def delete(self) -> None:
        with self._located() as (files, path), contextlib.suppress(FileNotFoundError):
            is_link = isinstance(files, fs.LocalFileSystem) and Path(path).is_symlink()
            if is_link:
                kind = fs.FileType.File
            else:
                kind = files.get_file_info(path).type
            if kind == fs.FileType.Directory:
                files.delete_dir(path)
            elif kind != fs.FileType.NotFound:
                files.delete_file(path)

    @property
    def parent(self) -> ArrowPath:
        return ArrowPath(replace(self.uri, path=posixpath.dirname(self.uri.path)))

    def _make_parent(self) -> None:
        with self.parent._located() as (files, path):
            if files.type_name not in ("s3", "gcs"):  # These would make an empty object for it.
                files.create_dir(path)

    @contextlib.contextmanager
    def _located(self) -> Iterator[tuple[fs.FileSystem, str]]:
        try:
            yield locate(self.uri.with_secrets(quote(self.uri.path)))
        except FileNotFoundError:
            raise
        except (OSError, pa.ArrowException) as error:
            raise OSError(self.uri.scrub(str(error))) from None
