"""The scorer as it runs inside a Spark task."""

import functools
import logging
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from pyspark import TaskContext

from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.spark.shipping import received


class TaskScorer:
    """Loads the model with the first rows, so that an empty partition costs nothing."""

    def __init__(self, plan: ScoringPlan) -> None:
        self._plan = plan

    def score(self, columns: list[pa.Array]) -> Iterator[pa.StructArray]:
        """The results for the plan's columns, in order, as one struct column in pieces."""
        for results in self._scorer.score(pa.RecordBatch.from_arrays(columns, self._plan.columns)):
            yield pa.StructArray.from_arrays(results.columns, results.schema.names)

    @functools.cached_property
    def _scorer(self) -> Scorer:
        _log_to_executor()
        plan, task = self._plan, TaskContext.get()
        assert task is not None
        options = replace(plan.options, num_threads=plan.options.num_threads or task.cpus())
        return Scorer(replace(plan, bundle=received(plan.bundle), options=options))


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
