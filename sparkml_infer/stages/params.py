"""Declaring a Param, with its check and its getter and setter, in one place."""

import reprlib
from collections.abc import Callable
from typing import Any

from pyspark.ml.param import Param, Params

from sparkml_infer.errors import ParamError
from sparkml_infer.stages.converters import Converter, Expected

Getter = Callable[[Any], Any]
Setter = Callable[[Any, Any], Any]


def declare(
    name: str, convert: Converter, doc: str, default: object = None
) -> tuple[Param[Any], Getter, Setter]:
    """A Param, its `getX` (None when unset) and its `setX` (None unsets it)."""

    def get(stage: Params) -> Any:
        return stage.getOrDefault(name) if stage.isDefined(name) else None

    def set_(stage: Any, value: Any) -> Any:
        return stage.setParams(**{name: value})

    get.__doc__, set_.__doc__ = f"Get {name}: {doc}", f"Set {name}: {doc}"
    return Param(Params._dummy(), name, doc, _Checked(name, convert, default)), get, set_


def defaults(stage: Params) -> dict[str, object]:
    declared = {param.name: getattr(param.typeConverter, "default", None) for param in stage.params}
    return {name: value for name, value in declared.items() if value is not None}


def checked(name: str, convert: Converter, value: object) -> Any:
    try:
        return convert(value)
    except Expected as expected:
        raise ParamError(f"{name} must be {expected}, not {reprlib.repr(value)}.") from None


class _Checked:
    """A class, not a closure, so that a stage can be pickled."""

    def __init__(self, name: str, convert: Converter, default: object) -> None:
        self.default = default
        self._name = name
        self.convert = convert

    def __call__(self, value: object) -> Any:
        return checked(self._name, self.convert, value)
