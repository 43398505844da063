"""A plan on its way to the workers, and the scorer as it runs inside their tasks."""

from __future__ import annotations

import functools
import gc
import logging
import os
import select
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import TaskContext
from pyspark.sql import SparkSession

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU, Device, Placement, release
from sparkml_infer.engines.shared.client import SharedSpec
from sparkml_infer.errors import DeviceError
from sparkml_infer.inputs.base import RowFaults
from sparkml_infer.monitoring.speedometer import Speedometer
from sparkml_infer.pyspark_internals import stream_to_jvm
from sparkml_infer.scoring.batcher import Batcher
from sparkml_infer.scoring.keyed_scorer import KeyedScorer, open_scorer
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.sessions import executor_cores, setting
from sparkml_infer.spark import gpus
from sparkml_infer.spark.shipping import Shipment, ship
from sparkml_infer.storage.store import check_staged


@dataclass(frozen=True)
class Job:
    setup: TaskSetup
    shipment: Shipment

    @classmethod
    def shipped(cls, plan: ScoringPlan, spark: SparkSession, staging_dir: str | None) -> Job:
        shipment = ship(plan.paths, spark, staging_dir)
        share = min(float(setting(spark, gpus.TASK_AMOUNT) or 1), 1) or 1
        plan = replace(plan, folder=Path())  # The driver's folder means nothing to a worker.
        cores = None
        if plan.shares_model:
            cores = executor_cores(spark)
        setup = TaskSetup(plan, share, staging_dir is not None, shipment.archive, cores)
        return cls(setup, shipment)

    @property
    def plan(self) -> ScoringPlan:
        return self.setup.plan

    def on_worker(
        self, score: Callable[[TaskScorer, Iterable[Any]], Iterator[Any]]
    ) -> Callable[[Iterable[Any]], Iterator[Any]]:
        """Wrap `score` as a function of a task's batches.

        A UDF may refer to nothing else of ours.
        """
        return self.shipment.carry(partial(run_task, self.setup, score))


@dataclass(frozen=True)
class TaskSetup:
    plan: ScoringPlan
    #: A task's part of the GPU that Spark assigns it.
    gpu_share: float
    is_staged: bool
    #: The name of the archive that holds this release.
    code: str
    #: None: all of its machine's.
    executor_cores: int | None


class TaskScorer:
    """The scorer of a task.

    It loads the model with the first rows, so an empty task costs nothing.
    """

    def __init__(self, setup: TaskSetup, folder: Path) -> None:
        self._setup = setup
        rounding = replace(setup.plan.rounding, folder=None if setup.is_staged else folder)
        self.plan = replace(setup.plan, folder=folder, rounding=rounding)
        self.columns = setup.plan.columns
        self.raises_on_invalid = setup.plan.raises_on_invalid

    def score(self, columns: list[pa.Array]) -> Iterator[pa.StructArray]:
        """Yield the results for the plan's columns in order, as one struct column in pieces."""
        pieces = self.scorer.score(pa.RecordBatch.from_arrays(columns, self.columns))
        if self.plan.decodes:
            pieces = _sent_at_once(pieces, len(columns[0]))
        for results in pieces:
            yield pa.StructArray.from_arrays(results.columns, results.schema.names)

    def score_beside(
        self, passed: list[pa.Array], columns: list[pa.Array], names: list[str]
    ) -> Iterator[pa.RecordBatch]:
        """Yield batches of the `passed` columns, and then the results."""
        done = 0
        for results in self.score(columns):
            beside = [array.slice(done, len(results)) for array in passed]
            done += len(results)
            yield pa.RecordBatch.from_arrays([*beside, results], names)

    def overlaps(self, *, is_remote: bool) -> bool:
        """Return whether reading or writing gains from a thread of its own.

        On one busy core it loses.
        """
        return is_remote or _task().cpus() > 1 or self.scorer.device != CPU

    @property
    def partition(self) -> int:
        return _task().partitionId()

    @functools.cached_property
    def scorer(self) -> Scorer | KeyedScorer:
        _log_to_executor()
        scorer = self._load()
        _freeze_objects("numba" in sys.modules)
        if self.plan.log_every:
            scorer.observers.append(SpeedLog(self.plan.log_every, self.partition, scorer.device))
        return scorer

    def _load(self) -> Scorer | KeyedScorer:
        if self._setup.is_staged:
            check_staged(self.plan.paths)
        plan = replace(self.plan, threads=self.plan.threads or _task().cpus())
        if plan.shares_model:
            spec = SharedSpec(plan.engine, self._setup.code, self._shared_threads())
            plan = replace(plan, engine=spec)
        device = plan.engine.device
        if device == CPU or device.index is not None:
            return open_scorer(plan)
        if (address := gpus.assigned_address()) is not None:
            return _on_assigned_gpu(plan, address, self._setup.gpu_share)
        return open_scorer(plan, Placement(plan.threads, default_gpu=gpus.index_by_turn()))

    def _shared_threads(self) -> int:
        """Return the number of threads for the shared process.

        Each task's run has a thread of its own. Any further ones are a pool for all tasks.
        """
        cores = self._setup.executor_cores or os.cpu_count() or 1
        return self.plan.threads or (cores if _task().cpus() > 1 else 1)


def run_task(
    setup: TaskSetup,
    score: Callable[[TaskScorer, Iterable[Any]], Iterator[Any]],
    folder: Path,
    batches: Iterable[Any],
) -> Iterator[Any]:
    return score(TaskScorer(setup, folder), batches)


def _sent_at_once(pieces: Iterator[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    """Send the results so far before scoring more, and end the worker once Spark wants no more.

    After a limit, Spark closes the socket. PySpark would print a traceback at its next write.
    So a task's last piece is left for PySpark to send, together with its own closing messages.
    """
    stream = stream_to_jvm()
    if stream is None or not hasattr(select, "poll"):
        yield from pieces
        return
    hang_up = select.poll()
    hang_up.register(stream, getattr(select, "POLLRDHUP", select.POLLHUP))
    while rows:
        try:
            stream.flush()
        except ConnectionError:
            os._exit(0)
        piece = next(pieces)
        if hang_up.poll(0):
            os._exit(0)
        rows -= len(piece)
        yield piece
    yield from pieces


@functools.cache
def _freeze_objects(has_numba: bool) -> None:
    """Exempt the objects that exist now from garbage collection.

    PySpark collects garbage after each task, which is slow over the objects of large libraries.

    Numba may come with a later model, so this runs twice at the most.
    """
    gc.freeze()


def _task() -> TaskContext:
    task = TaskContext.get()
    assert task is not None
    return task


def _on_assigned_gpu(plan: ScoringPlan, address: str, share: float) -> Scorer | KeyedScorer:
    try:
        gpu = Device("cuda", gpus.index_of(address))
        # What this worker still holds on another GPU is now some other task's share.
        release(lambda engine: engine.device not in (CPU, gpu))
        return open_scorer(plan, Placement(plan.threads, gpu, share))
    except DeviceError as error:
        raise DeviceError(
            f"Spark assigned this task the GPU {address!r}. {error} To go without it, set "
            "device='cpu'."
        ) from None


def _log_to_executor() -> None:
    """Send our logs to standard error, which is the executor's log. Nobody else sets that up."""
    logger = logging.getLogger("sparkml_infer")
    if not logger.hasHandlers():
        handler = logging.StreamHandler()
        handler.setFormatter(
            logging.Formatter("%(asctime)s %(levelname)s sparkml_infer: %(message)s")
        )
        logger.addHandler(handler)
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)


class SpeedLog:
    def __init__(self, every: int, partition: int, device: Device) -> None:
        self._speedometer = Speedometer(batch_size=1, frequent=every)
        self._where = {"partition": partition, "device": device}
        self._batches = 0
        self._speedometer(None, self._batches)

    def ran(self, batcher: Batcher, batch: DataBatch) -> None:
        self._batches += 1
        self._speedometer(None, self._batches, self._where, rows=batch.size - batch.pad)

    def finished(self, faults: RowFaults) -> None:
        pass
