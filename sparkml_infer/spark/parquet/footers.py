"""What a file's footer says: its row groups, and whether pyarrow would read it as Spark does."""

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from sparkml_infer.spark.parquet.arrow_types import reads_alike
from sparkml_infer.spark.parquet.calendars import may_hold_legacy_dates
from sparkml_infer.spark.parquet.layout import Obstacle, Wanted


def checked_row_groups(
    file: pq.ParquetFile, wanted: Wanted
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The rows of each row group, and the uncompressed bytes of its wanted columns."""
    types = _checked_types(file.schema_arrow, wanted.stored)
    footer = file.metadata
    notes = footer.metadata or {}
    groups = [footer.row_group(index) for index in range(footer.num_row_groups)]
    sizes = [0] * len(groups)
    for leaf, (name, *_) in enumerate(file.reader.column_paths):
        if name not in types:
            continue
        chunks = [group.column(leaf) for group in groups]
        if may_hold_legacy_dates(footer.schema.column(leaf), chunks, notes, wanted):
            raise Obstacle(f"{name!r} may hold dates before 1900 in the legacy calendar")
        if any(chunk.compression == "LZO" for chunk in chunks):
            raise Obstacle(f"{name!r} is compressed with LZO")
        if any(_may_hold_unreadable_page(chunk, footer.created_by) for chunk in chunks):
            raise Obstacle(f"pyarrow before 20 cannot read version 2 pages of nulls in {name!r}")
        if "fixed_size_list" in types[name] and any(map(_may_hold_null, chunks)):
            raise Obstacle(f"pyarrow cannot read nulls in the fixed-size lists of {name!r}")
        sizes = [n + _decoded_bytes(chunk) for n, chunk in zip(sizes, chunks, strict=True)]
    return tuple(group.num_rows for group in groups), tuple(sizes)


def _decoded_bytes(chunk: pq.ColumnChunkMetaData) -> int:
    """Numbers that repeat take far less room in the file, even uncompressed."""
    width = {"INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8}.get(chunk.physical_type, 0)
    return int(max(chunk.total_uncompressed_size, chunk.num_values * width))


def columns_with_values(file: pq.ParquetFile, groups: Sequence[int]) -> set[str]:
    """Those that the statistics do not show to be all null or empty."""
    chunks = (
        (path[0], file.metadata.row_group(group).column(leaf))
        for leaf, path in enumerate(file.reader.column_paths)
        for group in groups
    )
    return {n for n, c in chunks if c.statistics is None or c.statistics.null_count != c.num_values}


def _checked_types(found: pa.Schema, wanted: pa.Schema) -> dict[str, str]:
    alike: dict[str, list[pa.Field]] = {}
    for field in found:
        alike.setdefault(field.name.lower(), []).append(field)
    types = {}
    for field in wanted:
        candidates = alike.get(field.name.lower(), [])
        if [each.name for each in candidates] != [field.name]:
            raise Obstacle(f"the schemas differ, and it has no one column named {field.name!r}")
        own = candidates[0].type
        if not reads_alike(own, field.type):
            raise Obstacle(
                f"the schemas differ: {field.name!r} is {own}, and {field.type} for Spark"
            )
        if own != field.type:
            pa.nulls(1, own).cast(field.type)  # An older pyarrow may lack this cast.
        types[field.name] = str(own)
    return types


def _may_hold_unreadable_page(chunk: pq.ColumnChunkMetaData, writer: str) -> bool:
    """Only for version 1 pages does Spark's writer list the levels' encoding as well."""
    if pa.cpp_version_info.major >= 20 or not writer.startswith("parquet-mr"):
        return False
    is_version_1 = len(chunk.encodings) > 1 and {"RLE", "BIT_PACKED"} & set(chunk.encodings)
    return not is_version_1 and _may_hold_null(chunk)


def _may_hold_null(chunk: pq.ColumnChunkMetaData) -> bool:
    return bool(chunk.num_values) and (chunk.statistics is None or chunk.statistics.null_count != 0)
