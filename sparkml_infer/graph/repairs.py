"""Replacing the nodes that ONNX Runtime is known to get wrong with ones that it gets right."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from sparkml_infer.graph import analysis
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import (
    TRANSFORM_OPERATORS,
    NodeBuilder,
    attributes,
    class_labels,
    post_transform,
    read_graph,
)
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.storage import store

_CLASSIFIER = "TreeEnsembleClassifier"
_REGRESSORS = ("TreeEnsemble", "TreeEnsembleRegressor")


@store.cached(lambda bundle: bundle.paths)
def repaired(bundle: ModelBundle) -> ModelBundle:
    """Return the repaired graph, or the bundle itself if nothing in it needs repair."""
    if bundle.operators.isdisjoint((_CLASSIFIER, *_REGRESSORS)):
        return bundle
    model = read_graph(bundle)
    faulty = [
        position
        for position, node in enumerate(model.graph.node)
        if _has_faulty_classes(node) or _has_faulty_transform(node)
    ]
    if not faulty:
        return bundle
    types = {info.name: info for info in model.graph.input} | analysis.infer_types(model)
    for position in reversed(faulty):
        node = model.graph.node.pop(position)
        nodes = NodeBuilder(model, position)
        if node.op_type == _CLASSIFIER:
            element = types.get(node.input[0], onnx.ValueInfoProto()).type.tensor_type.elem_type
            _add_two_class_trees(nodes, node, element in (TensorProto.INT32, TensorProto.INT64))
        else:
            settings = {
                key: value for key, value in attributes(node).items() if key != "post_transform"
            }
            raw = _add_trees(nodes, node.op_type, node.input[0], settings)
            nodes.add(TRANSFORM_OPERATORS[post_transform(node)], raw, output=node.output[0])
    return bundle_graph(model, model.SerializeToString())


def _has_faulty_classes(node: onnx.NodeProto) -> bool:
    """Return whether the runtime gets a node's classes wrong.

    The runtime's trees of two classes are right only with one signed score, or with votes.

    Where each class has a score, as from CatBoost or a softmax, it gives the label's position in
    place of the label, takes that from one score alone, and may swap the scores. Where the boosted
    leaves of one score all happen to be positive, it takes them for votes.
    """
    if node.op_type != _CLASSIFIER or len(class_labels(node)) != 2:
        return False
    settings = attributes(node, "base_values", "class_ids", "class_weights")
    transform = post_transform(node)
    scored = set(settings.get("class_ids", ()))
    if scored != {0}:
        return scored == {0, 1} and transform in TRANSFORM_OPERATORS
    has_base = any(_floats(settings, "base_values"))
    is_boosted = transform == "LOGISTIC" or (transform == "NONE" and has_base)
    return is_boosted and min(_floats(settings, "class_weights")) >= 0


def _has_faulty_transform(node: onnx.NodeProto) -> bool:
    """Return whether the runtime gets a node's post-transform wrong.

    The runtime skips the sigmoid of one target, and in TreeEnsemble swaps it with softmax.
    """
    if node.op_type not in _REGRESSORS or post_transform(node) not in ("LOGISTIC", "SOFTMAX"):
        return False
    has_one_target = attributes(node, "n_targets").get("n_targets", 1) == 1
    if has_one_target:
        return post_transform(node) == "LOGISTIC"
    return node.op_type == "TreeEnsemble"


def _add_trees(nodes: NodeBuilder, operator: str, features: str, settings: dict[str, Any]) -> str:
    node_settings = {key: value for key, value in settings.items() if value != []}
    return nodes.add(operator, features, domain="ai.onnx.ml", **node_settings)


def _floats(settings: dict[str, Any], name: str) -> list[float]:
    tensor = settings.get(f"{name}_as_tensor")
    return list(settings.get(name, ()) if tensor is None else numpy_helper.to_array(tensor))


def _add_two_class_trees(nodes: NodeBuilder, node: onnx.NodeProto, takes_integers: bool) -> None:
    settings = attributes(node)
    label, scores = node.output
    count = len(set(settings["class_ids"]))
    trees = {
        key.replace("class_", "target_"): value
        for key, value in settings.items()
        if key.startswith(("class_", "nodes_"))
    }
    features = node.input[0]
    if takes_integers:
        features = nodes.add("Cast", features, to=TensorProto.FLOAT)
    # The runtime would leave the base value and the transform off a class that no leaf scores.
    raw = _add_trees(nodes, "TreeEnsembleRegressor", features, {"n_targets": count, **trees})
    if base := _floats(settings, "base_values"):
        raw = nodes.add("Add", raw, nodes.constant([*base, 0][:count]))
    if count == 1:
        raw = nodes.add("Concat", nodes.add("Neg", raw), raw, axis=1)
    classes = class_labels(node)
    table = nodes.constant(classes, object if isinstance(classes[0], str) else np.int64)
    best = nodes.add("ArgMax", raw, axis=1, keepdims=0)
    nodes.add("Gather", table, best, output=label)
    nodes.add(TRANSFORM_OPERATORS[post_transform(node)], raw, output=scores or None)
