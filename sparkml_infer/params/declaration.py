"""Declaring a Param once, for pyspark.ml, editors and type checkers alike.

    batchSize: Plain[int | None] = declare(check.positive, "rows in a run.")
    getBatchSize, setBatchSize = accessors(batchSize)

The annotation also types the getter, the setter and the constructor's keyword.
"""

import difflib
import inspect
import os
import reprlib
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeVar, cast

from pyspark.ml.param import Param, Params
from typing_extensions import Self, dataclass_transform

from sparkml_infer.errors import ParamError, format_names
from sparkml_infer.params.converters import Converter, Expected
from sparkml_infer.pyspark_internals import own_param, set_defaults, set_value, unowned
from sparkml_infer.redaction import redacted

LocalPath: TypeAlias = str | os.PathLike[str]

Got = TypeVar("Got", covariant=True)
Given = TypeVar("Given", contravariant=True)
Both = TypeVar("Both")
Stage = TypeVar("Stage", covariant=True)


class Declared(Param[Any], Generic[Got, Given]):
    """A Param whose getter gives `Got`, and whose setter takes `Given` or None."""

    def __init__(self, convert: Converter, doc: str, default: object) -> None:
        super().__init__(unowned(), "", doc)
        self.convert = convert
        self.default = default

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name
        self.typeConverter = partial(checked, name, self.convert)

    if TYPE_CHECKING:  # Type checkers take the type of the constructor's keyword from these.

        def __get__(self, stage: object, owner: type | None = None) -> Self: ...

        def __set__(self, stage: object, value: Given | None) -> None: ...


#: One that gives what it takes.
Plain: TypeAlias = Declared[Both, Both]


class Getter(Protocol[Got]):
    def __get__(self, stage: object, owner: type | None = None) -> Callable[[], Got]: ...


class BoundSetter(Protocol[Stage, Given]):
    def __call__(self, value: Given | None) -> Stage: ...


class Setter(Protocol[Given]):
    def __get__(self, stage: Both, owner: type | None = None) -> BoundSetter[Both, Given]: ...


def declare(convert: Converter, doc: str, default: object = None) -> Declared[Any, Any]:
    return Declared(convert, doc, default)


def accessors(param: Declared[Got, Given]) -> tuple[Getter[Got], Setter[Given]]:
    """Return a Param's getter and setter.

    The getter gives None for a Param that is unset, and None makes the setter unset it.
    """

    def get(self: Params) -> Any:
        if not self.isDefined(param.name):
            return None
        return self.getOrDefault(param.name)

    def set_(self: "DeclaredParams", value: Any) -> Any:
        return self.setParams(**{param.name: value})

    get.__doc__ = f"Get the Param: {param.doc}"
    set_.__doc__ = f"Set the Param: {param.doc}"
    return cast(Getter[Got], get), cast(Setter[Given], set_)


@dataclass_transform(kw_only_default=True, eq_default=False)
class DeclaredParams(Params):
    """A base class whose subclasses take each declared Param as a keyword."""

    def __init_subclass__(cls, **options: Any) -> None:
        """Give the constructor a signature, from which notebooks complete keywords."""
        super().__init_subclass__(**options)
        names = [
            name for name, _ in inspect.getmembers(cls, lambda member: isinstance(member, Param))
        ]
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in names
        ]
        has_own = cls.__init__ is not DeclaredParams.__init__
        if has_own:
            cast(Any, cls).__signature__ = None
        else:
            cast(Any, cls).__signature__ = inspect.Signature(keywords)

    def __init__(self, **params: Any) -> None:
        super().__init__()
        declared = (param for param in self.params if isinstance(param, Declared))
        set_defaults(
            self, {param.name: param.default for param in declared if param.default is not None}
        )
        self.setParams(**params)

    def setParams(self, **params: Any) -> Self:
        """Set several Params by name. None unsets one."""
        self._check_names(params)
        for name, value in params.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                set_value(self, name, value)
        return self

    def set(self, param: Param[Any], value: Any) -> None:
        self.setParams(**{own_param(self, param).name: value})

    def _require_at_most_one(self, *names: str) -> None:
        set_names = [
            name for name in names if self.isSet(name) and self.getOrDefault(name) is not None
        ]
        if len(set_names) > 1:
            raise ParamError(f"Only one of {format_names(set_names)} can be set. Unset the others.")

    def _check_names(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if not self.hasParam(name)]:
            spellings = {param.name.lower(): param.name for param in self.params}
            similar = difflib.get_close_matches(unknown[0].replace("_", "").lower(), spellings, 1)
            advice = "explainParams() lists them."
            if similar:
                advice = f"Did you mean {spellings[similar[0]]}?"
            raise ParamError(
                f"{type(self).__name__} has no Param {format_names(unknown)}. {advice}"
            )


def checked(name: str, convert: Converter, value: object) -> Any:
    try:
        return convert(value)
    except Expected as expected:
        raise ParamError(
            f"{name} must be {expected}, not {reprlib.repr(redacted(value))}."
        ) from None
