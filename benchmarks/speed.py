"""Timing every contender on one workload."""

import statistics
import time
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from benchmarks.contenders import Contender, ours, peers
from benchmarks.workloads import Workload, write_data

CHECK_EVERY = 101


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def report_speed(
    spark: SparkSession, workload: Workload, folder: Path, rounds: int, device: str
) -> None:
    model = workload.write_model(folder)
    data = write_data(workload, folder, files=spark.sparkContext.defaultParallelism)
    frame = spark.read.parquet(str(data))
    rivals = peers(spark, workload, model, device)
    contenders = [*rivals, *ours(workload, model, device)]

    # This also warms up the JVM and the workers.
    expected, *others = (sampled_results(contender, frame, workload) for contender in contenders)
    for results in others:
        np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)

    seconds: dict[str, list[float]] = {contender.name: [] for contender in contenders}
    for _ in range(rounds):  # In turns, so that a slow spell of the machine hits all alike.
        for contender in contenders:
            seconds[contender.name].append(time_once(contender, frame))

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    best_peer = min(medians[rival.name] for rival in rivals)
    print(f"\n{workload.name}: {workload.rows:,} rows, median of {rounds}, results equal")
    for name, median in medians.items():
        spread = f"{min(seconds[name]):.2f} to {max(seconds[name]):.2f} s"
        speed = f"{workload.rows / median:>9,.0f} rows/s"
        print(f"  {name:<36}{speed}  {best_peer / median:5.2f}x the best peer  ({spread})")


def time_once(contender: Contender, frame: DataFrame) -> float:
    for key, value in contender.settings.items():
        frame.sparkSession.conf.set(key, value)
    start = time.perf_counter()
    drain(contender.score(frame))
    elapsed = time.perf_counter() - start
    for key in contender.settings:
        frame.sparkSession.conf.unset(key)
    return elapsed


def sampled_results(contender: Contender, frame: DataFrame, workload: Workload) -> np.ndarray:
    """Every row is scored, and some from all over are brought back."""
    scored = contender.score(frame)
    scored = scored.select("id", workload.numbers(scored).alias("y")).localCheckpoint()
    rows = scored.where(scored.id % CHECK_EVERY == 0).collect()
    return np.array([row.y for row in sorted(rows)])
