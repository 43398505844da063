"""The iterator pandas UDF transport, on every Spark."""

from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.functions import pandas_udf
from pyspark.sql.types import StructType

from sparkml_infer.spark.job import Job
from sparkml_infer.spark.transports.packing import pack
from sparkml_infer.spark.transports.pandas_wire import encode
from sparkml_infer.spark.transports.udf_call import append_once, arguments
from sparkml_infer.spark.worker import TaskScorer


class FinishedColumn(pd.arrays.ArrowExtensionArray):  # type: ignore[misc]
    """An Arrow array that is already exactly what the JVM expects.

    Spark maps a converter over an array result, which makes a Python object of every element and
    then reads each NaN as null. For our types that converter changes no value, so it is skipped.
    """

    def map(self, *_: Any, **__: Any) -> "FinishedColumn":
        return self


def append_results(frame: DataFrame, job: Job, result_type: StructType, name: str) -> DataFrame:
    sent, packing = pack(frame, job.plan.columns)
    encoded = [encode(column, data_type) for column, data_type in sent]
    decoders = [decoder for _, decoder in encoded]

    @job.on_worker
    def score(
        scorer: TaskScorer, batches: Iterable[tuple[pd.Series, ...]]
    ) -> Iterator[pd.DataFrame]:
        for batch in batches:
            received = iter(arguments(batch))
            for results in scorer.score(packing.unpack([decode(received) for decode in decoders])):
                yield _to_pandas(results)

    def score_onnx(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
        return score(batches)

    udf = pandas_udf(score_onnx, result_type)  # type: ignore[call-overload]
    call = udf(*(part for parts, _ in encoded for part in parts))
    return append_once(frame, job.plan, call, name)


def _to_pandas(results: pa.StructArray) -> pd.DataFrame:
    pairs = zip(results.type, results.flatten(), strict=True)
    return pd.DataFrame({field.name: FinishedColumn(array) for field, array in pairs}, copy=False)
