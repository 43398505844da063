"""LightGBM's text format."""

import re
from collections.abc import Mapping

import numpy as np

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.importers.soundness.trees import (
    require,
    require_below,
    require_bounds,
    require_tree,
)
from sparkml_infer.model.limits import MOST_FEATURES

_OF_SPLITS = (
    *("split_feature", "split_gain", "threshold", "decision_type", "left_child", "right_child"),
    *("internal_value", "internal_weight", "internal_count"),
)
_OF_LEAVES = ("leaf_value", "leaf_weight", "leaf_count", "leaf_const", "num_features")
_DECISION_TYPES = 12


def check_lightgbm(text: str) -> None:
    blocks = text.partition("\nend of trees")[0].split("\nTree=")
    header, *trees = (_fields(block) for block in blocks)
    width = int(header["max_feature_idx"][0]) + 1
    require(width == len(header["feature_names"]), "features")
    classes = int(header["num_class"][0])
    require(0 < classes < MOST_FEATURES and len(trees) % classes == 0, "classes")
    require(int(header.get("num_tree_per_iteration", [classes])[0]) == classes, "trees per round")
    objective = " ".join(header.get("objective", ()))
    if match := re.search(r"num_class:(\S*)", objective):
        require(int(match[1]) == classes, "classes")
    elif objective not in ("", "custom"):
        require(classes == 1, "classes")
    require(len(header.get("tree_sizes", trees)) == len(trees), "trees")
    for tree in trees:
        _check_tree(tree, width)


def _fields(block: str) -> dict[str, list[str]]:
    pairs = (line.partition("=") for line in block.split("\n"))
    return {key: [word for word in value.split(" ") if word] for key, _, value in pairs}


def _check_tree(tree: Mapping[str, list[str]], width: int) -> None:
    def integers(key: str) -> Indices:
        return np.array(tree.get(key, []), np.int64)

    leaves = int(tree["num_leaves"][0])
    require(0 < leaves == len(tree["leaf_value"]), "leaves")
    if tree.get("is_linear", ["0"]) != ["0"]:
        counts = integers("num_features")
        require(len(counts) == len(tree["leaf_const"]) == leaves, "linear leaves")
        require_below(counts, width + 1, "linear leaves")
        features = integers("leaf_features")
        require(counts.sum() == len(features) == len(tree["leaf_coeff"]), "linear leaves")
        require_below(features, width, "linear leaves")
    category_splits = int(tree["num_cat"][0])
    require(0 <= category_splits < leaves, "categories")
    if leaves == 1:
        return
    splits = leaves - 1
    require(all(len(tree[key]) == splits for key in _OF_SPLITS if key in tree), "splits")
    require(all(len(tree[key]) == leaves for key in _OF_LEAVES if key in tree), "leaves")
    require_below(integers("split_feature"), width, "split features")
    # A negative child is the complement of a leaf's number.
    children = np.array([tree["left_child"], tree["right_child"]], np.int64)
    require_below(children + leaves, leaves + splits, "trees' children")
    lefts, rights = np.where(children < 0, splits + ~children, children)
    require_tree(lefts, rights, splits + leaves)
    # A split is made after its parent, so none lies in a circle apart from the root.
    require((np.minimum(lefts, rights) > np.arange(splits)).all(), "trees' children")
    kinds = integers("decision_type")
    require_below(kinds, _DECISION_TYPES, "decision types")
    is_on_categories = np.flatnonzero(kinds & 1)
    sets = [float(tree["threshold"][split]) for split in is_on_categories]
    require_below(sets, category_splits, "categories")
    if category_splits:
        require(len(tree["cat_boundaries"]) == category_splits + 1, "categories")
        require_bounds(integers("cat_boundaries"), len(tree["cat_threshold"]), "categories")
