"""The scorer as it runs inside a Spark task."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext

from sparkml_infer.errors import DeviceError
from sparkml_infer.model.cache import release
from sparkml_infer.model.devices import CPU, Device
from sparkml_infer.scoring.observers import SpeedLog
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.spark import gpus
from sparkml_infer.spark.staging import check_staged


@dataclass(frozen=True)
class TaskSetup:
    plan: ScoringPlan
    #: A task's part of the GPU that Spark assigns it.
    gpu_share: float
    is_staged: bool


class TaskScorer:
    """Loads the model with the first rows, so that an empty partition costs nothing."""

    def __init__(self, setup: TaskSetup, folder: Path) -> None:
        self._setup = setup
        self._plan = replace(
            setup.plan,
            bundle=replace(setup.plan.bundle, folder=folder),
            rounding=replace(setup.plan.rounding, folder=None if setup.is_staged else folder),
        )
        self.plan = setup.plan
        self.columns = setup.plan.columns
        self.raises_on_invalid = setup.plan.raises_on_invalid

    def score(self, columns: list[pa.Array]) -> Iterator[pa.StructArray]:
        """The results for the plan's columns, in order, as one struct column in pieces."""
        for results in self.scorer.score(pa.RecordBatch.from_arrays(columns, self.columns)):
            yield pa.StructArray.from_arrays(results.columns, results.schema.names)

    def score_beside(
        self, passed: list[pa.Array], columns: list[pa.Array], names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Batches of the `passed` columns, and then the results."""
        done = 0
        for results in self.score(columns):
            beside = [array.slice(done, len(results)) for array in passed]
            done += len(results)
            yield pa.RecordBatch.from_arrays([*beside, results], names)

    @property
    def partition(self) -> int:
        return _task().partitionId()

    @functools.cached_property
    def scorer(self) -> Scorer:
        _log_to_executor()
        scorer = self._load()
        if self._plan.log_every:
            scorer.observers.append(SpeedLog(self._plan.log_every, self.partition, scorer.device))
        return scorer

    def _load(self) -> Scorer:
        plan = self._plan
        if self._setup.is_staged:
            check_staged(plan.paths)
        options = replace(plan.options, num_threads=plan.options.num_threads or _task().cpus())
        plan = replace(plan, options=options)
        device = options.settle(plan.device)
        if device == CPU or device.index is not None:
            return Scorer(plan)
        if (address := gpus.assigned_address()) is not None:
            return _on_assigned_gpu(plan, address, self._setup.gpu_share)
        return Scorer(replace(plan, options=replace(options, default_gpu=gpus.index_by_turn())))


def run_task(
    setup: TaskSetup,
    score: Callable[[TaskScorer, Iterable[Any]], Iterator[Any]],
    folder: Path,
    batches: Iterable[Any],
) -> Iterator[Any]:
    return score(TaskScorer(setup, folder), batches)


def _task() -> TaskContext:
    task = TaskContext.get()
    assert task is not None
    return task


def _on_assigned_gpu(plan: ScoringPlan, address: str, share: float) -> Scorer:
    try:
        gpu = Device("cuda", gpus.index_of(address))
        # What this worker still holds on another GPU is now some other task's share.
        release(lambda model: model.device not in (CPU, gpu))
        return Scorer(replace(plan, device=gpu, options=replace(plan.options, gpu_share=share)))
    except DeviceError as error:
        raise DeviceError(
            f"Spark assigned this task the GPU {address!r}. {error} To go without it, set "
            "device='cpu'."
        ) from None


def _log_to_executor() -> None:
    """Nobody sets up logging in a worker, and its standard error is the executor's log."""
    logger = logging.getLogger("sparkml_infer")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(
            logging.Formatter("%(asctime)s %(levelname)s sparkml_infer: %(message)s")
        )
        logger.addHandler(handler)
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
