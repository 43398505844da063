"""A model's inputs and outputs as a table, for `describe()` and `inspect`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_infer.errors import ModelError
from sparkml_infer.model import cuda
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.variables import Variable, type_text
from sparkml_infer.monitoring.markup import NOT_MATHS, as_html, table, tag
from sparkml_infer.scoring.heads import Head
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.binding import Binding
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
        rows = [_HEADINGS, *self._rows]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*(f"{key + ':':<8}{value}" for key, value in self._facts), "", *lines])

    def _repr_html_(self) -> str:
        facts = (tag("div", tag("b", f"{key}: "), value) for key, value in self._facts)
        return as_html(tag("div", *facts, table(_HEADINGS, self._rows), class_=NOT_MATHS))


def describe(
    model: ModelReference, request: ScoringRequest, columns: Columns | None
) -> Description:
    bundle = model.bundle
    facts = [
        ("Model", str(model)),
        ("Size", f"{bundle.size:,} bytes"),
        ("Opsets", ", ".join(f"{domain} {version}" for domain, version in bundle.opsets)),
        ("Device", _device_text(request.options.settle(request.device))),
    ]
    run = select_for(request).bundle
    declared = {variable.name: variable for variable in (*run.outputs, *bundle.outputs)}
    heads: list[Head] = []
    try:
        studied = study(request, columns, checks=False)
        run, binding = studied.bundle, studied.binding
        heads = [wanted.make(studied.behaviour) for wanted in studied.request.heads]
        facts += [("Batch", studied.batch_axis)] if studied.batch_axis else []
        facts += [fact for head in heads for fact in head.reading.items()]
    except ModelError as error:  # A model that cannot score is the one most worth looking at.
        facts.append(("Error", str(error)))
        binding = None
    if binding and binding.text:
        facts.append(("Text", f"at most {binding.text.encoder.max_length} tokens"))

    rows = _input_rows(bundle, run, binding)
    for head, wanted in zip(heads, request.heads, strict=False):
        for column in head.columns:
            sources = [declared[name] for name in wanted.tensors]
            spark_type = column_type(column, head.fields).simpleString()
            names, types = (", ".join(map(of, sources)) for of in (lambda v: v.name, type_text))
            rows.append(("output", names, types, spark_type, column.name))
    used = {name for head in request.heads for name in head.tensors} if heads else set()
    rows += [
        _row("output", v, _UNUSED if heads else "") for v in bundle.outputs if v.name not in used
    ]
    return Description(facts, rows)


def _input_rows(
    whole: ModelBundle, run: ModelBundle, binding: Binding | None
) -> list[tuple[str, ...]]:
    plans = [each.plan for each in binding.inputs] if binding else []
    sources = {variable.name: "" for variable in run.inputs} | {
        plan.variable.name: ", ".join(c.name for c in plan.columns) or "(by name)" for plan in plans
    }
    return [_row("input", v, sources.get(v.name, _UNUSED)) for v in whole.inputs]


def _row(role: str, variable: Variable, column: str) -> tuple[str, ...]:
    is_tensor = not isinstance(variable.dtype, str)
    spark_type = variable_to_schema(variable).simpleString() if is_tensor else ""
    return role, variable.name, type_text(variable), spark_type, column


def _device_text(device: Device) -> str:
    if device.kind != "auto":
        return str(device)
    return f"auto ({'cpu' if cuda.obstacle(0) else 'a GPU is visible'} on this machine)"
