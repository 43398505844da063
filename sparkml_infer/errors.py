"""The errors that this package raises."""

from collections.abc import Iterable

_MOST_NAMES_LISTED = 40


class SparkMLInferError(Exception):
    """The base of every error raised here."""


class ParamError(SparkMLInferError, ValueError):
    """A Param or argument has a value that cannot be used."""


class ModelError(SparkMLInferError):
    """The model cannot be read, loaded or scored by rows."""


class DeviceError(SparkMLInferError):
    """The device or its libraries are missing or have failed. Never the fault of a row."""


class SchemaError(SparkMLInferError):
    """The DataFrame's columns do not fit the model."""


class InvalidRowError(SparkMLInferError):
    """The model cannot take some of the values that it was given."""


class PersistenceError(SparkMLInferError):
    """A stage cannot be saved or loaded."""


def listing(names: Iterable[object]) -> str:
    """Quote names for a message, cutting a long list short."""
    quoted = [repr(name) for name in names]
    hidden = len(quoted) - _MOST_NAMES_LISTED
    shown = ", ".join(quoted[:_MOST_NAMES_LISTED]) or "none"
    return f"{shown} and {hidden} more" if hidden > 0 else shown
