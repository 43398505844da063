"""Writing Parquet, and comparing the routes over it."""

import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import functions as F

from sparkml_infer import OnnxTransformer
from sparkml_infer.inputs.columns import column
from tests.support import models
from tests.support.tables import collect

READS_V2_NULLS = pa.cpp_version_info.major >= 20
_OUTPUTS = tempfile.TemporaryDirectory()


def copier(**params):
    """Gives the int64 column x back as y."""
    return OnnxTransformer(model=models.identity("int64"), **params)


def write(path, columns, **options):
    """One file, by pyarrow."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def everything_in(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def writers(folder):
    """The libraries that wrote its files."""
    return {pq.read_metadata(file).created_by.split()[0] for file in folder.glob("part-*")}


def compare_routes(spark, path, stage=None, keep=None, *, where=None, direct=True, writes=True):
    """The rows, once transform and both Parquet routes have given the same ones and schema."""
    stage = stage or copier()
    scored = stage.transformParquet(spark, path, keep, where=where)
    assert not (direct and scored.inputFiles())
    assert direct or where is not None or scored.inputFiles()
    rows = _same_rows(scored, _transformed(spark, path, stage, keep, where))
    if writes:
        compare_written(spark, path, stage, keep, where=where, by_workers=direct)
    return rows


def compare_written(spark, path, stage=None, keep=None, *, where=None, by_workers=True):
    """The output of scoreParquet, once Spark has read it as it does that of its own writer."""
    stage, folder = stage or copier(), Path(tempfile.mkdtemp(dir=_OUTPUTS.name))
    stage.scoreParquet(spark, path, folder / "ours", keep, where=where)
    assert writers(folder / "ours") == {"parquet-cpp-arrow" if by_workers else "parquet-mr"}
    _transformed(spark, path, stage, keep, where).write.parquet(str(folder / "own"))
    ours, own = (spark.read.parquet(str(folder / name)) for name in ("ours", "own"))
    _same_rows(ours, own)
    return ours


def _transformed(spark, path, stage, keep, where):
    frame = spark.read.parquet(str(path))
    scored = stage.transform(frame if where is None else frame.where(where))
    if keep is None:
        return scored
    return scored.select(*map(column, [*keep, *scored.columns[len(frame.columns) :]]))


def _same_rows(frame, expected):
    assert frame.schema == expected.schema
    rows, expected_rows = (collect(_with_text_for_times(each)) for each in (frame, expected))
    assert sorted(map(repr, rows)) == sorted(map(repr, expected_rows))
    return rows


def _with_text_for_times(frame):
    """Python has no years past 9999, and rounds old timestamps."""
    for name, kind in frame.dtypes:
        if "timestamp" in kind or "date" in kind:
            frame = frame.withColumn(name, F.to_json(F.struct(column(name))))
    return frame
