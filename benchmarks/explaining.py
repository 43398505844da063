"""SHAP values against their libraries on one thread, and reasons from files to files."""

import os
import statistics
import subprocess
import time
import timeit
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.contenders import Contender
from benchmarks.files import once, scratch, with_sparks_writer
from benchmarks.session import CORES, start_spark
from benchmarks.speed import in_turns
from benchmarks.trees import OWN_FILE, Trees
from benchmarks.workloads import write_data
from sparkml_infer import DataBatch
from sparkml_infer.engines.native.engine import NativeEngine
from sparkml_infer.importers.importing import import_model
from sparkml_infer.model.native import CONTRIBUTIONS
from sparkml_infer.storage import store

PEERS_PYTHON = Path(__file__).parents[1] / ".venv-shap" / "bin" / "python"
OURS = "tree engine"
#: Woodelf prepares tables for each call, so it needs many rows to show its speed.
MANY_ROWS = 50_000
REASON_ROWS = 300_000
PEER_SHARE = 6

#: Each gives its rows a second.
Rates = Mapping[str, Callable[[], float]]


def report_shap(light: Trees, heavy: Trees, rounds: int) -> None:
    import lightgbm
    import shap
    import xgboost
    from sklearn.ensemble import RandomForestClassifier

    print(f"\nSHAP values on one thread, median of {rounds}")
    rows = np.random.default_rng(1).standard_normal((MANY_ROWS, light.width), np.float32)
    for workload, count, peer_count in ((light, 20_000, 1000), (heavy, 2000, 40)):
        booster = lightgbm.LGBMClassifier(
            n_estimators=workload.trees, num_leaves=workload.leaves, verbose=-1
        ).fit(*workload.training_rows())
        library = partial(booster.predict, pred_contrib=True, num_threads=1)
        title = f"LightGBM, {workload.trees} trees of {workload.leaves} leaves"
        show(title, rates(booster, rows[:count], library, peer_count), rounds)

    booster = xgboost.XGBClassifier(n_jobs=1).fit(*heavy.training_rows()).get_booster()

    def by_xgboost(part: np.ndarray) -> np.ndarray:
        return booster.predict(xgboost.DMatrix(part), pred_contribs=True)

    with scratch() as folder, peers_process(booster, rows, folder) as process:
        others = {name: partial(ask, process, name) for name in ("newest XGBoost", "Woodelf")}
        for name, rate in others.items():
            rate()
            values = np.load(folder / f"{name}.npy")[:100, : light.width]
            np.testing.assert_allclose(values, by_xgboost(rows[:100])[:, :-1], atol=1e-4)
        show(
            "XGBoost, 100 trees of depth 6", rates(booster, rows, by_xgboost, 1000) | others, rounds
        )

    forest = RandomForestClassifier(random_state=0, n_jobs=CORES).fit(*heavy.training_rows())
    explainer = shap.TreeExplainer(forest.set_params(n_jobs=1))

    def by_shap(part: np.ndarray) -> np.ndarray:
        return explainer.shap_values(part, check_additivity=False)[:, :, 1]

    show("A random forest of full depth", rates(forest, rows[:512], by_shap, 8), rounds)


def rates(model: object, rows: np.ndarray, library: Callable, peer_count: int) -> Rates:
    """The library's time grows with the rows alone, so it is given fewer."""
    engine = NativeEngine(import_model(model)[0], store.own_folder(), [CONTRIBUTIONS])
    assert engine.model.background
    few = rows[:peer_count]
    expected = library(few)
    actual = engine.run(DataBatch(few))[CONTRIBUTIONS][:, : expected.shape[1]]
    np.testing.assert_allclose(actual, expected, atol=1e-5 if expected.itemsize == 4 else 1e-9)
    return {
        "its library": lambda: len(few) / timeit.timeit(partial(library, few), number=1),
        OURS: lambda: len(rows) / timeit.timeit(partial(engine.run, DataBatch(rows)), number=1),
    }


def peers_process(booster: object, rows: np.ndarray, folder: Path) -> subprocess.Popen:
    booster.save_model(folder / "model.json")
    np.save(folder / "rows.npy", rows)
    script = Path(__file__).with_name("shap_peers.py")
    return subprocess.Popen(
        [PEERS_PYTHON, "-P", script, folder / "model.json", folder / "rows.npy"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    )


def ask(process: subprocess.Popen, name: str) -> float:
    print(name, file=process.stdin)
    return MANY_ROWS / float(process.stdout.readline())


def show(title: str, contenders: Rates, rounds: int) -> None:
    medians = {name: statistics.median(s) for name, s in in_turns(contenders, rounds).items()}
    print(title)
    for name, rate in medians.items():
        print(f"  {name:<20}{rate:>12,.1f} rows/s  ours is {medians[OURS] / rate:6.1f}x")


def report_reasons(workload: Trees, rounds: int) -> None:
    print(f"\nThree reasons, files to files: warm, median of {rounds}")
    sizes = {"pandas UDF": REASON_ROWS // PEER_SHARE, "scoreParquet": REASON_ROWS}
    with scratch() as folder, start_spark(CORES) as spark:
        model = workload.write_model(folder)
        data = {}
        for name, size in sizes.items():
            (folder / name).mkdir()
            data[name] = write_data(replace(workload, rows=size), folder / name, CORES)
        stage = workload.stage(model, reasonsCol="why")

        def our_job(rows: Path, output: Path) -> float:
            start = time.perf_counter()
            stage.scoreParquet(spark, rows, output, keepCols=["id"])
            return time.perf_counter() - start

        peer = Contender("peer", spark, partial(with_pandas_udf, spark, workload, model))
        jobs = {"pandas UDF": partial(with_sparks_writer, peer, True), "scoreParquet": our_job}
        names = []
        for name, job in jobs.items():
            job(data["pandas UDF"], folder / name / "checked")
            reasons = pq.read_table(folder / name / "checked").sort_by("id")["why"][:4000]
            names.append([[reason["feature"] for reason in row] for row in reasons.to_pylist()])
        assert names[0] == names[1]
        timers = {
            name: partial(once, job, data[name], folder / "out") for name, job in jobs.items()
        }
        seconds = in_turns(timers, rounds)
    speeds = {name: sizes[name] / statistics.median(times) for name, times in seconds.items()}
    for name, speed in speeds.items():
        print(f"  {name:<20}{speed:>10,.0f} rows/s  {speed / speeds['pandas UDF']:5.1f}x")


def with_pandas_udf(
    spark: SparkSession, workload: Trees, model: Path
) -> Callable[[str], DataFrame]:
    names = np.array(workload.columns, object)

    @F.pandas_udf("score double, feature array<string>, contribution array<double>")
    def explain(batches: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
        import lightgbm

        booster = lightgbm.Booster(model_file=model.with_name(OWN_FILE))
        for rows in batches:
            values = booster.predict(rows.to_numpy(), pred_contrib=True, num_threads=1)
            largest = np.argsort(-abs(values[:, :-1]), axis=1)[:, :3]
            yield pd.DataFrame(
                {
                    "score": 1 / (1 + np.exp(-values.sum(axis=1))),
                    "feature": list(names[largest]),
                    "contribution": list(np.take_along_axis(values, largest, axis=1)),
                }
            )

    def score(path: str) -> DataFrame:
        scored = spark.read.parquet(path).select("id", explain(F.struct(*names)).alias("result"))
        why = F.arrays_zip("result.feature", "result.contribution").alias("why")
        return scored.select("id", "result.score", why)

    return score
