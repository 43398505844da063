"""A task's reading, without Spark."""

import numpy as np
import pyarrow as pa
import pytest

from sparkml_infer import SparkMLInferError
from sparkml_infer.spark.parquet.footers import (
    DataFile,
    Piece,
    WantedColumns,
    checked_row_groups,
    open_parquet,
)
from sparkml_infer.spark.parquet.read_task import BATCH_BYTES, PieceReader
from sparkml_infer.storage.files import locate
from tests.support.parquet import write


def batches_of(uri, size, types, rows=None):
    wanted = WantedColumns(pa.schema(types), pa.schema([]), trusts_dates=True, trusts_int96=True)
    with open_parquet(uri, size) as file:
        groups = checked_row_groups(file, wanted)
    data = DataFile(uri, size, bytes(pa.record_batch([], []).serialize()), *groups)
    return PieceReader(wanted).read([Piece(data, rows or range(sum(data.group_rows)))])


def read(path, types, rows=None):
    return batches_of(path.as_uri(), path.stat().st_size, types, rows)


@pytest.mark.parametrize("rows", [range(1000), range(1), range(299, 301), range(650, 1000)])
def test_any_stretch_of_rows(tmp_path, rows):
    lists = [[row] * (row % 3) for row in range(1000)]
    path = write(tmp_path / "a", {"x": lists}, row_group_size=300)
    table = pa.Table.from_batches(read(path, {"x": pa.list_(pa.int64())}, rows))
    assert table["x"].to_pylist() == lists[rows.start : rows.stop]


def test_large_row_group_is_never_in_memory_whole(tmp_path):
    values = np.random.default_rng(0).random((200_000, 64))
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), 64).cast(pa.list_(pa.float64()))
    path = write(tmp_path / "a", {"x": lists}, use_dictionary=False)
    before = pa.total_allocated_bytes()
    held = [pa.total_allocated_bytes() - before for _ in read(path, {"x": lists.type})]
    assert max(held) < 4 * BATCH_BYTES < values.nbytes / 2


def test_repeated_large_values_come_in_bounded_batches(tmp_path):
    repeated = pa.DictionaryArray.from_arrays([0] * 2000, ["a" * 100_000])
    path = write(tmp_path / "a", {"x": repeated}, store_schema=False)
    batches = [(len(batch), batch.nbytes) for batch in read(path, {"x": pa.string()})]
    assert sum(rows for rows, _ in batches) == 2000
    assert BATCH_BYTES / 2 < max(size for _, size in batches) <= BATCH_BYTES


@pytest.mark.skipif(pa.cpp_version_info.major < 15, reason="needs page checksums")
def test_damaged_page_is_an_error_and_other_columns_are_not_read(tmp_path):
    columns = {"x": [0x0102030405060708], "other": [1]}
    options = {"write_statistics": False, "compression": "none", "write_page_checksum": True}
    path = write(tmp_path / "a", columns, **options)
    path.write_bytes(path.read_bytes().replace(bytes(range(8, 0, -1)), bytes(8)))
    with pytest.raises(SparkMLInferError, match="damaged"):
        list(read(path, {"x": pa.int64()}))
    assert next(read(path, {"other": pa.int64()})).to_pydict() == {"other": [1]}


def test_s3(s3_server, s3_client, tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{s3_server}")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy-key")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy-secret")
    path, uri = write(tmp_path / "a", {"x": [1, 2]}), "s3a://tables/t/p=a%20b/a"
    s3_client.create_bucket(Bucket="tables")
    s3_client.upload_file(str(path), "tables", "t/p=a b/a")
    (batch,) = batches_of(uri, path.stat().st_size, {"x": pa.int64()})
    assert batch.to_pydict() == {"x": [1, 2]}


@pytest.mark.parametrize("blank", [None, []])
def test_blank_rows_before_wide_ones(tmp_path, blank):
    wide = pa.ListArray.from_arrays(np.arange(6001) * 4096, np.ones(6000 * 4096, np.float32))
    lists = pa.concat_arrays([pa.array([blank] * 50_000, wide.type), wide])
    path = write(tmp_path / "a", {"x": lists})
    sizes = [batch.nbytes for batch in read(path, {"x": wide.type})]
    assert max(sizes) < 3 * BATCH_BYTES < wide.nbytes / 2


def test_googles_storage_is_given_up_on_soon():
    """Making the client opens no connection."""
    files, path = locate("gs://anonymous@bucket/a")
    (options,) = files.__reduce__()[1]
    assert (options["retry_time_limit"].total_seconds(), path) == (15, "bucket/a")
