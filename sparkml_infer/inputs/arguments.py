"""The arguments of a model that is called as a function, whose types only a worker sees."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from pyspark.sql import types as T

from sparkml_infer.inputs.columns import (
    array_of,
    innermost,
    is_number,
    is_text,
    is_vector,
    last_name,
)
from sparkml_infer.inputs.matching import candidates_among, rival_columns

_MOST_SHOWN = 12


@dataclass(frozen=True)
class ArgumentType:
    """The SQL types that an input kind takes as one argument."""

    #: What messages call it.
    name: str
    #: The type that the plan is made for.
    planned: T.DataType = field(compare=False)
    #: An argument's elements must pass one of these. With none, any argument will do.
    checks: Sequence[Callable[[T.DataType], bool]] = field(compare=False)
    #: Whether a struct can be one value of it.
    takes_structs: bool = False


NUMBER_ARGUMENT = ArgumentType("number", T.DoubleType(), (is_number,))
STRING_ARGUMENT = ArgumentType("string", T.StringType(), (is_text,))


@dataclass(frozen=True)
class Argument:
    #: The name of the column in the plan.
    name: str
    type: ArgumentType
    #: The levels of arrays that are planned for. With any, other depths may fit the input too.
    depth: int = 0

    def __str__(self) -> str:
        arrays = "array of strings"
        if self.type == NUMBER_ARGUMENT:
            arrays = "array or Vector"
        return f"{self.name}: {arrays if self.depth else self.type.name}"

    @property
    def planned_type(self) -> T.DataType:
        return array_of(self.type.planned, self.depth)

    def takes(self, data_type: T.DataType) -> bool:
        if not self.type.checks:
            return True
        element, depth = innermost(
            T.ArrayType(T.DoubleType()) if is_vector(data_type) else data_type
        )
        if depth and not self.depth:
            return False
        return isinstance(element, T.NullType) or any(fits(element) for fits in self.type.checks)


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
    """Write signatures for a message, cutting long ones short."""
    texts = []
    for arguments in signatures:
        hidden = len(arguments) - _MOST_SHOWN
        more = ""
        if hidden > 0:
            more = f", and {hidden} more"
        texts.append(f"({', '.join(map(str, arguments[:_MOST_SHOWN]))}{more})")
    return " or ".join(dict.fromkeys(texts))
