"""Python models, against MLflow's `spark_udf` on the same logged model."""

import statistics
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from benchmarks.contenders import Contender, drain
from benchmarks.files import Job, fastest, once, scratch, with_sparks_writer
from benchmarks.session import CORES, start_spark
from benchmarks.speed import in_turns
from sparkml_infer import OnnxClassifier, OnnxRegressor
from sparkml_infer.spark.frames import MAX_RECORDS
from sparkml_infer.spark.transports import COLUMNAR_INPUT

NUMBERS = [f"n{place}" for place in range(20)]
STRINGS = [f"s{place}" for place in range(5)]
LEVELS = [f"level {number}" for number in range(8)]
PEER_BATCHES = (10_000, 50_000)


def table_of(count: int, seed: int, nulls: float = 0.02) -> pa.Table:
    random = np.random.default_rng(seed)
    numbers = {
        name: pa.array(random.standard_normal(count), mask=random.random(count) < nulls)
        for name in NUMBERS
    }
    strings = {name: pa.array(LEVELS).take(random.integers(0, 8, count)) for name in STRINGS}
    return pa.table(numbers | strings)


def training_rows(nulls: float = 0.02) -> tuple[pd.DataFrame, np.ndarray]:
    rows = table_of(20_000, 0, nulls).to_pandas()
    signal = rows[NUMBERS[:8]].sum(axis=1) + rows[STRINGS].isin(LEVELS[:3]).sum(axis=1) - 2
    return rows, (signal + np.random.default_rng(9).standard_normal(len(rows)) > 0).to_numpy(int)


def pipeline(*first: object, calibrates: bool = False) -> object:
    from lightgbm import LGBMClassifier
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), NUMBERS),
        (OneHotEncoder(handle_unknown="ignore"), STRINGS),
    )
    last = LGBMClassifier(verbose=-1, n_jobs=1)
    if calibrates:
        last = CalibratedClassifierCV(last)
    return make_pipeline(*first, steps, last).fit(*training_rows())


def with_own_step() -> object:
    from sklearn.preprocessing import FunctionTransformer

    return pipeline(FunctionTransformer(lambda rows: rows.assign(n0=rows["n0"] * rows["n1"].abs())))


def glm() -> object:
    import statsmodels.api as sm
    import statsmodels.formula.api as formulas

    rows, labels = training_rows(nulls=0)
    formula = f"label ~ {' + '.join(NUMBERS + STRINGS)}"
    return formulas.glm(formula, rows.assign(label=labels), family=sm.families.Binomial()).fit()


@dataclass(frozen=True)
class Pipeline:
    name: str
    fit: Callable[[], object]
    rows: int
    flavour: str = "sklearn"

    def save(self, path: Path) -> None:
        import mlflow

        options = {}
        if self.flavour == "sklearn":
            options = {"serialization_format": "cloudpickle", "pyfunc_predict_fn": "predict_proba"}
        signature = mlflow.models.infer_signature(training_rows()[0])
        flavour = getattr(mlflow, self.flavour)
        flavour.save_model(self.fit(), path, signature=signature, pip_requirements=[], **options)

    def stage(self, path: Path) -> OnnxClassifier | OnnxRegressor:
        if self.flavour != "sklearn":
            return OnnxRegressor(model=path, allowPickle=True, predictionCol="y")
        names = {"probabilityCol": "y", "rawPredictionCol": "", "predictedLabelCol": ""}
        return OnnxClassifier(model=path, allowPickle=True, **names)

    def peer(self, spark: SparkSession, path: Path) -> Callable[[str], DataFrame]:
        import mlflow

        kind = "array<double>" if self.flavour == "sklearn" else "double"
        udf = mlflow.pyfunc.spark_udf(spark, str(path), kind, env_manager="local")
        result = udf(F.struct(*NUMBERS, *STRINGS)).alias("y")
        return lambda data: spark.read.parquet(data).select("id", result)


PIPELINES = {
    each.name: each
    for each in [
        Pipeline("pipeline", pipeline, 3_000_000),
        Pipeline("own-step", with_own_step, 1_000_000),
        Pipeline("calibrated", partial(pipeline, calibrates=True), 500_000),
        Pipeline("glm", glm, 1_000_000, "statsmodels"),
    ]
}


def report_pipelines(workloads: Sequence[Pipeline], rounds: int) -> None:
    warnings.simplefilter("ignore")
    with start_spark(CORES) as spark:
        for workload in workloads:
            with scratch() as folder:
                race(spark, workload, folder, rounds)


def race(spark: SparkSession, workload: Pipeline, folder: Path, rounds: int) -> None:
    print(f"\n{workload.name}: {workload.rows:,} rows, warm, median of {rounds}")
    model, output = folder / "model", folder / "output"
    workload.save(model)
    data, few = write_rows(folder / "data", workload.rows), write_rows(folder / "few", 200_000)
    stage = workload.stage(model)
    faster = {COLUMNAR_INPUT: "false"} if spark.conf.isModifiable(COLUMNAR_INPUT) else {}
    prepare = partial(workload.peer, spark, model)
    peers = {
        f"batch {size}": Contender("MLflow", spark, prepare, faster | {MAX_RECORDS: str(size)})
        for size in PEER_BATCHES
    }
    jobs = {name: partial(with_sparks_writer, peer, False) for name, peer in peers.items()}
    peer_job = fastest(jobs, few, output)

    def our_job(data: Path, output: Path) -> float:
        start = time.perf_counter()
        stage.scoreParquet(spark, data, output, keepCols=["id"])
        return time.perf_counter() - start

    def transformed(path: str) -> DataFrame:
        return stage.transform(spark.read.parquet(path)).select("id", "y")

    np.testing.assert_allclose(
        *(results(job, few, folder) for job in (our_job, peer_job)), atol=1e-6
    )
    timers = {
        "MLflow, files to files": partial(once, peer_job, data, output),
        "scoreParquet": partial(once, our_job, data, output),
        "MLflow, a DataFrame": partial(peer_job.args[0].time_once, data),
        "transform": partial(Contender("transform", spark, lambda: transformed).time_once, data),
    }
    drain(transformed(str(few)))
    medians = [statistics.median(times) for times in in_turns(timers, rounds).values()]
    for place, name in enumerate(timers):
        ratio = medians[place // 2 * 2] / medians[place]
        print(f"  {name:<24}{workload.rows / medians[place]:>10,.0f} rows/s  {ratio:5.1f}x")


def write_rows(folder: Path, count: int) -> Path:
    folder.mkdir()
    for part, ids in enumerate(np.array_split(np.arange(count), CORES)):
        table = table_of(len(ids), part + 1).append_column("id", pa.array(ids))
        pq.write_table(
            table, folder / f"{part}.parquet", use_dictionary=STRINGS, row_group_size=50_000
        )
    return folder


def results(job: Job, data: Path, folder: Path) -> np.ndarray:
    """Return the first rows' results. The peer gives null for NaN."""
    output = folder / f"checked-{id(job)}"
    job(data, output)
    values = pq.read_table(output).sort_by("id")["y"][:4000].to_pylist()
    return np.array([row["values"] if isinstance(row, dict) else row for row in values], float)
