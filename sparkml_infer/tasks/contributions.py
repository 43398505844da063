"""The task that gives each feature's SHAP value."""

from collections.abc import Mapping
from dataclasses import dataclass

from sparkml_infer.batching.arrays import Array
from sparkml_infer.model.native import CONTRIBUTIONS
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.model.variables import DOUBLE
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, RunInfo, Task


@dataclass(frozen=True)
class ContributionsHead:
    layout: OutputLayout
    column: str

    @property
    def layouts(self) -> list[OutputLayout]:
        return [self.layout]

    @property
    def fields(self) -> dict[str, Field]:
        depth = len(self.layout.row_shape or ())
        return {CONTRIBUTIONS: Field(DOUBLE, depth, self.layout.map_keys)}

    @property
    def columns(self) -> list[ResultColumn]:
        return [ResultColumn(self.column, (CONTRIBUTIONS,))]

    @property
    def decisions(self) -> dict[str, str]:
        return {}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        return {CONTRIBUTIONS: NestedValues.of_tensor(tensors[CONTRIBUTIONS])}


@dataclass(frozen=True)
class ContributionsTask(Task):
    column: str

    @property
    def tensors(self) -> list[str]:
        return [CONTRIBUTIONS]

    def make_head(self, probe_result: ProbeResult) -> ContributionsHead:
        return ContributionsHead(probe_result.outputs[CONTRIBUTIONS], self.column)
