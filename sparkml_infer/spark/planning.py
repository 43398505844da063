"""From a request and a schema to the plan that the workers follow. Needs no SparkSession."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sparkml_infer.errors import ModelError, listing
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.options import CPU_PROVIDER
from sparkml_infer.model.probe import Loading, probe
from sparkml_infer.model.selection import Selection, select
from sparkml_infer.model.variables import RowShape
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.spark.binding import bind_inputs
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import ScoringRequest

logger = logging.getLogger(__name__)


def make_plan(request: ScoringRequest, columns: Columns) -> ScoringPlan:
    request.options.check(request.device)
    selection = select_for(request)
    bound = bind_inputs(request, selection.bundle.inputs, columns)
    padded = any(each.plan.pad_value is not None and None in each.known_shape for each in bound)
    behaviour = study(request, selection, [each.known_shape for each in bound], padded=padded)
    batch_size = behaviour.fixed_batch_size or request.batch_size
    for layout in behaviour.outputs.values():
        _check_is_per_row(layout, behaviour, batch_size)

    heads = [wanted.make(behaviour.outputs) for wanted in request.heads]
    results = [column.name for head in heads for column in head.columns]
    columns.check_free([*results, request.error_column] if request.error_column else results)

    inputs = [
        replace(each.plan, table_size=behaviour.table_sizes.get(each.plan.variable.name))
        for each in bound
    ]
    if padded and batch_size != 1 and not _padding_can_be_undone(behaviour):
        inputs = [replace(p, pad_value=None) if None in p.row_shape else p for p in inputs]
    return ScoringPlan(
        bundle=selection.bundle,
        device=request.device,
        options=request.options,
        inputs=tuple(inputs),
        heads=tuple(heads),
        batch_size=batch_size,
        fewest_rows=behaviour.fixed_batch_size or (2 if behaviour.fails_on_one_row else 1),
        cost=behaviour.cost,
        raises_on_invalid=request.handle_invalid == "error",
        gives_reasons=request.handle_invalid == "skip" or request.error_column is not None,
    )


def select_for(request: ScoringRequest) -> Selection:
    wanted = frozenset(name for head in request.heads for name in head.tensors)
    return select(request.bundle, wanted, request.locale)


def study(
    request: ScoringRequest, selection: Selection, row_shapes: Sequence[RowShape], *, padded: bool
) -> Behaviour:
    options = request.options
    libraries = tuple(path for path in options.custom_ops if Path(path).is_file())
    loading = Loading(
        libraries,
        lacks_libraries=libraries != options.custom_ops
        or bool(set(options.providers) - {CPU_PROVIDER}),
        on_gpu=options.settle(request.device).kind == "cuda",
    )
    stated = tuple(sorted(request.output_shapes.items()))
    behaviour = probe(selection.bundle, tuple(row_shapes), stated, loading, padded=padded)
    layouts = {
        name: replace(layout, map_keys=selection.map_keys.get(name))
        for name, layout in behaviour.outputs.items()
    }
    return replace(behaviour, outputs=layouts)


def _check_is_per_row(layout: OutputLayout, behaviour: Behaviour, batch_size: int | None) -> None:
    if layout.mixes_rows and (batch_size != 1 or behaviour.fails_on_one_row):
        can_run_singly = not (behaviour.fixed_batch_size or behaviour.fails_on_one_row)
        fix = "Set" if can_run_singly else "Export the model with a dynamic batch axis and set"
        raise ModelError(
            f"The output {layout.name!r} has no batch axis: it is one result for the whole batch, "
            f"or lists the findings of all rows together. {fix} batchSize=1 to get it for each "
            "row, or leave it out with `outputs`."
        )


def _padding_can_be_undone(behaviour: Behaviour) -> bool:
    stuck = [name for name, layout in behaviour.outputs.items() if layout.follows is None]
    if stuck:
        logger.warning(
            "Padding could not be cut from the output %s, so rows are grouped by shape instead.",
            listing(stuck),
        )
    return not stuck
