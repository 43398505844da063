"""Which outputs of a graph hold a model's prediction, and what the graph says that they mean."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.graph.lineage import (
    CLASSIFIERS,
    COMPARISONS,
    DENSE,
    MODELS,
    PICKS,
    POSITIONS,
    QUANTISERS,
    Lineage,
    Origin,
)
from sparkml_infer.graph.nodes import attributes, read_graph
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.encoder_outputs import ENCODER_OUTPUTS, head_outputs
from sparkml_infer.model.variables import (
    Label,
    Variable,
)

#: What a graph says of its scores. "regression" stands for what is no class score.
ScoreKind: TypeAlias = Literal["probabilities", "margin", "logits", "regression"]

_NAMED = ("modelOutput names it",)

# After these, shares of a whole need no longer sum to 1.
_SPOIL_THE_SUM = PICKS | QUANTISERS | {"Concat", "Reciprocal", "SequenceConstruct", "Sub"}


@dataclass(frozen=True)
class Choice:
    """One of several outputs, and why it was taken."""

    name: str | None
    reasons: tuple[str, ...] = ()
    #: The outputs that fit equally well, this one first. Empty if there are no others.
    candidates: tuple[str, ...] = ()

    @classmethod
    def named(cls, name: str) -> "Choice":
        return cls(name, _NAMED)


@dataclass(frozen=True)
class ClassifierGraph:
    label: str | None
    scores: Choice
    classes: tuple[Label, ...] | None
    score_kind: ScoreKind
    #: The label is a class's position among the scores, and not its name.
    label_is_position: bool
    #: The tensors that hold the scores: one, or the items of a sequence.
    parts: tuple[str, ...] = ()
    origin: Origin | None = None
    #: The output whose logits or margins the probabilities are computed from.
    raw: str | None = None
    #: Each score went through a sigmoid of its own.
    independent: bool = False
    #: An SVM's own margins: one for each pair of classes, positive for the pair's first.
    pairwise: bool = False
    #: The labels of a multi-label model whose own label output is not read.
    label_count: int = 0
    #: A threshold, costs or an SVM's votes decide the label, so it need not have the best score.
    label_has_own_rule: bool = False

    @property
    def tensors(self) -> list[str]:
        return [name for name in (self.label, self.raw, *self.parts) if name]

    @property
    def promises_sum(self) -> bool:
        """Whether the graph says that a row's scores sum to 1."""
        assert self.origin is not None
        steps = self.origin.steps
        is_sigmoid_by_hand = "Exp" in self.origin.makers and "Div" in steps
        return self.origin.kinds == {"shares"} and not (
            steps & _SPOIL_THE_SUM or is_sigmoid_by_hand
        )


class _Outputs:
    """A model's outputs, sorted into labels and scores, less those that are neither."""

    def __init__(self, bundle: ModelBundle) -> None:
        model = read_graph(bundle)
        self.exporter = model.producer_name.lower()
        self.is_scikit_style = self.exporter in ("skl2onnx", "onnxmltools")
        self.lineage = lineage = Lineage(model.graph, {variable.name for variable in bundle.inputs})
        self.by_name = {variable.name: variable for variable in bundle.outputs}
        self.every_label = [
            variable.name for variable in bundle.outputs if self._is_label(variable)
        ]
        scores = [
            variable.name
            for variable in bundle.outputs
            if _holds_scores(variable) and not self._is_label(variable)
        ]
        if not (scores or self.every_label):
            raise ModelError(
                f"None of the outputs {', '.join(map(str, bundle.outputs))} holds labels or "
                "scores. Name an inner tensor with modelOutput."
            )
        # A model may take scores as its input, and only add the label.
        best = [lineage.decision(name) for name in self.every_label]
        ranked = {lineage.source(node.input[0]) for node in best if node.op_type == "ArgMax"}
        names = _narrowed(
            _narrowed([*scores, *self.every_label], lineage.varies),
            lambda name: lineage.source(name) in ranked or not lineage.repeats_input(name),
        )
        self.passed_over = [
            name for name in scores if name not in names and lineage.repeats_input(name)
        ]
        self.scores = [name for name in scores if name in names]
        self.labels = [
            name
            for name in self.every_label
            if name in names and (not self.scores or lineage.is_decided(name))
        ]

    def _is_label(self, variable: Variable) -> bool:
        if isinstance(variable.dtype, str):
            return False
        has_others = len(self.by_name) > 1
        return variable.dtype.kind != "f" or self.lineage.is_class(
            variable.name, looked_up=has_others
        )

    def width(self, name: str | None) -> int | None:
        """Return the values in a row, if the graph declares them."""
        shape = None
        if name in self.by_name:
            shape = self.by_name[name].shape
        sizes = [size for size in (shape or ())[1:] if isinstance(size, int)]
        if shape and len(sizes) == len(shape) - 1:
            return math.prod(sizes)
        return None

    def choose(self, *rules: tuple[str, Callable[[str], bool]]) -> Choice:
        """Choose the output that holds the scores.

        Each rule drops the scores that fail it, unless all do. Its text says why.
        """
        fitting = self.scores
        reasons = [f"{name!r} repeats an input" for name in self.passed_over]
        usual = [
            ("is an encoder's output", lambda name: name not in ENCODER_OUTPUTS),
            ("is not one list for a row", self._is_one_list),
            ("holds the model's features", lambda name: not self._feeds_a_model(name)),
        ]
        for why, fits in [*usual, *rules]:
            remaining = _narrowed(fitting, fits)
            reasons += [f"{name!r} {why}" for name in fitting if name not in remaining]
            fitting = remaining
        fitting = fitting or self.labels
        return Choice(fitting[0], tuple(reasons), tuple(fitting) if len(fitting) > 1 else ())

    def _is_one_list(self, name: str) -> bool:
        shape = self.by_name[name].shape or ()
        return sum(size != 1 for size in shape) < 3 or not isinstance(shape[-1], int)

    def _feeds_a_model(self, name: str) -> bool:
        lineage = self.lineage
        return lineage.origin(name).makers.isdisjoint(MODELS) and any(
            lineage.depends_on(other, name)
            and any(node.op_type in MODELS for node in lineage.nodes_between(name, other))
            for other in self.scores
        )

    def distribution_of(self, name: str) -> str | None:
        """Return an output that makes probabilities of this one."""
        lineage = self.lineage
        for other in self.scores:
            origin = lineage.origin(other)
            is_later = origin.is_bounded and origin.tensors != lineage.origin(name).tensors
            if is_later and all(lineage.depends_on(tensor, name) for tensor in origin.tensors):
                return other
        return None

    def is_part_of_another(self, name: str) -> bool:
        """Return whether an output is part of another, such as the best of its probabilities."""
        lineage = self.lineage
        return any(
            lineage.source(other) != lineage.source(name)
            and lineage.origin(other).is_probability
            and lineage.depends_on(name, other)
            for other in self.scores
        )

    def joined_columns(self, classes: Sequence[Label] | None) -> str | None:
        """Return the tensor with a column for each output, as in skl2onnx's zipmap='columns'."""
        makers = [self.lineage.maker(name) for name in self.scores]
        if len(makers) < 2 or any(node.op_type not in PICKS for node in makers):
            return None
        whole, *others = {str(node.input[0]) for node in makers}
        if others or any(self.width(name) not in (1, None) for name in self.scores):
            return None
        are_columns = all(self.width(name) == 1 for name in self.scores)
        is_softmax = are_columns and self.lineage.origin(whole).kinds == {"shares"}
        if self.is_scikit_style or is_softmax or len(classes or ()) == len(makers):
            return whole
        return None


def _narrowed(names: list[str], fits: Callable[[str], bool]) -> list[str]:
    return (list(filter(fits, names)) if len(names) > 1 else []) or names


def _holds_scores(variable: Variable) -> bool:
    if isinstance(variable.dtype, str):
        return variable.dtype.startswith(("sequence(map", "sequence(float", "sequence(double"))
    return variable.dtype.kind == "f"


@functools.lru_cache(maxsize=128)
def read_regressor(bundle: ModelBundle) -> Choice:
    outputs = _Outputs(bundle)
    choice = outputs.choose()
    lineage = outputs.lineage
    if any(map(lineage.listed_classes, outputs.labels[:1])) or lineage.keys(str(choice.name)):
        raise ModelError(
            "The model is a classifier. Use OnnxClassifier, or name an output with modelOutput."
        )
    return choice


@functools.lru_cache(maxsize=128)
def read_classifier(
    bundle: ModelBundle, chosen: str | None, count: int | None = None, wants_raw: bool = False
) -> ClassifierGraph:
    """Find a classifier's label and scores.

    `chosen` names the scores or the label. `count` is the number of classes, if it is known.

    `wants_raw` keeps logits or margins, though another output makes probabilities of them.
    """
    outputs = _Outputs(bundle)
    lineage = outputs.lineage
    label: str | None
    if chosen in outputs.every_label:
        label = chosen
    else:
        label = next(iter(outputs.labels), None)
    if outputs.scores:
        choice = _choose_scores(outputs, label, count, wants_raw)
    else:
        choice = replace(outputs.choose(), name=None)
    if chosen in outputs.every_label:
        is_usual = chosen in outputs.labels[:1] and not choice.candidates
        if not is_usual:
            choice = Choice(_scores_of(outputs, chosen, choice))
    elif chosen is not None:
        # Another head of the model has its own classes, and the label is not about them.
        related = (name for name in outputs.labels if lineage.depends_on(name, chosen))
        if chosen != choice.name:
            label = next(related, None)
        choice = Choice.named(chosen)

    classes = _classes(outputs, label, choice.name)
    is_position = label is not None and lineage.maker(label).op_type in POSITIONS
    graph = ClassifierGraph(label, choice, classes, "margin", is_position)
    if choice.name is None:
        return graph
    if outputs.is_scikit_style:
        graph = _without_false_probabilities(outputs, graph)
    return _with_meaning(outputs, graph, is_chosen=chosen is not None)


def _choose_scores(
    outputs: _Outputs, label: str | None, count: int | None, wants_raw: bool
) -> Choice:
    lineage = outputs.lineage
    classes = None
    if label:
        classes = lineage.listed_classes(label)
    if whole := outputs.joined_columns(classes):
        return Choice(whole, ("the outputs are its columns",))
    if classes:
        count = len(classes)

    def fits_count(name: str) -> bool:
        return count is None or outputs.width(name) in (None, count, 1 if count == 2 else count)

    def is_final(name: str) -> bool:
        return (outputs.distribution_of(name) is None) != wants_raw

    return outputs.choose(
        ("has not one score for each class", fits_count),
        ("does not decide the label", lambda name: not label or _belong(lineage, label, name)),
        ("is turned into probabilities" if not wants_raw else "holds probabilities", is_final),
        ("is taken from the probabilities", lambda name: not outputs.is_part_of_another(name)),
    )


def _scores_of(outputs: _Outputs, label: str, usual: Choice) -> str | None:
    """Return the scores that are known to be about a label that the user chose."""
    if usual.name and _belong(outputs.lineage, label, usual.name):
        return usual.name
    return None


def _belong(lineage: Lineage, label: str, scores: str) -> bool:
    """Return whether the label is decided from the scores, or from what they are made of."""
    decided_from = lineage.decision(label).input[:1]
    return lineage.depends_on(label, scores) or any(
        lineage.depends_on(scores, name) and not lineage.repeats_input(name)
        for name in decided_from
    )


def _classes(outputs: _Outputs, label: str | None, scores: str | None) -> tuple[Label, ...] | None:
    lineage = outputs.lineage
    keys = None
    if scores:
        keys = lineage.keys(scores)
    if label is None:
        return keys
    width: int | None
    if keys:
        width = len(keys)
    else:
        width = outputs.width(scores)
    if classes := lineage.listed_classes(label) or lineage.computed_classes(label, width) or keys:
        return classes
    if not outputs.is_scikit_style:
        return None
    # skl2onnx can list the classes as a constant output, or in the names of the columns.
    class_labels = lineage.constant("class_labels")
    if class_labels is not None:
        return tuple(class_labels.ravel().tolist())
    numbers = [re.fullmatch(r"i(\d+)", name) for name in outputs.scores]
    if all(numbers) and numbers:
        return tuple(int(match[1]) for match in numbers if match)
    return None


def _without_false_probabilities(outputs: _Outputs, graph: ClassifierGraph) -> ClassifierGraph:
    """Drop the one-vs-rest margins that skl2onnx treats as if they were probabilities.

    It divides them by their sum and compares them with 0.5, so the margins are read in their place.
    """
    lineage = outputs.lineage
    scores = str(graph.scores.name)
    node = lineage.maker(scores)
    is_normalised = node.op_type in ("LpNormalization", "Normalizer")
    if is_normalised:
        margins = str(node.input[0])
    else:
        margins = scores
    label_count = outputs.width(graph.label) or 1
    is_joined = lineage.maker(margins).op_type == "Concat"
    if lineage.origin(margins).kinds != {"linear"} or not (
        is_normalised or (label_count > 1 and is_joined)
    ):
        return graph
    operands = []
    if is_joined:
        operands = lineage.maker(margins).input
    if len(operands) == 2 and lineage.depends_on(operands[0], operands[1]):
        margins = operands[1]  # The first column is its complement.
    choice = Choice(margins, (f"{scores!r} treats these margins as probabilities",))
    if margins == scores:
        choice = Choice(margins, (f"{graph.label!r} compares these margins with 0.5, and not 0",))
    return replace(graph, label=None, scores=choice, label_count=label_count)


def _with_meaning(outputs: _Outputs, graph: ClassifierGraph, *, is_chosen: bool) -> ClassifierGraph:
    lineage = outputs.lineage
    scores = str(graph.scores.name)
    label = graph.label
    maker = lineage.maker(scores)
    origin = lineage.origin(scores)
    has_classes = label is not None or graph.classes is not None or graph.label_count > 1
    kind: ScoreKind
    if origin.is_probability:
        kind = "probabilities"
    elif maker.op_type.endswith("Regressor"):
        kind = "margin" if label else "regression"
    elif outputs.exporter == "onnxmltools" and any(
        attributes(maker, "class_ids").get("class_ids", ())
    ):
        kind = "logits"  # XGBoost's multi:softmax, whose predict_proba is their softmax.
    elif maker.op_type in CLASSIFIERS or outputs.is_scikit_style:
        kind = "margin" if has_classes or is_chosen else "regression"
    else:
        kind = "logits"

    decision = lineage.decision(label or "")
    is_sign = decision.op_type == "Sign" and graph.classes is not None
    if is_sign and lineage.source(decision.input[0]) == lineage.source(scores):
        label = None  # The sign of a score of exactly 0 is no class.
    has_own_rule = decision.op_type in COMPARISONS | {"Sign", "SVMClassifier"} or (
        decision.op_type not in CLASSIFIERS | {"ArgMin"} and _belong(lineage, label or "", scores)
    )
    is_of_svm = origin.makers == {"SVMClassifier"} and origin.steps.isdisjoint({"Mul", "Sub"})
    return replace(
        graph,
        label=label,
        score_kind=kind,
        parts=tuple(maker.input) if maker.op_type == "SequenceConstruct" else (scores,),
        origin=origin,
        raw=None if is_chosen else _raw_scores(outputs, scores),
        independent=maker.op_type in ("HardSigmoid", "QLinearSigmoid", "Sigmoid"),
        pairwise=is_of_svm and kind == "margin",
        label_has_own_rule=has_own_rule,
    )


def _raw_scores(outputs: _Outputs, scores: str) -> str | None:
    """Return an earlier output that becomes the probabilities score by score."""
    lineage = outputs.lineage
    earlier = []
    if scores in outputs.scores:
        earlier = outputs.scores[: outputs.scores.index(scores)]
    for name in reversed(earlier):
        steps = {node.op_type for node in lineage.nodes_between(name, scores)}
        is_direct = steps.isdisjoint(MODELS) and not any(map(DENSE.search, steps))
        if is_direct and outputs.distribution_of(name) and not lineage.origin(name).is_bounded:
            return name
    return None


def explain_choice(choice: Choice) -> str:
    """Return why an output is read, or raise a ModelError if others would fit as well."""
    if choice.name and choice.reasons != _NAMED:
        head_outputs(choice.candidates or [choice.name])
    if choice.candidates:
        raise ModelError(
            f"The outputs {format_names(choice.candidates)} could each be the model's prediction. "
            "Choose one with modelOutput, and check it with verify()."
        )
    return f"{choice.name!r}, since {' and '.join(choice.reasons or ['no other output fits'])}"
