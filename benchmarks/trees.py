"""Double columns into a binary LightGBM model. The peers run its export, which has no ZipMap."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
from pyspark.ml.functions import array_to_vector, predict_batch_udf, vector_to_array
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DoubleType, StructType

from benchmarks.peer import kept_session, peer_session
from benchmarks.tabular import Tabular, as_lists, in_runs, mlflow_udf
from benchmarks.workloads import Feeds, Score
from sparkml_infer import OnnxClassifier

RESULTS = StructType().add("prediction", "double")
RESULTS.add("probability", ArrayType(DoubleType(), containsNull=False))
OWN_FILE = "lightgbm.txt"
LIBRARY, EXPORT = "LightGBM's predict", "transform, export"


@dataclass(frozen=True)
class Trees(Tabular):
    name: str
    rows: int
    kept: tuple[str, ...] | None = None
    width: int = 30
    trees: int = 100
    leaves: int = 31

    @property
    def columns(self) -> list[str]:
        return [f"c{index}" for index in range(self.width)]

    def training_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Enough of them, with enough noise, for every tree to get all its leaves."""
        rng = np.random.default_rng(0)
        features = rng.standard_normal((160 * self.leaves, self.width))
        pair = features[:, 10:12] if self.width > 11 else features[:, :2]
        signal = features[:, :10].sum(axis=1) + pair.prod(axis=1)
        return features, (signal + rng.standard_normal(len(signal)) > 0).astype(int)

    def write_model(self, folder: Path) -> Path:
        import lightgbm
        import onnxmltools

        trained = lightgbm.LGBMClassifier(
            n_estimators=self.trees, num_leaves=self.leaves, verbose=-1
        )
        trained.fit(*self.training_rows()).booster_.save_model(folder / OWN_FILE)
        inputs = [("x", onnxmltools.convert.common.data_types.FloatTensorType([None, self.width]))]
        exported = onnxmltools.convert_lightgbm(trained, initial_types=inputs, zipmap=False)
        onnx.save(exported, folder / "trees.onnx")
        return folder / "trees.onnx"

    def table(self, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
        features = {name: rng.standard_normal(len(ids)) for name in self.columns}
        return pa.table({"id": ids} | features)

    def stage(self, model: Path, **params: str) -> OnnxClassifier:
        return self.stage_of(model.with_name(OWN_FILE), **params)

    def stage_of(self, file: Path, **params: str) -> OnnxClassifier:
        return OnnxClassifier(
            model=file, inputCols=self.columns, rawPredictionCol="", predictedLabelCol="", **params
        )

    def with_library(self, model: Path) -> Score:
        def make_predict():
            import lightgbm

            booster = lightgbm.Booster(model_file=model.with_name(OWN_FILE))

            def predict_rows(x):
                second = booster.predict(x, num_threads=1)
                shares = np.column_stack([1 - second, second])
                return {"prediction": (second > 0.5).astype(np.float64), "probability": shares}

            return predict_rows

        return self._peer(make_predict, max(self.peer_batch_sizes))

    def peer(self, model: Path, batch_size: int, device: str) -> Score:
        def make_predict():
            session = peer_session(model, device)
            return lambda x: predict(session, x)

        return self._peer(make_predict, batch_size)

    def _peer(self, make_predict, batch_size: int) -> Score:
        udf = predict_batch_udf(make_predict, return_type=RESULTS, batch_size=batch_size)
        return lambda frame: with_results(frame, udf(F.struct(*self.columns)))

    def mlflow(self, spark: SparkSession, model: Path) -> Score:
        def predict_frame(session, inputs):
            results = predict(session, inputs.to_numpy())
            return pd.DataFrame(results | {"probability": list(results["probability"])})

        udf = mlflow_udf(spark, model, predict_frame, RESULTS)
        return lambda frame: with_results(frame, udf(*self.columns))

    def by_hand(self, model: Path) -> Score:
        width = self.width

        @F.arrow_udf(RESULTS)
        def udf(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            session = kept_session(model)
            for batch in batches:
                for feed in in_runs(batch.flatten().to_numpy().reshape(-1, width)):
                    labels, shares = (each.astype(np.float64) for each in session.run(None, feed))
                    yield pa.StructArray.from_arrays([labels, as_lists(shares)], RESULTS.names)

        floats = f"array({', '.join(f'float({name})' for name in self.columns)})"
        return lambda frame: with_results(frame, udf(F.expr(floats)))

    def ready_tensors(self, model: Path, table: pa.Table) -> tuple[Path, Feeds]:
        features = np.column_stack([table[name] for name in self.columns]).astype(np.float32)
        return model, in_runs(features)

    def numbers(self, scored: DataFrame) -> Column:
        return F.array_append(vector_to_array(scored.probability), scored.prediction)


def predict(session, features: np.ndarray) -> dict[str, np.ndarray]:
    labels, shares = session.run(None, {"x": features.astype(np.float32)})
    return {"prediction": labels.astype(np.float64), "probability": shares.astype(np.float64)}


def with_results(frame: DataFrame, results: Column) -> DataFrame:
    probability = array_to_vector(F.col("results.probability")).alias("probability")
    scored = frame.withColumn("results", results)
    return scored.select("*", probability, "results.prediction").drop("results")
