"""The task that tells whether a row's text was cut."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.inputs.base import TRUNCATED
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, RunInfo, Task


@dataclass(frozen=True)
class TruncationTask(Task):
    """The task that tells whether a text was cut. It reads no tensor, and is its own head."""

    needs_extras: ClassVar[Mapping[str, str]] = {
        TRUNCATED: "truncatedCol is set, but no string column feeds token ids. Unset it."
    }

    column: str

    @property
    def tensors(self) -> list[str]:
        return []

    def make_head(self, probe_result: ProbeResult) -> "TruncationTask":
        return self

    @property
    def layouts(self) -> list[OutputLayout]:
        return []

    @property
    def fields(self) -> dict[str, Field]:
        return {TRUNCATED: Field(np.dtype(bool), 0)}

    @property
    def columns(self) -> list[ResultColumn]:
        return [ResultColumn(self.column, (TRUNCATED,))]

    @property
    def decisions(self) -> dict[str, str]:
        return {}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        return {TRUNCATED: NestedValues(run.extras[TRUNCATED])}

    @property
    def piece_fields(self) -> dict[str, Field]:
        return self.fields

    def merge(self, fields: Mapping[str, pa.Array], bounds: Indices) -> dict[str, pa.Array]:
        flags = fields[TRUNCATED].to_numpy(zero_copy_only=False)
        return {TRUNCATED: pa.array(np.logical_or.reduceat(flags, bounds[:-1]), pa.bool_())}
