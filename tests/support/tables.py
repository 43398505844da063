"""Test data, written column by column, and the ways to score it."""

from dataclasses import replace

import pyarrow as pa
from pyspark.errors import PythonException
from pyspark.ml.linalg import Vector, VectorUDT
from pyspark.sql import Row
from pyspark.sql import types as T

from sparkml_infer.errors import worker_error
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.pyspark_internals import is_connect, to_arrow_type
from sparkml_infer.scoring.keyed_scorer import open_scorer
from sparkml_infer.scoring.plan import wire_name
from sparkml_infer.scoring.planner import make_plan

BOOL, STRING, BINARY, VECTOR = T.BooleanType(), T.StringType(), T.BinaryType(), VectorUDT()
BYTE, SHORT, INT, LONG = T.ByteType(), T.ShortType(), T.IntegerType(), T.LongType()
FLOAT, DOUBLE = T.FloatType(), T.DoubleType()
NAN = float("nan")


def array(element, depth=1):
    return T.ArrayType(array(element, depth - 1)) if depth else element


def schema_of(columns):
    """`columns` is {name: (Spark type, values)}."""
    return T.StructType([T.StructField(name, kind) for name, (kind, _) in columns.items()])


def frame_of(spark, **columns):
    """One partition, so that the rows meet in one batch."""
    rows = list(zip(*(values for _, values in columns.values()), strict=True))
    if is_connect(spark):
        return spark.createDataFrame(rows, schema_of(columns)).coalesce(1)
    return spark.createDataFrame(spark.sparkContext.parallelize(rows, 1), schema_of(columns))


def arrow_of(kind, values):
    if kind == VECTOR:
        kind, values = VECTOR.sqlType(), [v if v is None else VECTOR.serialize(v) for v in values]
    return pa.array(values, to_arrow_type(kind))


def plan_of(stage, schema):
    return make_plan(stage._request(), Columns(schema))


def score_without_spark(stage, columns, wrap=lambda spec: spec):
    """{result column: values}, from the scorer alone. `wrap` may stand in for the engine."""
    plan, request = plan_of(stage, schema_of(columns)), stage._request()
    plan = replace(plan, engine=wrap(plan.engine))
    batch = pa.record_batch([arrow_of(*columns[name]) for name in plan.columns], plan.columns)
    results = pa.Table.from_batches(list(open_scorer(plan).score(batch)))
    if request.handle_invalid == "skip":
        results = results.filter(results["reason"].is_null())
    scored = {
        column.name: _values(column, [results[wire_name(index, f)] for f in column.fields])
        for index, head in enumerate(plan.heads)
        for column in head.columns
    }
    if request.error_column:
        scored[request.error_column] = results["reason"].to_pylist()
    return scored


def _values(column, parts):
    """What Spark would make of a column's fields."""
    rows = [part.to_pylist() for part in parts]
    if column.form == "records":
        record = Row(*column.fields)
        return [row[0] and list(map(record, *row)) for row in zip(*rows, strict=True)]
    if pa.types.is_list(parts[0].type) and pa.types.is_map(parts[0].type.value_type):
        return [row and list(map(dict, row)) for row in rows[0]]
    return [row and dict(row) for row in rows[0]] if pa.types.is_map(parts[0].type) else rows[0]


def score_with_spark(spark, stage, columns):
    """{result column: values}. The input columns must come back as they were."""
    frame = frame_of(spark, **columns)
    scored = stage.transform(frame)
    assert scored.schema.fields[: len(columns)] == frame.schema.fields
    rows = collect(scored)
    if stage.getHandleInvalid() != "skip":
        assert repr([row[: len(columns)] for row in rows]) == repr([r[:] for r in frame.collect()])
    return {name: [_plain(row[name]) for row in rows] for name in scored.columns[len(columns) :]}


def collect(frame):
    """Raises a worker's error as itself."""
    try:
        return frame.collect()
    except PythonException as failure:
        raise (worker_error(failure) or failure) from None


def same(got, expected):
    """Equality that tells NaN from null, and takes NaN as equal to itself."""
    return repr(got) == repr(expected)


def _plain(value):
    return value.toArray().tolist() if isinstance(value, Vector) else value
