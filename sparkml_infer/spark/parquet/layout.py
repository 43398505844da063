"""What the driver and the workers tell each other about a data set."""

from dataclasses import dataclass

import pyarrow as pa


class Obstacle(Exception):
    """Why workers might not read or write what Spark would. The ordinary route is then taken."""


@dataclass(frozen=True)
class Wanted:
    """The columns to read, in the types that Spark gives them."""

    stored: pa.Schema
    #: Those whose values stand in the names of folders.
    partitions: pa.Schema
    #: Whether Spark would take old dates, and old INT96 timestamps, from other writers as they are.
    trusts_dates: bool
    trusts_int96: bool


@dataclass(frozen=True)
class DataFile:
    uri: str
    size: int
    #: Its values of `Wanted.partitions`, as a serialised Arrow batch of one row.
    partition: bytes
    #: For each row group, its rows and the uncompressed bytes of the wanted columns.
    group_rows: tuple[int, ...]
    group_bytes: tuple[int, ...]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one file."""

    file: DataFile
    rows: range
