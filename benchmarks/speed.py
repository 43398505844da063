"""Timing every contender on one workload."""

import statistics
import time
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from benchmarks.contenders import Contender, ours, peers
from benchmarks.workloads import Workload

CHECK_EVERY = 101


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def report_speed(
    spark: SparkSession, workload: Workload, folder: Path, rounds: int, device: str
) -> None:
    model = workload.write_model(folder)
    data = workload.write_data(folder, files=spark.sparkContext.defaultParallelism)
    frame = spark.read.parquet(str(data))
    rivals = peers(spark, model, workload, device)
    contenders = [*rivals, *(ours(model, name, device) for name in ("auto", "pandas", "map"))]

    # This also warms up the JVM and the workers.
    expected, *others = (sampled_results(contender, frame) for contender in contenders)
    for results in others:
        np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)

    seconds: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):  # In turns, so that a slow spell of the machine hits all alike.
        for contender in contenders:
            seconds[contender.name].append(time_once(contender, frame, workload))

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    best_peer = min(medians[rival.name] for rival in rivals)
    print(f"\n{workload.name}: {workload.rows:,} rows, median of {rounds}, results equal")
    for name, median in medians.items():
        spread = f"{min(seconds[name]):.2f} to {max(seconds[name]):.2f} s"
        speed = f"{workload.rows / median:>9,.0f} rows/s"
        print(f"  {name:<36}{speed}  {best_peer / median:5.2f}x the best peer  ({spread})")


def time_once(contender: Contender, frame: DataFrame, workload: Workload) -> float:
    for key, value in contender.settings.items():
        frame.sparkSession.conf.set(key, value)
    start = time.perf_counter()
    scored = contender.score(frame)
    drain(scored if workload.keeps_input else scored.drop("x"))
    elapsed = time.perf_counter() - start
    for key in contender.settings:
        frame.sparkSession.conf.unset(key)
    return elapsed


def sampled_results(contender: Contender, frame: DataFrame) -> np.ndarray:
    """Every row is scored, and some from all over are brought back."""
    scored = contender.score(frame).select("id", "y").localCheckpoint()
    rows = scored.where(scored.id % CHECK_EVERY == 0).collect()
    return np.array([row.y for row in sorted(rows)])
