"""A prediction of one number a row, or of several."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.model.probe_result import OutputLayout
from sparkml_infer.model.variables import DOUBLE
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, RunInfo, as_matrix

#: By the names of PyTorch's classes.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "LogSigmoid": lambda logits: -np.logaddexp(0, -logits),
    "ReLU": lambda logits: np.maximum(logits, 0),
    "Sigmoid": lambda logits: np.exp(-np.logaddexp(0, -logits)),
    "Softplus": lambda logits: np.logaddexp(0, logits),
    "Tanh": np.tanh,
}


@dataclass(frozen=True)
class RegressorHead:
    layout: OutputLayout
    column: str
    targets: int
    decisions: Mapping[str, str]
    #: One of ACTIVATIONS.
    activation: str | None = None

    @property
    def layouts(self) -> list[OutputLayout]:
        return [self.layout]

    @property
    def fields(self) -> dict[str, Field]:
        return {"prediction": Field(DOUBLE, depth=0 if self.targets == 1 else 1)}

    @property
    def columns(self) -> list[ResultColumn]:
        return [ResultColumn(self.column, ("prediction",), size=self.targets)]

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        values = as_matrix(tensors[self.layout.name], self.layout, self.targets).astype(np.float64)
        if self.activation:
            values = ACTIVATIONS[self.activation](values)
        return {"prediction": NestedValues.of_tensor(values[:, 0] if self.targets == 1 else values)}
