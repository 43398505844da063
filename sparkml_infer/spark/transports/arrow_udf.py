"""The Arrow UDF transport, from Spark 4.1."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.functions import arrow_udf
from pyspark.sql.types import StructType

from sparkml_infer.spark.job import Job
from sparkml_infer.spark.transports.packing import pack
from sparkml_infer.spark.transports.udf_call import append_once, arguments
from sparkml_infer.spark.worker import TaskScorer


def append_results(frame: DataFrame, job: Job, result_type: StructType, name: str) -> DataFrame:
    sent, packing = pack(frame, job.plan.columns)

    @job.on_worker
    def score(scorer: TaskScorer, batches: Iterable[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        for batch in batches:
            yield from scorer.score(packing.unpack(arguments(batch)))

    def score_onnx(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return score(batches)

    udf = arrow_udf(score_onnx, result_type)  # type: ignore[call-overload]
    return append_once(frame, job.plan, udf(*(column for column, _ in sent)), name)
