"""The ways to score that are compared. Each starts from a path, and gives the same columns."""

import contextlib
import importlib.util
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from pyspark.sql import DataFrame, SparkSession

from benchmarks.mlp import Mlp
from benchmarks.tabular import Tabular
from benchmarks.text import Text
from benchmarks.trees import EXPORT, LIBRARY, Trees
from benchmarks.workloads import Score, Workload
from sparkml_infer.spark.transport_choice import HAS_ARROW_UDF
from sparkml_infer.spark.transports import COLUMNAR_INPUT
from sparkml_infer.stages.base import OnnxStage

AUTO, PARQUET, BY_HAND, MLFLOW = "transport=auto", "transformParquet", "Arrow UDF by hand", "MLflow"


@dataclass(frozen=True)
class Contender:
    name: str
    spark: SparkSession
    #: Loads the model and builds the stage or UDF, which a cold run pays for.
    prepare: Callable[[], Callable[[str], DataFrame]]
    #: Session settings while it runs.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: False for a lower precision, whose results are compared by their cosine.
    is_exact: bool = True

    @cached_property
    def score(self) -> Callable[[str], DataFrame]:
        return self.prepare()

    def time_once(self, data: Path) -> float:
        with self.configured():
            start = time.perf_counter()
            drain(self.score(str(data)))
            return time.perf_counter() - start

    @contextlib.contextmanager
    def configured(self) -> Iterator[None]:
        for key, value in self.settings.items():
            self.spark.conf.set(key, value)
        yield
        for key in {*self.settings, COLUMNAR_INPUT}:  # Our functions set that one themselves.
            self.spark.conf.unset(key)


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


@dataclass(frozen=True)
class Race:
    """All who compete on one workload."""

    spark: SparkSession
    workload: Workload
    model: Path
    device: str = "cpu"

    def ours(self) -> list[Contender]:
        def parquet():
            return partial(
                self._stage({}).transformParquet, self.spark, keepCols=self.workload.kept
            )

        made = list(map(self.variant, self.workload.variants(self.device)))
        if isinstance(self.workload, Tabular):
            made.append(Contender(PARQUET, self.spark, parquet, is_exact=self.device == "cpu"))
        if isinstance(self.workload, Mlp):
            made += [
                self._reading(name, prepare, is_exact=self.device == "cpu")
                for name, prepare in {"udf()": self._as_udf, "SQL": self._as_sql}.items()
                if HAS_ARROW_UDF or name != "SQL"  # That would take a row at a time.
            ]
        return made

    def _as_udf(self) -> Score:
        function = self._stage({}).udf()
        return lambda frame: frame.withColumn("y", function("x"))

    def _as_sql(self) -> Score:
        def score(frame: DataFrame) -> DataFrame:
            stage.register(self.spark, "network")
            return frame.selectExpr("*", "network(x) as y")

        stage = self._stage({})
        return score

    def variant(self, params: Mapping[str, object]) -> Contender:
        return self._reading(
            ", ".join(f"{name}={value}" for name, value in params.items()),
            lambda: self._stage(params).transform,
            is_exact=self.device == "cpu" and "precision" not in params,
        )

    def _stage(self, params: Mapping[str, object]) -> OnnxStage:
        usual = {"precision": "tf32"} if self.device == "cuda" else {}  # As the peer has it.
        return self.workload.stage(self.model, device=self.device, **{**usual, **params})

    def peers(self) -> list[Contender]:
        """`predict_batch_udf` at each batch size."""
        return [
            self._reading(
                f"peer, batch {size}",
                partial(self.workload.peer, self.model, size, self.device),
                settings=self._faster,
                is_exact=self.device == "cpu",
            )
            for size in self.workload.peer_batch_sizes
        ]

    def library_peers(self) -> list[Contender]:
        """sentence-transformers in fp16, where PyTorch can use the device."""
        import torch

        if not isinstance(self.workload, Text) or not getattr(torch, self.device).is_available():
            return []
        return [
            self._reading(
                f"sentence-transformers, batch {size}",
                partial(self.workload.with_library, size, self.device),
                settings=self._faster,
                is_exact=False,
            )
            for size in self.workload.peer_batch_sizes
        ]

    def others(self) -> list[Contender]:
        """With text and images, the way across is too small a part for these to differ."""
        workload, made = self.workload, []
        if isinstance(workload, Tabular):
            if importlib.util.find_spec("mlflow"):  # The oldest supported packages go without it.
                mlflow = partial(workload.mlflow, self.spark, self.model)
                made.append(self._reading(MLFLOW, mlflow, settings=self._faster))
            if HAS_ARROW_UDF:
                by_hand = partial(workload.by_hand, self.model)
                made.append(self._reading(BY_HAND, by_hand, settings=self._faster))
        if isinstance(workload, Trees):
            library = partial(workload.with_library, self.model)
            made.append(self._reading(LIBRARY, library, settings=self._faster))
            made.append(self._reading(EXPORT, lambda: workload.stage_of(self.model).transform))
        return made

    def everyone(self) -> dict[str, Contender]:
        return {each.name: each for each in [*self.peers(), *self.others(), *self.ours()]}

    @property
    def _faster(self) -> dict[str, str]:
        """The one setting known to speed a plain UDF up. Our own runs do without it."""
        return {COLUMNAR_INPUT: "false"} if self.spark.conf.isModifiable(COLUMNAR_INPUT) else {}

    def _reading(self, name: str, prepare: Callable[[], Score], **more) -> Contender:
        def read_and_score(score: Score, path: str) -> DataFrame:
            frame, kept = self.spark.read.parquet(path), self.workload.kept
            return score(frame).drop(*(set(frame.columns) - set(kept or frame.columns)))

        return Contender(name, self.spark, lambda: partial(read_and_score, prepare()), **more)
