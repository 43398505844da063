"""Deciding what a classifier's outputs mean, from its graph, its config and the Params."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.model import configs
from sparkml_infer.model.behaviour import OutputLayout
from sparkml_infer.model.classifiers import ClassifierGraph
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.model.variables import Label
from sparkml_infer.scoring.classifier_head import Classes, ClassifierHead
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.stages.outputs import values_per_row


@dataclass(frozen=True)
class ClassifierConfig:
    classes: tuple[str, ...] | None
    problem_type: str | None


@dataclass(frozen=True)
class ClassifierSettings:
    classes: Sequence[Label] | None
    score_type: str
    threshold: float | None
    top_k: int | None
    names: Mapping[str, str]


def read_config(model: ModelReference) -> ClassifierConfig:
    config = configs.Configs(model.companions).read(configs.MODEL)
    try:
        labels = config.get("id2label") or {}
        classes = tuple(str(labels[str(index)]) for index in range(len(labels)))
    except (KeyError, TypeError) as error:
        raise ModelError(
            f"The {configs.MODEL} beside {model.origin} has no id2label numbered from 0 "
            f"({error!r}). Correct or remove it."
        ) from None
    return ClassifierConfig(classes or None, config.get("problem_type"))


def make_head(
    graph: ClassifierGraph,
    config: ClassifierConfig,
    settings: ClassifierSettings,
    layouts: Mapping[str, OutputLayout],
) -> ClassifierHead:
    label, scores = (layouts[name] if name else None for name in (graph.label, graph.scores))
    width = values_per_row(scores) if scores else 0
    labels_per_row = values_per_row(label) if label else 0
    independent = graph.independent or config.problem_type == "multi_label_classification"
    score_type = _score_type(graph, config, settings, width, independent) if scores else "margin"
    by_sigmoid = score_type == "sigmoid" or (independent and score_type != "softmax")
    multi_label = labels_per_row > 1 or (label is None and width > 1 and by_sigmoid)

    count = labels_per_row if labels_per_row > 1 else max(width, 2) if scores else None
    own: Sequence[Label] | None = None if multi_label else graph.classes
    # With more than two classes such margins are not one for each, and only the label decides.
    pairwise = graph.pairwise and label is not None and len(own or ()) > 2
    if own is None and label is not None and not (multi_label or graph.label_is_position):
        own = _labels_given(label, settings.classes)
    classes = _classes(own, config, settings.classes, None if pairwise else count)
    if (settings.threshold is not None or settings.top_k) and (scores is None or pairwise):
        raise ParamError("threshold and topK need a score for each class, and the model has none.")
    if settings.threshold is not None:
        _check_threshold(settings.threshold, score_type, is_binary=multi_label or count == 2)
    return ClassifierHead(
        label=label,
        scores=scores,
        width=width,
        negated=graph.pairwise and not pairwise,
        score_type=score_type,
        classes=classes,
        multi_label=multi_label,
        threshold=settings.threshold,
        top_k=settings.top_k,
        names=settings.names,
    )


def _score_type(
    graph: ClassifierGraph,
    config: ClassifierConfig,
    settings: ClassifierSettings,
    width: int,
    independent: bool,
) -> str:
    if settings.score_type == "softmax" and width == 1:
        raise ParamError(f"{graph.scores!r} has one score a row. Use scoreType='sigmoid'.")
    if settings.score_type != "auto":
        return settings.score_type
    if graph.score_kind == "regression" or config.problem_type == "regression":
        raise ModelError(
            f"The output {graph.scores!r} is that of a regressor. Use OnnxRegressor, or set "
            "scoreType if it does hold class scores."
        )
    if graph.score_kind == "logits":
        return "sigmoid" if width == 1 or independent else "softmax"
    return graph.score_kind


def _labels_given(label: OutputLayout, given: Sequence[Label] | None) -> Sequence[Label] | None:
    """For labels that the graph does not list, the user's classes, if they are of that type."""
    is_text = label.dtype == STRING
    if given and isinstance(given[0], str) == is_text:
        return given
    if is_text:
        raise ModelError(f"The graph does not list the labels of {label.name!r}. Set classes.")
    return None


def _classes(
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


def _check_threshold(threshold: float, score_type: str, *, is_binary: bool) -> None:
    if not is_binary:
        raise ParamError("threshold is for binary and multi-label models. Unset it.")
    if score_type != "margin" and not 0 <= threshold <= 1:
        raise ParamError(f"threshold is a probability, from 0 to 1, not {threshold}.")
