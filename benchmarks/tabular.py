"""Light models on numeric columns."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
from onnx import helper, numpy_helper
from pyspark.ml.functions import array_to_vector, predict_batch_udf, vector_to_array
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import ArrayType, DoubleType, FloatType, StructType

from benchmarks.peer import peer_session
from benchmarks.workloads import Score, Variants
from sparkml_infer import OnnxClassifier, OnnxTransformer

HIDDEN_WIDTH = 128


class Tabular:
    #: Spark hands a UDF at most 10,000 rows at a time, so no larger size could differ.
    peer_batch_sizes = (256, 1024, 4096, 10_000)

    def variants(self, device: str) -> Variants:
        return [{"transport": name} for name in ("auto", "pandas", "map")]


@dataclass(frozen=True)
class Mlp(Tabular):
    """A float array in, a float array out."""

    name: str
    rows: int
    width_in: int
    width_out: int
    keeps_input: bool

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
        values = rng.standard_normal(len(ids) * self.width_in, dtype=np.float32)
        offsets = np.arange(len(ids) + 1, dtype=np.int32) * self.width_in
        return pa.table({"id": ids, "x": pa.ListArray.from_arrays(offsets, values)})

    def ours(self, model: Path, **params: str) -> Score:
        stage = OnnxTransformer(model=model, **params)
        return lambda frame: self._kept(stage.transform(frame))

    def peer(self, model: Path, batch_size: int, device: str) -> Score:
        def make_predict():
            session = peer_session(model, device)
            return lambda x: session.run(None, {"x": x})[0]

        # Made once, so that workers keep the peer's session between runs too.
        udf = predict_batch_udf(
            make_predict,
            return_type=ArrayType(FloatType(), containsNull=False),
            batch_size=batch_size,
            input_tensor_shapes=[[self.width_in]],
        )
        return lambda frame: self._kept(frame.withColumn("y", udf("x")))

    def numbers(self, scored: DataFrame) -> Column:
        return scored.y

    def _kept(self, scored: DataFrame) -> DataFrame:
        return scored if self.keeps_input else scored.drop("x")


@dataclass(frozen=True)
class Trees(Tabular):
    """Double columns into a binary LightGBM model, exported as usual: with a ZipMap."""

    name: str = "trees"
    rows: int = 400_000
    columns: tuple[str, ...] = tuple(f"c{index}" for index in range(30))

    def write_model(self, folder: Path) -> Path:
        import lightgbm
        import onnxmltools

        features = np.random.default_rng(0).standard_normal((5000, len(self.columns)))
        labels = (features[:, :10].sum(axis=1) + features[:, 10] * features[:, 11] > 0).astype(int)
        trained = lightgbm.LGBMClassifier(n_estimators=100, verbose=-1).fit(features, labels)
        tensor = onnxmltools.convert.common.data_types.FloatTensorType([None, len(self.columns)])
        path = folder / f"{self.name}.onnx"
        onnx.save(onnxmltools.convert_lightgbm(trained, initial_types=[("x", tensor)]), path)
        return path

    def table(self, ids: np.ndarray, rng: np.random.Generator) -> pa.Table:
        return pa.table(
            {"id": ids} | {name: rng.standard_normal(len(ids)) for name in self.columns}
        )

    def ours(self, model: Path, **params: str) -> Score:
        stage = OnnxClassifier(
            model=model, inputCols=self.columns, rawPredictionCol="", predictedLabelCol="", **params
        )
        return stage.transform

    def peer(self, model: Path, batch_size: int, device: str) -> Score:
        def make_predict():
            session = peer_session(model, device)

            def predict(x):
                labels, maps = session.run(None, {"x": x.astype(np.float32)})
                probabilities = np.array([(row[0], row[1]) for row in maps])
                return {"prediction": labels.astype(np.float64), "probability": probabilities}

            return predict

        results = StructType().add("prediction", "double")
        results.add("probability", ArrayType(DoubleType(), containsNull=False))
        udf = predict_batch_udf(make_predict, return_type=results, batch_size=batch_size)

        def score(frame: DataFrame) -> DataFrame:
            scored = frame.withColumn("results", udf(F.struct(*self.columns)))
            probability = array_to_vector(scored.results.probability).alias("probability")
            return scored.select(*frame.columns, probability, "results.prediction")

        return score

    def numbers(self, scored: DataFrame) -> Column:
        return F.array_append(vector_to_array(scored.probability), scored.prediction)
