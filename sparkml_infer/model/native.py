"""A model that was imported from its own library. docs/saving.md describes its file."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from sparkml_infer.model.variables import DOUBLE, STRING, Label, Variable

#: The inputs: every feature as a number, and beside them those that stay text.
FEATURES = "features"
TEXTS = "texts"
LABEL = "label"
PROBABILITIES = "probabilities"
MARGIN = "margin"
PREDICTION = "prediction"
CONTRIBUTIONS = "contributions"

BIAS = "(bias)"
#: The number of a text that is not among its feature's categories, which count from 1.
UNSEEN = -1

#: A "category" is text that becomes a number, and a "text" stays text. A Python model may
#: take "any" type.
FeatureType = Literal["number", "category", "text", "any", "unused"]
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

#: These steps make one value of each of their inputs.
_VALUE_BY_VALUE = ("arithmetic", "blank", "fill", "function", "is_missing", "yeo_johnson")


@dataclass(frozen=True)
class Feature:
    name: str
    kind: FeatureType = "number"
    categories: Sequence[str] = ()
    takes_missing: bool = True


@dataclass(frozen=True)
class Step:
    """One step of a pipeline.

    Values are numbered, the features first. A step reads some, and makes the next `count`.
    """

    kind: StepKind
    inputs: Sequence[int]
    count: int
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Predictor:
    """The last part of a model, which makes results. Its files are named as they are stored."""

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
    #: A linear model's coefficients: a line for each value, and then the intercepts.
    weights: Sequence[Sequence[float]] | None = None
    #: A booster's library and its own file.
    library: BoosterLibrary | None = None
    booster: str | None = None
    #: Conversions to ONNX, as `open_graph` takes them.
    graph: Mapping[str, Any] | None = None
    margin_graph: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class Background:
    """What SHAP values need to know about the training rows. One of the fields is set."""

    #: For trees, the file with the weight of each leaf.
    leaf_weights: str | None = None
    #: For a linear model, the mean of each value that it takes.
    means: Sequence[float] | None = None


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
    #: None if this package cannot compute the model's SHAP values.
    background: Background | None = None

    @property
    def digest(self) -> str:
        """The hash of all but the background, so that a checkpoint from before that resumes."""
        parts = asdict(self)
        del parts["background"]
        return hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def to_bytes(self) -> bytes:
        return json.dumps(asdict(self)).encode()

    @classmethod
    def parse(cls, data: bytes) -> NativeModel:
        saved = json.loads(data)
        parts = {
            "features": [Feature(**feature) for feature in saved["features"]],
            "steps": [Step(**step) for step in saved["steps"]],
            "predictor": Predictor(**saved["predictor"]),
            "background": saved.get("background") and Background(**saved["background"]),
        }
        return cls(**saved | parts)

    @property
    def files(self) -> list[str]:
        predictor = self.predictor
        graphs = [predictor.graph, predictor.margin_graph, *(step.settings for step in self.steps)]
        names = [
            predictor.forest,
            predictor.booster,
            self.background.leaf_weights if self.background else None,
            *(graph.get("file") for graph in graphs if graph),
        ]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def value_count(self) -> int:
        return len(self.features) + sum(step.count for step in self.steps)

    @property
    def text_features(self) -> list[int]:
        return [
            position for position, feature in enumerate(self.features) if feature.kind == "text"
        ]

    @property
    def is_multi_label(self) -> bool:
        return self.predictor.rule in ("flags", "pairs")

    @property
    def inputs(self) -> tuple[Variable, ...]:
        numbers = Variable(FEATURES, DOUBLE, ("N", len(self.features)))
        texts = Variable(TEXTS, STRING, ("N", len(self.text_features)))
        if self.text_features:
            return (numbers, texts)
        return (numbers,)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        """The outputs that are given unless others are asked for."""
        names: tuple[str, ...]
        if self.classes is None:
            names = (PREDICTION,)
        else:
            names = (LABEL, PROBABILITIES, MARGIN)
        return tuple(variable for variable in self.tensors if variable.name in names)

    @property
    def tensors(self) -> tuple[Variable, ...]:
        predictor = self.predictor
        variables = []
        row_shape: tuple[int, ...] = ()
        if predictor.outputs != 1:
            row_shape = (predictor.outputs,)
        if self.classes is not None:
            count = len(self.classes)
            if self.is_multi_label:
                variables.append(Variable(LABEL, np.dtype(np.int64), ("N", count)))
            else:
                variables.append(Variable(LABEL, np.array(self.classes[:1]).dtype, ("N",)))
            if predictor.has_probabilities:
                variables.append(Variable(PROBABILITIES, DOUBLE, ("N", count)))
            if predictor.has_margin:
                variables.append(Variable(MARGIN, DOUBLE, ("N", *row_shape)))
        if self.predicts_numbers:
            variables.append(Variable(PREDICTION, DOUBLE, ("N", *row_shape)))
        if predictor.booster or self.background:
            explained = len(range(predictor.outputs)[self.explained_outputs])
            maps = () if explained == 1 else (explained,)
            variables.append(Variable(CONTRIBUTIONS, DOUBLE, ("N", *maps, len(self.fed) + 1)))
        return tuple(variables)

    @property
    def explained_outputs(self) -> slice:
        """The raw scores that get SHAP values. Of two probabilities, the second tells all."""
        predictor = self.predictor
        has_two_shares = len(self.classes or ()) == 2 and not predictor.has_margin
        if predictor.rule == "pairs" or has_two_shares:
            return slice(1, None, 2)
        return slice(None)

    @property
    def fed_sources(self) -> list[int | None]:
        """The feature that each of the predictor's values is made from, or None for several."""
        sources: list[int | None] = list(range(len(self.features)))
        for step in self.steps:
            read = [sources[value] for value in step.inputs]
            if step.kind in _VALUE_BY_VALUE:
                sources += read
            else:
                sources += [read[0] if len(set(read)) == 1 else None] * step.count
        return [sources[value] for value in self.fed]
