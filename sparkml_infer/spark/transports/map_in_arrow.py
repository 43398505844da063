"""The mapInArrow transport. Every column crosses to Python and back."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField, StructType

from sparkml_infer.spark.job import Job
from sparkml_infer.spark.worker import TaskScorer


def append_results(frame: DataFrame, job: Job, result_type: StructType, name: str) -> DataFrame:
    names = frame.columns
    positions = [names.index(column) for column in job.plan.columns]

    @job.on_worker
    def score(scorer: TaskScorer, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            inputs = [batch.column(position) for position in positions]
            yield from scorer.score_beside(batch.columns, inputs, [*batch.schema.names, name])

    def score_onnx(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return score(batches)

    # mapInArrow looks columns up by name, which fails on dots and on duplicates.
    plain = frame.toDF(*(f"column{position}" for position in range(len(names))))
    schema = StructType([*plain.schema.fields, StructField(name, result_type)])
    return plain.mapInArrow(score_onnx, schema).toDF(*names, name)
