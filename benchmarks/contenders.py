"""The ways to score that are compared. Each appends the column `y`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from pyspark.ml.functions import predict_batch_udf
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, FloatType

from benchmarks.workloads import Workload
from sparkml_infer import OnnxTransformer
from sparkml_infer.spark.transports.udf_call import COLUMNAR_INPUT

#: Spark hands a UDF at most 10,000 rows at a time, so no larger size could differ.
PEER_BATCH_SIZES = (256, 1024, 4096, 10_000)


@dataclass(frozen=True)
class Contender:
    name: str
    score: Callable[[DataFrame], DataFrame]
    #: Session settings while it runs.
    settings: Mapping[str, str] = field(default_factory=dict)


def ours(model: Path, transport: str, device: str) -> Contender:
    stage = OnnxTransformer(model=model, device=device, transport=transport)
    return Contender(f"transport={transport}", stage.transform)


def peers(spark: SparkSession, model: Path, workload: Workload, device: str) -> list[Contender]:
    """The peer at each batch size, with the one setting known to speed it up, and without."""
    faster = {COLUMNAR_INPUT: "false"} if spark.conf.isModifiable(COLUMNAR_INPUT) else {}
    tuned = [
        Contender(f"peer, batch {size}", _peer(model, workload, size, device), faster)
        for size in PEER_BATCH_SIZES
    ]
    untuned = Contender("peer, batch 4096, default settings", _peer(model, workload, 4096, device))
    return [*tuned, untuned] if faster else tuned


def _peer(
    model: Path, workload: Workload, batch_size: int, device: str
) -> Callable[[DataFrame], DataFrame]:
    def make_predict() -> Callable[[np.ndarray], np.ndarray]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # The task's CPUs, as for ours.
        provider = ("CPUExecutionProvider", {})
        if device == "cuda":
            onnxruntime.preload_dlls()
            provider = ("CUDAExecutionProvider", {"use_tf32": 0})
        session = onnxruntime.InferenceSession(model, options, [provider])
        assert provider[0] in session.get_providers()
        return lambda x: session.run(None, {"x": x})[0]

    # Made once, so that workers keep the peer's session between runs too.
    udf = predict_batch_udf(
        make_predict,
        return_type=ArrayType(FloatType(), containsNull=False),
        batch_size=batch_size,
        input_tensor_shapes=[[workload.width_in]],
    )
    return lambda frame: frame.withColumn("y", udf("x"))
