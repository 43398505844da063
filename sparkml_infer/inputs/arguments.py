"""The arguments of a model that is called as a function, whose types only a worker sees."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from pyspark.sql import types as T

from sparkml_infer.inputs.columns import array_of, innermost, is_image, is_text, is_vector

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
                "token": is_text(element) or isinstance(element, T.IntegralType),
                "image": is_image(element),
                "picture": is_image(element) or is_text(element),
            }[self.kind]
        )


def signatures_text(signatures: list[tuple[Argument, ...]]) -> str:
    """For a message. Long signatures are cut short."""
    texts = []
    for arguments in signatures:
        hidden = len(arguments) - _MOST_SHOWN
        more = f", and {hidden} more" if hidden > 0 else ""
        texts.append(f"({', '.join(map(str, arguments[:_MOST_SHOWN]))}{more})")
    return " or ".join(dict.fromkeys(texts))
