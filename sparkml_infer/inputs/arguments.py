"""The arguments of a model that is called as a function, whose types only a worker sees."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from pyspark.sql import types as T

from sparkml_infer.inputs.binding import candidates_among, rival_columns
from sparkml_infer.inputs.columns import (
    array_of,
    innermost,
    is_image,
    is_text,
    is_vector,
    last_name,
)

#: A "token" is a string or a whole number, and a "picture" is an image or the path of one.
Kind: TypeAlias = Literal["number", "string", "token", "image", "picture", "unused"]

_MOST_SHOWN = 12
_SHOWN = {
    "token": "string or integer",
    "picture": "image or path",
    "unused": "any type",
}


@dataclass(frozen=True)
class Argument:
    #: That of the column in the plan.
    name: str
    kind: Kind
    #: The levels of arrays that are planned for. With any, other depths may fit the input too.
    depth: int = 0

    def __str__(self) -> str:
        arrays = "array or Vector" if self.kind == "number" else "array of strings"
        return f"{self.name}: {arrays if self.depth else _SHOWN.get(self.kind, self.kind)}"

    @property
    def planned_type(self) -> T.DataType:
        if self.kind in ("image", "picture"):
            return T.BinaryType() if self.kind == "image" else T.StringType()
        is_string = self.kind in ("string", "token")
        return array_of(T.StringType() if is_string else T.DoubleType(), self.depth)

    def takes(self, given: T.DataType) -> bool:
        element, depth = (T.DoubleType(), 1) if is_vector(given) else innermost(given)
        if self.kind == "unused":
            return True
        if depth and not self.depth:
            return False
        return (
            isinstance(element, T.NullType)
            or {
                "number": isinstance(element, T.NumericType | T.BooleanType),
                "string": is_text(element),
                "token": is_text(element) or isinstance(element, T.IntegralType | T.BooleanType),
                "image": is_image(element),
                "picture": is_image(element) or is_text(element),
            }[self.kind]
        )


def order_by_name(
    signatures: Iterable[Sequence[Argument]],
    positional: int,
    names: Sequence[str],
    *,
    ignores_others: bool = False,
) -> list[int] | None:
    """Return which of `names` is each argument after the positional ones, or None if none fits."""
    for arguments in signatures:
        wanted = [argument.name for argument in arguments[positional:]]
        matches = [_matches(name, names, wanted) for name in wanted]
        if not wanted or any(len(match) != 1 for match in matches):
            continue
        order = [names.index(name) for (name,) in matches]
        if len(set(order)) == len(order) and (ignores_others or len(order) == len(names)):
            return order
    return None


def _matches(name: str, names: Sequence[str], wanted: Sequence[str]) -> list[str]:
    matches = candidates_among(name, names) or candidates_among(last_name(name), names)
    return matches + [rival for match in matches for rival in rival_columns(match, names, wanted)]


def signatures_text(signatures: list[tuple[Argument, ...]]) -> str:
    """For a message. Long signatures are cut short."""
    texts = []
    for arguments in signatures:
        hidden = len(arguments) - _MOST_SHOWN
        more = f", and {hidden} more" if hidden > 0 else ""
        texts.append(f"({', '.join(map(str, arguments[:_MOST_SHOWN]))}{more})")
    return " or ".join(dict.fromkeys(texts))
