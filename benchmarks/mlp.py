"""A small network: a float array in, a float array out."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pyarrow as pa
from onnx import helper, numpy_helper
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, FloatType

from benchmarks.peer import kept_session, peer_session
from benchmarks.tabular import Tabular, as_lists, in_runs, mlflow_udf
from benchmarks.workloads import Feeds, Score
from sparkml_infer import OnnxTransformer

HIDDEN_WIDTH = 128
FLOATS = ArrayType(FloatType(), containsNull=False)


@dataclass(frozen=True)
class Mlp(Tabular):
    name: str
    rows: int
    width_in: int
    width_out: int
    kept: tuple[str, ...] | None = None

    def write_model(self, folder: Path) -> Path:
        rng = np.random.default_rng(0)
        weights = []
        for layer, shape in enumerate(pairwise([self.width_in, HIDDEN_WIDTH, self.width_out])):
            matrix = rng.standard_normal(shape) / np.sqrt(shape[0])
            weights.append(numpy_helper.from_array(matrix.astype(np.float32), f"w{layer}"))
        nodes = [
            helper.make_node("MatMul", ["x", "w0"], ["hidden"]),
            helper.make_node("Relu", ["hidden"], ["active"]),
            helper.make_node("MatMul", ["active", "w1"], ["y"]),
        ]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", self.width_in])
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", self.width_out])
        graph = helper.make_graph(nodes, self.name, [x], [y], weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        path = folder / f"{self.name}.onnx"
        onnx.save(model, path)
        return path

    def table(self, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
        values = rng.standard_normal((len(ids), self.width_in), dtype=np.float32)
        return pa.table({"id": ids, "x": as_lists(values).cast(pa.list_(pa.float32()))})

    def stage(self, model: Path, **params: str) -> OnnxTransformer:
        return OnnxTransformer(model=model, **params)

    def peer(self, model: Path, batch_size: int, device: str) -> Score:
        def make_predict():
            session = peer_session(model, device)
            return lambda x: session.run(None, {"x": x})[0]

        # Made once, so that workers keep the peer's session between runs too.
        udf = predict_batch_udf(
            make_predict,
            return_type=FLOATS,
            batch_size=batch_size,
            input_tensor_shapes=[[self.width_in]],
        )
        return lambda frame: frame.withColumn("y", udf("x"))

    def mlflow(self, spark: SparkSession, model: Path) -> Score:
        def predict(session, inputs):
            return pd.DataFrame(session.run(None, {"x": np.stack(inputs.iloc[:, 0])})[0])

        udf = mlflow_udf(spark, model, predict, FLOATS)
        return lambda frame: frame.withColumn("y", udf("x"))

    def by_hand(self, model: Path) -> Score:
        width = self.width_in

        @F.arrow_udf(FLOATS)
        def udf(batches: Iterator[pa.Array]) -> Iterator[pa.Array]:
            session = kept_session(model)
            for batch in batches:
                for feed in in_runs(batch.flatten().to_numpy().reshape(-1, width)):
                    yield as_lists(session.run(None, feed)[0])

        return lambda frame: frame.withColumn("y", udf("x"))

    def ready_tensors(self, model: Path, table: pa.Table) -> tuple[Path, Feeds]:
        values = table["x"].combine_chunks().flatten().to_numpy()
        return model, in_runs(values.reshape(-1, self.width_in))

    def numbers(self, scored: DataFrame) -> Column:
        return scored.y
