"""The task that gives a Python model's result in its own type, with a column for each field."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from sparkml_infer.errors import ModelError
from sparkml_infer.model.native import PREDICTION
from sparkml_infer.model.probe_result import ArrowLayout, ProbeResult
from sparkml_infer.model.python_model import RESULT
from sparkml_infer.model.variables import DOUBLE, STRING
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, RunInfo, Task


@dataclass(frozen=True)
class TypedResultHead:
    layout: ArrowLayout
    #: None for the usual names.
    column: str | None

    @property
    def layouts(self) -> list[ArrowLayout]:
        return [self.layout]

    @property
    def fields(self) -> dict[str, Field]:
        types = self._types.values()
        return {f"part{place}_": _field(kind) for place, kind in enumerate(types)}

    @property
    def columns(self) -> list[ResultColumn]:
        pairs = zip(self._types, self.fields, strict=True)
        return [ResultColumn(column, (field,)) for column, field in pairs]

    @property
    def decisions(self) -> dict[str, str]:
        return {}

    def finish(self, tensors: Mapping[str, Any], run: RunInfo) -> dict[str, NestedValues]:
        parts = [tensors[RESULT]]
        if self._is_split:
            parts = tensors[RESULT].flatten()
        return dict(zip(self.fields, map(NestedValues, parts), strict=True))

    @property
    def _is_split(self) -> bool:
        return self.column is None and pa.types.is_struct(self.layout.arrow_type)

    @property
    def _types(self) -> dict[str, pa.DataType]:
        if self._is_split:
            return {field.name: field.type for field in self.layout.arrow_type}
        return {self.column or PREDICTION: self.layout.arrow_type}


@dataclass(frozen=True)
class TypedResultTask(Task):
    column: str | None
    #: The type that the user has stated, if any.
    result_type: pa.DataType | None

    @property
    def tensors(self) -> list[str]:
        return [RESULT]

    def make_head(self, probe_result: ProbeResult) -> TypedResultHead:
        layout = probe_result.outputs[RESULT]
        assert isinstance(layout, ArrowLayout)
        if layout.arrow_type is None:
            raise ModelError(
                f"Made-up rows do not show the type of the model's result.{layout.failure} Set "
                "resultType, such as 'double' or 'label string, score double'."
            )
        return TypedResultHead(layout, self.column)


def _field(kind: pa.DataType) -> Field:
    element = kind
    depth = 0
    while pa.types.is_list(element):
        element = element.value_type
        depth += 1
    is_number = pa.types.is_floating(element) or pa.types.is_integer(element)
    return Field(
        DOUBLE if is_number or pa.types.is_boolean(element) else STRING, depth, arrow_type=kind
    )
