"""The tasks that give each feature's SHAP value, and the columns with the largest ones."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import ParamError, SchemaError, format_names
from sparkml_infer.model.native import CONTRIBUTIONS, LABEL, NativeModel
from sparkml_infer.model.probe_result import ContributionsLayout, OutputLayout, ProbeResult
from sparkml_infer.model.variables import DOUBLE, STRING, DType, Label
from sparkml_infer.tasks.base import Field, NestedValues, RecordsHead, ResultColumn, RunInfo, Task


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
        layout = probe_result.outputs[CONTRIBUTIONS]
        keys = layout.map_keys or ()
        if len(set(keys)) < len(keys):
            raise SchemaError(f"contributionsCol needs distinct names, not {format_names(keys)}.")
        return ContributionsHead(layout, self.column)


@dataclass(frozen=True)
class ReasonsHead(RecordsHead):
    types: ClassVar[Mapping[str, DType]] = {"feature": STRING, "contribution": DOUBLE}

    contributions: ContributionsLayout
    count: int
    #: The predicted label and its possible values, if that chooses among the contributions.
    label: OutputLayout | None
    classes: tuple[Label, ...]

    @property
    def layouts(self) -> list[OutputLayout]:
        return list(filter(None, (self.contributions, self.label)))

    @property
    def fields(self) -> dict[str, Field]:
        names = tuple(dict.fromkeys(self.contributions.owners))
        return {"feature": Field(STRING, 1, labels=names), "contribution": Field(DOUBLE, 1)}

    @property
    def decisions(self) -> dict[str, str]:
        return {}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        values = tensors[CONTRIBUTIONS]
        if self.label is not None:
            values = values[np.arange(len(values)), self._positions(tensors[LABEL])]
        elif values.ndim == 3:  # There is one margin for each of two classes.
            values = values[:, 1]
        names, totals = self._by_owner(values[:, :-1])
        largest = np.argsort(-abs(totals), axis=1, kind="stable")[:, : self.count]
        return {
            "feature": NestedValues.of_tensor(names[largest]),
            "contribution": NestedValues.of_tensor(np.take_along_axis(totals, largest, axis=1)),
        }

    def _positions(self, labels: Array) -> Indices:
        classes = np.array(self.classes, labels.dtype)
        positions: Indices = (labels[:, np.newaxis] == classes).argmax(axis=1)
        return positions

    def _by_owner(self, values: Array) -> tuple[Array, Array]:
        """Return the distinct owners, and the sum of each one's values."""
        owners = self.contributions.owners
        places = {name: place for place, name in enumerate(dict.fromkeys(owners))}
        names = np.array(list(places), STRING)
        if len(places) == len(owners):
            return names, values
        groups = np.array([places[name] for name in owners])
        order = np.argsort(groups, kind="stable")
        starts = np.searchsorted(groups[order], np.arange(len(places)))
        return names, np.add.reduceat(values[:, order], starts, axis=1)


@dataclass(frozen=True)
class ReasonsTask(Task):
    model: NativeModel
    column: str
    count: int

    def __post_init__(self) -> None:
        has_targets = self.model.classes is None and self.model.predictor.outputs > 1
        if has_targets or self.model.is_multi_label:
            raise ParamError(
                "reasonsCol explains one prediction a row, and the model has several targets or "
                "labels. Use contributionsCol, which has a map for each."
            )

    @property
    def tensors(self) -> list[str]:
        if len(self.model.classes or ()) > 2:
            return [CONTRIBUTIONS, LABEL]
        return [CONTRIBUTIONS]

    def make_head(self, probe_result: ProbeResult) -> ReasonsHead:
        contributions = probe_result.outputs[CONTRIBUTIONS]
        assert isinstance(contributions, ContributionsLayout)
        label = probe_result.outputs[LABEL] if LABEL in self.tensors else None
        classes = tuple(self.model.classes or ())
        return ReasonsHead(self.column, contributions, self.count, label, classes)
