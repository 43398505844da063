"""A model's inputs and outputs as a table, for `describe()` and `inspect`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.model.variables import Variable, type_text
from sparkml_infer.monitoring.markup import NOT_MATHS, as_html, table, tag
from sparkml_infer.scoring.model import Analysis, ModelReference, ScoringRequest
from sparkml_infer.scoring.schemas import column_type, variable_to_schema

_HEADINGS = ("", "Name", "Declared type", "Spark type", "Column")
_UNUSED = "(not used)"


@dataclass(frozen=True, repr=False)
class Description:
    """A table of a model's inputs and outputs, which prints as text and shows in a notebook."""

    _facts: Sequence[tuple[str, str]]
    _rows: Sequence[tuple[str, ...]]

    def __repr__(self) -> str:
        rows = [_HEADINGS, *self._rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*(f"{key + ':':<8}{value}" for key, value in self._facts), "", *lines])

    def _repr_html_(self) -> str:
        facts = (tag("div", tag("b", f"{key}: "), value) for key, value in self._facts)
        return as_html(tag("div", *facts, table(_HEADINGS, self._rows), class_=NOT_MATHS))


def describe(
    pinned: ModelReference, request: ScoringRequest, columns: Columns | None
) -> Description:
    model = request.model
    declared = {variable.name: variable for variable in model.select(request).outputs}
    declared |= {variable.name: variable for variable in model.outputs}
    facts = {"Model": str(pinned), "Size": f"{pinned.model.size:,} bytes"}
    if request.members:
        keys = format_names(request.members)
        facts["Keys"] = f"{keys}, from {request.key_column!r}. The rest describes the first."
    analysis: Analysis | None
    try:
        analysis = model.analyse(request, columns, checks=False)
        heads = [task.make_head(analysis.probe_result) for task in analysis.request.tasks]
        facts |= {**model.describe(request, analysis), **analysis.facts}
        for head in heads:
            facts |= head.decisions
        facts |= analysis.binding.facts
    except ModelError as error:  # A model that cannot score is the one most worth looking at.
        analysis = None
        heads = []
        facts |= {**model.describe(request, None), "Error": str(error)}

    rows = _input_rows(request, columns, analysis)
    for head, task in zip(heads, request.tasks, strict=False):
        sources = [declared[name] for name in task.tensors]
        names = ", ".join(variable.name for variable in sources)
        types = ", ".join(map(type_text, sources))
        for column in head.columns:
            spark_type = column_type(column, head.fields).simpleString()
            rows.append(("output", names, types, spark_type, column.name))
    for variable in model.outputs:
        if not heads:
            rows.append(_row("output", variable, ""))
        elif variable.name not in request.tensors:
            rows.append(_row("output", variable, _UNUSED))
    return Description(list(facts.items()), rows)


def _input_rows(
    request: ScoringRequest, columns: Columns | None, analysis: Analysis | None
) -> list[tuple[str, ...]]:
    model = request.model
    if stated := [row for kind in model.input_kinds for row in kind.describe(request, columns)]:
        return [
            _row("input", variable, ", ".join(names) or _UNUSED, declared)
            for variable, declared, names in stated
        ]
    if analysis:
        run = analysis.model
    else:
        run = model.select(request)
    sources = {variable.name: "" for variable in run.inputs}
    for bound in analysis.binding.inputs if analysis else ():
        names = ", ".join(column.name for column in bound.plan.columns)
        sources[bound.plan.variable.name] = names or "(by name)"
    return [
        _row("input", variable, sources.get(variable.name, _UNUSED)) for variable in model.inputs
    ]


def _row(role: str, variable: Variable, column: str, declared: str = "") -> tuple[str, ...]:
    is_tensor = not isinstance(variable.dtype, str)
    spark_type = ""
    if is_tensor:
        spark_type = variable_to_schema(variable).simpleString()
    return role, variable.name, declared or type_text(variable), spark_type, column
