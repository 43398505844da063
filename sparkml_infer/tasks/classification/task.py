"""Deciding what a classifier's outputs mean, from its graph, its config and the Params."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.graph.predictions import Choice, ClassifierGraph, explain_choice, read_classifier
from sparkml_infer.model import configs
from sparkml_infer.model.behaviour import Behaviour, OutputLayout
from sparkml_infer.model.bundle import PinnedGraph
from sparkml_infer.model.variables import STRING, Label
from sparkml_infer.tasks.base import Task, values_per_row
from sparkml_infer.tasks.classification.head import Classes, ClassifierHead, Scores, ScoreType
from sparkml_infer.tasks.classification.trial_results import TrialResults, runs_against


@dataclass(frozen=True)
class ClassifierConfig:
    classes: tuple[str, ...] | None
    problem_type: str | None


@dataclass(frozen=True)
class ClassifierSettings:
    chosen_output: str | None
    classes: Sequence[Label] | None
    score_type: ScoreType | Literal["auto"]
    threshold: float | None
    top_k: int | None
    names: Mapping[str, str]


class ClassifierTask(Task):
    @property
    @abstractmethod
    def named_classes(self) -> Sequence[Label] | None:
        """The classes that the model names. None if they are numbered from 0."""


@dataclass(frozen=True)
class ClassificationTask(ClassifierTask):
    needs_samples = True

    graph: ClassifierGraph
    config: ClassifierConfig
    settings: ClassifierSettings

    @classmethod
    def of(cls, model: PinnedGraph, settings: ClassifierSettings) -> "ClassificationTask":
        config = _read_config(model)
        count = len(settings.classes or config.classes or ())
        wants_raw = settings.score_type not in ("auto", "probabilities")
        graph = read_classifier(model.bundle, settings.chosen_output, count or None, wants_raw)
        return cls(graph, config, settings)

    @property
    def tensors(self) -> Sequence[str]:
        return self.graph.tensors

    @property
    def named_classes(self) -> Sequence[Label] | None:
        """Those that the model or its config names."""
        named = self.graph.classes or self.config.classes or ()
        return named if len(named) > 1 else None

    def make_head(self, behaviour: Behaviour) -> ClassifierHead:
        return _make_head(self.graph, self.config, self.settings, behaviour)


def _read_config(model: PinnedGraph) -> ClassifierConfig:
    files = configs.Configs(model.companions)
    problem_type = files.read(configs.MODEL).get("problem_type")
    return ClassifierConfig(files.labels(model.origin) or None, problem_type)


def _make_head(
    graph: ClassifierGraph,
    config: ClassifierConfig,
    settings: ClassifierSettings,
    behaviour: Behaviour,
) -> ClassifierHead:
    if graph.scores.name:
        explain_choice(graph.scores)  # A refusal of the choice comes before any about its values.
    label = behaviour.outputs[graph.label] if graph.label else None
    labels_per_row = values_per_row(label) if label else graph.label_count
    scores = _find_scores(graph, behaviour, labels_per_row)
    width = scores.width if scores else 0
    seen = TrialResults.of(behaviour, label, scores)
    independent = graph.independent or config.problem_type == "multi_label_classification"
    score_type: ScoreType = "margin"
    reading = {}
    if scores is not None:
        score_type, why = _score_type(graph, config, settings, scores, seen, independent)
        reading = {"Output": explain_choice(graph.scores), "Scores": f"{score_type}: {why}"}
    elif graph.scores.candidates:
        reading = {"Output": explain_choice(replace(graph.scores, name=graph.label))}
    by_sigmoid = score_type == "sigmoid" or (independent and score_type != "softmax")
    multi_label = labels_per_row > 1 or (label is None and width > 1 and by_sigmoid)

    count = labels_per_row if labels_per_row > 1 else max(width, 2) if scores else None
    own: Sequence[Label] | None = None if multi_label else graph.classes
    # With more than two classes such margins are not one for each, and only the label decides.
    pairwise = graph.pairwise and label is not None and len(own or ()) > 2
    is_listed = own is not None or graph.label_is_position or settings.classes is None
    if own is None and label is not None and not (multi_label or graph.label_is_position):
        own = _labels_given(label, settings.classes)
    if width == 1 and len(config.classes or ()) == 1:  # It names the score, and not two classes.
        config = replace(config, classes=None)
    classes = name_classes(own, config, settings.classes, None if pairwise else count)
    if classes and graph.label_is_position and not multi_label:
        classes = replace(classes, own=classes.positions)
    if (settings.threshold is not None or settings.top_k) and (scores is None or pairwise):
        raise ParamError("threshold and topK need a score for each class, and the model has none.")
    if settings.threshold is not None:
        check_threshold(settings.threshold, score_type, is_binary=multi_label or count == 2)

    negated = graph.pairwise and not pairwise
    if scores and labels_per_row > 1 and width != labels_per_row:
        if label and settings.chosen_output == graph.label:
            return _make_head(_with_only(graph, label.name, ""), config, settings, behaviour)
        raise ModelError(
            f"The model has {labels_per_row} labels, but {width} scores. Name the label or an "
            "inner tensor of scores with modelOutput, or give the stage the model itself in place "
            "of its export."
        )
    if label and classes and scores and is_listed and not multi_label:
        seen.check_labels_are_among(classes)
    if label and (multi_label or (classes and scores and not pairwise)):
        assert classes is not None
        if fault := seen.label_fault(classes, graph.label_has_own_rule, multi_label, negated):
            if settings.chosen_output is None:
                raise ModelError(
                    f"{fault} Name the output to follow with modelOutput, or take them all as "
                    "they are with OnnxTransformer."
                )
            return _make_head(
                _with_only(graph, settings.chosen_output, fault), config, settings, behaviour
            )
    reading["Label"] = _label_text(graph, multi_label, settings.threshold is not None, seen)
    return ClassifierHead(
        label=label,
        scores=scores,
        raw=_find_raw(graph, behaviour, scores) if score_type == "probabilities" else None,
        negated=negated,
        score_type=score_type,
        classes=classes,
        multi_label=multi_label,
        threshold=settings.threshold,
        top_k=settings.top_k,
        names=settings.names,
        reading=reading,
    )


def _with_only(graph: ClassifierGraph, chosen: str, fault: str) -> ClassifierGraph:
    """Where the label and the scores disagree, the one that the user chose stands alone."""
    if chosen != graph.label:
        return replace(graph, label=None, label_is_position=False)
    if not graph.parts:
        raise ModelError(f"{fault} Take it as it is with OnnxTransformer.")
    return replace(graph, scores=Choice(None), parts=(), raw=None, pairwise=False)


def _find_scores(graph: ClassifierGraph, behaviour: Behaviour, labels: int) -> Scores | None:
    layouts = tuple(behaviour.outputs[name] for name in graph.parts)
    if len(layouts) == 1 and labels > 1 and layouts[0].usual_shape == (labels, 2):
        return Scores(layouts, (labels * 2,), paired=True)
    sizes = tuple(map(values_per_row, layouts))
    if len(sizes) > 1 and sizes != (2,) * labels:
        return None if labels else Scores(layouts, sizes)
    return Scores(layouts, sizes, paired=len(sizes) > 1) if layouts else None


def _find_raw(graph: ClassifierGraph, behaviour: Behaviour, scores: Scores | None) -> Scores | None:
    """Only if it has a value for each score, and is not seen to fall where that rises."""
    layout = behaviour.outputs[graph.raw] if graph.raw else None
    if not (layout and scores and layout.usual_shape is not None):
        return None
    raw = Scores((layout,), (math.prod(layout.usual_shape),))
    return raw if raw.width == scores.width and not runs_against(behaviour, raw, scores) else None


def _score_type(
    graph: ClassifierGraph,
    config: ClassifierConfig,
    settings: ClassifierSettings,
    scores: Scores,
    seen: TrialResults,
    independent: bool,
) -> tuple[ScoreType, str]:
    """The type, and why."""
    name, origin = graph.scores.name, graph.origin
    assert origin is not None
    if settings.score_type == "softmax" and scores.width == 1:
        raise ParamError(f"{name!r} has one score a row. Use scoreType='sigmoid'.")
    if settings.score_type != "auto":
        return settings.score_type, "scoreType says so"
    if graph.score_kind == "regression" or config.problem_type == "regression":
        raise ModelError(
            f"The output {name!r} is that of a regressor. Use OnnxRegressor, or set "
            "scoreType if it does hold class scores."
        )
    source = f"they come from {' and '.join(sorted(each or 'an input' for each in origin.makers))}"
    if graph.score_kind == "probabilities":
        seen.check_probabilities(str(name), sum_to_one=graph.promises_sum)
        return "probabilities", f"{source}, and {seen.scores_text}"
    if seen.are_probabilities(origin):
        return "probabilities", seen.scores_text
    if graph.score_kind != "logits":
        return graph.score_kind, f"{source}, and {seen.scores_text}"
    reason = f"they are read as logits, since {source}, and {seen.scores_text}"
    if scores.width == 1 or independent:
        return "sigmoid", reason
    return "softmax", reason


def _label_text(
    graph: ClassifierGraph, multi_label: bool, has_threshold: bool, seen: TrialResults
) -> str:
    if graph.label is None or has_threshold:
        if multi_label:
            return "every class whose score passes the threshold"
        return "the second class above the threshold" if has_threshold else "the best class"
    text = f"{graph.label!r}, {'a flag for each class' if multi_label else 'as the model gives it'}"
    return text if seen.labels is None else f"{text}, checked on {len(seen.labels)} trial rows"


def _labels_given(label: OutputLayout, given: Sequence[Label] | None) -> Sequence[Label] | None:
    """For labels that the graph does not list, the user's classes, if they are of that type."""
    is_text = label.dtype == STRING
    if given and isinstance(given[0], str) == is_text:
        return given
    if is_text:
        raise ModelError(f"The graph does not list the labels of {label.name!r}. Set classes.")
    return None


def name_classes(
    own: Sequence[Label] | None,
    config: ClassifierConfig,
    given: Sequence[Label] | None,
    count: int | None,
) -> Classes | None:
    """`count` is the number of classes, if the outputs show it."""
    source, shown = "classes", given
    if shown is None:
        source, shown = (
            ("the graph", own) if own else (f"id2label in {configs.MODEL}", config.classes)
        )
    count = count or len(own or shown or ())
    if not count:
        return None
    numbered = tuple(range(count))
    if shown is not None and len(shown) != count:
        raise ParamError(
            f"The model has {count} classes, but {source} names {len(shown)}: {listing(shown)}. "
            "Set classes to one for each."
        )
    own, shown = tuple(own or numbered), tuple(shown or numbered)
    if shown == own or set(shown) != set(own):
        return Classes(shown, own, numbered)
    if own == numbered:
        raise ParamError(
            f"classes={list(shown)} could rename the model's classes {list(own)} or reorder them. "
            "Give them in the model's order, or as strings to rename them."
        )
    return Classes(shown, shown, tuple(own.index(name) for name in shown))


def check_threshold(threshold: float, score_type: ScoreType, *, is_binary: bool) -> None:
    if not is_binary:
        raise ParamError("threshold is for binary and multi-label models. Unset it.")
    if score_type != "margin" and not 0 <= threshold <= 1:
        raise ParamError(f"threshold is a probability, from 0 to 1, not {threshold}.")
