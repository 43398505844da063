"""Making one Forest of trees that Treelite has read, or that are given as arrays."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices, Mask, bounds_of, spans
from sparkml_infer.engines.trees.compiled import load_kernel
from sparkml_infer.errors import UnsupportedModelError, require
from sparkml_infer.model.forest import (
    LEAF,
    Forest,
    before_rounding,
    just_below,
    no_missing_ranges,
)

TREE_ENGINE = "the tree engine"

# Treelite's numbers for a split on categories, and for `<` and `<=`.
_CATEGORICAL = 2
_LESS = 2
_AT_MOST = 3


class Tree(NamedTuple):
    """One tree, as in a Forest but numbered by itself, with a line of `values` for every node."""

    features: Indices
    thresholds: Array
    missing_left: Mask
    lefts: Indices
    rights: Indices
    values: Array
    #: The weight of the training rows at each node, or NaN where the library does not keep it.
    weights: Array
    target: int = 0
    #: The node and the category, for each that goes left.
    members: Array = np.empty((0, 2), np.int64)


def join_trees(trees: Sequence[Tree], base: Any, width: int, *, rounds: bool) -> Forest:
    """Join trees into a Forest.

    With `rounds`, the library compares values as float32. A category is a whole part.
    """
    load_kernel()
    if not trees:
        raise UnsupportedModelError("the model has no trees")
    sizes = np.array([len(tree.features) for tree in trees])
    roots = bounds_of(sizes)[:-1]
    features, thresholds, missing_left, lefts, rights = (
        np.concatenate([tree[field] for tree in trees]) for field in range(5)
    )
    is_leaf = lefts < 0
    starts = roots.repeat(sizes)
    members = np.vstack(
        [tree.members + np.array([root, 0]) for tree, root in zip(trees, roots, strict=True)]
    )
    ranges = just_below(members[:, 1:] + np.array([0.0, 1.0]))
    thresholds = thresholds.astype(np.float64)
    return Forest(
        roots=roots,
        targets=np.array([tree.target for tree in trees]),
        features=np.where(is_leaf, LEAF, features).astype(np.int32),
        thresholds=before_rounding(thresholds) if rounds else thresholds,
        missing_left=missing_left.astype(bool),
        lefts=np.where(is_leaf, is_leaf.cumsum() - 1, lefts + starts).astype(np.int32),
        rights=np.where(is_leaf, LEAF, rights + starts).astype(np.int32),
        leaves=np.vstack([tree.values[tree.lefts < 0] for tree in trees]),
        base=np.asarray(base, np.float64).ravel(),
        missing_ranges=no_missing_ranges(width),
        category_nodes=members[:, 0],
        category_ranges=before_rounding(ranges) if rounds else ranges,
        leaf_weights=np.concatenate([tree.weights for tree in trees], dtype=np.float64)[is_leaf],
    )


def treelite() -> Any:
    return require("treelite", "trees", "The tree engine")


def from_treelite(model: Any, *, rounds: bool) -> Forest:
    header = partial(_field, model.get_header_accessor())
    classes = int(header("num_class").max())
    targets = np.maximum(header("target_id"), 0) * classes + np.maximum(header("class_id"), 0)
    values = int(header("leaf_vector_shape").prod())
    trees = [
        _tree(partial(_field, model.get_tree_accessor(tree_index)), values, target)
        for tree_index, target in enumerate(targets.tolist())
    ]
    return join_trees(trees, header("base_scores"), model.num_feature, rounds=rounds)


def _field(accessor: Any, name: str) -> Array:
    """Copy one of Treelite's arrays, which do not keep their memory alive."""
    return np.array(accessor.get_field(name))


def _tree(field: Any, count: int, target: int) -> Tree:
    lefts = field("cleft")
    rights = field("cright")
    thresholds = field("threshold").astype(float)
    is_categorical = field("node_type") == _CATEGORICAL
    comparisons = field("cmp")
    if not np.isin(comparisons[(lefts >= 0) & ~is_categorical], (_LESS, _AT_MOST)).all():
        raise UnsupportedModelError("a split is neither `<` nor `<=`")
    thresholds = np.where(comparisons == _LESS, just_below(thresholds), thresholds)
    values = field("leaf_value")[:, np.newaxis]
    if count > 1:
        starts = np.where(lefts < 0, field("leaf_vector_begin"), 0).astype(np.int64)
        values = field("leaf_vector")[starts[:, np.newaxis] + np.arange(count)]
    starts, ends = (field(f"category_list_{end}").astype(np.int64) for end in ("begin", "end"))
    sizes = np.where(is_categorical, ends - starts, 0)
    members = [np.arange(len(sizes)).repeat(sizes), field("category_list")[spans(starts, sizes)]]
    swaps = is_categorical & field("category_list_right_child").astype(bool)
    return Tree(
        field("split_index"),
        np.where(is_categorical, np.nan, thresholds),
        field("default_left").astype(bool) ^ swaps,
        np.where(swaps, rights, lefts),
        np.where(swaps, lefts, rights),
        values,
        _weights(field, len(lefts)),
        target,
        np.column_stack(members).astype(np.int64),
    )


def _weights(field: Any, count: int) -> Array:
    """Return the nodes' numbers of rows, or else their sums of Hessians, as XGBoost keeps them."""
    for name in ("data_count", "sum_hess"):
        if len(weights := field(name)) == count:
            return np.where(field(f"{name}_present"), weights, np.nan)
    return np.full(count, np.nan)
