"""Running a model on made-up rows."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU, Placement
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import SparkMLInferError
from sparkml_infer.graph.library_calls import plan_library_call
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.probe_result import synthetic_rows
from sparkml_infer.model.variables import STRING, RowShape, Variable, tensor_dtype

logger = logging.getLogger(__name__)

#: Tried in turn for the dynamic axes. Convolutions need more than a few pixels.
LENGTHS = (8, 32, 224, 1)

# How large the values of a row's neighbours are, beside its own of 1 to 2.
_NEIGHBOUR_SCALES = (100.0, -0.01)
_LARGEST_INTEGER = 100
# A row at the same place in a batch of the same shape goes through the same arithmetic.
_SAME_PLACE_TOLERANCE = 1e-4

Run = Mapping[str, Array]


@dataclass(frozen=True)
class Domain:
    """The values that made-up rows may hold."""

    #: {input: length of the table that it indexes}
    table_sizes: Mapping[str, int] = field(default_factory=dict)
    #: Values set sizes or become integer divisors, so only small ones of 1 and up are safe.
    is_fragile: bool = True


@dataclass(frozen=True)
class Trials:
    """The outputs of the runs that worked, by their number of rows. All start with the same row."""

    length: int = LENGTHS[0]
    by_rows: Mapping[int, Run] = field(default_factory=dict)
    #: Whether their values differed, or were all ones.
    is_varied: bool = True
    #: The largest of those runs again, with each dynamic axis at `stretched_length`.
    stretched: Run | None = None
    #: The largest of those runs again, with every row changed but the one at this position.
    among_others: Sequence[tuple[int, Run]] = ()

    def unmixed_axes(self, name: str) -> list[int]:
        """Return the axes of an output along which a row's results ignored its neighbours."""
        rows = max(self.by_rows)
        usual = _stacked(self.by_rows[rows][name])
        others = [(kept_row, _stacked(run[name])) for kept_row, run in self.among_others]
        return [
            axis
            for axis, size in enumerate(usual.shape)
            if size == rows
            and all(
                other.shape == usual.shape
                and is_unchanged(usual.take(kept_row, axis), other.take(kept_row, axis))
                for kept_row, other in others
            )
        ]


def _stacked(result: Any) -> Array:
    """Stack a sequence of tensors, if they are of one shape."""
    if isinstance(result, list) and len({np.shape(item) for item in result}) > 1:
        return np.empty(0)
    return np.asarray(result)


def is_unchanged(first: Any, second: Any) -> bool:
    """Return whether one row's results are equal at the same place in two batches of one shape."""
    return close(_stacked(first), _stacked(second), _SAME_PLACE_TOLERANCE)


def close(first: Array, second: Array, tolerance: float) -> bool:
    if first.dtype.kind != "f" or first.shape != second.shape:
        return bool(np.array_equal(first, second))
    scale = float(np.abs(first[np.isfinite(first)]).max(initial=0))
    return bool(np.allclose(first, second, rtol=0, atol=tolerance * scale + 1e-6, equal_nan=True))


def load_for_trials(
    bundle: ModelBundle, custom_ops: tuple[str, ...], threads: int | None = None
) -> LoadedModel:
    """Load a graph without optimising it, which would cost more than a few rows save."""
    if bundle.calls_library:
        return plan_library_call(bundle, CPU).open(bundle.folder, Placement())
    unoptimised = {"graph_optimization_level": "ORT_DISABLE_ALL"}
    options = RuntimeOptions(threads, unoptimised, custom_ops=custom_ops)
    return LoadedModel(bundle, CPU, options)


def stretched_length(length: int, axis: int) -> int:
    """Return a different length for each row axis, to tell which one an output follows."""
    return length * (axis + 2)


def sample_shape(shape: RowShape, length: int, stretch: bool = False) -> tuple[int, ...]:
    sizes = []
    for axis, size in enumerate(shape):
        if size is not None:
            sizes.append(size)
        elif stretch:
            sizes.append(stretched_length(length, axis))
        else:
            sizes.append(length)
    return tuple(sizes)


def run_trials(
    model: LoadedModel,
    row_shapes: Sequence[RowShape],
    row_counts: Sequence[int],
    stretch: bool,
    domain: Domain | None = None,
) -> Trials:
    """Run the first kind of made-up rows that the model accepts. Empty if it accepts none."""

    def batch(rows: int, length: int, varied: bool, longer: bool = False) -> list[Array]:
        return [
            synthetic_rows(
                (rows, *sample_shape(shape, length, longer)), tensor_dtype(variable), varied
            )
            for variable, shape in zip(model.inputs, row_shapes, strict=True)
        ]

    dynamic = any(None in shape for shape in row_shapes)
    best = Trials()
    for length in LENGTHS if dynamic else LENGTHS[:1]:
        for varied in (True, False):
            if len(best.by_rows) < len(row_counts):
                runs = {rows: _attempt(model, batch(rows, length, varied)) for rows in row_counts}
                worked = {rows: run for rows, run in runs.items() if run is not None}
                if len(worked) > len(best.by_rows):
                    best = Trials(length, worked, varied)
        if best.by_rows:
            largest = max(best.by_rows), length, best.is_varied
            return replace(
                best,
                stretched=_attempt(model, batch(*largest, longer=True)) if stretch else None,
                among_others=list(_among_others(model, batch(*largest), domain or Domain())),
            )
    return best


def _among_others(
    model: LoadedModel, usual: Sequence[Array], domain: Domain
) -> Iterator[tuple[int, Run]]:
    """Run one row among changing neighbours.

    The kept row has neighbours on both sides, since a running total looks only one way.
    """
    rows = len(usual[0])
    shapes = [array.shape[1:] for array in usual]
    if rows < 2:
        return
    kept_rows = [rows // 2] if rows > 2 else [0, 1]
    for kept_row in kept_rows:
        for scale in _NEIGHBOUR_SCALES:
            for allowed in (domain, replace(domain, is_fragile=True)):
                data = _random_rows(model.inputs, shapes, np.full(rows, scale), allowed, False)
                for changed, array in zip(data, usual, strict=True):
                    changed[kept_row] = array[kept_row]
                if (run := _attempt(model, data)) is not None:
                    yield kept_row, run
                    break


def run_samples(
    model: LoadedModel,
    shapes: Sequence[tuple[int, ...]],
    count: int,
    batch_size: int | None,
    domain: Domain,
    *,
    signed: bool,
) -> list[tuple[int, Run]]:
    """Run about `count` rows of values up to 1,000, and return each run with its row count."""
    size = batch_size or count
    scales = np.geomspace(0.1, 1000, math.ceil(count / size) * size)
    data = _random_rows(model.inputs, shapes, scales, domain, signed)
    batches = (
        [array[start : start + size] for array in data] for start in range(0, len(scales), size)
    )
    return [(size, run) for batch in batches if (run := _attempt(model, batch)) is not None]


def _attempt(model: LoadedModel, data: Sequence[Array]) -> Run | None:
    try:
        return model.run(DataBatch(data))
    except SparkMLInferError as error:
        logger.debug("The model refused %d made-up row(s): %s", len(data[0]), error)
        return None


def _random_rows(
    inputs: Sequence[Variable],
    shapes: Sequence[tuple[int, ...]],
    scales: Array,
    domain: Domain,
    signed: bool,
) -> list[Array]:
    """Make a row for each of `scales`. The values are the same in every process and version."""
    random = np.random.RandomState(0)
    data = []
    for variable, shape in zip(inputs, shapes, strict=True):
        dtype = tensor_dtype(variable)
        draws = random.random_sample((len(scales), *shape))
        sizes = scales.reshape(-1, *(1,) * len(shape))
        if dtype.kind == "f" and domain.is_fragile:
            values = 1 + draws * 2
        elif dtype.kind == "f":
            values = (draws * 2 - 1 if signed else draws) * sizes
        elif dtype.kind == "b":
            values = np.round(draws)
        else:
            table = domain.table_sizes.get(variable.name, math.inf)
            largest = min(table - 1, 2 if domain.is_fragile else _LARGEST_INTEGER)
            values = 1 + np.floor(draws * (0 if "mask" in variable.name else largest))
        data.append((values.astype(int).astype(str) if dtype == STRING else values).astype(dtype))
    return data
