"""Classifying texts or pictures into labels that the model was not trained on.

It follows transformers' two zero-shot pipelines.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.errors import ModelError, ParamError, format_names
from sparkml_infer.graph.trials import load_for_trials
from sparkml_infer.inputs.images.recipes import read_recipe
from sparkml_infer.inputs.text.hypotheses import IntoPairs
from sparkml_infer.model import configs, roles
from sparkml_infer.model.bundle import ModelBundle, PinnedGraph
from sparkml_infer.model.probe_result import ProbeResult
from sparkml_infer.model.variables import row_shape, tensor_dtype
from sparkml_infer.tasks.base import values_per_row
from sparkml_infer.tasks.classification.head import Classes, ClassifierHead, Scores, ScoreType
from sparkml_infer.tasks.classification.task import (
    ClassifierSettings,
    ClassifierTask,
    check_threshold,
)
from sparkml_infer.tasks.classification.zero_shot_heads import (
    EntailmentHead,
    LabelScores,
    Similarities,
)

TEXT_EMBEDS = "text_embeds"

_IMAGE_EMBEDS = "image_embeds"
_LOGITS_PER_IMAGE = "logits_per_image"
_TEXT_TEMPLATE = "This example is {}."
_PICTURE_TEMPLATE = "This is a photo of {}."
_TRIAL_ROWS = 3
_TRIAL_TOKENS = 8


@dataclass(frozen=True)
class ZeroShotTask(ClassifierTask):
    model: PinnedGraph
    settings: ClassifierSettings
    labels: tuple[str, ...]
    template: str | None

    @property
    def named_classes(self) -> Sequence[str]:
        return self.labels

    def _sentences(self, usual_template: str) -> tuple[str, ...]:
        return tuple(map((self.template or usual_template).format, self.labels))

    def _head_fields(self, scores: Scores, usual: ScoreType, multi_label: bool) -> dict[str, Any]:
        settings = self.settings
        if settings.score_type not in ("auto", "softmax", "sigmoid"):
            raise ParamError("With candidateLabels, scoreType must be 'softmax' or 'sigmoid'.")
        multi_label = multi_label or settings.score_type == "sigmoid"
        score_type = usual if settings.score_type == "auto" else settings.score_type
        if settings.threshold is not None:
            is_binary = multi_label or len(self.labels) == 2
            check_threshold(settings.threshold, score_type, is_binary=is_binary)
        return {
            "label": None,
            "scores": scores,
            "raw": None,
            "negated": False,
            "score_type": score_type,
            "classes": Classes(self.labels, self.labels, tuple(range(len(self.labels)))),
            "multi_label": multi_label,
            "threshold": settings.threshold,
            "top_k": settings.top_k,
            "names": settings.names,
            "decisions": {"Scores": f"{score_type}, over the candidate labels"},
        }


@dataclass(frozen=True)
class EntailmentTask(ZeroShotTask):
    @property
    def splitting(self) -> IntoPairs:
        return IntoPairs(self._sentences(_TEXT_TEMPLATE))

    @property
    def tensors(self) -> list[str]:
        names = [variable.name for variable in self.model.bundle.outputs]
        output = self.settings.chosen_output or "logits"
        if not roles.ids_input(self.model.bundle.inputs) or output not in names:
            raise ModelError(
                "candidateLabels needs a model of entailment, which gives 'logits' for a pair of "
                f"texts, or one like CLIP. {self.model.origin} gives {format_names(names)}."
            )
        return [output]

    def make_head(self, probe_result: ProbeResult) -> EntailmentHead:
        layout = probe_result.outputs[self.tensors[0]]
        if values_per_row(layout) < 2:
            raise ModelError(
                f"The model {self.model.origin} gives one score for a pair, so it is no model of "
                "entailment. Unset candidateLabels."
            )
        names = configs.Configs(self.model.companions).labels(self.model.origin) or ()
        places = (place for place, name in enumerate(names) if name.lower().startswith("entail"))
        entailment = next(places, -1)
        is_alone = len(self.labels) == 1
        scores = LabelScores((layout,), (len(self.labels),))
        return EntailmentHead(
            **self._head_fields(scores, "sigmoid" if is_alone else "softmax", is_alone),
            entailment=entailment,
            contradiction=-1 if entailment == 0 else 0,
        )


@dataclass(frozen=True)
class SimilarityTask(ZeroShotTask):
    #: Returns an embedding of length 1 for each text.
    embed: Callable[[tuple[str, ...]], Array]
    image_config: Mapping[str, Any] | None

    @staticmethod
    def suits(model: PinnedGraph) -> bool:
        return {TEXT_EMBEDS, _IMAGE_EMBEDS} <= {variable.name for variable in model.bundle.outputs}

    @property
    def tensors(self) -> list[str]:
        return [_IMAGE_EMBEDS]

    def make_head(self, probe_result: ProbeResult) -> ClassifierHead:
        layout = probe_result.outputs[_IMAGE_EMBEDS]
        config = configs.Configs(self.model.companions).read(configs.MODEL)
        scale, bias = self._scale_and_bias(config)
        weights = self.embed(self._sentences(_PICTURE_TEMPLATE)).T * scale
        scores = Similarities((layout,), (values_per_row(layout),), weights=weights, bias=bias)
        is_siglip = "siglip" in str(config.get("model_type"))
        fields = self._head_fields(scores, "sigmoid" if is_siglip else "softmax", multi_label=False)
        return ClassifierHead(**fields)

    def _scale_and_bias(self, config: Mapping[str, Any]) -> tuple[float, float]:
        notes = config.get(configs.EXPORT_NOTES) or {}
        if "logit_scale" in notes:
            return notes["logit_scale"], notes["logit_bias"]
        bundle = self.model.bundle
        if all(variable.name != _LOGITS_PER_IMAGE for variable in bundle.outputs):
            raise ModelError(
                f"The model {self.model.origin} does not give {_LOGITS_PER_IMAGE!r}, so the scale "
                "of its scores is not known. Give the original model in place of this export."
            )
        pixels = next(variable for variable in bundle.inputs if len(variable.shape or ()) == 4)
        settings = self.image_config or configs.Configs(self.model.companions).image_settings()
        recipe = read_recipe(settings or {}, config.get("model_type"), pixels)
        side = recipe.shortest_edge or 1
        return _fit_scale_and_bias(bundle, tuple(size or side for size in recipe.row_shape))


@functools.lru_cache(maxsize=8)
def _fit_scale_and_bias(bundle: ModelBundle, picture_shape: tuple[int, ...]) -> tuple[float, float]:
    """Find the line from cosines to logits, by running a graph on made-up rows."""
    random = np.random.default_rng(0)
    data: list[Array] = []
    for variable in bundle.inputs:
        dtype = tensor_dtype(variable)
        shape = (_TRIAL_ROWS, (row_shape(variable) or (None,))[0] or _TRIAL_TOKENS)
        if dtype.kind == "f":
            data.append(random.standard_normal((_TRIAL_ROWS, *picture_shape)).astype(dtype))
        elif roles.role_of(variable) == roles.MASK:
            data.append(np.ones(shape, dtype))
        else:
            data.append(np.arange(math.prod(shape), dtype=dtype).reshape(shape))
    results = load_for_trials(bundle, ()).run(DataBatch(data))
    pictures, texts = (
        results[name] / np.linalg.norm(results[name], axis=1, keepdims=True)
        for name in (_IMAGE_EMBEDS, TEXT_EMBEDS)
    )
    cosines = pictures.astype(np.float64) @ texts.T
    scale, bias = np.polyfit(cosines.ravel(), np.ravel(results[_LOGITS_PER_IMAGE]), 1)
    return float(scale), float(bias)
