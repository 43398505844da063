"""Running a model on made-up rows."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.errors import SparkMLInferError
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import CPU
from sparkml_infer.model.dtypes import STRING, DType
from sparkml_infer.model.loaded import LoadedModel
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.variables import RowShape, tensor_dtype

logger = logging.getLogger(__name__)

#: Tried in turn for the dynamic axes. Convolutions need more than a few pixels.
LENGTHS = (8, 32, 224, 1)


@dataclass(frozen=True)
class Trials:
    """The outputs of the runs that worked, by their number of rows. All start with the same row."""

    length: int = LENGTHS[0]
    by_rows: Mapping[int, Mapping[str, Array]] = field(default_factory=dict)
    #: The largest of those runs again, with each dynamic axis at `stretched_length`.
    stretched: Mapping[str, Array] | None = None


def load_for_trials(bundle: ModelBundle, custom_ops: tuple[str, ...]) -> LoadedModel:
    """A few rows are run, so optimising the graph would cost more than it saves."""
    unoptimised = {"graph_optimization_level": "ORT_DISABLE_ALL"}
    options = RuntimeOptions(session_options=unoptimised, custom_ops=custom_ops)
    return LoadedModel(bundle, CPU, options)


def stretched_length(length: int, axis: int) -> int:
    """A different length for each row axis, to tell which one an output follows."""
    return length * (axis + 2)


def sample_shape(shape: RowShape, length: int, stretch: bool = False) -> tuple[int, ...]:
    return tuple(
        size if size is not None else stretched_length(length, axis) if stretch else length
        for axis, size in enumerate(shape)
    )


def run_trials(
    model: LoadedModel,
    row_shapes: Sequence[RowShape],
    row_counts: Sequence[int],
    stretch: bool,
) -> Trials:
    """Run the first kind of made-up rows that the model accepts. Empty if it accepts none."""

    def attempt(rows: int, length: int, varied: bool, longer: bool) -> dict[str, Array] | None:
        data = [
            made_up((rows, *sample_shape(shape, length, longer)), tensor_dtype(variable), varied)
            for variable, shape in zip(model.inputs, row_shapes, strict=True)
        ]
        try:
            return model.run(DataBatch(data))
        except SparkMLInferError as error:
            logger.debug("The model refused %d made-up row(s): %s", rows, error)
            return None

    dynamic = any(None in shape for shape in row_shapes)
    best = Trials()
    for length in LENGTHS if dynamic else LENGTHS[:1]:
        for varied in (True, False):
            runs = {rows: attempt(rows, length, varied, False) for rows in row_counts}
            worked = {rows: run for rows, run in runs.items() if run is not None}
            if len(worked) > len(best.by_rows):
                longer = attempt(max(worked), length, varied, True) if stretch else None
                best = Trials(length, worked, longer)
            if len(worked) == len(row_counts):
                return best
        if best.by_rows:
            break
    return best


def made_up(shape: tuple[int, ...], dtype: DType, varied: bool) -> Array:
    """Rows that differ, to show whose values are whose, or else ones.

    Never zeros: an integer division by zero kills older runtimes.
    """
    if dtype == STRING:
        return np.full(shape, "1", STRING)
    if not varied:
        return np.ones(shape, dtype)
    rows, width = shape[0], math.prod(shape[1:])
    steps = (3 * np.arange(rows)[:, np.newaxis] + np.arange(width)).reshape(shape)
    values: Array = 1 + steps % 7 / 8 if dtype.kind == "f" else 1 + steps % 2
    return values.astype(dtype)
