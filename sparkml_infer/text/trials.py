"""Running a text model on a sample, to learn what its graph and configs do not say."""

import bisect
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.errors import SparkMLInferError
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.loaded import LoadedModel
from sparkml_infer.model.trials import LENGTHS, close, load_for_trials, made_up, sample_shape
from sparkml_infer.model.variables import RowShape, tensor_dtype
from sparkml_infer.text.roles import IDS, MASK, POSITIONS, TYPES

_ADDED_PADDING = 5


@dataclass(frozen=True)
class TextTrial:
    """Each question is answered once for a model, and warily if the driver cannot run it."""

    bundle: ModelBundle
    custom_ops: tuple[str, ...]
    #: For each input, its role if it takes tokens, else the shape of a row.
    fed: tuple[str | RowShape, ...]
    rows: int
    sample: tuple[int, ...]
    pad_id: int

    def load(self) -> LoadedModel | None:
        try:
            return load_for_trials(self.bundle, self.custom_ops)
        except SparkMLInferError:
            return None

    def run(self, model: LoadedModel | None, ids: list[int], real: int) -> dict[str, Any] | None:
        """The first `real` of `ids` are text, and the others padding."""
        is_real = np.arange(len(ids)) < real
        tokens = {IDS: ids, MASK: is_real, TYPES: 0, POSITIONS: np.arange(len(ids)) * is_real}
        data = [
            np.full((self.rows, len(ids)), tokens[fed], tensor_dtype(variable))
            if isinstance(fed, str)
            else made_up((self.rows, *sample_shape(fed, LENGTHS[0])), tensor_dtype(variable), False)
            for variable, fed in zip(self.bundle.inputs, self.fed, strict=True)
        ]
        try:
            return model.run(DataBatch(data)) if model else None
        except SparkMLInferError:
            return None


@functools.lru_cache(maxsize=128)
def ignores_padding(trial: TextTrial) -> bool:
    """A mask is no proof: the graph may pool over all positions, or read the last."""
    model, ids = trial.load(), list(trial.sample)
    alone = trial.run(model, ids, len(ids))
    padded = trial.run(model, ids + [trial.pad_id] * _ADDED_PADDING, len(ids))
    if alone is None or padded is None:
        return False
    return all(_starts_alike(alone[name], padded[name]) for name in alone)


def _starts_alike(short: Array | list[Array], long: Array | list[Array]) -> bool:
    if isinstance(short, list) or isinstance(long, list) or short.ndim != long.ndim:
        return False
    start = long[tuple(map(slice, short.shape))]
    return start.shape == short.shape and close(short, start, 1e-3)


@functools.lru_cache(maxsize=128)
def longest_that_runs(trial: TextTrial, most: int) -> int:
    """For a model that states no limit. `most` if none runs, since length is not the cause."""
    model = trial.load()

    def fails(length: int) -> bool:
        ids = np.resize(trial.sample, length).tolist()
        return trial.run(model, ids, length) is None

    shortest = min(len(trial.sample), most)
    if not fails(most) or fails(shortest):
        return most
    return shortest - 1 + bisect.bisect_left(range(shortest, most), True, key=fails)


@functools.lru_cache(maxsize=128)
def one_value_a_token(trial: TextTrial, length: int) -> frozenset[str]:
    """The outputs of a fixed-length model that hold a number for each token.

    An embedding may have as many values by chance. But only in a list by token does a change to
    the last padding token change the last value and no other.
    """
    model, real = trial.load(), min(len(trial.sample), length - 1)
    ids = [*trial.sample[:real], *[trial.pad_id] * (length - real)]
    other = next((token for token in trial.sample if token != trial.pad_id), trial.pad_id)
    before, after = (trial.run(model, row, real) for row in (ids, [*ids[:-1], other]))
    if before is None or after is None:
        return frozenset()
    return frozenset(
        name
        for name, result in before.items()
        if getattr(result, "shape", None) == (trial.rows, length)
        and np.flatnonzero(result[0] != after[name][0]).tolist() == [length - 1]
    )
