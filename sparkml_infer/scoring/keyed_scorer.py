"""Scoring each row with the model of its key. It stands above one `Scorer` for each key.

A run of a model has a fixed cost, so many of Spark's batches are gathered. Their rows are sorted by
key, each model scores its own at once, and the results are put back in the order of the rows.
"""

import contextlib
import datetime
import pickle
import threading
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Indices, bounds_of
from sparkml_infer.batching.gathering import GATHERED_BYTES
from sparkml_infer.engines.base import CPU, Engine, Placement
from sparkml_infer.errors import SparkMLInferError
from sparkml_infer.inputs.base import RowFaults
from sparkml_infer.model.probe_result import OutputLayout
from sparkml_infer.scoring.batcher import WINDOW_BYTES
from sparkml_infer.scoring.plan import DEVICE_FIELD, ON_CPU, REASON_FIELD, ScoringPlan
from sparkml_infer.scoring.scorer import Observer, Scorer, invalid_row_error
from sparkml_infer.storage import store
from sparkml_infer.tasks.base import Field, ResultColumn, RunInfo, to_column

Key = str | int | bool | datetime.date
Member = TypeVar("Member")
Result = TypeVar("Result")

#: With so many rows for each model, its fixed cost no longer shows.
_ROWS_FOR_A_MODEL = 4096
_ROWS_IN_A_PIECE = 40_000
#: What an open model is taken to hold beside its files.
_OPEN_BYTES = 64 << 10

_lock = threading.Lock()
#: The engines that this worker keeps between tasks, and their bytes. The latest to be used is last.
_kept: OrderedDict[object, tuple[Engine, int]] = OrderedDict()


@dataclass(frozen=True)
class CommonHead:
    """The fields and columns of one task for all keys. Each model's own head makes the values."""

    fields: Mapping[str, Field]
    columns: Sequence[ResultColumn]
    layouts: Sequence[OutputLayout] = ()
    decisions: Mapping[str, str] = field(default_factory=dict)

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> NoReturn:
        raise TypeError("Only the head of a key's own plan is given tensors.")


@dataclass(frozen=True)
class KeyedPlan(ScoringPlan):
    """The plans of all keys. Its heads hold what they have in common."""

    key_column: str
    keys: Sequence[Key] = field(repr=False)
    #: For each key: its plan, and the name that each of our fields has there. They are pickled
    #: apart, so that a worker builds the objects of only those that it meets.
    members: Sequence[bytes] = field(repr=False)
    #: The stored archive of all their files.
    archive: str
    all_columns: tuple[str, ...]
    #: The most bytes of models that a worker keeps open.
    budget: int
    #: The types of a function's arguments, once a worker has seen them.
    argument_schema: Any = None

    @property
    def columns(self) -> list[str]:
        return list(self.all_columns)

    @property
    def paths(self) -> list[Path]:
        return [self.folder / self.archive]

    @property
    def gathered_rows(self) -> int:
        if self.decodes:  # Those models take so long that their fixed costs do not count.
            return 0
        return min(len(self.keys) * _ROWS_FOR_A_MODEL, self.held_rows)

    @property
    def held_rows(self) -> int:
        """The most rows whose results are held at once."""
        return max(GATHERED_BYTES // max(self.cost.results, 1), 1)

    def for_columns(self, schema: Any) -> "KeyedPlan":
        return replace(self, argument_schema=schema)


def packed_member(plan: ScoringPlan, names: Mapping[str, str]) -> bytes:
    return zlib.compress(pickle.dumps((replace(plan, folder=Path()), names)), 1)


class KeyedScorer:
    def __init__(self, plan: KeyedPlan, placement: Placement | None = None) -> None:
        self._plan = plan
        self._placement = placement or Placement(plan.threads)
        self._types = {name: to_column([], kind).type for name, kind in plan.fields.items()}
        if plan.gives_reasons:
            self._types[REASON_FIELD] = pa.string()
        if plan.gives_device:
            self._types[DEVICE_FIELD] = pa.int16()
        self._archive = zipfile.ZipFile(plan.folder / plan.archive)
        #: The plan, the field names and the bytes of each model that was met, by its position.
        self._members: dict[int, tuple[ScoringPlan, Mapping[str, str], int]] = {}
        self.device = CPU
        self.observers: list[Observer] = []
        self.model_nanoseconds = 0

    def score(self, batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield the results for `batch` in order, a row for each row, in one piece or several."""
        for start in range(0, len(batch), self._plan.held_rows):
            results, places = self._score_by_key(batch.slice(start, self._plan.held_rows))
            count = min(_ROWS_IN_A_PIECE, len(places) * WINDOW_BYTES // max(results.nbytes, 1) + 1)
            for first in range(0, len(places), count):
                yield results.take(places[first : first + count])

    def _score_by_key(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, Indices]:
        """Return the results in any order, and the place of each row's among them."""
        keys = batch.column(self._plan.key_column)
        models = self._positions(keys)
        order = np.argsort(models, kind="stable")
        without_model = len(self._plan.keys)
        bounds = bounds_of(np.bincount(models, minlength=without_model + 1))
        # One pass over each column stays in the processor's cache. A pass for each key would not.
        by_key = batch.take(order)
        groups = [order[bounds[without_model] :]]
        parts = [self._without_results(keys.take(groups[0]))]
        met = np.flatnonzero(np.diff(bounds[:-1])).tolist()
        # Open models come first, or each might be dropped just before its turn.
        for position in sorted(met, key=lambda position: self._identity(position) not in _kept):
            rows = slice(bounds[position], bounds[position + 1])
            groups.append(order[rows])
            with naming_key(self._plan.keys[position]):
                parts += self._score_with(position, by_key[rows])
        places = np.empty(len(batch), np.int64)
        places[np.concatenate(groups)] = np.arange(len(batch))
        arrays = [pa.concat_arrays(pieces) for pieces in zip(*parts, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, list(self._types)), places

    def _positions(self, keys: pa.Array) -> Indices:
        """Return the position of each row's key, or the number of keys if it has no model."""
        known = pa.array(self._plan.keys)
        if pa.types.is_integer(known.type) and not pa.types.is_integer(keys.type):
            keys = keys.cast(
                pa.decimal256(60, 18) if pa.types.is_decimal(keys.type) else pa.float64()
            )
            known = known.cast(keys.type, safe=False)
        positions = pc.index_in(keys.cast(known.type), value_set=known).fill_null(len(known))
        # numpy sorts integers of up to 16 bits by radix.
        return np.asarray(positions).astype(np.min_scalar_type(len(known)))

    def _without_results(self, keys: pa.Array) -> list[pa.Array]:
        column = self._plan.key_column
        faults = RowFaults(len(keys))
        is_null = np.asarray(keys.is_null())
        faults.mark_missing(np.flatnonzero(is_null), f"Column {column!r} holds a null.")
        values = keys.to_pylist()
        faults.mark_invalid(
            np.flatnonzero(~is_null),
            f"Column {column!r} holds a key that has no model.",
            lambda row: f"Column {column!r} holds the key {values[row]!r}, which has no model.",
        )
        if self._plan.raises_on_invalid and faults.invalid.any():
            raise invalid_row_error(faults)
        for observer in self.observers:
            observer.finished(faults)
        statuses = {
            REASON_FIELD: pa.array(faults.reasons, pa.string()),
            DEVICE_FIELD: pa.array(np.full(len(keys), ON_CPU, np.int16)),
        }
        return [statuses.get(name, pa.nulls(len(keys), kind)) for name, kind in self._types.items()]

    def _score_with(self, position: int, rows: pa.RecordBatch) -> Iterator[list[pa.Array]]:
        if position not in self._members:
            self._members[position] = self._unpacked(position)
        plan, names, size = self._members[position]
        scorer = Scorer(plan, self._placement)
        scorer.observers = self.observers
        _keep(self._identity(position), scorer.engine, size, self._plan.budget)
        if scorer.device != CPU:
            self.device = scorer.device
        # A key with many rows gets them in batches that stay in the processor's cache.
        for start in range(0, len(rows), _ROWS_IN_A_PIECE):
            own_rows = rows.slice(start, _ROWS_IN_A_PIECE).select(plan.columns)
            for results in scorer.score(own_rows):
                arrays = (results.column(names.get(name, name)) for name in self._types)
                yield [
                    array if array.type == kind else array.cast(kind)
                    for array, kind in zip(arrays, self._types.values(), strict=True)
                ]
        self.model_nanoseconds += scorer.model_nanoseconds

    def _unpacked(self, position: int) -> tuple[ScoringPlan, Mapping[str, str], int]:
        plan, names = pickle.loads(zlib.decompress(self._plan.members[position]))
        files = [store.put_member(self._archive, path.name) for path in plan.paths]
        plan = replace(plan, folder=store.own_folder(), threads=self._plan.threads)
        if self._plan.argument_schema is not None:
            plan = plan.for_columns(self._plan.argument_schema)
        return plan, names, sum(file.stat().st_size for file in files) + _OPEN_BYTES

    def _identity(self, position: int) -> object:
        return self._plan.archive, position


def open_scorer(plan: ScoringPlan, placement: Placement | None = None) -> Scorer | KeyedScorer:
    if isinstance(plan, KeyedPlan):
        return KeyedScorer(plan, placement)
    return Scorer(plan, placement)


def _keep(identity: object, engine: Engine, size: int, budget: int) -> None:
    """Hold an engine, so that opening it again finds it. The longest unused ones give way."""
    with _lock:
        is_new = identity not in _kept
        _kept[identity] = engine, size
        _kept.move_to_end(identity)
        total = sum(held for _, held in _kept.values()) if is_new else 0
        while total > budget and len(_kept) > 1:
            total -= _kept.popitem(last=False)[1][1]


@contextlib.contextmanager
def naming_key(key: Key) -> Iterator[None]:
    """Add the key to an error that comes from its model."""
    try:
        yield
    except SparkMLInferError as error:
        error.args = (f"For the key {key!r}: {error}",)
        raise


def for_each_key(
    function: Callable[[Member], Result], members: Iterable[tuple[Key, Member]]
) -> dict[Key, Result]:
    """Apply a function to what belongs to each key. An error names the key."""
    results = {}
    for key, member in members:
        with naming_key(key):
            results[key] = function(member)
    return results
