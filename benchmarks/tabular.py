"""What the light models on numeric columns share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql.types import DataType

from benchmarks.peer import kept_session
from benchmarks.workloads import Feeds, Score, Variants
from sparkml_infer.spark.transport_choice import HAS_ARROW_UDF

#: Rows in a run of the hand-written UDF and the bare runtime. Larger ones are no faster.
RUN_ROWS = 2048


class Tabular(ABC):
    #: Spark hands a UDF at most 10,000 rows at a time, so no larger size could differ.
    peer_batch_sizes = (256, 1024, 4096, 10_000)
    kept: tuple[str, ...] | None

    def variants(self, device: str) -> Variants:
        """`map` sends every input back, so it is no choice where they are dropped."""
        applies = {"auto": True, "pandas": HAS_ARROW_UDF, "map": self.kept is None}
        return [{"transport": name} for name in applies if applies[name]]

    @abstractmethod
    def mlflow(self, spark: SparkSession, model: Path) -> Score: ...

    @abstractmethod
    def by_hand(self, model: Path) -> Score:
        """An Arrow UDF that avoids every copy and Python object it can, and checks nothing."""


def in_runs(x: np.ndarray) -> Feeds:
    return [{"x": x[start : start + RUN_ROWS]} for start in range(0, len(x), RUN_ROWS)]


def as_lists(matrix: np.ndarray) -> pa.Array:
    offsets = np.arange(len(matrix) + 1, dtype=np.int32) * matrix.shape[1]
    element = pa.field("element", pa.from_numpy_dtype(matrix.dtype), nullable=False)
    return pa.ListArray.from_arrays(offsets, matrix.ravel(), pa.list_(element))


def mlflow_udf(
    spark: SparkSession, model: Path, predict: Callable[..., pd.DataFrame], result_type: DataType
) -> Callable[..., Column]:
    """A model of our own making, since MLflow's ONNX flavour flattens array results."""
    import mlflow.pyfunc

    class Model(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return predict(kept_session(model), model_input)

    path = model.with_name("mlflow")
    if not path.exists():
        mlflow.pyfunc.save_model(str(path), python_model=Model(), pip_requirements=[])
    return mlflow.pyfunc.spark_udf(spark, str(path), result_type, env_manager="local")
