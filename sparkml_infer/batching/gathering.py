"""Joining Spark's batches into larger ones, for a scorer whose runs have a high fixed cost."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

#: The most memory that gathered rows take.
GATHERED_BYTES = 96 << 20


def gathered(batches: Iterable[list[pa.Array]], rows: int) -> Iterator[list[pa.Array]]:
    """Join batches of columns until they have so many rows, or take GATHERED_BYTES."""
    if not rows:
        yield from batches
        return
    held: list[list[pa.Array]] = []
    count = size = 0
    for columns in batches:
        # A function's argument has no type in a batch of nulls from another function.
        if held and [array.type for array in columns] != [array.type for array in held[0]]:
            yield _joined(held)
            count = size = 0
        held.append(columns)
        count += len(columns[0])
        size += sum(array.nbytes for array in columns)
        if count >= rows or size >= GATHERED_BYTES:
            yield _joined(held)
            count = size = 0
    if held:
        yield _joined(held)


def gathered_batches(batches: Iterable[pa.RecordBatch], rows: int) -> Iterator[pa.RecordBatch]:
    if not rows:
        yield from batches
        return
    names: list[str] = []

    def columns_of(batch: pa.RecordBatch) -> list[pa.Array]:
        names[:] = batch.schema.names
        return list(batch.columns)

    for columns in gathered(map(columns_of, batches), rows):
        yield pa.RecordBatch.from_arrays(columns, names)


def _joined(held: list[list[pa.Array]]) -> list[pa.Array]:
    """Join the batches, and empty their list, so that they are not held twice for long."""
    columns = [pa.concat_arrays(arrays) for arrays in zip(*held, strict=True)]
    held.clear()
    return columns
