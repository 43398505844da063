"""Deciding what a classifier's outputs mean, from its graph, its config and the Params."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sparkml_infer.errors import ModelError, ParamError, format_names
from sparkml_infer.graph.predictions import Choice, ClassifierGraph, explain_choice, read_classifier
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import PinnedGraph
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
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
        """The classes that the model or its config names."""
        names = self.graph.classes or self.config.classes or ()
        if len(names) > 1:
            return names
        return None

    def make_head(self, probe_result: ProbeResult) -> ClassifierHead:
        return _make_head(self.graph, self.config, self.settings, probe_result)


def _read_config(model: PinnedGraph) -> ClassifierConfig:
    files = configs.Configs(model.companions)
    problem_type = files.read(configs.MODEL).get("problem_type")
    return ClassifierConfig(files.labels(model.origin) or None, problem_type)


def _make_head(
    graph: ClassifierGraph,
    config: ClassifierConfig,
    settings: ClassifierSettings,
    probe_result: ProbeResult,
) -> ClassifierHead:
    if graph.scores.name:
        explain_choice(graph.scores)  # A refusal of the choice comes before any about its values.
    label = None
    if graph.label:
        label = probe_result.outputs[graph.label]
    if label:
        labels_per_row = values_per_row(label)
    else:
        labels_per_row = graph.label_count
    scores = _find_scores(graph, probe_result, labels_per_row)
    width = scores.width if scores else 0
    seen = TrialResults.of(probe_result, label, scores)
    independent = graph.independent or config.problem_type == "multi_label_classification"
    score_type: ScoreType = "margin"
    decisions = {}
    if scores is not None:
        score_type, why = _score_type(graph, config, settings, scores, seen, independent)
        decisions = {"Output": explain_choice(graph.scores), "Scores": f"{score_type}: {why}"}
    elif graph.scores.candidates:
        decisions = {"Output": explain_choice(replace(graph.scores, name=graph.label))}
    by_sigmoid = score_type == "sigmoid" or (independent and score_type != "softmax")
    multi_label = labels_per_row > 1 or (label is None and width > 1 and by_sigmoid)

    if labels_per_row > 1:
        count = labels_per_row
    elif scores:
        count = max(width, 2)
    else:
        count = None
    model_classes: Sequence[Label] | None = None if multi_label else graph.classes
    # With more than two classes such margins are not one for each, and only the label decides.
    pairwise = graph.pairwise and label is not None and len(model_classes or ()) > 2
    is_listed = model_classes is not None or graph.label_is_position or settings.classes is None
    if model_classes is None and label is not None and not (multi_label or graph.label_is_position):
        model_classes = labels_given(label, settings.classes)
    if width == 1 and len(config.classes or ()) == 1:  # It names the score, and not two classes.
        config = replace(config, classes=None)
    _check_are_no_candidates(settings.classes, config, probe_result)
    classes = name_classes(model_classes, config, settings.classes, None if pairwise else count)
    if classes and graph.label_is_position and not multi_label:
        classes = replace(classes, model_labels=classes.positions)
    if (settings.threshold is not None or settings.top_k) and (scores is None or pairwise):
        raise ParamError("threshold and topK need a score for each class, and the model has none.")
    if settings.threshold is not None:
        check_threshold(settings.threshold, score_type, is_binary=multi_label or count == 2)

    negated = graph.pairwise and not pairwise
    if scores and labels_per_row > 1 and width != labels_per_row:
        if label and settings.chosen_output == graph.label:
            return _make_head(_with_only(graph, label.name, ""), config, settings, probe_result)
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
                _with_only(graph, settings.chosen_output, fault), config, settings, probe_result
            )
    decisions["Label"] = _label_text(graph, multi_label, settings.threshold is not None, seen)
    return ClassifierHead(
        label=label,
        scores=scores,
        raw=_find_raw(graph, probe_result, scores) if score_type == "probabilities" else None,
        negated=negated,
        score_type=score_type,
        classes=classes,
        multi_label=multi_label,
        threshold=settings.threshold,
        top_k=settings.top_k,
        names=settings.names,
        decisions=decisions,
    )


def _check_are_no_candidates(
    classes: Sequence[Label] | None, config: ClassifierConfig, probe_result: ProbeResult
) -> None:
    """Refuse topics as the classes of a model of entailment, which would only rename its own."""

    def has_entailment(names: Sequence[Label]) -> bool:
        return any(str(name).lower().startswith("entail") for name in names)

    if not (classes and config.classes and has_entailment(config.classes)):
        return
    renames = probe_result.reads_pairs or has_entailment(classes)
    if len(classes) != len(config.classes) or not renames:
        raise ParamError(
            f"classes would only rename the model's own classes, {format_names(config.classes)}. "
            "To classify texts into labels of your choice, give those as candidateLabels."
        )


def _with_only(graph: ClassifierGraph, chosen: str, fault: str) -> ClassifierGraph:
    """Keep only the output that the user chose, where the label and the scores disagree."""
    if chosen != graph.label:
        return replace(graph, label=None, label_is_position=False)
    if not graph.parts:
        raise ModelError(f"{fault} Take it as it is with OnnxTransformer.")
    return replace(graph, scores=Choice(None), parts=(), raw=None, pairwise=False)


def _find_scores(graph: ClassifierGraph, probe_result: ProbeResult, labels: int) -> Scores | None:
    layouts = tuple(probe_result.outputs[name] for name in graph.parts)
    if len(layouts) == 1 and labels > 1 and layouts[0].usual_shape == (labels, 2):
        return Scores(layouts, (labels * 2,), paired=True)
    sizes = tuple(map(values_per_row, layouts))
    if len(sizes) > 1 and sizes != (2,) * labels:
        if labels:
            return None
        return Scores(layouts, sizes)
    if not layouts:
        return None
    return Scores(layouts, sizes, paired=len(sizes) > 1)


def _find_raw(
    graph: ClassifierGraph, probe_result: ProbeResult, scores: Scores | None
) -> Scores | None:
    """Return the raw scores, if they match the scores in width and never fall where those rise."""
    layout = None
    if graph.raw:
        layout = probe_result.outputs[graph.raw]
    if not (layout and scores and layout.usual_shape is not None):
        return None
    raw = Scores((layout,), (math.prod(layout.usual_shape),))
    if raw.width == scores.width and not runs_against(probe_result, raw, scores):
        return raw
    return None


def _score_type(
    graph: ClassifierGraph,
    config: ClassifierConfig,
    settings: ClassifierSettings,
    scores: Scores,
    seen: TrialResults,
    independent: bool,
) -> tuple[ScoreType, str]:
    """Return the type of the scores, and the reason for it."""
    name = graph.scores.name
    origin = graph.origin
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
    source = (
        f"they come from {' and '.join(sorted(maker or 'an input' for maker in origin.makers))}"
    )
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
        if has_threshold:
            return "the second class above the threshold"
        return "the best class"
    text = f"{graph.label!r}, {'a flag for each class' if multi_label else 'as the model gives it'}"
    if seen.labels is None:
        return text
    return f"{text}, checked on {len(seen.labels)} trial rows"


def labels_given(
    label: OutputLayout, user_classes: Sequence[Label] | None
) -> Sequence[Label] | None:
    """Return the user's classes for labels that the graph does not list, if their type fits."""
    is_text = label.dtype == STRING
    if user_classes and isinstance(user_classes[0], str) == is_text:
        return user_classes
    if is_text:
        raise ModelError(f"The model does not list the labels of {label.name!r}. Set classes.")
    return None


def name_classes(
    model_classes: Sequence[Label] | None,
    config: ClassifierConfig,
    user_classes: Sequence[Label] | None,
    count: int | None,
) -> Classes | None:
    """Name the classes. `count` is their number, if the outputs show it."""
    source = "classes"
    shown = user_classes
    if shown is None:
        if model_classes:
            source = "the graph"
            shown = model_classes
        else:
            source = f"id2label in {configs.MODEL}"
            shown = config.classes
    count = count or len(model_classes or shown or ())
    if not count:
        return None
    numbered = tuple(range(count))
    if shown is not None and len(shown) != count:
        raise ParamError(
            f"The model has {count} classes, but {source} names {len(shown)}: "
            f"{format_names(shown)}. Set classes to one for each."
        )
    model_classes = tuple(model_classes or numbered)
    shown = tuple(shown or numbered)
    if shown == model_classes or set(shown) != set(model_classes):
        return Classes(shown, model_classes, numbered)
    if model_classes == numbered:
        raise ParamError(
            f"classes={list(shown)} could rename the model's classes {list(model_classes)} or "
            "reorder them. Give them in the model's order, or as strings to rename them."
        )
    return Classes(shown, shown, tuple(model_classes.index(name) for name in shown))


def check_threshold(threshold: float, score_type: ScoreType, *, is_binary: bool) -> None:
    if not is_binary:
        raise ParamError("threshold is for binary and multi-label models. Unset it.")
    if score_type != "margin" and not 0 <= threshold <= 1:
        raise ParamError(f"threshold is a probability, from 0 to 1, not {threshold}.")
