"""The task that gives one output in a column of its own, as the model gives it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Final, Literal

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import SchemaError
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult, SequenceLayout
from sparkml_infer.model.variables import (
    STRING,
)
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, RunInfo, Task, as_matrix

OutputFormat = Literal["nested", "flat", "vector"]


@dataclass(frozen=True)
class OutputHead:
    layout: OutputLayout
    column: str
    format: OutputFormat

    @property
    def layouts(self) -> list[OutputLayout]:
        return [self.layout]

    @property
    def fields(self) -> dict[str, Field]:
        if self.format != "nested":
            return {"output": Field(self.layout.dtype, 1)}
        return {"output": Field(self.layout.dtype, self._depth, self.layout.map_keys)}

    @property
    def columns(self) -> list[ResultColumn]:
        form: Final = "vector" if self.format == "vector" else "plain"
        return [ResultColumn(self.column, ("output",), form, self._size)]

    @property
    def decisions(self) -> dict[str, str]:
        return {}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        nested = self._nested(tensors[self.layout.name], run)
        return {"output": nested if self.format == "nested" else nested.flattened()}

    @property
    def _depth(self) -> int:
        if self.layout.row_shape is None:
            return 1
        return len(self.layout.row_shape)

    @property
    def _size(self) -> int | None:
        shape = self.layout.row_shape
        if self.layout.map_keys is not None:
            return len(self.layout.map_keys)
        if shape is None or None in shape:
            return None
        return math.prod(size or 0 for size in shape)

    def _nested(self, tensor: Array, run: RunInfo) -> NestedValues:
        layout = self.layout
        if isinstance(layout, SequenceLayout):
            lists = []
            if layout.spread != "rows":
                lists = [np.array([len(row) for row in tensor])]
            items = [item for row in tensor for item in row]
            inner = NestedValues.of_items(items, self._depth - len(lists), layout.dtype)
            return NestedValues(inner.values, [*lists, *inner.lengths])
        # A Vector's size stands in the schema, and a map has a value for each key.
        is_promised = self.format == "vector" or layout.map_keys is not None
        if is_promised and (size := self._size) is not None:
            return NestedValues.of_tensor(as_matrix(tensor, layout, size))
        added = {axis: run.padding(followed) for axis, followed in (layout.follows or {}).items()}
        if not any(amounts.any() for amounts in added.values()):
            return NestedValues.of_tensor(tensor)
        shapes = np.tile(np.array(tensor.shape[1:], np.int64), (len(tensor), 1))
        for axis, amounts in added.items():
            shapes[:, axis] -= amounts
        return NestedValues.of_padded(tensor, shapes)


@dataclass(frozen=True)
class OutputTask(Task):
    tensor: str
    column: str
    format: OutputFormat

    @property
    def tensors(self) -> list[str]:
        return [self.tensor]

    def make_head(self, probe_result: ProbeResult) -> OutputHead:
        layout = probe_result.outputs[self.tensor]
        if self.format == "vector" and layout.dtype == STRING:
            raise SchemaError(
                f"The output {self.tensor!r} holds text, which a Vector cannot. "
                "Choose another outputFormat, or leave it out with `outputs`."
            )
        return OutputHead(layout, self.column, self.format)
