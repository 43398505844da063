"""Finding the columns that are named like a model's inputs."""

import re
from collections.abc import Container, Iterable, Sequence

from sparkml_infer.inputs.columns import Columns, last_name
from sparkml_infer.model.variables import Variable


def candidates(variable: Variable, columns: Columns) -> list[str]:
    """Return the columns that are named like the input, or else the struct field that it names."""
    names = [field.name for field in columns.fields]
    if matches := _closest(variable.name, names, names):
        return matches
    if not columns.finds(variable.name):
        return []
    return [columns.get(variable.name).name]


def candidates_among(wanted: str, chosen_names: Sequence[str]) -> list[str]:
    """Return the chosen columns named like the input. A lone `user.age` also stands for `age`."""
    if matches := _closest(wanted, chosen_names, chosen_names):
        return matches
    fields = _closest(wanted, chosen_names, list(map(last_name, chosen_names)))
    if len(fields) != 1:
        return []
    return fields


def rival_columns(chosen: str, names: Iterable[str], claimed: Container[str]) -> list[str]:
    """Return the other columns that an exporter would have renamed to `chosen`, as `a b` to `a_b`.

    `claimed` are the names that the model has for its inputs.
    """
    others = (name for name in names if name.lower() != chosen.lower() and name not in claimed)
    return [name for name in others if _sanitised(name) == chosen.lower()]


def _closest(wanted: str, names: Sequence[str], known_as: Sequence[str]) -> list[str]:
    """Return the names that equal `wanted`: exactly, or else ignoring case, or else sanitised."""
    for spelling in (str, str.lower, _sanitised):
        sought = spelling(wanted)
        pairs = zip(names, known_as, strict=True)
        if matches := [name for name, known in pairs if spelling(known) == sought]:
            return matches
    return []


def _sanitised(name: str) -> str:
    """Sanitise a name as exporters do: underscores for punctuation, and before a leading digit."""
    return re.sub(r"^(?=\d)|\W", "_", name.lower())
