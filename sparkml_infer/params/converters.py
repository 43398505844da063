"""Checks for Param values. Each returns the value in plain form, or raises what it expected."""

import math
import os
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from sparkml_infer.engines.base import Device
from sparkml_infer.errors import ParamError, format_names
from sparkml_infer.model.variables import Scalar
from sparkml_infer.storage.files import WORKER_SCHEMES
from sparkml_infer.storage.uris import Uri

Converter: TypeAlias = Callable[[Any], Any]


class Expected(Exception):
    """A value was refused. The message says what was expected, and the Param adds its name."""


def name(value: object) -> str:
    if not isinstance(value, str) or not value:
        raise Expected("a name")
    return str(value)


def name_or_empty(value: object) -> str:
    if value == "":
        return ""
    return name(value)


def text(value: object) -> str:
    if not isinstance(value, str):
        raise Expected("a string")
    return str(value)


def paths(value: Any) -> list[str]:
    if isinstance(value, list | tuple):
        items = value
    else:
        items = [value]
    return names([os.fspath(path) if isinstance(path, os.PathLike) else path for path in items])


def folder(value: object) -> str:
    if isinstance(value, os.PathLike):
        path = os.fspath(value)
    else:
        path = value
    if not isinstance(path, str) or not path or Uri.parse(path):
        raise Expected("a plain path, such as /Volumes/catalog/schema/volume or /dbfs/folder")
    return str(Path(path).expanduser().absolute())


def root(value: object) -> str:
    uri = None
    if isinstance(value, str):
        uri = Uri.parse(value)
    if uri is None and isinstance(value, str | os.PathLike) and os.fspath(value):
        return folder(value)
    if uri is None or uri.scheme not in WORKER_SCHEMES:
        raise Expected(f"a folder, or a URI with one of the schemes {format_names(WORKER_SCHEMES)}")
    if uri.has_secrets:
        raise ParamError(
            "pathRoot is saved with the stage, so it cannot hold credentials. Give them to the "
            "workers through their environment."
        )
    return str(value)


def labels(value: Any) -> list[Scalar]:
    if hasattr(value, "tolist"):
        items = value.tolist()
    else:
        items = value
    plain = []
    if isinstance(items, list | tuple | range):
        plain = list(map(scalar, items))
    if len({type(label) for label in plain}) != 1 or len(set(plain)) != len(plain):
        raise Expected("a list of distinct labels of one type")
    return plain


def distinct_texts(value: Any) -> list[str]:
    texts = [label for label in labels(value) if isinstance(label, str) and label.strip()]
    if len(texts) != len(value):
        raise Expected("a list of distinct strings that are not empty")
    return texts


def template(value: object) -> str:
    before, braces, after = text(value).partition("{}")
    if not braces or {"{", "}"} & set(before + after):
        raise Expected("a sentence with one {} and no other braces")
    return str(value)


def shape(value: Any) -> list[int | None]:
    if not isinstance(value, list | tuple):
        raise Expected("a list of sizes, with None for a dynamic one")
    return [None if size in (None, -1) else positive(size) for size in value]


def number(value: object) -> float:
    plain = scalar(value)
    if isinstance(plain, str) or not math.isfinite(plain):
        raise Expected("a finite number")
    return float(plain)


def share(value: object) -> float:
    if not 0 <= number(value) <= 1:
        raise Expected("a number from 0 to 1")
    return number(value)


def names(value: Any) -> list[str]:
    # Order matters, so a set will not do. A pandas Index or a numpy array will.
    if hasattr(value, "tolist"):
        items = value.tolist()
    else:
        items = value
    if not isinstance(items, list | tuple) or not items:
        raise Expected("a list of one or more names")
    return [name(item) for item in items]


def names_or_empty(value: Any) -> list[str]:
    if isinstance(value, list | tuple) and not value:
        return []
    return names(value)


def name_or_names(value: object) -> str | list[str]:
    if isinstance(value, str):
        return name(value)
    return names(value)


def scalar(value: object) -> Scalar:
    if isinstance(value, np.generic):
        plain = value.item()
    else:
        plain = value
    if not isinstance(plain, bool | int | float | str):
        raise Expected("a number, a boolean or a string")
    return plain


def flag(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise Expected("True or False")
    return bool(value)


def positive(value: object) -> int:
    return _at_least(1, value)


def count(value: object) -> int:
    return _at_least(0, value)


def device(value: Any) -> str:
    return str(Device.parse(value))


def limits(*keys: str) -> Converter:
    return partial(_limits, keys)


def one_of(*choices: str) -> Converter:
    return partial(_one_of, choices)


def dict_of(convert_entry: Converter) -> Converter:
    return partial(_dict_of, convert_entry)


def one_or_each(value: object) -> Any:
    if isinstance(value, Mapping):
        return _dict_of(scalar, value)
    return scalar(value)


def _at_least(least: int, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise Expected(f"a whole number of {least} or more")
    return int(value)


def _limits(keys: tuple[str, ...], value: object) -> dict[str, int]:
    sizes = _dict_of(positive, value)
    if not set(sizes) <= set(keys):
        raise Expected(f"a dict with keys among {format_names(keys)}")
    return sizes


def _one_of(choices: tuple[str, ...], value: object) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise Expected(f"one of {format_names(choices)}")
    return value.lower()


def _dict_of(convert_entry: Converter, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise Expected("a dict")
    try:
        return {name(key): convert_entry(entry) for key, entry in value.items()}
    except Expected as expected:
        raise Expected(f"a dict from names to values that are each {expected}") from None
