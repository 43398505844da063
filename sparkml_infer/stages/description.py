"""A model's inputs and outputs as a table, for `describe()` and `inspect`."""

import html
from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_infer.errors import ModelError
from sparkml_infer.model import cuda
from sparkml_infer.model.devices import Device
from sparkml_infer.model.variables import Variable, row_shape, type_text
from sparkml_infer.scoring.heads import Head
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.matching import match_columns, named_columns
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.planning import select_for, study
from sparkml_infer.spark.request import ScoringRequest
from sparkml_infer.spark.schemas import column_type, variable_to_schema

_HEADINGS = ("", "Name", "Declared type", "Spark type", "Column")
_UNUSED = "(not used)"


@dataclass(frozen=True, repr=False)
class Description:
    """Prints as text, and shows as a table in a notebook."""

    _facts: Sequence[tuple[str, str]]
    _rows: Sequence[tuple[str, ...]]

    def __repr__(self) -> str:
        table = [_HEADINGS, *self._rows]
        widths = [max(map(len, cells)) for cells in zip(*table, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
        return "\n".join([*(f"{key + ':':<8}{value}" for key, value in self._facts), "", *lines])

    def _repr_html_(self) -> str:
        def line(cells: Sequence[str], tag: str) -> str:
            inner = "".join(
                f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells
            )
            return f"<tr>{inner}</tr>"

        facts = "".join(line(fact, "td") for fact in self._facts)
        rows = "".join(line(row, "td") for row in self._rows)
        return f"<table>{facts}</table><table>{line(_HEADINGS, 'th')}{rows}</table>"


def describe(
    model: ModelReference, request: ScoringRequest, columns: Columns | None
) -> Description:
    bundle, selection = model.bundle, select_for(request)
    facts = [
        ("Model", str(model)),
        ("Size", f"{bundle.size:,} bytes"),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in bundle.opsets)),
        ("Device", _device_text(request.options.settle(request.device))),
    ]
    needed = selection.bundle.inputs
    heads: list[Head] = []
    try:
        shapes = [(None,) if (shape := row_shape(v)) is None else shape for v in needed]
        layouts = study(request, selection, shapes, padded=False).outputs
        heads = [wanted.make(layouts) for wanted in request.heads]
    except ModelError as error:  # A model that cannot score is the one most worth looking at.
        facts.append(("Error", str(error)))

    rows = _input_rows(request, needed, columns)
    declared = {
        variable.name: variable for variable in (*selection.bundle.outputs, *bundle.outputs)
    }
    for head in heads:
        for column in head.columns:
            sources = [declared[layout.name] for layout in head.layouts]
            spark_type = column_type(column, head.fields).simpleString()
            names, types = (", ".join(map(of, sources)) for of in (lambda v: v.name, type_text))
            rows.append(("output", names, types, spark_type, column.name))
    used = {layout.name for head in heads for layout in head.layouts}
    rows += [
        _row("output", v, _UNUSED if heads else "") for v in bundle.outputs if v.name not in used
    ]
    return Description(facts, rows)


def _input_rows(
    request: ScoringRequest, needed: Sequence[Variable], columns: Columns | None
) -> list[tuple[str, ...]]:
    bound = named_columns(request, needed)
    if columns is not None:
        matched = match_columns(request, needed, columns)
        bound = {variable: [field.name for field in matched[variable]] for variable in matched}
    return [
        _row("input", v, ", ".join(bound.get(v, ["(by name)"])) if v in needed else _UNUSED)
        for v in request.bundle.inputs
    ]


def _row(role: str, variable: Variable, column: str) -> tuple[str, ...]:
    is_tensor = not isinstance(variable.dtype, str)
    spark_type = variable_to_schema(variable).simpleString() if is_tensor else ""
    return role, variable.name, type_text(variable), spark_type, column


def _device_text(device: Device) -> str:
    if device.kind != "auto":
        return str(device)
    return f"auto ({'cpu' if cuda.obstacle(0) else 'a GPU is visible'} on this machine)"
