"""Reading the files that a column names, and none outside the root that the user gave."""

import errno
import os
import posixpath
from dataclasses import replace
from pathlib import Path
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from sparkml_infer.errors import DataError, FastPathClosed, InvalidRowError
from sparkml_infer.inputs.tensors.shapes import ROW_ELEMENTS
from sparkml_infer.model.limits import Limits
from sparkml_infer.storage.files import locate
from sparkml_infer.storage.uris import Uri

#: The faults of a path or its file, and not of the disk.
_OF_THE_ROW = (errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG, errno.ENOENT, errno.ENOTDIR)
_LONGEST_PATH = 1000


class PathRoot:
    """The folder or bucket from which pictures may be read.

    It raises InvalidRowError for a row's own fault, and DataError where the storage fails.
    """

    def __init__(self, root: str, limits: Limits) -> None:
        self._uri = _as_uri(root)
        self._limits = limits
        try:
            self._files, self._root = self._locate(self._uri.path)
            is_folder = self._files.get_file_info(self._root).type == fs.FileType.Directory
        except (FastPathClosed, OSError, pa.ArrowException) as error:
            raise self._failure(str(error)) from None
        if not is_folder:
            raise self._failure("it is no folder here. Every worker must see it at that path")

    def read(self, row_path: str) -> bytes:
        if len(row_path) > _LONGEST_PATH or "\0" in row_path:
            raise InvalidRowError("holds a text that is no path.")
        uri = Uri.parse(quote(row_path, safe=":/@"))  # In a file's name, "?" and "#" mean nothing.
        if uri is None:
            shown = row_path
        else:
            shown = unquote(str(uri))
        if uri is None:
            path = row_path
        else:
            path = unquote(uri.path)
        outside = _bad_path(shown, "which is outside pathRoot")
        if uri is not None and _store_of(uri) != _store_of(self._uri):
            raise outside
        # Spark's binaryFile source gives URIs as they are, and its _metadata column with escapes.
        for spelling in dict.fromkeys([path, path if uri is None else unquote(path)]):
            try:
                resolved = self._locate(posixpath.join(self._uri.path, spelling))[1]
                if not f"{resolved}/".startswith(f"{self._root.rstrip('/')}/"):
                    raise outside
                if (content := self._content(resolved)) is not None:
                    return content
            except (OSError, ValueError, pa.ArrowException) as error:
                code = getattr(error, "errno", None)
                if not isinstance(error, ValueError) and code not in _OF_THE_ROW:
                    raise self._failure(str(error)) from None
                if code == errno.EACCES:
                    raise _bad_path(shown, "which this user may not read") from None
        raise _bad_path(shown, "where there is no file")

    def _locate(self, path: str) -> tuple[fs.FileSystem, str]:
        """Return the path in pyarrow's terms, without any `..` or link."""
        is_on_disk = self._uri.scheme == "file"
        if is_on_disk:
            plain = path
        else:
            plain = posixpath.normpath(f"/{path.lstrip('/')}")
        files, resolved = locate(self._uri.with_secrets(quote(plain)))
        return files, os.path.realpath(resolved) if isinstance(
            files, fs.LocalFileSystem
        ) else resolved

    def _content(self, path: str) -> bytes | None:
        info = self._files.get_file_info(path)
        if not info.is_file:
            return None
        if info.size > self._limits[ROW_ELEMENTS]:
            past = self._limits.past(ROW_ELEMENTS)
            raise InvalidRowError(
                f"names a file of {info.size:,} bytes, which is {past}",
                f"names a file of a size {past}",
            )
        with self._files.open_input_file(info.path) as file:
            return bytes(file.read())

    def _failure(self, reason: str) -> DataError:
        return DataError(f"Cannot read from pathRoot {self._uri}: {self._uri.scrub(reason)}.")


def _as_uri(root: str) -> Uri:
    plain = Uri("file", None, Path(root).as_posix(), "", "")
    uri = Uri.parse(root) or plain
    return replace(uri, path=uri.path or "/")


def _store_of(uri: Uri) -> tuple[str, str]:
    host = (uri.host or "").lower()
    is_this_machine = (uri.scheme, host) == ("file", "localhost")
    return uri.scheme.replace("s3a", "s3"), "" if is_this_machine else host


def _bad_path(path: str, fault: str) -> InvalidRowError:
    return InvalidRowError(f"holds the path {path!r}, {fault}.", f"holds a path {fault}.")
