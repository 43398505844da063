"""Timing every contender on one workload, warm and cold."""

import multiprocessing
import statistics
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from benchmarks.bare import bare_timer
from benchmarks.checks import compare, sampled_results
from benchmarks.contenders import AUTO, BY_HAND, MLFLOW, PARQUET, Race
from benchmarks.session import CORES, start_spark
from benchmarks.workloads import Workload

BARE = "bare runtime"


def report_warm(race: Race, data: Path, rounds: int) -> dict[str, float]:
    """The median seconds of each contender."""
    workload, contenders = race.workload, race.everyone()
    print(f"\n{workload.name}: {workload.rows:,} rows, warm, median of {rounds}")
    expected = None
    for contender in contenders.values():
        results = sampled_results(contender, data, workload)
        expected = results if expected is None else expected
        compare(contender, results, expected)

    timers = {name: partial(each.time_once, data) for name, each in contenders.items()}
    seconds = in_turns(timers | {BARE: bare_timer(workload, race.model, data)}, rounds)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(
            f"  {name:<20}{workload.rows / median:>10,.0f} rows/s  "
            f"{medians[best_peer(medians)] / median:5.2f}x the best peer  "
            f"{medians[AUTO] / median:5.2f}x auto  "
            f"({min(seconds[name]):.2f} to {max(seconds[name]):.2f} s)"
        )
    return medians


def report_cold(workload: Workload, model: Path, data: Path, warm: Mapping[str, float]) -> None:
    print(f"{workload.name}: cold, one run")
    names = [name for name in (best_peer(warm), MLFLOW, BY_HAND, AUTO, PARQUET) if name in warm]
    seconds = {}
    for name in names:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds[name] = process.submit(first_run, workload, model, data, name).result()
        print(f"  {name:<20}{seconds[name]:>8.1f} s  {seconds[names[0]] / seconds[name]:5.2f}x")


def first_run(workload: Workload, model: Path, data: Path, name: str) -> float:
    with start_spark(CORES) as spark:
        return Race(spark, workload, model).everyone()[name].time_once(data)


def in_turns(timers: Mapping[str, Callable[[], float]], rounds: int) -> dict[str, list[float]]:
    """So that a slow spell of the machine hits all alike."""
    timed = [{name: timer() for name, timer in timers.items()} for _ in range(rounds)]
    return {name: [each[name] for each in timed] for name in timers}


def best_peer(seconds: Mapping[str, float]) -> str:
    return min((name for name in seconds if name.startswith("peer")), key=seconds.__getitem__)
