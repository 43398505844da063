"""The classes of a model from its own library, whose outputs need no guessing."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparkml_infer.errors import ModelError, ParamError
from sparkml_infer.model.native import LABEL, MARGIN, PROBABILITIES, NativeModel
from sparkml_infer.model.probe_result import ProbeResult
from sparkml_infer.model.variables import Label
from sparkml_infer.tasks.base import values_per_row
from sparkml_infer.tasks.classification.head import ClassifierHead, Scores
from sparkml_infer.tasks.classification.task import (
    ClassifierConfig,
    ClassifierSettings,
    ClassifierTask,
    check_threshold,
    name_classes,
)


@dataclass(frozen=True)
class NativeClassificationTask(ClassifierTask):
    model: NativeModel
    settings: ClassifierSettings

    @property
    def named_classes(self) -> Sequence[Label] | None:
        return self.model.classes

    @property
    def tensors(self) -> list[str]:
        if self.model.classes is None:
            raise ModelError(f"The {self.model.title} predicts numbers. Use OnnxRegressor.")
        has_raw = self.model.predictor.has_margin and self.settings.names["raw"]
        names = [LABEL, self._scores, MARGIN if has_raw else None]
        return list(dict.fromkeys(filter(None, names)))

    @property
    def _scores(self) -> str | None:
        predictor = self.model.predictor
        settings = self.settings
        output_name = settings.chosen_output
        if output_name not in (PROBABILITIES, MARGIN) and settings.score_type != "auto":
            if settings.score_type == "probabilities":
                output_name = PROBABILITIES
            else:
                output_name = MARGIN
        available = [PROBABILITIES] * predictor.has_probabilities + [MARGIN] * predictor.has_margin
        if output_name in (PROBABILITIES, MARGIN) and output_name not in available:
            raise ParamError(f"The {self.model.title} gives no {output_name}. Unset scoreType.")
        if output_name in available:
            return output_name
        return next(iter(available), None)

    def make_head(self, probe_result: ProbeResult) -> ClassifierHead:
        model = self.model
        settings = self.settings
        name = self._scores
        assert model.classes is not None
        count = len(model.classes)
        score_type = settings.score_type
        if score_type == "auto":
            score_type = "probabilities" if name == PROBABILITIES else "margin"
        if (settings.threshold is not None or settings.top_k) and name is None:
            raise ParamError(
                "threshold and topK need a score for each class, and the model has none."
            )
        if settings.threshold is not None:
            is_binary = model.is_multi_label or count == 2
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
            classes=name_classes(
                model.classes, ClassifierConfig(None, None), settings.classes, count
            ),
            multi_label=model.is_multi_label,
            threshold=settings.threshold,
            top_k=settings.top_k,
            names=settings.names,
            decisions={},
        )
