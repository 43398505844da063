"""Learning a model's behaviour on the driver, since exporters' declared shapes are often untrue."""

import contextlib
import functools
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.errors import ModelError, UnknownOperatorError
from sparkml_infer.graph import analysis
from sparkml_infer.graph.layouts import (
    ShapeEvidence,
    depends_on_neighbours,
    find_layout,
    stated_layout,
)
from sparkml_infer.graph.nodes import UNDECLARED, read_graph
from sparkml_infer.graph.trials import (
    Domain,
    Run,
    Trials,
    load_for_trials,
    run_samples,
    run_trials,
    sample_shape,
)
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.probe_result import KnownGoodBatch, OutputLayout, ProbeResult, RowCost
from sparkml_infer.model.variables import (
    RowShape,
    Variable,
    element_dtype,
    fixed_batch_size,
    tensor_dtype,
)

logger = logging.getLogger(__name__)

# A heavy model gets few sample rows. Its weight is its bytes times the values in a row.
_MANY_SAMPLES = 48
_FEW_SAMPLES = 4
_HEAVY = 10**9


@dataclass(frozen=True)
class LoadOptions:
    """The settings that the driver loads a model with, and why that may fail only there."""

    custom_ops: tuple[str, ...] = ()
    lacks_libraries: bool = False
    on_gpu: bool = False


@functools.lru_cache(maxsize=128)
def probe(
    bundle: ModelBundle,
    row_shapes: tuple[RowShape, ...],
    stated_shapes: tuple[tuple[str, RowShape], ...],
    loading: LoadOptions,
    *,
    padded: bool,
    warns: bool = True,
    sampled: bool = False,
) -> ProbeResult:
    """Return how the model treats rows of `row_shapes`, one for each input.

    `padded` also learns what padding does to the outputs, and `sampled` what values they hold. If
    the user stated the shape of every output, the model is not run.
    """
    stated = dict(stated_shapes)
    for output in bundle.outputs:
        if str(output.dtype) != UNDECLARED:
            element_dtype(output)  # Refused here, since numpy could not carry it out of a trial.
    declared_size = fixed_batch_size(bundle.inputs)
    model = read_graph(bundle)
    input_names = {variable.name for variable in bundle.inputs}
    table_sizes = analysis.table_sizes(model.graph, input_names)
    domain = Domain(table_sizes, analysis.is_fragile(model.graph, bundle.inputs))
    trials = Trials()
    is_stated = all(output.name in stated for output in bundle.outputs)
    if loaded := None if is_stated else _load(bundle, loading):
        if declared_size:
            counts = [declared_size]
        else:
            counts = [1, 2, 3]
        trials = run_trials(loaded, row_shapes, counts, padded, domain)
    size = declared_size
    if warns:
        warn = logger.warning
    else:
        warn = logger.debug
    if declared_size is None and set(trials.by_rows) == {1}:
        warn(
            "The model declares a dynamic batch size but runs only one row at a time, which is "
            "slow. Look for a reshape that hard-codes the batch size, and export it again."
        )
        size = 1
    elif declared_size is None and not {2, 3} <= set(trials.by_rows):
        trials = Trials()

    rounded = frozenset(analysis.rounded_for_trees(model.graph))
    if analysis.has_targets_without_trees(model.graph):
        raise ModelError(
            "Some of the model's targets have no trees, so the export is wrong, as onnxmltools' "
            "is for XGBoost with several targets. Give the stage the model itself in its place."
        )
    analysis.strip_for_inference(model)

    def infer(rows: int, shapes: Sequence[RowShape]) -> dict[str, Variable]:
        pairs = zip(bundle.inputs, shapes, strict=True)
        input_shapes = {
            variable.name: (rows, *shape) for variable, shape in pairs if variable.shape != ()
        }
        return analysis.infer_variables(model, input_shapes)

    inferred = {rows: infer(rows, row_shapes) for rows in ([size] if size else [2, 3])}
    sized = analysis.sized_by_values(model.graph, input_names)
    evidence = ShapeEvidence(bundle.inputs, size, trials, inferred, sized)
    samples = [sample_shape(shape, trials.length) for shape in row_shapes]
    inner = {}
    if not size:
        inner = _bytes_per_added_row(infer(2, samples), infer(3, samples))
    layouts = {}
    for variable in bundle.outputs:
        if variable.name in stated:
            layouts[variable.name] = stated_layout(variable, stated[variable.name], evidence)
        else:
            layouts[variable.name] = find_layout(variable, evidence)
    positive: list[tuple[int, Run]] = []
    signed: list[tuple[int, Run]] = []
    if sampled and loaded and trials.by_rows:
        is_heavy = bundle.size * sum(map(math.prod, samples)) > _HEAVY
        if is_heavy:
            count = _FEW_SAMPLES
        else:
            count = _MANY_SAMPLES
        positive, signed = (
            run_samples(loaded, samples, count, size, domain, signed=signed)
            for signed in (False, True)
        )
        positive.append(max(trials.by_rows.items()))
    return ProbeResult(
        outputs=layouts,
        fixed_batch_size=size,
        fails_on_one_row=size is None and set(trials.by_rows) == {2, 3},
        cost=_row_cost(bundle.inputs, samples, inner, trials),
        table_sizes=table_sizes,
        rounded_for_trees=rounded,
        samples=_by_row(positive, layouts),
        signed_samples=_by_row(signed, layouts),
        mixed_outputs=tuple(
            name for name, layout in layouts.items() if depends_on_neighbours(layout, evidence)
        ),
        good_batch=_good_batch(bundle.inputs, samples, trials),
    )


def _good_batch(
    inputs: Sequence[Variable], row_shapes: Sequence[tuple[int, ...]], trials: Trials
) -> KnownGoodBatch | None:
    if not trials.by_rows:
        return None
    shapes = tuple((min(trials.by_rows), *shape) for shape in row_shapes)
    return KnownGoodBatch(shapes, tuple(map(tensor_dtype, inputs)), trials.is_varied)


def _load(bundle: ModelBundle, loading: LoadOptions) -> LoadedModel | None:
    try:
        return load_for_trials(bundle, loading.custom_ops)
    except ModelError as error:
        needs_library = isinstance(error, UnknownOperatorError)
        if not (loading.lacks_libraries or (loading.on_gpu and not needs_library)):
            raise
        logger.info("The driver cannot run the model, so its declared shapes stand. %s", error)
        return None


def _by_row(
    runs: Sequence[tuple[int, Run]], layouts: Mapping[str, OutputLayout]
) -> dict[str, Array]:
    """Return the outputs that have the same shape for every row."""
    joined = {}
    for name, layout in layouts.items():
        with contextlib.suppress(ModelError, ValueError):
            joined[name] = np.concatenate([layout.by_row(run[name], rows) for rows, run in runs])
    return joined


def _result_bytes(result: Array | list[Array]) -> int:
    return sum(item.nbytes for item in (result if isinstance(result, list) else [result]))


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
    input_bytes = sum(
        count * tensor_dtype(variable).itemsize
        for count, variable in zip(counts, inputs, strict=True)
    )
    widest = max([input_bytes, *inner.values()])
    results = widest
    if trials.by_rows:
        rows = max(trials.by_rows)
        results = sum(map(_result_bytes, trials.by_rows[rows].values())) // rows
    return RowCost(max(sum(counts), 1), max(widest, results), results)
