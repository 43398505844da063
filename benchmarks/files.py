"""From Parquet files to Parquet files, against Spark's writer and against Daft."""

import contextlib
import itertools
import json
import os
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from benchmarks.checks import MOST_ROWS_CHECKED
from benchmarks.contenders import PARQUET, Contender, Race
from benchmarks.memory import peak_worker_bytes
from benchmarks.session import CORES, start_spark
from benchmarks.speed import in_turns
from benchmarks.workloads import Workload, write_data

PEER, DAFT, OURS = "predict_batch_udf", "Daft", "scoreParquet"
DAFT_PYTHON = Path(__file__).parents[1] / ".venv-daft" / "bin" / "python"
GROWTH = 10
#: The peer is so slow that it is tuned on this part of the rows.
TUNING_SHARE = 10
FINALISTS = 2

#: Scores the first folder into the second, and gives its seconds.
Job = Callable[[Path, Path], float]


def report_files(workload: Workload, rounds: int) -> dict[str, float]:
    """The median seconds of each contender."""
    workload = replace(workload, kept=("id",))
    print(f"\n{workload.name}, files to files: {workload.rows:,} rows, warm, median of {rounds}")
    with scratch() as folder, start_spark(CORES) as spark, daft_process() as daft:
        model, data = workload.write_model(folder), write_data(workload, folder, CORES)
        (folder / "few").mkdir()
        few = write_data(
            replace(workload, rows=workload.rows // TUNING_SHARE), folder / "few", CORES
        )
        race, output = Race(spark, workload, model), folder / "output"
        ours = {each.name: each for each in race.ours()}
        jobs = {
            PEER: fastest(peer_jobs(race), few, output),
            DAFT: fastest(daft_jobs(daft, model, data), data, output),
            PARQUET: partial(with_sparks_writer, ours[PARQUET], False),
            OURS: our_job(spark, workload, model),
        }
        sizes, expected = {}, None
        for name, job in jobs.items():
            job(data, output)
            sizes[name] = sum(file.stat().st_size for file in output.glob("*.parquet"))
            results = sampled_results(output, workload.rows)
            expected = results if expected is None else expected
            np.testing.assert_allclose(results, expected, rtol=1e-4, atol=1e-5)
            shutil.rmtree(output)
        seconds = in_turns({n: partial(once, job, data, output) for n, job in jobs.items()}, rounds)
    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, median in medians.items():
        print(
            f"  {name:<20}{workload.rows / median:>10,.0f} rows/s  "
            f"{medians[PEER] / median:5.1f}x the peer  {medians[DAFT] / median:5.2f}x Daft  "
            f"{sizes[name] / 2**20:6.1f} MiB  "
            f"({min(seconds[name]):.2f} to {max(seconds[name]):.2f} s)"
        )
    return medians


def report_growth_of_files(workloads: list[Workload], rounds: int) -> None:
    print(f"\n{OURS}, on a tenth of the rows and on all: median seconds, and a fresh worker's MiB")
    for whole in (replace(each, kept=("id",)) for each in workloads):
        seconds, peaks = [], []
        for workload in (replace(whole, rows=whole.rows // GROWTH), whole):
            with scratch() as folder:
                model, data = workload.write_model(folder), write_data(workload, folder, CORES)
                with start_spark(CORES) as spark:
                    job = partial(once, our_job(spark, workload, model), data, folder / "output")
                    seconds.append(statistics.median([job() for _ in range(rounds + 2)][2:]))
                with start_spark(CORES, reuse_workers=False) as spark:
                    job = partial(once, our_job(spark, workload, model), data, folder / "output")
                    peaks.append(peak_worker_bytes(job) / 2**20)
        print(
            f"  {whole.name:<12}{seconds[0]:6.2f}{seconds[1]:6.2f}  {seconds[1] / seconds[0]:4.1f}x"
            f"{peaks[0]:8.0f}{peaks[1]:6.0f}  {peaks[1] / peaks[0] - 1:+.0%}"
        )


def our_job(spark: SparkSession, workload: Workload, model: Path) -> Job:
    stage = workload.stage(model, device="cpu")

    def job(data: Path, output: Path) -> float:
        start = time.perf_counter()
        stage.scoreParquet(spark, data, output, keepCols=workload.kept)
        return time.perf_counter() - start

    return job


def peer_jobs(race: Race) -> dict[str, Job]:
    return {
        f"{peer.name}, dictionaries {tries}": partial(with_sparks_writer, peer, tries)
        for peer in race.peers()[1:]
        for tries in (True, False)
    }


def with_sparks_writer(contender: Contender, dictionaries: bool, data: Path, output: Path) -> float:
    with contender.configured():
        start = time.perf_counter()
        writer = contender.score(str(data)).write.option("parquet.enable.dictionary", dictionaries)
        writer.parquet(str(output), compression="snappy")
        return time.perf_counter() - start


def daft_jobs(daft: subprocess.Popen, model: Path, data: Path) -> dict[str, Job]:
    columns = [name for name in pq.read_schema(next(data.iterdir())).names if name != "id"]

    def job(tuning: Mapping[str, object], data: Path, output: Path) -> float:
        paths = {"model": str(model), "data": str(data), "output": str(output)}
        print(json.dumps(paths | {"columns": columns, "tuning": tuning}), file=daft.stdin)
        return float(daft.stdout.readline())

    choices = {"batch": (2048, 20_000), "processes": (None, CORES), "native_writer": (True, False)}
    tunings = (dict(zip(choices, c, strict=True)) for c in itertools.product(*choices.values()))
    return {f"Daft, {tuning}": partial(job, tuning) for tuning in tunings}


def fastest(jobs: Mapping[str, Job], data: Path, output: Path) -> Job:
    """Time each job once, and the best few again. The first one also gets a run to warm up."""
    timers = {name: partial(once, job, data, output) for name, job in jobs.items()}
    next(iter(timers.values()))()
    seconds = {name: timer() for name, timer in timers.items()}
    finalists = sorted(seconds, key=seconds.__getitem__)[:FINALISTS]
    best = min(finalists, key=lambda name: min(seconds[name], timers[name]()))
    print(f"  The fastest of {len(jobs)}: {best}")
    return jobs[best]


def once(job: Job, data: Path, output: Path) -> float:
    seconds = job(data, output)
    shutil.rmtree(output)
    return seconds


def sampled_results(output: Path, rows: int) -> np.ndarray:
    table = pq.read_table(output)
    ids = table["id"].to_numpy()
    np.testing.assert_array_equal(np.sort(ids), np.arange(rows))
    sample = table.filter(ids % (rows // MOST_ROWS_CHECKED + 1) == 0).sort_by("id")
    values = sample["y" if "y" in table.column_names else "probability"]
    values = pc.struct_field(values, "values") if pa.types.is_struct(values.type) else values
    return np.array(values.to_pylist())


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def daft_process() -> subprocess.Popen:
    quiet = {"DO_NOT_TRACK": "true", "ORT_DISABLE_TELEMETRY": "1", "DAFT_PROGRESS_BAR": "0"}
    return subprocess.Popen(
        [DAFT_PYTHON, "-m", "benchmarks.daft_peer"],
        env=os.environ | quiet,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )
