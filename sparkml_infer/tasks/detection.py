"""The task that turns the queries of a DETR-style model into labelled boxes.

It follows the post-processing that transformers' pipeline takes from the model's image processor.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.native.links import sigmoid, softmax
from sparkml_infer.errors import InvalidRowError, ModelError, format_names
from sparkml_infer.inputs.images.encoder import PICTURE_SIZE
from sparkml_infer.inputs.images.recipes import processor_family
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import PinnedGraph
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.model.variables import DOUBLE, STRING, shape_text
from sparkml_infer.tasks.base import INT, NestedValues, RecordsHead, RunInfo, Task

_LOGITS = "logits"
_BOXES = "pred_boxes"
_TYPES = {"label": STRING, "score": DOUBLE, **dict.fromkeys(("xmin", "ymin", "xmax", "ymax"), INT)}


@dataclass(frozen=True)
class DetectionRule:
    #: A query has one label, or the last class for no object. Otherwise each label has a sigmoid.
    is_softmax: bool
    #: The most detections in a picture. None: as many as there are queries.
    most: int | None = None


#: By the family of the image processor.
_RULES = {
    **dict.fromkeys(("detr", "yolos"), DetectionRule(is_softmax=True)),
    **dict.fromkeys(
        ("conditionaldetr", "deformabledetr"), DetectionRule(is_softmax=False, most=100)
    ),
    "rtdetr": DetectionRule(is_softmax=False),
}


@dataclass(frozen=True)
class DetectionHead(RecordsHead):
    types = _TYPES

    layouts: tuple[OutputLayout, ...]
    labels: tuple[str, ...]
    rule: DetectionRule
    threshold: float

    @property
    def label_names(self) -> tuple[str, ...]:
        return self.labels

    @property
    def decisions(self) -> dict[str, str]:
        return {"Scores": "a softmax for each query" if self.rule.is_softmax else "sigmoids"}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        rows = map(self._detections, tensors[_LOGITS], tensors[_BOXES], run.extras[PICTURE_SIZE])
        return self._as_fields(list(rows))

    def _detections(self, logits: Array, boxes: Array, size: Array) -> list[Array]:
        if np.isnan(logits).any() or not np.isfinite(boxes).all():
            raise InvalidRowError("The model gives NaN or an infinity for this picture.")
        if self.rule.is_softmax:
            probabilities = softmax(logits.astype(np.float64))[:, :-1]
            queries = np.arange(len(logits))
            labels = probabilities.argmax(axis=1)
        else:
            probabilities = sigmoid(logits.astype(np.float64))
            queries, labels = np.nonzero(probabilities > self.threshold)
        scores = probabilities[queries, labels]
        best = np.argsort(-scores, kind="stable")[: self.rule.most or len(logits)]
        best = best[scores[best] > self.threshold]
        centres, sides = np.hsplit(boxes[queries[best]].astype(np.float32), 2)
        corners = np.hstack([centres - sides / 2, centres + sides / 2])
        pixels = (corners * np.tile(size, 2).astype(np.float32)).astype(INT)
        return [np.array(self.labels, object)[labels[best]], scores[best], *pixels.T]


@dataclass(frozen=True)
class DetectionTask(Task):
    needs_extras: ClassVar[Mapping[str, str]] = {
        PICTURE_SIZE: "OnnxObjectDetector needs a column of images. Name it with inputCol."
    }

    column: str
    labels: tuple[str, ...]
    rule: DetectionRule
    threshold: float

    @classmethod
    def of(cls, model: PinnedGraph, column: str, threshold: float) -> "DetectionTask":
        files = configs.Configs(model.companions)
        outputs = [variable.name for variable in model.bundle.outputs]
        family = processor_family(
            files.image_settings() or {}, files.read(configs.MODEL).get("model_type")
        )
        labels = files.labels(model.origin)
        if not {_LOGITS, _BOXES} <= set(outputs):
            problem = f"its outputs are {format_names(outputs)}"
        elif not labels:
            problem = f"no {configs.MODEL} with an id2label lies beside it"
        elif family not in _RULES:
            problem = f"its image processor is of the kind {family!r}"
        else:
            return cls(column, labels, _RULES[family], threshold)
        raise ModelError(
            f"The model {model.origin} is not a supported detector, since {problem}. "
            f"OnnxObjectDetector takes DETR-style models of the kinds {format_names(_RULES)}, "
            f"which give {format_names([_LOGITS, _BOXES])}. OnnxTransformer gives any model's raw "
            "outputs."
        )

    @property
    def tensors(self) -> list[str]:
        return [_LOGITS, _BOXES]

    def make_head(self, probe_result: ProbeResult) -> DetectionHead:
        layouts = tuple(probe_result.outputs[name] for name in self.tensors)
        for layout, width in zip(
            layouts, (len(self.labels) + self.rule.is_softmax, 4), strict=True
        ):
            if (layout.usual_shape or layout.row_shape or ())[1:] != (width,):
                raise ModelError(
                    f"The output {layout.name!r} has the shape {shape_text(layout.row_shape)} for "
                    f"a row, but a detector of this kind with {len(self.labels)} labels gives "
                    f"{width} values for each query. Check the configs beside the model."
                )
        return DetectionHead(self.column, layouts, self.labels, self.rule, self.threshold)
