"""Reading whole files on a worker, as the rows that Spark's `binaryFile` source gives."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pyarrow as pa

from sparkml_infer.errors import DataError, FastPathClosed
from sparkml_infer.storage.arrow import ArrowPath

FILE_ROW = "path string, modificationTime timestamp, length long, content binary"
_SCHEMA = pa.schema(
    {
        "path": pa.string(),
        "modificationTime": pa.timestamp("us", "UTC"),
        "length": pa.int64(),
        "content": pa.binary(),
    }
)


def read_file_rows(_: Path, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield a row for each URI in the first column. As in Spark, an empty file gives none."""
    for uri in (uri for batch in batches for uri in batch[0].to_pylist()):
        try:
            content, nanoseconds = ArrowPath.of_qualified(uri).read()
        except (FastPathClosed, OSError) as error:
            raise DataError(
                f"Spark passes over {uri}, because a name starts with _, and a worker cannot read "
                f"it either ({error}). Rename it."
            ) from None
        if content:
            microseconds = nanoseconds // 1_000_000 * 1000  # Hadoop keeps only milliseconds.
            yield pa.record_batch(
                [[uri], [microseconds], [len(content)], [content]], schema=_SCHEMA
            )
