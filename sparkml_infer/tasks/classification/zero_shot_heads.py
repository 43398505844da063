"""The scores of candidate labels, from a model of entailment or from embeddings of pictures."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.model.variables import DOUBLE
from sparkml_infer.tasks.base import Field, NestedValues, RunInfo, to_column
from sparkml_infer.tasks.classification.head import ClassifierHead, Scores

_LOGIT = "logit"


class LabelScores(Scores):
    """A score for each label, even if there is only one."""

    @property
    def class_count(self) -> int:
        return self.width


@dataclass(frozen=True, kw_only=True)
class Similarities(LabelScores):
    """The logits of a model like CLIP, from a picture's embedding."""

    #: A column for each label: its embedding, times the model's scale.
    weights: Array
    bias: float

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def read(self, tensors: Mapping[str, Array]) -> Array:
        embeddings = super().read(tensors)
        embeddings /= np.linalg.norm(embeddings, axis=1, keepdims=True)
        logits: Array = embeddings @ self.weights + self.bias
        return logits


@dataclass(frozen=True)
class EntailmentHead(ClassifierHead):
    """A classifier whose model has a row for each label."""

    #: Positions among the logits of a pair.
    entailment: int
    contradiction: int

    @property
    def piece_fields(self) -> dict[str, Field]:
        return {_LOGIT: Field(DOUBLE, 0)}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        logits = tensors[self.layouts[0].name].astype(DOUBLE)
        if not np.isfinite(logits).all():
            raise InvalidRowError("The model's scores are NaN or infinite.")
        logit = logits[:, self.entailment]
        if self.score_type == "sigmoid":  # This gives the softmax of the two.
            logit = logit - logits[:, self.contradiction]
        return {_LOGIT: NestedValues(logit)}

    def merge(self, fields: Mapping[str, pa.Array], bounds: Indices) -> dict[str, pa.Array]:
        logits = fields[_LOGIT].to_numpy().reshape(-1, len(self._shown))
        runs = []
        if len(logits):
            runs.append(self._classify({self.layouts[0].name: logits}))
        return {
            name: to_column([results[name] for results in runs], field)
            for name, field in self.fields.items()
        }
