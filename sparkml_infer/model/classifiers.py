"""What a graph says about the classifier in it. Never read from a batch's values."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass

import onnx
from onnx import helper, numpy_helper

from sparkml_infer.errors import ModelError
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.graph import class_labels, read_graph, upstream
from sparkml_infer.model.variables import Label, Variable

_CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
_POSITIONS = {"ArgMax", "Binarizer", "Greater", "GreaterOrEqual", "Less"}
_DECISIONS = _CLASSIFIERS | _POSITIONS | {"TopK"}
_RENAMES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "ZipMap"}
# Probabilities stay probabilities when they are picked from, averaged or complemented.
_PICKS = _RENAMES | {"ArrayFeatureExtractor", "Clip", "Gather", "Slice", "Split", "Transpose"}
_MIXES = {"Abs", "Add", "Concat", "Div", "Mean", "Mul", "ReduceMean", "ReduceSum", "Sub", "Sum"}
# What exporters put between a row's total and the division by it, to guard against zero.
_GUARDS = _RENAMES | {"Abs", "Add", "Clip", "Expand", "Max", "Where"}
_SCIKIT_STYLE_EXPORTERS = {"skl2onnx", "onnxmltools"}


@dataclass(frozen=True)
class ClassifierGraph:
    label: str | None
    scores: str | None
    classes: tuple[Label, ...] | None
    #: "probabilities", "margin", "logits", or "regression" for what is no class score.
    score_kind: str
    #: The label is a class's position among the scores, and not its name.
    label_is_position: bool
    #: Each score went through a sigmoid of its own.
    independent: bool = False
    #: An SVM's own margins: one for each pair of classes, positive for the pair's first.
    pairwise: bool = False


@functools.lru_cache(maxsize=128)
def read_classifier(bundle: ModelBundle, chosen: str | None) -> ClassifierGraph:
    """`chosen` names the scores or the label, in place of the first output that fits."""
    model = read_graph(bundle)
    reader = _Reader(model.graph, {variable.name for variable in bundle.inputs})
    decided = {v.name for v in bundle.outputs if reader.source_operator(v.name) in _POSITIONS}
    labels = [v.name for v in bundle.outputs if _holds_labels(v) or v.name in decided]
    scores = next(
        (v.name for v in bundle.outputs if _holds_scores(v) and v.name not in labels), None
    )
    label = next((name for name in labels if scores is None or reader.is_decided(name)), None)
    if chosen in labels:
        label, scores = chosen, scores if chosen == label else None
    elif chosen is not None and chosen != scores:
        # Another head of the model has its own classes, and the label is not about them.
        related = label is not None and reader.depends_on(label, chosen)
        label, scores = label if related else None, chosen

    classes = reader.classes(label) or reader.listed_classes(scores)
    if scores is None:
        if label is None:
            raise ModelError(
                f"None of the outputs {', '.join(map(str, bundle.outputs))} holds labels or "
                "scores. Name an inner tensor with modelOutput."
            )
        return ClassifierGraph(label, None, classes, "margin", label in decided)
    source = reader.source_operator(scores)
    if reader.is_probability(scores):
        kind = "probabilities"
    elif source.endswith("Regressor"):
        kind = "regression"
    elif source in _CLASSIFIERS or model.producer_name.lower() in _SCIKIT_STYLE_EXPORTERS:
        kind = "margin" if label or chosen or source in _CLASSIFIERS else "regression"
    else:
        kind = "logits"
    return ClassifierGraph(
        label,
        scores,
        classes,
        kind,
        label_is_position=label in decided,
        independent=source == "Sigmoid",
        pairwise=source == "SVMClassifier" and kind == "margin",
    )


def _holds_scores(variable: Variable) -> bool:
    if isinstance(variable.dtype, str):
        return variable.dtype.startswith("sequence(map")
    return variable.dtype.kind == "f"


def _holds_labels(variable: Variable) -> bool:
    return not isinstance(variable.dtype, str) and variable.dtype.kind != "f"


class _Reader:
    def __init__(self, graph: onnx.GraphProto, inputs: set[str]) -> None:
        self._graph = graph
        self._producers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._varying = set(inputs)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            elif node.op_type != "Shape" and not self._varying.isdisjoint(node.input):
                self._varying.update(node.output)

    def is_decided(self, name: str) -> bool:
        """Whether an output is a choice among classes, and not a count or an id."""
        return any(node.op_type in _DECISIONS for node in upstream(self._graph, {name}))

    def depends_on(self, name: str, other: str) -> bool:
        sources = {node.output[0] for node in self._chain(other)}
        return any(node.output[0] in sources for node in upstream(self._graph, {name}))

    def source_operator(self, name: str) -> str:
        return "".join(node.op_type for node in list(self._chain(name))[-1:])

    def classes(self, label: str | None) -> tuple[Label, ...] | None:
        """The nearest list of classes. In an ensemble, those further in are only positions."""
        for node in self._chain(label or ""):
            is_lookup = node.op_type in ("ArrayFeatureExtractor", "Gather")
            table = self._constants.get(node.input[0]) if is_lookup else None
            if table is not None and not table.external_data:
                return tuple(numpy_helper.to_array(table).ravel().tolist())
        return self.listed_classes(label)

    def listed_classes(self, name: str | None) -> tuple[Label, ...] | None:
        return next(filter(None, map(class_labels, self._chain(name or ""))), None)

    def is_probability(self, name: str) -> bool:
        """Whether every path back from `name` ends in something that makes probabilities."""
        pending, seen = [name], {name}
        while pending:
            node = self._producers.get(pending.pop())
            if node is None:
                return False
            if self._makes_probabilities(node):
                continue
            if node.op_type not in _PICKS | _MIXES:
                return False
            operands = node.input[:1] if node.op_type in _PICKS else node.input
            if self._varying.isdisjoint(operands):  # A lookup in a table of who knows what.
                return False
            pending += self._varying.intersection(operands) - seen
            seen.update(operands)
        return True

    def _makes_probabilities(self, node: onnx.NodeProto) -> bool:
        settings = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        transformed = settings.get("post_transform", b"NONE") not in (b"NONE", b"PROBIT")
        match node.op_type:
            case "Exp" | "Sigmoid" | "Softmax":
                return True
            case "Normalizer":
                return bool(settings.get("norm") == b"L1")
            case "LpNormalization":
                return bool(settings.get("p") == 1)
            case "Div":
                return self._is_total(node.input[1])
            case "SVMClassifier":
                return transformed or bool(settings.get("prob_a"))
            case "TreeEnsembleClassifier":
                # A forest's leaves are shares of the vote. Boosted leaves are signed.
                shares = min(settings.get("class_weights") or [0]) >= 0
                return transformed or (shares and not any(settings.get("base_values", ())))
        return transformed

    def _is_total(self, name: str) -> bool:
        node = self._producers.get(name)
        if node is None or node.op_type not in _GUARDS:
            return node is not None and node.op_type == "ReduceSum"
        return any(self._is_total(operand) for operand in node.input)

    def _chain(self, name: str) -> Iterator[onnx.NodeProto]:
        """Back from a tensor through the nodes that keep its values, to the one that made them."""
        while node := self._producers.get(name):
            yield node
            if node.op_type not in _RENAMES and (node.op_type, len(node.input)) != ("Concat", 1):
                return
            name = node.input[0]
