"""Finding the columns that are named like a model's inputs."""

import re
from collections.abc import Container, Iterable, Sequence

from sparkml_infer.inputs.columns import Columns, last_name
from sparkml_infer.model.variables import Variable


def candidates(variable: Variable, columns: Columns) -> list[str]:
    """The columns that are named like the input, or else the field of a struct that it names."""
    names = [field.name for field in columns.fields]
    if found := _closest(variable.name, names, names):
        return found
    return [columns.get(variable.name).name] if columns.finds(variable.name) else []


def candidates_among(wanted: str, given: Sequence[str]) -> list[str]:
    """The same among chosen columns, where a lone `user.age` also stands for `age`."""
    if found := _closest(wanted, given, given):
        return found
    fields = _closest(wanted, given, list(map(last_name, given)))
    return fields if len(fields) == 1 else []


def rival_columns(chosen: str, names: Iterable[str], claimed: Container[str]) -> list[str]:
    """Return the other columns that an exporter would have renamed to `chosen`, as `a b` to `a_b`.

    `claimed` are the names that the model has for its inputs.
    """
    others = (name for name in names if name.lower() != chosen.lower() and name not in claimed)
    return [name for name in others if _sanitised(name) == chosen.lower()]


def _closest(wanted: str, names: Sequence[str], known_as: Sequence[str]) -> list[str]:
    """Those that are equal to `wanted`, equal but for case, or equal once sanitised."""
    for spelling in (str, str.lower, _sanitised):
        sought, pairs = spelling(wanted), zip(names, known_as, strict=True)
        if found := [name for name, known in pairs if spelling(known) == sought]:
            return found
    return []


def _sanitised(name: str) -> str:
    """Exporters put underscores for punctuation, and one before a leading digit."""
    return re.sub(r"^(?=\d)|\W", "_", name.lower())
