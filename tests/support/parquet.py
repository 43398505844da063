"""Writing Parquet, and comparing the two routes over it."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

from sparkml_infer import OnnxTransformer
from sparkml_infer.inputs.columns import column
from tests.support import models
from tests.support.tables import collect

READS_V2_NULLS = pa.cpp_version_info.major >= 20


def copier(**params):
    """Gives the int64 column x back as y."""
    return OnnxTransformer(model=models.identity("int64"), **params)


def write(path, columns, **options):
    """One file, by pyarrow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def compare_routes(spark, path, stage=None, keep=None, *, direct=True):
    """The rows, once both routes have given the same ones and the same schema."""
    stage, frame = stage or copier(), spark.read.parquet(str(path))
    expected = stage.transform(frame)
    if keep is not None:
        expected = expected.select(*map(column, [*keep, *expected.columns[len(frame.columns) :]]))
    scored = stage.transformParquet(spark, path, keep)
    assert bool(scored.inputFiles()) != direct
    assert scored.schema == expected.schema
    rows, expected_rows = (collect(_with_text_for_times(each)) for each in (scored, expected))
    assert sorted(map(repr, rows)) == sorted(map(repr, expected_rows))
    return rows


def _with_text_for_times(frame):
    """Python has no years past 9999, and rounds old timestamps."""
    for name, kind in frame.dtypes:
        if "timestamp" in kind or "date" in kind:
            frame = frame.withColumn(name, F.to_json(F.struct(column(name))))
    return frame
