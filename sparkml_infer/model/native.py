"""A model that was imported from its own library. docs/saving.md describes its file."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from sparkml_infer.model.variables import DOUBLE, STRING, Label, Variable

#: The inputs: every feature as a number, and beside them those that stay text.
FEATURES, TEXTS = "features", "texts"
LABEL, PROBABILITIES, MARGIN = "label", "probabilities", "margin"
PREDICTION, CONTRIBUTIONS = "prediction", "contributions"

BIAS = "(bias)"
#: The number of a text that is not among its feature's categories, which count from 1.
UNSEEN = -1

#: A "category" is text that becomes a number, and a "text" stays text.
FeatureType = Literal["number", "category", "text", "unused"]
StepKind = Literal[
    "arithmetic", "bins", "blank", "fill", "function", "graph", "is_missing", "kernel", "look_up",
    "normalise", "one_hot", "products", "require", "words", "yeo_johnson",
]  # fmt: skip
#: The function from raw scores to results. With "library", the booster's own library applies it.
Link = Literal[
    "exp", "identity", "isolation", "library", "shares", "sigmoid", "signed square", "softmax",
    "softplus", "step",
]  # fmt: skip
#: How a label is chosen: by the "best" score, by a "margin" above a cut, by "flags" or "pairs" of
#: scores for each of several labels, or as "given" by a graph.
LabelRule = Literal["best", "margin", "flags", "pairs", "given"]
BoosterLibrary = Literal["catboost", "lightgbm", "xgboost"]


@dataclass(frozen=True)
class Feature:
    name: str
    kind: FeatureType = "number"
    categories: Sequence[str] = ()
    takes_missing: bool = True


@dataclass(frozen=True)
class Step:
    """Values are numbered, the features first. A step reads some, and makes the next `count`."""

    kind: StepKind
    inputs: Sequence[int]
    count: int
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Predictor:
    """What makes results of the last step's values. Files are named as they are stored."""

    #: The raw scores in a row.
    outputs: int
    #: The function of `scale` times a raw score that gives the result, less `shift`.
    link: Link = "identity"
    scale: float = 1.0
    shift: float = 0.0
    rule: LabelRule = "best"
    cut: float = 0.0
    has_probabilities: bool = True
    has_margin: bool = True
    forest: str | None = None
    #: Of a linear model: a line for each value, and then the intercepts.
    weights: Sequence[Sequence[float]] | None = None
    #: A booster's library and its own file.
    library: BoosterLibrary | None = None
    booster: str | None = None
    #: Conversions to ONNX, as `open_graph` takes them.
    graph: Mapping[str, Any] | None = None
    margin_graph: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class NativeModel:
    #: Its class, and how it is scored and why, for a description.
    title: str
    note: str
    features: Sequence[Feature]
    #: If not, the features have made-up names, and are known only by their order.
    has_names: bool
    steps: Sequence[Step]
    #: The values that the predictor takes, and their names.
    fed: Sequence[int]
    fed_names: Sequence[str]
    predictor: Predictor
    #: None for a regressor.
    classes: Sequence[Label] | None
    #: False for a classifier whose `predict` gives labels.
    predicts_numbers: bool

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def parse(cls, data: bytes) -> NativeModel:
        saved = json.loads(data)
        parts = {
            "features": [Feature(**each) for each in saved["features"]],
            "steps": [Step(**each) for each in saved["steps"]],
            "predictor": Predictor(**saved["predictor"]),
        }
        return cls(**saved | parts)

    @property
    def files(self) -> list[str]:
        own = self.predictor
        graphs = [own.graph, own.margin_graph, *(s.settings for s in self.steps)]
        named = [own.forest, own.booster, *(graph.get("file") for graph in graphs if graph)]
        return list(dict.fromkeys(filter(None, named)))

    @property
    def value_count(self) -> int:
        return len(self.features) + sum(step.count for step in self.steps)

    @property
    def text_features(self) -> list[int]:
        return [at for at, feature in enumerate(self.features) if feature.kind == "text"]

    @property
    def is_multi_label(self) -> bool:
        return self.predictor.rule in ("flags", "pairs")

    @property
    def inputs(self) -> tuple[Variable, ...]:
        numbers = Variable(FEATURES, DOUBLE, ("N", len(self.features)))
        texts = Variable(TEXTS, STRING, ("N", len(self.text_features)))
        return (numbers, texts) if self.text_features else (numbers,)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """Those that are given unless others are asked for."""
        names = (PREDICTION,) if self.classes is None else (LABEL, PROBABILITIES, MARGIN)
        return tuple(variable for variable in self.tensors if variable.name in names)

    @property
    def tensors(self) -> tuple[Variable, ...]:
        own, made = self.predictor, []
        each = () if own.outputs == 1 else (own.outputs,)
        if self.classes is not None:
            count = len(self.classes)
            if self.is_multi_label:
                made.append(Variable(LABEL, np.dtype(np.int64), ("N", count)))
            else:
                made.append(Variable(LABEL, np.array(self.classes[:1]).dtype, ("N",)))
            if own.has_probabilities:
                made.append(Variable(PROBABILITIES, DOUBLE, ("N", count)))
            if own.has_margin:
                made.append(Variable(MARGIN, DOUBLE, ("N", *each)))
        if self.predicts_numbers:
            made.append(Variable(PREDICTION, DOUBLE, ("N", *each)))
        if own.booster:
            made.append(Variable(CONTRIBUTIONS, DOUBLE, ("N", *each, len(self.fed) + 1)))
        return tuple(made)
