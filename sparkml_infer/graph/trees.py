"""Taking the trees out of a graph that is a plain tree ensemble, for the tree engine to run."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU, Device, Placement
from sparkml_infer.engines.onnx_runtime.engine import plan_runtime
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.engines.trees.compiled import lacks_kernel
from sparkml_infer.engines.trees.onnx_trees import OnnxTreesSpec
from sparkml_infer.errors import SparkMLInferError
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import (
    TRANSFORM_OPERATORS,
    NodeBuilder,
    class_labels,
    names_read,
    post_transform,
    read_graph,
)
from sparkml_infer.graph.trials import load_for_trials
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.forest import LEAF, Forest, just_below, no_missing_ranges, rows_at_splits
from sparkml_infer.model.variables import row_shape
from sparkml_infer.storage import store

logger = logging.getLogger(__name__)

_OPERATORS = ("TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor")
_MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER")
_SUMS = "sparkml_infer/sums"
_TRIAL_ROWS = 1000
_TOLERANCE = 5e-7


class _NotPlain(Exception):
    """The graph is no plain tree ensemble, so the runtime keeps it. The message says why."""


def plan_trees(
    bundle: ModelBundle, device: Device, options: RuntimeOptions
) -> OnnxTreesSpec | None:
    """Return the tree engine's spec for a graph that it can run.

    Whoever names a GPU or sets the runtime's options gets the runtime.
    """
    is_for_runtime = device.kind == "cuda" or options != RuntimeOptions(options.num_threads)
    if is_for_runtime or bundle.operators.isdisjoint(_OPERATORS) or lacks_kernel():
        return None
    return _checked_split(bundle)[0]


@store.cached(lambda result: result[1])
def _checked_split(bundle: ModelBundle) -> tuple[OnnxTreesSpec | None, list[Path]]:
    try:
        forest, rest = _split(bundle)
        file = store.put_bytes(forest.to_bytes(), ".npz")
        after, whole = (
            plan_runtime(candidate, CPU, RuntimeOptions()) for candidate in (rest, bundle)
        )
        spec = OnnxTreesSpec(file.name, after, whole)
        _compare(spec, forest, bundle)
    except (_NotPlain, SparkMLInferError, LookupError, ValueError) as reason:
        logger.info("ONNX Runtime scores the model's trees: %s", reason)
        return None, []
    return spec, [file, *rest.paths]


def _compare(spec: OnnxTreesSpec, forest: Forest, bundle: ModelBundle) -> None:
    (declared,) = bundle.inputs
    width = (row_shape(declared) or (None,))[0] or forest.width
    rows = rows_at_splits(replace(forest, missing_ranges=no_missing_ranges(width)), _TRIAL_ROWS)
    batch = DataBatch(rows.astype(np.float32))
    results = spec.open(bundle.folder, Placement(1)).run(batch)
    for name, expected in load_for_trials(bundle, (), threads=1).run(batch).items():
        if not _are_close(np.asarray(results[name]), expected):
            raise _NotPlain(f"the tree engine's {name!r} differs from it on trial rows")


def _are_close(actual: Array, expected: Array) -> bool:
    if actual.dtype.kind != "f" or actual.shape != np.shape(expected):
        return np.array_equal(actual, expected)
    return np.allclose(actual, expected, _TOLERANCE, _TOLERANCE, equal_nan=True)


def _split(bundle: ModelBundle) -> tuple[Forest, ModelBundle]:
    """Return the trees, and a graph that gives the outputs from their sums."""
    model = read_graph(bundle)
    graph = model.graph
    features = bundle.inputs[0]
    readers = [
        position for position, node in enumerate(graph.node) if features.name in names_read(node)
    ]
    is_alone = len(bundle.inputs) == len(readers) == 1 and features not in bundle.outputs
    if not is_alone or graph.node[readers[0]].op_type not in _OPERATORS:
        raise _NotPlain("other nodes read the input too")
    shape = features.shape or ()
    if features.dtype != np.float32 or len(shape) != 2 or isinstance(shape[0], int):
        raise _NotPlain("the input is not any number of rows of float32")
    node = graph.node.pop(readers[0])
    settings = _settings(node)
    nodes = NodeBuilder(model, readers[0])
    if node.op_type == "TreeEnsembleClassifier":
        forest = _classifier(node, settings, nodes)
    else:
        forest = _regressor(node, settings, nodes)
    (info,) = (info for info in graph.input if info.name == features.name)
    info.CopyFrom(helper.make_tensor_value_info(_SUMS, TensorProto.FLOAT, [None, len(forest.base)]))
    return forest, bundle_graph(model, model.SerializeToString())


def _settings(node: onnx.NodeProto) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for attribute in node.attribute:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            value = numpy_helper.to_array(value)
        if isinstance(value, list):
            settings[attribute.name.removesuffix("_as_tensor")] = np.array(value)
        else:
            settings[attribute.name.removesuffix("_as_tensor")] = value
    return settings


def _finish(nodes: NodeBuilder, node: onnx.NodeProto, scores: str, output: str) -> None:
    if (transform := post_transform(node)) not in TRANSFORM_OPERATORS:
        raise _NotPlain(f"they end in {transform}")
    nodes.add(TRANSFORM_OPERATORS[transform], scores, output=output or None)


def _with_base(nodes: NodeBuilder, base: Array) -> str:
    """Add the base value last, as the runtime does. Adding it first would round differently."""
    if len(base):
        return nodes.add("Add", _SUMS, nodes.constant(base))
    return _SUMS


def _regressor(node: onnx.NodeProto, settings: dict[str, Any], nodes: NodeBuilder) -> Forest:
    count = settings.get("n_targets", 1)
    if node.op_type == "TreeEnsemble":
        forest = _newer_forest(settings, count)
    else:
        forest = _older_forest(settings, "target", count)
    aggregate = settings.get("aggregate_function", b"SUM")
    if aggregate not in (b"SUM", 1, b"AVERAGE", 0):
        raise _NotPlain("they are neither summed nor averaged")
    _finish(nodes, node, _with_base(nodes, settings.get("base_values", ())), node.output[0])
    if aggregate in (b"SUM", 1):
        return forest
    return replace(forest, divisor=len(forest.roots))


def _classifier(node: onnx.NodeProto, settings: dict[str, Any], nodes: NodeBuilder) -> Forest:
    classes = class_labels(node)
    base = settings.get("base_values", np.empty(0))
    is_one_score = len(classes) == 2 and set(settings["class_ids"].tolist()) == {0}
    if len(classes) < 3 and not is_one_score:
        raise _NotPlain("they have a score for each of two classes")
    scores = _with_base(nodes, base[:1] if is_one_score else base)
    if is_one_score:
        are_votes = settings["class_weights"].min() >= 0
        is_second = nodes.add("Greater", scores, nodes.constant(0.5 if are_votes else 0))
        chosen = nodes.add("Cast", is_second, to=TensorProto.INT64)
        best = nodes.add("Reshape", chosen, nodes.constant([-1], np.int64))
        # One product makes both classes' scores, and is far faster than joining two columns.
        scores = nodes.add("MatMul", scores, nodes.constant([[-1, 1]]))
        if are_votes:
            scores = nodes.add("Add", scores, nodes.constant([1, 0]))
    else:
        best = nodes.add("ArgMax", scores, axis=1, keepdims=0)
    table = nodes.constant(classes, object if isinstance(classes[0], str) else np.int64)
    nodes.add("Gather", table, best, output=node.output[0] or None)
    _finish(nodes, node, scores, node.output[1])
    return _older_forest(settings, "class", 1 if is_one_score else len(classes))


def _older_forest(settings: dict[str, Any], prefix: str, outputs: int) -> Forest:
    """Read the trees of a TreeEnsembleClassifier or a TreeEnsembleRegressor.

    Nodes and leaves are listed together, and are named by their tree and an id within it.
    """
    trees = settings["nodes_treeids"]
    keys = (trees << 32) + settings["nodes_nodeids"]
    order = np.argsort(keys)

    def places(own_trees: Array, ids: Array) -> Indices:
        sorted_places = np.searchsorted(keys, (own_trees << 32) + ids, sorter=order)
        positions: Indices = order.take(sorted_places, mode="clip")
        return positions

    names, modes = np.unique(settings["nodes_modes"], return_inverse=True)
    codes = [
        LEAF if name == b"LEAF" else _MODES.index(name.decode()[len("BRANCH_") :]) for name in names
    ]
    is_first = np.diff(trees, prepend=-1) != 0
    return _forest(
        np.flatnonzero(is_first),
        is_first.cumsum() - 1,
        np.array(codes)[modes],
        settings["nodes_featureids"],
        settings["nodes_values"],
        settings.get("nodes_missing_value_tracks_true", ()),
        [places(trees, settings[f"nodes_{side}nodeids"]) for side in ("true", "false")],
        places(settings[f"{prefix}_treeids"], settings[f"{prefix}_nodeids"]),
        settings[f"{prefix}_ids"],
        settings[f"{prefix}_weights"],
        outputs,
    )


def _newer_forest(settings: dict[str, Any], outputs: int) -> Forest:
    """Read the trees of a TreeEnsemble.

    Leaves have a list of their own, and here come after the other nodes.
    """
    inner = len(settings["nodes_modes"])
    leaves = len(settings["leaf_weights"])

    def padded(name: str, value: int = 0) -> Array:
        return np.append(settings.get(name, np.zeros(inner, int)), np.full(leaves, value))

    children = [
        padded(f"nodes_{side}nodeids") + inner * padded(f"nodes_{side}leafs")
        for side in ("true", "false")
    ]
    modes = np.append(settings["nodes_modes"].astype(np.int64), np.full(leaves, LEAF))
    roots = settings["tree_roots"]
    trees = np.zeros(inner + leaves, np.int64)
    level = roots
    trees[roots] = np.arange(len(roots))
    for _ in range(inner):
        if not len(level := level[level < inner]):
            break
        for side in children:
            trees[side[level]] = trees[level]
        level = np.unique(np.concatenate([side[level] for side in children]))
    return _forest(
        roots,
        trees,
        modes,
        padded("nodes_featureids"),
        padded("nodes_splits"),
        padded("nodes_missing_value_tracks_true"),
        children,
        inner + np.arange(leaves),
        settings["leaf_targetids"],
        settings["leaf_weights"],
        outputs,
    )


def _forest(
    roots: Indices,
    trees: Indices,
    modes: Indices,
    features: Indices,
    values: Array,
    missing_is_true: Array,
    children: list[Indices],
    scored: Indices,
    targets: Indices,
    weights: Array,
    outputs: int,
) -> Forest:
    """Make a Forest. The last four arguments say which leaf adds what to which output."""
    values = values.astype(np.float32).astype(np.float64)
    is_leaf = modes == LEAF

    def is_mode(*names: str) -> Array:
        return np.isin(modes, [_MODES.index(name) for name in names])

    if is_mode("MEMBER").any() or np.isnan(values[~is_leaf]).any():
        raise _NotPlain("a split is on a set, or on NaN")
    is_category = is_mode("EQ", "NEQ")
    swaps = is_mode("GTE", "GT", "NEQ")
    missing_is_true = np.resize(missing_is_true, len(modes)).astype(bool) | is_mode("NEQ")
    tree_targets = np.zeros(len(roots), np.int64)
    tree_targets[trees[scored]] = targets
    if not np.array_equal(tree_targets[trees[scored]], targets):
        tree_targets[:] = 0
        width = outputs
    else:
        width = 1
    lines = is_leaf.cumsum() - 1
    leaves = np.zeros((is_leaf.sum(), width), np.float32)
    np.add.at(leaves, (lines[scored], targets - tree_targets[trees[scored]]), weights)
    thresholds = np.where(is_mode("LT", "GTE"), just_below(values), values)
    forest = Forest(
        roots=roots,
        targets=tree_targets,
        features=np.where(is_leaf, LEAF, features),
        thresholds=np.where(is_category, np.nan, thresholds),
        missing_left=missing_is_true ^ swaps,
        lefts=np.where(is_leaf, lines, np.where(swaps, children[1], children[0])),
        rights=np.where(swaps, children[0], children[1]),
        leaves=leaves,
        base=np.zeros(outputs),
        missing_ranges=no_missing_ranges(int(features[~is_leaf].max(initial=0)) + 1),
        category_nodes=np.flatnonzero(is_category),
        category_ranges=np.column_stack([just_below(values), values])[is_category],
    )
    return _with_chains_joined(forest)


def _with_chains_joined(forest: Forest) -> Forest:
    """Join each chain of tests that lead to one node, as a set of categories is exported."""
    nodes = forest.category_nodes
    rights = forest.rights.copy()
    missing_left = forest.missing_left
    after = rights[nodes]
    goes_on = np.zeros(len(rights), bool)
    goes_on[nodes] = (
        np.isin(after, nodes)
        & (forest.features[after] == forest.features[nodes])
        & (forest.lefts[after] == forest.lefts[nodes])
    )
    heads = links = np.setdiff1d(nodes, forest.rights[goes_on])
    owners = np.arange(len(rights))
    for _ in nodes:
        heads = heads[goes_on[links]]
        links = forest.rights[links[goes_on[links]]]
        if not len(heads):
            break
        owners[links] = heads
        rights[heads] = forest.rights[links]
        missing_left[heads] |= missing_left[links]
    return replace(forest, rights=rights, category_nodes=owners[nodes])
