"""The ways to score that are compared."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from pyspark.sql import SparkSession

from benchmarks.workloads import RawWorkload, Score, Workload
from sparkml_infer.spark.transports.udf_call import COLUMNAR_INPUT


@dataclass(frozen=True)
class Contender:
    name: str
    score: Score
    #: Session settings while it runs.
    settings: Mapping[str, str] = field(default_factory=dict)
    #: False for a lower precision, whose results are compared by their cosine.
    is_exact: bool = True


def ours(workload: Workload, model: Path, device: str) -> list[Contender]:
    usual = {"precision": "tf32"} if device == "cuda" else {}  # As the peer has it.
    return [
        Contender(
            ", ".join(f"{name}={value}" for name, value in params.items()),
            workload.ours(model, device=device, **{**usual, **params}),
            is_exact=not usual and "precision" not in params,
        )
        for params in workload.variants(device)
    ]


def peers(spark: SparkSession, workload: Workload, model: Path, device: str) -> list[Contender]:
    """The peer at each batch size, with the one setting known to speed it up."""
    faster = {COLUMNAR_INPUT: "false"} if spark.conf.isModifiable(COLUMNAR_INPUT) else {}
    is_exact = device == "cpu"
    tuned = [
        Contender(f"peer, batch {size}", workload.peer(model, size, device), faster, is_exact)
        for size in workload.peer_batch_sizes
    ]
    # With text and images, the JVM's share is too small for the setting to show.
    if not faster or isinstance(workload, RawWorkload):
        return tuned
    untuned = workload.peer(model, 4096, device)
    return [*tuned, Contender("peer, batch 4096, default settings", untuned, {}, is_exact)]
