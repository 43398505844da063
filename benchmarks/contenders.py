"""The ways to score that are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.workloads import Score, Workload
from sparkml_infer.spark.transports.udf_call import COLUMNAR_INPUT

#: Spark hands a UDF at most 10,000 rows at a time, so no larger size could differ.
PEER_BATCH_SIZES = (256, 1024, 4096, 10_000)


@dataclass(frozen=True)
class Contender:
    name: str
    score: Score
    #: Session settings while it runs.
    settings: Mapping[str, str] = field(default_factory=dict)


def ours(workload: Workload, model: Path, device: str) -> list[Contender]:
    return [
        Contender(f"transport={name}", workload.ours(model, transport=name, device=device))
        for name in ("auto", "pandas", "map")
    ]


def peers(spark: SparkSession, workload: Workload, model: Path, device: str) -> list[Contender]:
    """The peer at each batch size, with the one setting known to speed it up, and without."""
    faster = {COLUMNAR_INPUT: "false"} if spark.conf.isModifiable(COLUMNAR_INPUT) else {}
    tuned = [
        Contender(f"peer, batch {size}", workload.peer(model, size, device), faster)
        for size in PEER_BATCH_SIZES
    ]
    untuned = Contender("peer, batch 4096, default settings", workload.peer(model, 4096, device))
    return [*tuned, untuned] if faster else tuned
