"""A model's inputs and outputs as a table, for `describe()` and `inspect`."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_infer.engines.base import Device
from sparkml_infer.engines.onnx_runtime import cuda
from sparkml_infer.engines.trees.onnx_trees import OnnxTreesSpec
from sparkml_infer.errors import ModelError, listing
from sparkml_infer.inputs.binding import Binding
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.features import kind as features
from sparkml_infer.model.bundle import ModelBundle, ModelReference
from sparkml_infer.model.variables import Variable, type_text
from sparkml_infer.monitoring.markup import NOT_MATHS, as_html, table, tag
from sparkml_infer.scoring.planner import ScoringRequest, analyse, choose_engine, select_for
from sparkml_infer.scoring.schemas import column_type, variable_to_schema
from sparkml_infer.tasks.base import Head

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
    ]
    if native := bundle.native:
        facts += [("Kind", native.title), ("Engine", native.note), ("Device", "cpu")]
        facts += [("Labels", listing(native.classes))] if native.classes else []
    else:
        facts += [
            ("Opsets", ", ".join(f"{domain} {version}" for domain, version in bundle.opsets)),
            ("Device", _device_text(request.options.settle(request.device))),
        ]
    run = select_for(request).bundle
    declared = {variable.name: variable for variable in (*run.outputs, *bundle.outputs)}
    heads: list[Head] = []
    try:
        analysis = analyse(request, columns, checks=False)
        run, binding = analysis.bundle, analysis.binding
        heads = [task.make_head(analysis.behaviour) for task in analysis.request.tasks]
        if not native and isinstance(choose_engine(request, run), OnnxTreesSpec):
            facts[-1:] = [("Engine", "the tree engine, on workers with Numba."), ("Device", "cpu")]
        facts += [("Batch", analysis.batch_axis)] if analysis.batch_axis else []
        facts += [fact for head in heads for fact in head.reading.items()]
    except ModelError as error:  # A model that cannot score is the one most worth looking at.
        facts.append(("Error", str(error)))
        binding = None
    facts += binding.facts.items() if binding else ()

    rows = _feature_rows(request, columns) if native else _input_rows(bundle, run, binding)
    for head, task in zip(heads, request.tasks, strict=False):
        for column in head.columns:
            sources = [declared[name] for name in task.tensors]
            spark_type = column_type(column, head.fields).simpleString()
            names, types = (", ".join(map(of, sources)) for of in (lambda v: v.name, type_text))
            rows.append(("output", names, types, spark_type, column.name))
    used = {name for task in request.tasks for name in task.tensors} if heads else set()
    rows += [
        _row("output", v, _UNUSED if heads else "") for v in bundle.outputs if v.name not in used
    ]
    return Description(facts, rows)


def _feature_rows(request: ScoringRequest, columns: Columns | None) -> list[tuple[str, ...]]:
    model, rows = request.bundle.native, list[tuple[str, ...]]()
    assert model is not None
    claims = features.claim(request, model.inputs, columns)
    if features.is_joined(claims):
        return [_row("input", claims[0].lead, ", ".join(claims[0].names))]
    for feature, claim in zip(model.features, claims, strict=True):
        kind = f"{len(feature.categories)} categories" if feature.categories else feature.kind
        kind += ", or missing" if feature.takes_missing and claim.names else ""
        spark_type = variable_to_schema(claim.lead).simpleString()
        rows.append(("input", feature.name, kind, spark_type, "".join(claim.names) or _UNUSED))
    return rows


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
