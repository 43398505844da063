"""The input seam on a worker: an encoder makes the values of model inputs from columns."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices, Mask, ShapedRows
from sparkml_infer.engines.base import Device
from sparkml_infer.errors import InvalidRowError, format_names
from sparkml_infer.model.limits import DEFAULT_LIMITS, Limits
from sparkml_infer.model.variables import DType, RowShape, Scalar, Variable, tensor_dtype

#: Rows are encoded in buckets that hold about this much memory.
BUCKET_BYTES = 64 << 20
#: A CPU is fastest when a run stays in its cache. A GPU needs more to be kept busy.
BATCH_BYTES = {"cpu": 4 << 20, "cuda": 128 << 20}
#: The extra that tells whether a row's text was cut.
TRUNCATED = "truncated"

CountedAs = Literal["numbers", "categories", "text"]


@dataclass(frozen=True)
class ColumnPlan:
    name: str
    #: Stands in for null.
    fill: Scalar | None = None


@dataclass(frozen=True)
class InputPlan:
    variable: Variable
    #: Several are joined in order.
    columns: tuple[ColumnPlan, ...]
    #: The declared shape of a row. An input of unknown rank takes the column's.
    row_shape: RowShape
    pad_value: Scalar | None = None
    zero_as_missing: bool = False
    #: The length of the table that the values index, if they do.
    table_size: int | None = None
    #: The longest row, if the values come from a tokenizer.
    most_tokens: int | None = None
    limits: Limits = DEFAULT_LIMITS

    @property
    def holds_tokens(self) -> bool:
        return self.most_tokens is not None

    @property
    def dtype(self) -> DType:
        return tensor_dtype(self.variable)

    @property
    def source_text(self) -> str:
        names = format_names(column.name for column in self.columns)
        if len(self.columns) == 1:
            return f"Column {names}"
        return f"The join of columns {names}"


class RowFaults:
    """The rows that cannot be scored. A null input is missing, and any other fault is invalid."""

    def __init__(self, count: int) -> None:
        self.missing: Mask = np.zeros(count, bool)
        self.invalid: Mask = np.zeros(count, bool)
        self.truncated: Mask = np.zeros(count, bool)
        self.reasons = np.full(count, None, object)
        #: The reasons without anything that they quote from the rows, for a report.
        self.summaries = np.full(count, None, object)
        #: What the encoders note about each row for the heads, such as a picture's size.
        self.extras: dict[str, Array] = {TRUNCATED: self.truncated}
        #: The column of each named feature, from which a reason may quote.
        self.feature_columns: dict[str, pa.Array] = {}

    @property
    def usable(self) -> Mask:
        return ~(self.missing | self.invalid)

    def repeated(self, copies: Indices) -> "RowFaults":
        """Return the faults with each row as often as `copies` says."""
        faults = RowFaults(int(copies.sum()))
        for name in ("missing", "invalid", "truncated", "reasons", "summaries"):
            getattr(faults, name)[:] = getattr(self, name).repeat(copies)
        return faults

    def mark_missing(self, rows: Indices, reason: str) -> None:
        fresh = rows[~self.missing[rows]]
        self.reasons[fresh] = reason
        self.summaries[fresh] = reason
        self.missing[rows] = True
        self.invalid[rows] = False

    def mark_invalid(
        self, rows: Indices, summary: str, reason: Callable[[int], str] | None = None
    ) -> None:
        """Mark rows with a summary that quotes none of them. `reason` may say more of each row."""
        fresh = rows[~(self.missing[rows] | self.invalid[rows])]
        if reason:
            self.reasons[fresh] = list(map(reason, fresh.tolist()))
        else:
            self.reasons[fresh] = summary
        self.summaries[fresh] = summary
        self.invalid[fresh] = True

    def mark_row_invalid(self, row: int, summary: str, reason: str) -> None:
        self.mark_invalid(np.array([row]), summary, lambda _: reason)

    def mark_unreadable(self, row: int, column: str, error: InvalidRowError) -> None:
        """Mark a row with an error whose message goes on from the column's name."""
        self.mark_row_invalid(
            row, f"Column {column!r} {error.summary}", f"Column {column!r} {error}"
        )


@dataclass(frozen=True)
class Resources:
    #: Where the encoders' files lie on this machine.
    folder: Path
    threads: int


class Encoder(ABC):
    """Makes the values of model inputs from columns, on a worker.

    It travels inside the task, so its module must not import onnx or pyspark.
    """

    #: Whether it makes its values, which may be far larger than the columns. Then the rows are
    #: encoded in buckets.
    decodes: ClassVar[bool] = True
    #: Whether its models are so slow that looking for equal rows costs next to nothing.
    merges_equal_rows: ClassVar[bool] = False
    #: What a report advises when encoding takes most of a job's time.
    advice: ClassVar[str]
    #: The names of the extras that it notes.
    extras: ClassVar[Sequence[str]] = ()

    @property
    def files(self) -> Sequence[str]:
        """The stored files that a worker needs."""
        return ()

    def batch_bytes(self, device: Device) -> int:
        """Return the bytes within which the automatic batch size keeps a run's widest tensor."""
        return BATCH_BYTES[device.kind]

    def loads_ahead(self, device: Device) -> bool:
        """Return whether the next bucket is encoded while the model runs.

        On a CPU that may slow both.
        """
        return device.kind == "cuda"

    def row_bytes(self, batch: pa.RecordBatch) -> Indices:
        """Return the memory that each row takes while it is encoded and held."""
        return np.zeros(batch.num_rows, np.int64)

    @abstractmethod
    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> Mapping[str, ShapedRows]:
        """Return the values of the inputs that it feeds, by name."""


@dataclass(frozen=True)
class ColumnUse:
    """How a model reads a column, and so how a report counts it."""

    kind: CountedAs
    #: The number of values in every row, if it is known.
    width: int | None = None
    #: The categories that the model knows, if it lists them.
    known: Sequence[Scalar] | None = None


@dataclass(frozen=True)
class Pieces:
    """Some of the model rows that a splitter made."""

    #: The row that each belongs to.
    owners: Indices
    values: Mapping[str, ShapedRows]
    faults: RowFaults


class Splitter(Encoder):
    """An encoder that makes several model rows of one row. It feeds all of the model's inputs."""

    @abstractmethod
    def split(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> Iterator[Pieces]:
        """Yield at least one piece of each usable row, in order and a bounded number at a time."""


class Splitting(ABC):
    """A task's request to have each row cut into several rows for the model."""

    #: The Param or stage that asks for it, for messages.
    asker: ClassVar[str]

    @abstractmethod
    def splitter(self, encoder: Encoder, resources: Resources) -> Splitter:
        """Return the encoder that stands in for the one that the input kind has made."""
