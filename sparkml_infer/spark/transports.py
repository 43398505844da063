"""Ways to carry rows to the scorer and back. Each appends the results as one struct column."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.types import StructField, StructType

from sparkml_infer.batching.gathering import gathered, gathered_batches
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.sessions import setting
from sparkml_infer.spark.job import Job, TaskScorer

Part = TypeVar("Part")

COLUMNAR_INPUT = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"

# The JVM measures every column again for every row, so many numbers go faster as one array.
_FEWEST_PACKED = 4
_PACKABLE = (T.IntegralType, T.FloatType, T.DoubleType)


def by_arrow_udf(frame: DataFrame, job: Job, result_type: StructType, name: str) -> DataFrame:
    sent, packing = pack(frame, job.plan.columns)

    @job.on_worker
    def score(scorer: TaskScorer, batches: Iterable[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        unpacked = (packing.unpack(arguments(batch)) for batch in batches)
        for columns in gathered(unpacked, scorer.plan.gathered_rows):
            yield from scorer.score(columns)

    def score_onnx(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
        return score(batches)

    udf = F.arrow_udf(score_onnx, result_type)  # type: ignore[attr-defined]
    return append_once(frame, job.plan, udf(*(column for column, _ in sent)), name)


def by_map_in_arrow(frame: DataFrame, job: Job, result_type: StructType, name: str) -> DataFrame:
    names = frame.columns
    positions = {name: names.index(name) for name in job.plan.top_columns}

    @job.on_worker
    def score(scorer: TaskScorer, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in gathered_batches(batches, scorer.plan.gathered_rows):
            inputs = scorer.plan.pick_columns(
                {name: batch.column(position) for name, position in positions.items()}
            )
            yield from scorer.score_beside(batch.columns, inputs, [*batch.schema.names, name])

    def score_onnx(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        return score(batches)

    # mapInArrow looks columns up by name, which fails on dots and on duplicates.
    plain = frame.toDF(*(f"column{position}" for position in range(len(names))))
    schema = StructType([*plain.schema.fields, StructField(name, result_type)])
    return plain.mapInArrow(score_onnx, schema).toDF(*names, name)


def arguments(received: Part | tuple[Part, ...]) -> list[Part]:
    """Return a UDF's arguments as a list. Spark passes one bare, and several as a tuple."""
    if isinstance(received, tuple):
        return list(received)
    return [received]


def append_once(frame: DataFrame, plan: ScoringPlan, call: Column, name: str) -> DataFrame:
    """Append a UDF's result so that each row is scored once.

    Spark would copy a plain UDF into every filter on its result. Marking it nondeterministic stops
    that, but also keeps filters on the inputs from being applied first. A generator allows those.
    """
    by_rows = _read_by_rows(frame, F.col(Columns.of(frame).spelled(plan.columns[0])))
    return by_rows.select("*", F.explode(F.array(call)).alias(name))


def _read_by_rows(frame: DataFrame, either: Column) -> DataFrame:
    """Keep a file scan from feeding the UDF directly, through a filter that passes every row.

    Newer Sparks would then convert the results to columns and back, element by element, which
    costs more than scoring with a light model does.
    """
    if not frame.sparkSession.conf.isModifiable(COLUMNAR_INPUT):
        return frame
    return frame.where(either.isNull() | either.isNotNull())


def prefer_row_input(spark: SparkSession) -> None:
    """Keep a file scan from feeding a function directly, unless the user has set that option."""
    if spark.conf.isModifiable(COLUMNAR_INPUT) and setting(spark, COLUMNAR_INPUT) is None:
        spark.conf.set(COLUMNAR_INPUT, "false")


@dataclass(frozen=True)
class ColumnPacking:
    #: For each column that is sent, the positions of the plan's columns in it.
    groups: Sequence[Sequence[int]]

    def unpack(self, received: Sequence[pa.Array]) -> list[pa.Array]:
        columns: dict[int, pa.Array] = {}
        for group, array in zip(self.groups, received, strict=True):
            columns.update(zip(group, _unpacked(array, len(group)), strict=True))
        return [columns[position] for position in range(len(columns))]


def _unpacked(array: pa.Array, count: int) -> list[pa.Array]:
    if count == 1:
        return [array]
    values = array.flatten()
    if values.null_count:
        return [values.take(np.arange(first, len(values), count)) for first in range(count)]
    return [pa.array(line) for line in values.to_numpy().reshape(-1, count).T.copy()]


def pack(
    frame: DataFrame, names: Sequence[str]
) -> tuple[list[tuple[Column, T.DataType]], ColumnPacking]:
    """Return the columns to send, with their types."""
    columns = Columns.of(frame)
    fields = {name: columns.get(name) for name in names}
    by_type: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        by_type.setdefault(fields[name].dataType.simpleString(), []).append(position)
    sent: list[tuple[Column, T.DataType]] = []
    groups: list[list[int]] = []
    for positions in by_type.values():
        alike = [fields[names[position]] for position in positions]
        if isinstance(alike[0].dataType, _PACKABLE) and len(alike) >= _FEWEST_PACKED:
            array_type = T.ArrayType(alike[0].dataType, any(field.nullable for field in alike))
            sent.append((F.array(*(columns.spelled(field.name) for field in alike)), array_type))
            groups.append(positions)
        else:
            sent += [_alone(F.col(columns.spelled(field.name)), field.dataType) for field in alike]
            groups += [[position] for position in positions]
    return sent, ColumnPacking(groups)


def _alone(column: Column, data_type: T.DataType) -> tuple[Column, T.DataType]:
    if not isinstance(data_type, T.UserDefinedType):
        return column, data_type
    parts = F.unwrap_udt(column)
    # A dense Vector's indices are null, and Spark 4 takes quadratic time over null arrays.
    indices = F.coalesce(parts["indices"], F.array().cast("array<int>"))
    vector = F.struct(
        parts["type"].alias("type"),
        parts["size"].alias("size"),
        indices.alias("indices"),
        parts["values"].alias("values"),
    )
    return vector, data_type.sqlType()
