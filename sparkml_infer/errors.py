"""The errors that this package raises, and finding them in the text of a failed job."""

import contextlib
import importlib
import re
import reprlib
import traceback
from collections.abc import Iterable, Iterator, Mapping
from types import ModuleType
from typing import Any

from sparkml_infer import errors
from sparkml_infer.redaction import without_secrets

_MOST_NAMES_LISTED = 40

#: {what a file system says: what to do}
_FILE_ADVICE = {
    "No space left on device": "A disk is full. Free space for the output, any checkpoint and "
    "Spark's temporary folder, and run the job again.",
    "Read-only file system": "The file system is read-only. Choose another place.",
    "Permission denied": "This user may not write or read there. Check the folder's permissions.",
    **dict.fromkeys(
        ("Mkdirs failed", "mkdir of", "Cannot create directory", "Parent path is not a directory"),
        "A folder cannot be made there: the place is read-only or full, this user may not write to "
        "it, or a file stands in the way.",
    ),
}

_OUR_ERROR = re.compile(rf"^\s*{re.escape(errors.__name__)}\.(\w+): (.*)$", re.MULTILINE)


class SparkMLInferError(Exception):
    """The base of this package's errors. Each message names the cause and the fix.

    Examples
    --------
    >>> from sparkml_infer import OnnxRegressor
    >>> try:
    ...     OnnxRegressor(batchSize=0)
    ... except SparkMLInferError as error:
    ...     print(error)
    batchSize must be ..., not 0.
    """

    def __init__(self, message: str = "") -> None:
        super().__init__(without_secrets(message))


class ParamError(SparkMLInferError, ValueError):
    """A Param or argument has a value that cannot be used."""


class ModelError(SparkMLInferError):
    """The model cannot be read, loaded or scored by rows."""


class UnknownOperatorError(ModelError):
    """The runtime lacks one of the model's operators."""


class DeviceError(SparkMLInferError):
    """The device or its libraries are missing or have failed. Never the fault of a row."""


class OutOfMemoryError(DeviceError):
    """The device is sound, and may manage a smaller batch."""


class SchemaError(SparkMLInferError):
    """The DataFrame's columns do not fit the model."""


class InvalidRowError(SparkMLInferError):
    """The model cannot take some of the values that it was given."""

    def __init__(self, message: str = "", summary: str | None = None) -> None:
        super().__init__(message)
        #: The message without anything that it quotes from the row, for a report.
        self.summary = summary or str(self)


class UnseenCategoryError(InvalidRowError):
    """An encoder of a pipeline does not know a category."""

    def __init__(self, message: str = "", feature: str = "") -> None:
        super().__init__(message)
        self._feature = feature

    def quoting(self, columns: Mapping[str, Any], row: int) -> str:
        """Return the message with the value, since the engine sees only a category's number."""
        if self._feature not in columns:
            return str(self)
        value = reprlib.repr(columns[self._feature][row].as_py())
        return f"{str(self).removesuffix('.')}: {value}."


class RefusedNullsError(Exception):
    """A model gives no result for some rows of a batch because of their nulls."""

    def __init__(self, rows: Mapping[str, Any]) -> None:
        super().__init__(list(rows))
        #: {column: a mask of the rows}
        self.rows = rows


class DataError(SparkMLInferError):
    """A job cannot read its input or write its output, or has no rows to replace an output with."""


class LoneQuoteError(DataError):
    """A quoted value of CSV is broken, which a wrong separator can also cause."""


class PersistenceError(SparkMLInferError):
    """A stage, a report or encoded histograms cannot be saved or loaded."""


class UnsupportedModelError(Exception):
    """A model, or one way of scoring it, would not give its library's answer."""


class UnclearModelError(UnsupportedModelError):
    """A model leaves open what its library would be given, so no way of scoring it is safe."""


class FastPathClosed(Exception):
    """Workers cannot read or write the files themselves, so Spark does it. The message says why."""


class UnsharedPath(FastPathClosed):
    """A worker sees another place than the driver does at the same path."""


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library that one of this package's extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelError(
            f"{purpose} needs a library that this machine lacks ({error}). Install this package "
            f"with its `{extra}` extra, on the driver and every worker."
        ) from None


def format_names(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    hidden = len(quoted) - _MOST_NAMES_LISTED
    shown = ", ".join(quoted[:_MOST_NAMES_LISTED]) or "none"
    if hidden > 0:
        return f"{shown} and {hidden} more"
    return shown


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or repr(error)


def advice_on_files(message: str) -> str:
    return " ".join(dict.fromkeys(fix for sign, fix in _FILE_ADVICE.items() if sign in message))


def worker_error(failure: BaseException) -> errors.SparkMLInferError | None:
    match = _OUR_ERROR.search(str(failure))
    if match is None:
        return None
    error: errors.SparkMLInferError = getattr(errors, match[1])(match[2])
    return error


@contextlib.contextmanager
def raising_worker_errors() -> Iterator[None]:
    """Raise this package's error from a worker as itself, and not as Spark's failed job."""
    try:
        yield
    except Exception as failure:  # Which kind it is differs between Sparks.
        if error := worker_error(failure):
            raise error from None
        raise


@contextlib.contextmanager
def hiding_secrets() -> Iterator[None]:
    """Raise an error without its causes if one of them quotes a URI's credentials."""
    try:
        yield
    except Exception as failure:
        trace = "".join(traceback.format_exception(failure))
        if without_secrets(trace) == trace:
            raise
        if isinstance(failure, SparkMLInferError):
            raise failure from None
        raise DataError(shortened(failure)) from None


def shortened(failure: BaseException) -> str:
    """Return the real cause of a failure, which Spark wraps in several layers of traces."""
    if error := worker_error(failure):
        return str(error)
    text = without_secrets(str(failure))
    if raised := re.findall(r"^[\w.]+Error: (.*)$", text, re.MULTILINE):
        return str(raised[-1])
    if causes := re.findall(r"^Caused by: \S+ (.*)$", text, re.MULTILINE):
        # The layer just outside the last may quote it and add what was being done.
        return str(next(cause for cause in causes[-2:] if causes[-1] in cause))
    text = text.partition("JVM stacktrace")[0].strip()
    return "\n".join(line for line in text.splitlines() if not line.startswith("\t"))
