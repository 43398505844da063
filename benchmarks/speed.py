"""Timing every contender on one workload."""

import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
from pyspark.sql import DataFrame, SparkSession

from benchmarks.bare import bare_timer
from benchmarks.contenders import Contender, ours, peers
from benchmarks.workloads import RawWorkload, Workload, write_data

MOST_ROWS_CHECKED = 4000


def drain(frame: DataFrame) -> None:
    frame.write.format("noop").mode("overwrite").save()


def report_speed(spark: SparkSession, workload: Workload, folder: Path, rounds: int) -> None:
    model = workload.write_model(folder)
    data = write_data(workload, folder, files=spark.sparkContext.defaultParallelism)
    frame = spark.read.parquet(str(data))
    rivals = peers(spark, workload, model, "cpu")
    own = ours(workload, model, "cpu")
    print(f"\n{workload.name}: {workload.rows:,} rows, median of {rounds}")
    compare_results([*rivals, *own], frame, workload)

    timers = {each.name: partial(time_once, each, frame) for each in [*rivals, *own]}
    if isinstance(workload, RawWorkload):
        timers["bare runtime"] = bare_timer(workload, model, data)
    seconds: dict[str, list[float]] = {name: [] for name in timers}
    for _ in range(rounds):  # In turns, so that a slow spell of the machine hits all alike.
        for name, timer in timers.items():
            seconds[name].append(timer())

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    best_peer = min(medians[rival.name] for rival in rivals)
    for name, median in medians.items():
        print(
            f"  {name:<36}{workload.rows / median:>9,.0f} rows/s  "
            f"{best_peer / median:5.2f}x the best peer  "
            f"{medians[own[0].name] / median:5.2f}x auto  "
            f"({min(seconds[name]):.2f} to {max(seconds[name]):.2f} s)"
        )


def compare_results(contenders: list[Contender], frame: DataFrame, workload: Workload) -> None:
    """This also warms up the JVM and the workers."""
    expected = sampled_results(contenders[0], frame, workload)
    for contender in contenders[1:]:
        compare(contender, sampled_results(contender, frame, workload), expected)


def compare(contender: Contender, results: np.ndarray, expected: np.ndarray) -> None:
    if contender.is_exact:
        np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)
        return
    norms = np.linalg.norm(results, axis=1) * np.linalg.norm(expected, axis=1)
    cosines = (results * expected).sum(axis=1) / norms
    print(f"  {contender.name}: cosine {cosines.mean():.4f}, at worst {cosines.min():.4f}")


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
    rows = scored.where(scored.id % (workload.rows // MOST_ROWS_CHECKED + 1) == 0).collect()
    return np.array([row.y for row in sorted(rows)])
