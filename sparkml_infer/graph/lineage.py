"""How the tensors of a graph come from each other, as far as that tells what they mean."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import onnx
from onnx import numpy_helper

from sparkml_infer.batching.arrays import Array
from sparkml_infer.graph.nodes import attributes, class_labels, names_read, post_transform, upstream
from sparkml_infer.model.variables import Label

CLASSIFIERS = {"LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier"}
MODELS = CLASSIFIERS | {"LinearRegressor", "SVMRegressor", "TreeEnsemble", "TreeEnsembleRegressor"}
COMPARISONS = {"Binarizer", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"}
POSITIONS = COMPARISONS | {"ArgMax", "ArgMin"}
PICKS = {"ArrayFeatureExtractor", "Gather", "Slice", "Split"}
QUANTISERS = {"DequantizeLinear", "QuantizeLinear"}
DENSE = re.compile("MatMul|Gemm|Conv|Einsum")

_DECISIONS = CLASSIFIERS | POSITIONS | {"Sign", "TopK"}
_RENAMES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze", "ZipMap"} | QUANTISERS
# Probabilities stay probabilities when they are picked from, averaged or complemented.
_KEEP_FIRST = _RENAMES | PICKS | {"Clip", "Transpose"}
_MIXES = {
    *("Abs", "Add", "Concat", "Div", "Mean", "Mul", "Reciprocal", "ReduceMean", "ReduceSum"),
    *("SequenceConstruct", "Sub", "Sum"),
}
# What exporters put between a row's total and the division by it, to guard against zero.
_GUARDS = _RENAMES | {"Abs", "Add", "Clip", "Expand", "Max", "Where"}
_RELABELS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "ArrayFeatureExtractor": np.take,
    "Gather": np.take,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Sub": np.subtract,
    "Where": np.where,
}

#: "shares" sum to 1, "sigmoid" and "bounded" lie from 0 to 1, and "linear" has no bounds.
Kind: TypeAlias = Literal["shares", "sigmoid", "bounded", "linear", "other"]


@dataclass(frozen=True)
class Origin:
    """The nodes that made a tensor's values, before they were picked from and mixed."""

    kinds: frozenset[Kind]
    #: The tensors that those nodes give.
    tensors: frozenset[str]
    #: The operators of those nodes, and the operators on the way from them.
    makers: frozenset[str]
    steps: frozenset[str]

    @property
    def is_probability(self) -> bool:
        return self.kinds <= {"shares", "sigmoid"}

    @property
    def is_bounded(self) -> bool:
        return self.kinds <= {"shares", "sigmoid", "bounded"}


class Lineage:
    def __init__(self, graph: onnx.GraphProto, inputs: set[str]) -> None:
        self._graph = graph
        self._inputs = inputs
        self._producers = {name: node for node in graph.node for name in node.output}
        self._constants = {tensor.name: tensor for tensor in graph.initializer}
        self._varying = set(inputs)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self._constants[node.output[0]] = node.attribute[0].t
            elif node.op_type != "Shape" and not self._varying.isdisjoint(names_read(node)):
                self._varying.update(node.output)

    def varies(self, name: str) -> bool:
        return name in self._varying

    def chain(self, name: str) -> Iterator[onnx.NodeProto]:
        """Yield the nodes that keep a tensor's values, back to the one that made them."""
        while node := self._producers.get(name):
            yield node
            if not _keeps_values(node):
                return
            name = node.input[0]

    def source(self, name: str) -> str:
        """Return the first tensor that holds the values of `name`."""
        while (node := self._producers.get(name)) and _keeps_values(node):
            name = node.input[0]
        return name

    def maker(self, name: str) -> onnx.NodeProto:
        """Return the node that made the values, or an empty node for an input."""
        node: onnx.NodeProto = self._producers.get(self.source(name), onnx.NodeProto())
        return node

    def nodes_between(self, earlier: str, later: str) -> list[onnx.NodeProto]:
        """Return the nodes that `later` is computed from, and that `earlier` is not."""
        before = {node.output[0] for node in upstream(self._graph, {self.source(earlier)})}
        return [node for node in upstream(self._graph, {later}) if node.output[0] not in before]

    def depends_on(self, name: str, other: str) -> bool:
        """Return whether a tensor is computed from another.

        A classifier operator's label counts as computed from its scores.
        """
        sources = {self.source(other), *self.maker(other).output}
        nodes = upstream(self._graph, {name})
        return any(not sources.isdisjoint((*node.input, *node.output)) for node in nodes)

    def repeats_input(self, name: str) -> bool:
        node = self.maker(name)
        if node.op_type == "Concat":
            return all(map(self.repeats_input, node.input))
        if node.op_type in PICKS:
            return self.repeats_input(node.input[0])
        return self.source(name) in self._inputs

    def is_decided(self, name: str) -> bool:
        """Return whether an output is a choice among classes, and not a count or an id."""
        return any(node.op_type in _DECISIONS for node in upstream(self._graph, {name}))

    def is_class(self, name: str, *, looked_up: bool) -> bool:
        """Return whether a tensor of floats holds labels.

        A regressor may look up its value as well.
        """
        maker = self.maker(name)
        decision = self.decision(name)
        if maker.op_type in CLASSIFIERS:
            return bool(self.source(name) == maker.output[0])
        return maker.op_type in POSITIONS or (looked_up and decision.op_type == "ArgMax")

    def decision(self, label: str) -> onnx.NodeProto:
        """Return the node that chose the class, before any that only name it."""
        return self._label_nodes(label)[-1]

    def listed_classes(self, name: str) -> tuple[Label, ...] | None:
        """Return the nearest list of classes.

        In an ensemble, those further in are only positions.
        """
        for node in self.chain(name):
            is_lookup = node.op_type in ("ArrayFeatureExtractor", "Gather")
            if is_lookup and (table := self.constant(node.input[0])) is not None:
                return tuple(table.ravel().tolist())
        return self.keys(name)

    def keys(self, name: str) -> tuple[Label, ...] | None:
        """Return the classes of the ZipMap or the classifier operator that gives a tensor."""
        return next(filter(None, map(class_labels, self.chain(name))), None)

    def computed_classes(self, label: str, count: int | None) -> tuple[Label, ...] | None:
        """Return what each decision becomes on its way to `label`, such as an outlier's -1."""
        *naming, decision = self._label_nodes(label)
        if decision.op_type == "Sign":
            values = np.array([-1, 1])
        elif naming and decision.op_type in COMPARISONS:
            values = np.array([1, 0] if decision.op_type.startswith("Less") else [0, 1])
        elif naming and decision.op_type in POSITIONS and count:
            values = np.arange(count)
        else:
            return None
        try:
            for node in reversed(naming):
                values = self._named(node, values)
        except (IndexError, KeyError, TypeError, ValueError):
            return None
        classes = values.ravel().tolist()
        if len(set(classes)) < len(classes):
            return None
        has_order = decision.op_type.startswith("Arg") or isinstance(classes[0], str)
        return tuple(classes if has_order else sorted(classes))

    def constant(self, name: str) -> Array | None:
        """Return the value of a tensor that no input changes, if the graph spells it out."""
        node = self.maker(name)
        tensor = self._constants.get(self.source(name))
        if node.op_type == "LabelEncoder" and (keys := self.constant(node.input[0])) is not None:
            return self._named(node, keys)
        if tensor is None or tensor.external_data:
            return None
        return numpy_helper.to_array(tensor)

    def origin(self, name: str) -> Origin:
        ends: dict[str, tuple[Kind, str]] = {}
        steps = set()
        pending = [name]
        seen = {name}
        while pending:
            tensor = pending.pop()
            node = self._producers.get(tensor, onnx.NodeProto())
            if kind := self._kind(node):
                ends[tensor] = kind, node.op_type
                continue
            steps.add(node.op_type)
            if node.op_type in _KEEP_FIRST:
                operands = node.input[:1]
            else:
                operands = node.input
            pending += self._varying.intersection(operands) - seen
            seen.update(operands)
        kinds, makers = zip(*ends.values(), strict=True)
        return Origin(frozenset(kinds), frozenset(ends), frozenset(makers), frozenset(steps))

    def _kind(self, node: onnx.NodeProto) -> Kind | None:
        """Return the kind of values that a node makes, or None if it only passes values on."""
        operator = node.op_type.removeprefix("QLinear")
        if operator in MODELS:
            return _kind_of_model(node)
        if operator in ("Exp", "Softmax") or self._normalises(node):
            return "shares"
        if operator in ("HardSigmoid", "Sigmoid"):
            return "sigmoid"
        if not operator or DENSE.search(operator):
            return "linear"
        if operator == "Clip" and self._clips_to_unit_range(node):
            if self.origin(node.input[0]).is_probability:
                return None
            return "bounded"
        if node.op_type in _KEEP_FIRST:
            operands = node.input[:1]
        else:
            operands = node.input
        if node.op_type not in _KEEP_FIRST | _MIXES:
            return "other"
        if self._varying.isdisjoint(operands):  # A lookup in a table.
            if _in_unit_range(self.constant(operands[0])):
                return "bounded"
            return "linear"
        return None

    def _normalises(self, node: onnx.NodeProto) -> bool:
        match node.op_type:
            case "Normalizer":
                return bool(attributes(node).get("norm") == b"L1")
            case "LpNormalization":
                return bool(attributes(node).get("p") == 1)
        return node.op_type == "Div" and self._is_total(node.input[1])

    def _is_total(self, name: str) -> bool:
        node = self._producers.get(name)
        if node is None or node.op_type not in _GUARDS:
            return node is not None and node.op_type == "ReduceSum"
        return any(self._is_total(operand) for operand in node.input)

    def _clips_to_unit_range(self, node: onnx.NodeProto) -> bool:
        limits = [*map(self.constant, node.input[1:]), *map(np.array, attributes(node).values())]
        return len(limits) == 2 and all(map(_in_unit_range, limits))

    def _label_nodes(self, label: str) -> list[onnx.NodeProto]:
        """Return the nodes that give a decision its name, from the last, and then the decision."""
        nodes = [self.maker(label)]
        while nodes[-1].op_type in (*_RELABELS, "CategoryMapper", "LabelEncoder"):
            varying = [name for name in nodes[-1].input if name in self._varying]
            if len(varying) != 1:
                break
            nodes.append(self.maker(varying[0]))
        return nodes

    def _named(self, node: onnx.NodeProto, values: Array) -> Array:
        if node.op_type in _RELABELS:
            operands = [values if self.varies(name) else self.constant(name) for name in node.input]
            if any(operand is None for operand in operands):
                raise ValueError("An operand is computed.")
            return np.asarray(_RELABELS[node.op_type](*operands))
        lists = {key.split("_")[0]: value for key, value in attributes(node).items()}
        if node.op_type == "CategoryMapper":
            lists = {"keys": attributes(node)["cats_int64s"]}
            lists["values"] = attributes(node)["cats_strings"]
        names = [name.decode() if isinstance(name, bytes) else name for name in lists["values"]]
        by_key = dict(zip(lists["keys"], names, strict=True))
        return np.array([by_key[value] for value in values.ravel().tolist()])


def _keeps_values(node: onnx.NodeProto) -> bool:
    return node.op_type in _RENAMES or (node.op_type, len(node.input)) == ("Concat", 1)


def _in_unit_range(values: Array | None) -> bool:
    is_numeric = values is not None and values.dtype.kind in "fiu"
    return is_numeric and bool(((np.asarray(values) >= 0) & (np.asarray(values) <= 1)).all())


def _kind_of_model(node: onnx.NodeProto) -> Kind:
    if (transform := post_transform(node)) != "NONE":
        if transform == "LOGISTIC":
            return "sigmoid"
        if "SOFTMAX" in transform:
            return "shares"
        return "linear"
    settings = attributes(node, "base_values", "class_weights", "prob_a")
    # A forest's leaves are shares of the vote. Boosted leaves are signed.
    votes = min(settings.get("class_weights") or [-1]) >= 0
    is_forest = votes and not any(settings.get("base_values", ()))
    if settings.get("prob_a") or is_forest:
        return "shares"
    return "linear"
