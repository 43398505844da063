"""A classifier's label and scores, as the columns that Spark's evaluators take."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Indices, Mask
from sparkml_infer.errors import InvalidRowError, ModelError, format_names
from sparkml_infer.model.probe_result import OutputLayout
from sparkml_infer.model.variables import DOUBLE, STRING, Label
from sparkml_infer.tasks.base import Field, NestedValues, ResultColumn, RunInfo, as_matrix

#: How far a probability may stray. Quantised ones are off by up to a step of 1/255.
ROUNDING = 0.01

#: What a model's scores are. "softmax" and "sigmoid" stand for logits.
ScoreType = Literal["probabilities", "softmax", "sigmoid", "margin"]


@dataclass(frozen=True)
class Classes:
    #: The labels as the results give them.
    shown: tuple[Label, ...]
    #: What the model's label output calls each class.
    model_labels: tuple[Label, ...]
    #: Where each stands among the model's scores.
    positions: tuple[int, ...]


@dataclass(frozen=True)
class Scores:
    """The outputs that hold a row's scores: one, or several side by side."""

    layouts: tuple[OutputLayout, ...]
    sizes: tuple[int, ...]
    #: Each label of several has two scores, and the second is that of its presence.
    paired: bool = False

    @property
    def width(self) -> int:
        """The number of scores in a row. A single score is that of the second of two classes."""
        return sum(self.sizes) // (2 if self.paired else 1)

    @property
    def class_count(self) -> int:
        return max(self.width, 2)

    def read(self, tensors: Mapping[str, Array]) -> Array:
        pairs = zip(self.layouts, self.sizes, strict=True)
        first, *others = (as_matrix(tensors[layout.name], layout, size) for layout, size in pairs)
        if others:
            joined = np.hstack([first, *others])
        else:
            joined = first
        return (joined[:, 1::2] if self.paired else joined).astype(DOUBLE)


@dataclass(frozen=True)
class ClassifierHead:
    label: OutputLayout | None
    scores: Scores | None
    #: The logits or margins, where the model gives them beside its probabilities.
    raw: Scores | None
    #: The runtime gives a binary SVM's margins with the chosen class lowest.
    negated: bool
    score_type: ScoreType
    #: None for a model that gives a numeric label and nothing else.
    classes: Classes | None
    multi_label: bool
    threshold: float | None
    top_k: int | None
    #: {"prediction", "probability", "raw", "label" and "top": column, or "" for none}
    names: Mapping[str, str]
    decisions: Mapping[str, str]

    @property
    def layouts(self) -> list[OutputLayout]:
        of_scores = [
            layout for scores in (self.scores, self.raw) if scores for layout in scores.layouts
        ]
        if self.label:
            return [self.label, *of_scores]
        return of_scores

    @property
    def fields(self) -> dict[str, Field]:
        if self.classes:
            labels = self._shown.dtype
        else:
            labels = self.layouts[0].dtype
        shown = None
        if self.classes:
            shown = self.classes.shown
        numbers: tuple[Label, ...] | None
        if shown and labels == STRING:
            numbers = tuple(range(len(shown)))
        else:
            numbers = shown
        every = {
            "prediction": Field(DOUBLE, int(self.multi_label), labels=numbers),
            "predictedLabel": Field(labels, int(self.multi_label), labels=shown),
            "probability": Field(DOUBLE, 1),
            "raw": Field(DOUBLE, 1),
            "label": Field(labels, 1, labels=shown),
            "score": Field(DOUBLE, 1),
        }
        return {name: every[name] for column in self.columns for name in column.fields}

    @property
    def columns(self) -> list[ResultColumn]:
        names = self.names
        columns = []
        if self.scores is not None:
            size = self.scores.class_count
            raw = "raw"
            if self.score_type == "probabilities" and not self.raw:
                raw = "probability"
            columns.append(ResultColumn(names["raw"], (raw,), "vector", size))
            if self.score_type != "margin":
                columns.append(ResultColumn(names["probability"], ("probability",), "vector", size))
        columns.append(ResultColumn(names["prediction"], ("prediction",)))
        columns.append(ResultColumn(names["label"], ("predictedLabel",)))
        if self.top_k:
            columns.append(ResultColumn(names["top"], ("label", "score"), "records"))
        return [column for column in columns if column.name]

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        return self._classify(tensors)

    def _classify(self, tensors: Mapping[str, Array]) -> dict[str, NestedValues]:
        if self.classes is None:
            (layout,) = self.layouts
            labels = as_matrix(tensors[layout.name], layout, 1)[:, 0]
            return {
                "prediction": NestedValues(labels.astype(DOUBLE)),
                "predictedLabel": NestedValues(labels),
            }

        results: dict[str, NestedValues] = {}
        ranked = None
        if self.scores is not None:
            raw, ranked = self._raw_and_ranked(tensors, self.scores)
            if self.raw is not None:
                raw = self._in_class_order(_for_each_class(self.raw.read(tensors), total=0))
            results = {
                "raw": NestedValues.of_tensor(raw),
                "probability": NestedValues.of_tensor(ranked),
            }
            if self.top_k:
                best = _best(ranked, self.top_k)
                results["label"] = NestedValues.of_tensor(self._shown[best])
                results["score"] = NestedValues.of_tensor(np.take_along_axis(ranked, best, axis=1))

        lengths = []
        if self.multi_label:
            present = self._present(tensors, ranked)
            chosen = np.nonzero(present)[1]
            lengths = [present.sum(axis=1)]
        else:
            chosen = self._chosen(tensors, ranked)
        labels = self._shown[chosen]
        if labels.dtype == STRING:
            numbers = chosen
        else:
            numbers = labels
        results["prediction"] = NestedValues(numbers.astype(DOUBLE), lengths)
        results["predictedLabel"] = NestedValues(labels, lengths)
        return results

    @functools.cached_property
    def _shown(self) -> Array:
        assert self.classes is not None
        shown = self.classes.shown
        return np.array(shown, STRING if isinstance(shown[0], str) else None)

    def _raw_and_ranked(self, tensors: Mapping[str, Array], scores: Scores) -> tuple[Array, Array]:
        """Return the scores in the order of the classes, and any probabilities."""
        raw = scores.read(tensors)
        layout = scores.layouts[0]
        if self.score_type == "probabilities" and (abs(raw - 0.5) > 0.5 + ROUNDING).any():
            raise ModelError(
                f"The output {layout.name!r} was taken for probabilities, but ranges from "
                f"{np.nanmin(raw):g} to {np.nanmax(raw):g}. Set scoreType to what it holds."
            )
        if scores.width < scores.class_count:
            raw = _for_each_class(raw, total=int(self.score_type == "probabilities"))
        raw = self._in_class_order(-raw if self.negated else raw)
        with np.errstate(over="ignore", invalid="ignore"):
            if self.score_type == "sigmoid":
                return raw, 1 / (1 + np.exp(-raw))
            if self.score_type == "softmax":
                powers = np.exp(raw - raw.max(axis=1, keepdims=True))
                return raw, powers / powers.sum(axis=1, keepdims=True)
        return raw, raw

    def _in_class_order(self, matrix: Array) -> Array:
        assert self.classes is not None
        positions = self.classes.positions
        if positions == tuple(sorted(positions)):
            return matrix
        return matrix[:, positions]

    def _chosen(self, tensors: Mapping[str, Array], ranked: Array | None) -> Indices:
        """Return each row's class.

        The model's own label stands: an SVM's need not be its likeliest.
        """
        if self.label is None or self.threshold is not None:
            ranked = _comparable(ranked)
            if self.threshold is None:
                return np.asarray(ranked.argmax(axis=1), np.int64)
            return (ranked[:, 1] > self.threshold).astype(np.int64)
        assert self.classes is not None
        labels = pa.array(as_matrix(tensors[self.label.name], self.label, 1)[:, 0])
        positions = pc.index_in(
            labels, value_set=pa.array(self.classes.model_labels).cast(labels.type)
        )
        if positions.null_count:
            raise ModelError(
                f"The model gave the label {labels.filter(positions.is_null())[0].as_py()!r}, "
                f"which is not among the classes {format_names(self.classes.model_labels)}. "
                "Set classes to all of them."
            )
        chosen: Indices = positions.to_numpy()
        return chosen

    def _present(self, tensors: Mapping[str, Array], ranked: Array | None) -> Mask:
        if self.label is None or self.threshold is not None:
            usual = 0.0 if self.score_type == "margin" else 0.5
            return _comparable(ranked) > (usual if self.threshold is None else self.threshold)
        flags = as_matrix(tensors[self.label.name], self.label, len(self._shown))
        if not ((flags == 0) | (flags == 1)).all():
            raise ModelError(
                f"The output {self.label.name!r} has several labels a row that are not all 0 or 1, "
                "so the model is not multi-label. Take its outputs with OnnxTransformer."
            )
        return self._in_class_order(flags).astype(bool)


def _for_each_class(scores: Array, total: int) -> Array:
    """Expand a single score, which is the second class's. The first gets the rest of `total`."""
    if scores.shape[1] > 1:
        return scores
    return np.hstack([total - scores if total else -scores, scores])


def _best(scores: Array, count: int) -> Indices:
    """Return the positions of each row's highest scores, in order. Equal ones keep their order."""
    losses = np.where(np.isnan(scores), np.inf, -scores)
    if count >= losses.shape[1]:
        return np.argsort(losses, axis=1, kind="stable")
    last = np.partition(losses, count - 1, axis=1)[:, count - 1 : count]
    rows, positions = np.nonzero(losses <= last)  # More than `count` in a row only where they tie.
    order = np.lexsort((losses[rows, positions], rows))
    starts = np.searchsorted(rows, np.arange(len(scores)))
    best: Indices = positions[order][starts[:, np.newaxis] + np.arange(count)]
    return best


def _comparable(scores: Array | None) -> Array:
    assert scores is not None
    if np.isnan(scores).any():
        raise InvalidRowError("The model's scores are NaN, so no class can be chosen.")
    return scores
