"""The classes of a model from its own library, whose outputs need no guessing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from sparkml_infer.errors import ModelError, ParamError
from sparkml_infer.model.native import LABEL, MARGIN, PROBABILITIES
from sparkml_infer.model.probe_result import ProbeResult
from sparkml_infer.model.python_model import SCORES
from sparkml_infer.model.variables import Label
from sparkml_infer.tasks.base import values_per_row
from sparkml_infer.tasks.classification.head import ClassifierHead, Scores
from sparkml_infer.tasks.classification.task import (
    ClassifierConfig,
    ClassifierSettings,
    ClassifierTask,
    check_threshold,
    labels_given,
    name_classes,
)


@dataclass(frozen=True)
class NativeClassificationTask(ClassifierTask):
    title: str
    classes: Sequence[Label] | None
    has_probabilities: bool
    has_margin: bool
    settings: ClassifierSettings

    @property
    def named_classes(self) -> Sequence[Label] | None:
        return self.classes

    @property
    def tensors(self) -> list[str]:
        if self.classes is None:
            raise ModelError(f"The {self.title} predicts numbers. Use OnnxRegressor.")
        has_raw = self.has_margin and self.settings.names["raw"]
        names = [LABEL, self._scores, MARGIN if has_raw else None]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def _scores(self) -> str | None:
        settings = self.settings
        output_name = settings.chosen_output
        if output_name not in (PROBABILITIES, MARGIN) and settings.score_type != "auto":
            if settings.score_type == "probabilities":
                output_name = PROBABILITIES
            else:
                output_name = MARGIN
        available = [PROBABILITIES] * self.has_probabilities + [MARGIN] * self.has_margin
        if output_name in (PROBABILITIES, MARGIN) and output_name not in available:
            raise ParamError(f"The {self.title} gives no {output_name}. Unset scoreType.")
        if output_name in available:
            return output_name
        return next(iter(available), None)

    def make_head(self, probe_result: ProbeResult) -> ClassifierHead:
        settings = self.settings
        name = self._scores
        assert self.classes is not None
        classes = self.classes
        labels_per_row = values_per_row(probe_result.outputs[LABEL])
        is_multi_label = labels_per_row > 1
        if is_multi_label:
            classes = range(labels_per_row)
        count = len(classes)
        score_type = settings.score_type
        if score_type == "auto":
            score_type = "probabilities" if name == PROBABILITIES else "margin"
        if (settings.threshold is not None or settings.top_k) and name is None:
            raise ParamError(
                "threshold and topK need a score for each class, and the model has none."
            )
        if settings.threshold is not None:
            is_binary = is_multi_label or count == 2
            check_threshold(settings.threshold, score_type, is_binary=is_binary)

        def read(output: str) -> Scores:
            layout = probe_result.outputs[output]
            return Scores((layout,), (values_per_row(layout),))

        scores = read(name) if name else None
        if score_type == "softmax" and scores and scores.width == 1:
            raise ParamError(f"{name!r} has one score a row. Use scoreType='sigmoid'.")
        return ClassifierHead(
            label=probe_result.outputs[LABEL],
            scores=scores,
            raw=read(MARGIN) if name == PROBABILITIES and MARGIN in self.tensors else None,
            negated=False,
            score_type=score_type,
            classes=name_classes(classes, ClassifierConfig(None, None), settings.classes, count),
            multi_label=is_multi_label,
            threshold=settings.threshold,
            top_k=settings.top_k,
            names=settings.names,
            decisions={},
        )


@dataclass(frozen=True)
class ScoresClassificationTask(ClassifierTask):
    """The classes of a function or another model that lists none. It gives scores, or labels."""

    settings: ClassifierSettings

    @property
    def named_classes(self) -> None:
        return None

    @property
    def tensors(self) -> list[str]:
        return [SCORES]

    def make_head(self, probe_result: ProbeResult) -> ClassifierHead:
        settings = self.settings
        layout = probe_result.outputs[SCORES]
        if layout.row_shape is None:  # No made-up row has shown it.
            layout = replace(layout, usual_shape=(len(settings.classes or (0, 1)),))
        width = values_per_row(layout)
        score_type = "probabilities" if settings.score_type == "auto" else settings.score_type
        head = ClassifierHead(
            label=None,
            scores=Scores((layout,), (width,)),
            raw=None,
            negated=False,
            score_type=score_type,
            classes=None,
            multi_label=width > 1 and score_type == "sigmoid",
            threshold=settings.threshold,
            top_k=settings.top_k,
            names=settings.names,
            decisions={},
        )
        config = ClassifierConfig(None, None)
        if layout.dtype.kind == "f" or width > 1:
            if settings.threshold is not None:
                is_binary = head.multi_label or width <= 2
                check_threshold(settings.threshold, score_type, is_binary=is_binary)
            return replace(
                head, classes=name_classes(None, config, settings.classes, max(width, 2))
            )
        if settings.threshold is not None or settings.top_k:
            raise ParamError(
                "threshold and topK need a score for each class, and the model has none."
            )
        labels = labels_given(layout, settings.classes)
        classes = name_classes(labels, config, settings.classes, None)
        return replace(head, label=layout, scores=None, classes=classes)
