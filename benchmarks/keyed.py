"""One model for each key, against `groupBy().applyInPandas()`."""

import statistics
import time
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession

from benchmarks.contenders import Contender
from benchmarks.files import once, scratch, with_sparks_writer
from benchmarks.memory import peak_worker_bytes
from benchmarks.session import CORES, start_spark
from benchmarks.speed import in_turns
from benchmarks.trees import Trees
from benchmarks.workloads import write_data
from sparkml_infer import OnnxRegressor


@dataclass(frozen=True)
class Stores(Trees):
    stores: int = 200

    def table(self, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
        stores = pa.array(rng.integers(self.stores, size=len(ids)))
        return super().table(ids, rng).append_column("store", stores)

    def boosters(self) -> dict[int, object]:
        """Each store has the same trees with other leaves, which is far quicker than training."""
        import lightgbm

        rows, labels = self.training_rows()
        settings = {"verbose": -1, "num_leaves": self.leaves}
        data = lightgbm.Dataset(rows, labels, feature_name=self.columns)
        trained = lightgbm.train(settings, data, self.trees).model_to_string()
        boosters = {store: lightgbm.Booster(model_str=trained) for store in range(self.stores)}
        for store, booster in boosters.items():
            for leaf in range(self.leaves):
                booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + store)
        return boosters


MANY = Stores("200 models", rows=4_000_000)
SMALL = Stores("2,000 models", rows=1_000_000, width=5, trees=10, leaves=8, stores=2000)


def by_group(spark: SparkSession, workload: Stores, folder: Path, path: str) -> DataFrame:
    columns = workload.columns

    def predict(rows: pd.DataFrame) -> pd.DataFrame:
        import lightgbm

        booster = lightgbm.Booster(model_file=folder / f"{rows['store'].iloc[0]}.txt")
        return rows[["id"]].assign(prediction=booster.predict(rows[columns], num_threads=1))

    return (
        spark.read.parquet(path)
        .groupBy("store")
        .applyInPandas(predict, "id long, prediction double")
    )


def make_stage(boosters: dict[int, object]) -> OnnxRegressor:
    start = time.perf_counter()
    stage = OnnxRegressor(model=boosters, keyCol="store")
    print(f"  Making the stage: {time.perf_counter() - start:.1f} s")
    return stage


def our_job(spark: SparkSession, stage: OnnxRegressor, data: Path, output: Path) -> float:
    return stage.scoreParquet(spark, data, output, ["id"]).seconds


def report_keyed(rounds: int) -> None:
    print(f"\n{MANY.name}: {MANY.rows:,} rows in random order, warm, median of {rounds}")
    with scratch() as folder, start_spark(CORES) as spark:
        boosters = MANY.boosters()
        for store, booster in boosters.items():
            booster.save_model(folder / f"{store}.txt")
        stage = make_stage(boosters)
        (folder / "few").mkdir()
        few = write_data(replace(MANY, rows=20_000), folder / "few", CORES)
        data = write_data(MANY, folder, CORES)
        frame = spark.read.parquet(str(data))
        for turn in ("first", "later"):
            start = time.perf_counter()
            stage.transform(frame)
            print(f"  Planning a {turn} job: {time.perf_counter() - start:.1f} s")

        def transformed(path: str) -> DataFrame:
            return stage.transform(spark.read.parquet(path)).select("id", "prediction")

        peer = Contender("peer", spark, lambda: partial(by_group, spark, MANY, folder))
        jobs = [partial(with_sparks_writer, peer, False), partial(our_job, spark, stage)]
        for name, job in zip("ab", jobs, strict=True):
            job(few, folder / name)
        np.testing.assert_allclose(
            *(pq.read_table(folder / name).sort_by("id")["prediction"] for name in "ab")
        )
        timers = {
            "peer, files to files": partial(once, jobs[0], data, folder / "output"),
            "scoreParquet": partial(once, jobs[1], data, folder / "output"),
            "peer, a DataFrame": partial(peer.time_once, data),
            "transform": partial(Contender("ours", spark, lambda: transformed).time_once, data),
        }
        medians = [statistics.median(times) for times in in_turns(timers, rounds).values()]
    for place, name in enumerate(timers):
        ratio = medians[place // 2 * 2] / medians[place]
        print(f"  {name:<24}{MANY.rows / medians[place]:>10,.0f} rows/s  {ratio:5.1f}x")


def report_many_keys() -> None:
    print(f"\n{SMALL.name}: {SMALL.rows:,} rows, one run with fresh workers")
    with scratch() as folder, start_spark(CORES, reuse_workers=False) as spark:
        stage = make_stage(SMALL.boosters())
        job = partial(our_job, spark, stage, write_data(SMALL, folder, CORES), folder / "output")
        start = time.perf_counter()
        peak = peak_worker_bytes(job)
        print(f"  The job: {time.perf_counter() - start:.1f} s, with a worker at {peak >> 20} MiB")
