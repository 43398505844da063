"""A plan on its way to the workers."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.spark import gpus
from sparkml_infer.spark.sessions import setting
from sparkml_infer.spark.shipping import Shipment, ship
from sparkml_infer.spark.worker import TaskScorer, TaskSetup, run_task


@dataclass(frozen=True)
class Job:
    setup: TaskSetup
    shipment: Shipment

    @classmethod
    def shipped(cls, plan: ScoringPlan, spark: SparkSession, staging_dir: str | None) -> Job:
        shipment = ship(plan.paths, spark, staging_dir)
        share = min(float(setting(spark, gpus.TASK_AMOUNT) or 1), 1) or 1
        # The driver's folder means nothing to a worker.
        plan = replace(plan, bundle=replace(plan.bundle, folder=Path()))
        return cls(TaskSetup(plan, share, is_staged=staging_dir is not None), shipment)

    @property
    def plan(self) -> ScoringPlan:
        return self.setup.plan

    def on_worker(
        self, score: Callable[[TaskScorer, Iterable[Any]], Iterator[Any]]
    ) -> Callable[[Iterable[Any]], Iterator[Any]]:
        """`score` as a function of a task's batches. A UDF may refer to nothing else of ours."""
        return self.shipment.carry(partial(run_task, self.setup, score))
