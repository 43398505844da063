"""From a request and a schema to the plan that the workers follow. Needs no SparkSession."""

import logging
import math
from dataclasses import replace

from sparkml_infer.errors import ModelError, SchemaError, listing
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.model.probe import probe
from sparkml_infer.model.variables import (
    OUTPUT_PREFIX,
    Variable,
    find_variable,
    names_text,
    tensor_dtype,
)
from sparkml_infer.scoring.plan import OutputPlan, ScoringPlan
from sparkml_infer.spark.binding import bind_inputs
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.request import OutputRequest, ScoringRequest

logger = logging.getLogger(__name__)


def make_plan(request: ScoringRequest, columns: Columns) -> ScoringPlan:
    request.options.check(request.device)
    bound = bind_inputs(request, columns)
    variables = tuple(_output_variable(output, request) for output in request.outputs)
    results = [output.column for output in request.outputs]
    columns.check_free([*results, request.error_column] if request.error_column else results)

    padded = any(each.plan.pad_value is not None and None in each.known_shape for each in bound)
    behaviour = probe(
        request.bundle,
        tuple(each.known_shape for each in bound),
        variables,
        padded=padded,
        needs_cpu=request.options.settle(request.device).kind != "cuda",
    )
    batch_size = behaviour.fixed_batch_size or request.batch_size
    for layout in behaviour.outputs:
        _check_is_per_row(layout, behaviour, batch_size)

    inputs = [
        replace(each.plan, table_size=behaviour.table_sizes.get(each.plan.variable.name))
        for each in bound
    ]
    if padded and batch_size != 1 and not _padding_can_be_undone(behaviour):
        inputs = [replace(p, pad_value=None) if None in p.row_shape else p for p in inputs]
    return ScoringPlan(
        bundle=request.bundle,
        device=request.device,
        options=request.options,
        inputs=tuple(inputs),
        outputs=tuple(map(_output_plan, request.outputs, behaviour.outputs)),
        batch_size=batch_size,
        fewest_rows=behaviour.fixed_batch_size or (2 if behaviour.fails_on_one_row else 1),
        cost=behaviour.cost,
        raises_on_invalid=request.handle_invalid == "error",
        gives_reasons=request.handle_invalid == "skip" or request.error_column is not None,
    )


def _output_variable(output: OutputRequest, request: ScoringRequest) -> Variable:
    outputs = request.bundle.outputs
    variable = find_variable(output.key, outputs, OUTPUT_PREFIX)
    if variable is None:
        reversed_ = find_variable(output.column, outputs, OUTPUT_PREFIX)
        raise SchemaError(
            f"The model has no output {output.key!r}. Its outputs are {names_text(outputs)}. "
            "outputs is {model output: column}"
            + (", so this entry looks reversed." if reversed_ else ".")
        )
    if tensor_dtype(variable) == STRING and output.format == "vector":
        raise SchemaError(
            f"The output {variable} holds text, which a Vector cannot. "
            "Choose another outputFormat, or leave it out with `outputs`."
        )
    return variable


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
    stuck = [layout.name for layout in behaviour.outputs if layout.follows is None]
    if stuck:
        logger.warning(
            "Padding could not be cut from the output %s, so rows are grouped by shape instead.",
            listing(stuck),
        )
    return not stuck


def _output_plan(output: OutputRequest, layout: OutputLayout) -> OutputPlan:
    shape = layout.row_shape
    promised = output.format == "vector" and shape is not None and None not in shape
    size = math.prod(size or 0 for size in shape or ()) if promised else None
    return OutputPlan(layout, flat=output.format != "nested", size=size)
