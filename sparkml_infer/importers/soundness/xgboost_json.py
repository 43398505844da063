"""XGBoost's JSON, as text or in the binary form UBJSON."""

import io
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.importers.soundness.trees import (
    require,
    require_below,
    require_bounds,
    require_tree,
)
from sparkml_infer.model.limits import MOST_FEATURES

_OF_NODES = ("left_children", "right_children", "parents", "split_indices", "split_conditions")
_OPTIONAL_OF_NODES = ("default_left", "split_type", "loss_changes", "sum_hessian")
#: XGBoost refuses to train on a larger code.
_CATEGORY_CODES = 1 << 24
#: {UBJSON's marker: the type of the number that follows}
_NUMBERS: dict[bytes, np.dtype[Any]] = {
    b"i": np.dtype("i1"),
    b"U": np.dtype("u1"),
    b"C": np.dtype("u1"),
    b"I": np.dtype(">i2"),
    b"l": np.dtype(">i4"),
    b"L": np.dtype(">i8"),
    b"d": np.dtype(">f4"),
    b"D": np.dtype(">f8"),
}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def check_xgboost(data: bytes) -> dict[str, Any]:
    """Return the file's content, once it is checked."""
    if re.match(rb'\s*{\s*"', data[:256]):
        document = json.loads(data.decode(errors="replace"), strict=False)
    else:
        document = _UbjsonReader(data).document()
    model: dict[str, Any] = document.get("Model", document)
    _check_learner(model["learner"])
    return model


def _check_learner(learner: Mapping[str, Any]) -> None:
    sizes = learner["learner_model_param"]
    width = int(sizes["num_feature"])
    classes = int(sizes["num_class"])
    targets = int(sizes.get("num_target", 1))
    require(width > 0 and classes >= 0 and targets > 0, "numbers of features and outputs")
    for key in ("feature_names", "feature_types"):
        require(len(learner.get(key, ())) in (0, width), "features")
    if softmax := learner["objective"].get("softmax_multiclass_param"):
        require(int(softmax["num_class"]) == classes, "classes")
    outputs = max(classes, targets)
    booster = learner["gradient_booster"]
    if booster["name"] == "gblinear":
        require(len(booster["model"]["weights"]) == (width + 1) * outputs, "weights")
        return
    model = booster.get("gbtree", booster)["model"]
    _check_forest(model, width, outputs)
    for holder in (booster, model):
        require(len(holder.get("weight_drop", model["trees"])) == len(model["trees"]), "weights")
    if categories := model.get("cats"):
        _check_categories(categories, width)


def _check_forest(model: Mapping[str, Any], width: int, outputs: int) -> None:
    trees = model["trees"]
    sizes = model["gbtree_model_param"]
    require(int(sizes["num_trees"]) == len(trees) == len(model["tree_info"]), "trees")
    require(sorted(tree["id"] for tree in trees) == list(range(len(trees))), "trees' numbers")
    require(0 < int(sizes.get("num_parallel_tree", 1)) <= (len(trees) or 1 << 16), "trees")
    if "iteration_indptr" in model:
        require_bounds(model["iteration_indptr"], len(trees), "rounds")
    require_below(model["tree_info"], outputs, "trees' outputs")
    leaf_sizes = [_check_tree(tree, width) for tree in trees]
    if not trees:
        require(max(width, outputs) <= MOST_FEATURES, "numbers of features and outputs")
    elif max(leaf_sizes) > 1:
        require(set(leaf_sizes) == {outputs} and not any(model["tree_info"]), "trees' outputs")
    else:
        require(len(set(model["tree_info"])) == outputs, "trees' outputs")


def _check_tree(tree: Mapping[str, Any], width: int) -> int:
    """Return the number of values in each of the tree's leaves."""
    sizes = tree["tree_param"]
    count = int(sizes["num_nodes"])
    leaf_size = int(sizes["size_leaf_vector"])
    require(int(sizes["num_feature"]) == width, "features")
    require(count > 0 and all(len(tree[key]) == count for key in _OF_NODES), "nodes")
    require(all(len(tree[key]) == count for key in _OPTIONAL_OF_NODES if key in tree), "nodes")
    require(leaf_size >= 0 and len(tree["base_weights"]) == count * max(leaf_size, 1), "leaves")
    lefts, rights, parents, features = (np.asarray(tree[key], np.int64) for key in _OF_NODES[:4])
    splits = np.flatnonzero(lefts != -1)
    require_tree(lefts[splits], rights[splits], count)
    require_below(features[splits], width, "split features")
    require(parents[0] in (-1, 2**31 - 1), "trees' parents")
    require_below(parents[1:], count, "trees' parents")
    require((parents[[lefts[splits], rights[splits]]] == splits).all(), "trees' parents")
    require(count - int(sizes.get("num_deleted", 0)) == 2 * len(splits) + 1, "nodes")
    if leaf_size > 1 and "leaf_weights" in tree:  # A leaf's right child is its place among those.
        require_below(rights[lefts == -1], len(tree["leaf_weights"]) // leaf_size, "leaves")
    elif leaf_size <= 1:
        require((rights[lefts == -1] == -1).all(), "trees' children")
    _check_category_splits(tree)
    return leaf_size


def _check_category_splits(tree: Mapping[str, Any]) -> None:
    kinds = np.asarray(tree.get("split_type", ()), np.int64)
    require_below(kinds, 2, "split types")
    nodes, starts, sizes, codes = (
        np.asarray(tree.get(f"categories{suffix}", ()), np.int64)
        for suffix in ("_nodes", "_segments", "_sizes", "")
    )
    require(np.array_equal(nodes, np.flatnonzero(kinds)), "categories")
    require(len(nodes) == len(starts) == len(sizes), "categories")
    require_below([starts, sizes, starts + sizes], len(codes) + 1, "categories")
    require_below(codes, _CATEGORY_CODES, "categories")


def _check_categories(categories: Mapping[str, Any], width: int) -> None:
    """Check the names of the categories, which XGBoost keeps from version 3.1 on."""
    columns = categories["enc"]
    if not columns:
        return
    bounds = categories["feature_segments"]
    order = categories["sorted_idx"]
    require(len(columns) == len(bounds) - 1 == width, "categories")
    require_bounds(bounds, len(order), "categories")
    for column, start, stop in zip(columns, bounds, bounds[1:], strict=False):
        require_below(order[start:stop], stop - start, "categories")
        if len(column.get("offsets", ())):
            require(len(column["offsets"]) - 1 == stop - start, "categories")
            require_bounds(column["offsets"], len(column["values"]), "categories")
        else:
            require(len(column["values"]) == stop - start, "categories")


class _UbjsonReader:
    """Reads the part of UBJSON that XGBoost writes. XGBoost's own reader runs past the end."""

    def __init__(self, data: bytes) -> None:
        self._stream = io.BytesIO(data)
        self._size = len(data)

    def document(self) -> Any:
        return self._value(self._read(1))

    def _read(self, count: int) -> bytes:
        if not 0 <= count <= self._size - self._stream.tell():
            raise ValueError("it ends too early")
        return self._stream.read(count)

    def _value(self, marker: bytes) -> Any:
        if marker in _NUMBERS:
            return self._numbers(marker, 1).item()
        if marker == b"S":
            return self._text(self._read(1))
        if marker == b"[":
            return self._array()
        if marker != b"{":
            return _CONSTANTS[marker]
        members = {}
        while (marker := self._read(1)) != b"}":
            key = self._text(marker)
            members[key] = self._value(self._read(1))
        return members

    def _array(self) -> Any:
        marker = self._read(1)
        if marker == b"$":
            # The sign of a count follows the type.
            element = self._read(1)
            _ = self._read(1)
            return self._numbers(element, self._count(self._read(1)))
        if marker == b"#":
            return [self._value(self._read(1)) for _ in range(self._count(self._read(1)))]
        items = []
        while marker != b"]":
            items.append(self._value(marker))
            marker = self._read(1)
        return items

    def _numbers(self, marker: bytes, count: int) -> Array:
        return np.frombuffer(self._read(count * _NUMBERS[marker].itemsize), _NUMBERS[marker])

    def _count(self, marker: bytes) -> int:
        count = int(self._numbers(marker, 1).item())
        require(count >= 0, "lengths")
        return count

    def _text(self, length_marker: bytes) -> str:
        return self._read(self._count(length_marker)).decode(errors="replace")
