"""Encoders make tensors of columns that hold none, such as text and image files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import pyarrow as pa

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.columns.faults import RowFaults
from sparkml_infer.columns.input_plan import InputPlan
from sparkml_infer.columns.ragged import ShapedRows

#: Rows are encoded in buckets that hold about this much memory.
BUCKET_BYTES = 64 << 20


@dataclass(frozen=True)
class Resources:
    #: Where the encoders' files lie on this machine.
    folder: Path
    threads: int


class Encoder(Protocol):
    @property
    def files(self) -> Sequence[str]:
        """The stored files that a worker needs."""

    def row_bytes(self, batch: pa.RecordBatch) -> Indices:
        """The memory that each row takes while it is encoded and held."""

    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> Mapping[str, ShapedRows]:
        """The values of the inputs that it feeds, by name."""
