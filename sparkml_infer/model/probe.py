"""Learning a model's behaviour on the driver, since exporters' declared shapes are often untrue."""

import functools
import logging
import math
from collections.abc import Mapping, Sequence

from sparkml_infer.errors import ModelError
from sparkml_infer.model import analysis
from sparkml_infer.model.behaviour import Behaviour, RowCost
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import CPU
from sparkml_infer.model.graph import read_graph
from sparkml_infer.model.layouts import Evidence, find_layout
from sparkml_infer.model.loaded import LoadedModel
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.trials import Trials, run_trials, sample_shape
from sparkml_infer.model.variables import RowShape, Variable, fixed_batch_size, tensor_dtype

logger = logging.getLogger(__name__)

# A few rows are run, so optimising the graph would cost more than it saves.
_TRIAL_OPTIONS = RuntimeOptions(session_options={"graph_optimization_level": "ORT_DISABLE_ALL"})


@functools.lru_cache(maxsize=128)
def probe(
    bundle: ModelBundle,
    row_shapes: tuple[RowShape, ...],
    outputs: tuple[Variable, ...],
    *,
    padded: bool,
    needs_cpu: bool,
) -> Behaviour:
    """How the model treats rows of `row_shapes`, one for each input.

    `padded` also learns what padding does to the outputs. Without `needs_cpu`, a model that only
    another device can load is taken as declared.
    """
    declared_size = fixed_batch_size(bundle.inputs)
    trials = _trials(bundle, row_shapes, outputs, declared_size, padded, needs_cpu)
    size = declared_size
    if declared_size is None and set(trials.by_rows) == {1}:
        logger.warning(
            "The model declares a dynamic batch size but runs only one row at a time, which is "
            "slow. Look for a reshape that hard-codes the batch size, and export it again."
        )
        size = 1
    elif declared_size is None and not {2, 3} <= set(trials.by_rows):
        trials = Trials()

    model = read_graph(bundle)
    input_names = {variable.name for variable in bundle.inputs}
    table_sizes = analysis.table_sizes(model.graph, input_names)
    analysis.strip_for_inference(model)

    def infer(rows: int, shapes: Sequence[RowShape]) -> dict[str, Variable]:
        pairs = zip(bundle.inputs, shapes, strict=True)
        fed = {variable.name: (rows, *shape) for variable, shape in pairs if variable.shape != ()}
        return analysis.infer_variables(model, fed)

    inferred = {rows: infer(rows, row_shapes) for rows in ([size] if size else [2, 3])}
    sized = analysis.sized_by_values(model.graph, input_names)
    evidence = Evidence(bundle.inputs, size, trials, inferred, sized)
    samples = [sample_shape(shape, trials.length) for shape in row_shapes]
    inner = {} if size else _bytes_per_added_row(infer(2, samples), infer(3, samples))
    return Behaviour(
        outputs=tuple(find_layout(output, evidence) for output in outputs),
        fixed_batch_size=size,
        fails_on_one_row=size is None and set(trials.by_rows) == {2, 3},
        cost=_row_cost(bundle.inputs, samples, inner, trials),
        table_sizes=table_sizes,
    )


def _trials(
    bundle: ModelBundle,
    row_shapes: Sequence[RowShape],
    outputs: Sequence[Variable],
    declared_size: int | None,
    padded: bool,
    needs_cpu: bool,
) -> Trials:
    try:
        model = LoadedModel(bundle, CPU, _TRIAL_OPTIONS)
    except ModelError as error:
        if needs_cpu:
            raise
        logger.info("The driver cannot run the model, so its declared shapes stand. %s", error)
        return Trials()
    row_counts = [declared_size] if declared_size else [1, 2, 3]
    return run_trials(model, row_shapes, [v.name for v in outputs], row_counts, stretch=padded)


def _bytes_per_added_row(
    two: Mapping[str, Variable], three: Mapping[str, Variable]
) -> dict[str, int]:
    return {name: _bytes(three[name]) - _bytes(two[name]) for name in two.keys() & three.keys()}


def _bytes(variable: Variable) -> int:
    sizes = [size for size in variable.shape or () if isinstance(size, int)]
    if isinstance(variable.dtype, str) or len(sizes) != len(variable.shape or ()):
        return 0
    return math.prod(sizes) * variable.dtype.itemsize


def _row_cost(
    inputs: Sequence[Variable],
    samples: Sequence[tuple[int, ...]],
    inner: Mapping[str, int],
    trials: Trials,
) -> RowCost:
    counts = [math.prod(shape) for shape in samples]
    fed = sum(n * tensor_dtype(v).itemsize for n, v in zip(counts, inputs, strict=True))
    widest = max([fed, *inner.values()])
    results = widest
    if trials.by_rows:
        rows = max(trials.by_rows)
        results = sum(result.nbytes for result in trials.by_rows[rows].values()) // rows
    return RowCost(max(sum(counts), 1), max(widest, results), results)
