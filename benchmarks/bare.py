"""The runtime alone, on tensors that are ready, with a session for each file as Spark has."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow.parquet as pq

from benchmarks.peer import peer_session
from benchmarks.workloads import Workload


def bare_timer(workload: Workload, model: Path, data: Path) -> Callable[[], float]:
    tasks = []
    for file in sorted(data.iterdir()):
        graph, feeds = workload.ready_tensors(model, pq.read_table(file))
        tasks.append((peer_session(graph, "cpu"), feeds))

    def run(task) -> None:
        session, feeds = task
        for feed in feeds:
            session.run(None, feed)

    def time_once() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(len(tasks)) as threads:  # The runtime releases the GIL.
            list(threads.map(run, tasks))
        return time.perf_counter() - start

    time_once()
    return time_once
