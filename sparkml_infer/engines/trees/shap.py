"""Path-dependent SHAP values of a forest, and the tables that their kernel reads.

Let each feature be known with the chance t. A row follows a split on a known feature, and is spread
over the children of any other as the training rows were. A feature's SHAP value is the integral,
for t from 0 to 1, of how fast the tree's expected value grows with that feature's chance. With at
most d features on a path, that is a polynomial which ceil(d / 2) Gauss-Legendre points integrate
exactly.

So one walk of the tree is enough, and it takes the same way for all rows. On the way down it finds
the chance of reaching each node, and on the way up the expected value below it. A row's chance of
a node's first child is `share + blend * offset`. The offset is 1 or 0, for where the row goes, less
the share. It is 0 if the row has failed an earlier split on the feature, which shows the feature to
be unknown. The blend is the chance that it is known, given that earlier splits let the share z
through: t / (t + (1 - t) z). The node then adds this to its feature's integral: the blend's slope,
times the offset, the node's own chance and the difference between its children's values.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices, bounds_of
from sparkml_infer.engines.trees.compiled import in_threads, load_kernel
from sparkml_infer.engines.trees.layout import inner_levels, rank_splits
from sparkml_infer.model.forest import LEAF, Forest

KERNEL = "shap_kernel.py"

#: No share is quite 0 or 1, so that the sign of an offset always tells where the row goes.
_LEAST_SHARE = 2.0**-50


class Tables(NamedTuple):
    #: For each tree: its first visit, the end of its visits, its points and its first output.
    trees: Array
    #: A node that is entered, or the complement of one that is left.
    visits: Array
    nodes: Array
    #: The sets of categories, as in a Layout.
    sets: Array
    leaves: Array
    #: For each number of points, the points and their weights.
    rules: Array
    depths: int
    slots: int


class _Paths(NamedTuple):
    """The place of each node in its tree. A root is its own parent."""

    parent: Indices
    depth: Indices
    first: Indices
    second: Indices
    #: The inner nodes among it and those below it.
    size: Indices
    #: Its share of its parent's training rows.
    share: Array


class TreeExplainer:
    """Gives each row's SHAP values by output and feature, with the expected value last."""

    def __init__(self, forest: Forest, leaf_weights: Array, threads: int = 1) -> None:
        self._kernel = load_kernel(KERNEL)
        self._forest = forest
        self._threads = threads
        levels, tree_of = inner_levels(forest)
        inner = np.concatenate([np.empty(0, np.int64), *levels])
        self._columns, self._edges, splits, sets = rank_splits(forest, inner)
        self._category_columns = np.unique(splits.column[splits.bit > 0])
        paths = _paths(forest, levels, leaf_weights)
        self._bias = _expected_values(forest, levels, tree_of, paths)

        nodes, distinct = _nodes(forest, levels, paths, self._kernel.NODE)
        nodes["column"] = splits.column
        nodes["table"] = splits.rank
        nodes["bit"] = splits.bit
        most_features = np.zeros(len(forest.roots), np.int64)
        np.maximum.at(most_features, tree_of[inner], distinct[inner])
        points = np.maximum((most_features + 1) // 2, 1)
        bounds = bounds_of(2 * paths.size[forest.roots])
        order, visits = _visits(forest, levels, paths, bounds)
        self._tables = Tables(
            np.column_stack([bounds[:-1], bounds[1:], points, forest.targets]).astype(np.int64),
            visits,
            nodes[order],
            sets,
            np.ascontiguousarray(forest.leaves, np.float64) / forest.divisor,
            _rules(points),
            len(levels) + 1,
            int(nodes["slot"].max()) + 1,
        )

    def __call__(self, rows: Array) -> Array:
        results = np.empty((len(rows), len(self._bias), rows.shape[1] + 1))
        results[:, :, -1] = self._bias

        def explain(part: Array, contributions: Array) -> None:
            self._kernel.explain(self._tested_values(part), contributions, *self._tables)

        assert rows.shape[1] >= self._forest.width
        in_threads(explain, rows, results[:, :, :-1], self._threads, self._kernel.BLOCK)
        return results

    def _tested_values(self, rows: Array) -> Array:
        """Return the columns that the nodes test, with NaN if missing and ranks for categories."""
        features = self._columns[:, 0]
        values = np.asarray(rows.T[features], np.float64)
        lows, highs = self._forest.missing_ranges[features].T
        for column in np.flatnonzero(lows < highs):
            line = values[column]
            line[(lows[column] < line) & (line <= highs[column])] = np.nan
        for column in self._category_columns:
            _, start, size, missing_rank = self._columns[column]
            ranks = np.searchsorted(self._edges[start : start + size], values[column])
            values[column] = np.where(np.isnan(values[column]), missing_rank, ranks)
        return values.T


def _paths(forest: Forest, levels: Sequence[Indices], leaf_weights: Array) -> _Paths:
    count = len(forest.features)
    is_leaf = forest.features == LEAF
    parent = np.arange(count)
    depth = np.ones(count, np.int64)
    for level in levels:
        for children in (forest.lefts[level], forest.rights[level]):
            parent[children] = level
            depth[children] = depth[level] + 1
    size = np.zeros(count, np.int64)
    weight = np.zeros(count)
    weight[is_leaf] = leaf_weights[forest.lefts[is_leaf]]
    for level in reversed(levels):
        size[level] = size[forest.lefts[level]] + size[forest.rights[level]] + 1
        weight[level] = weight[forest.lefts[level]] + weight[forest.rights[level]]
    share = np.divide(weight, weight[parent], out=np.full(count, 0.5), where=weight[parent] > 0)
    # Going into the larger child first keeps few expected values waiting.
    lefts, rights = np.where(is_leaf, 0, [forest.lefts, forest.rights])
    first, second = np.where(size[lefts] >= size[rights], [lefts, rights], [rights, lefts])
    return _Paths(parent, depth, first, second, size, share.clip(_LEAST_SHARE, 1 - _LEAST_SHARE))


def _expected_values(
    forest: Forest, levels: Sequence[Indices], tree_of: Indices, paths: _Paths
) -> Array:
    reach = np.ones(len(tree_of))
    for level in levels:
        for children in (paths.first[level], paths.second[level]):
            reach[children] = reach[level] * paths.share[children]
    leaves = np.flatnonzero((forest.features == LEAF) & (tree_of >= 0))
    targets = forest.targets[tree_of[leaves]]
    sums = forest.base.astype(np.float64)
    for part, values in enumerate(forest.leaves.T):
        sums += np.bincount(targets + part, reach[leaves] * values[forest.lefts[leaves]], len(sums))
    expected: Array = sums / forest.divisor
    return expected


def _earlier_branches(forest: Forest, inner: Indices, parent: Indices) -> Indices:
    """Return the child by which each node's path left the last split on its feature, or -1."""
    earlier = np.full(len(parent), -1)
    nodes = branches = inner
    while len(nodes):
        above = parent[branches]
        is_root = above == branches
        matches = (forest.features[above] == forest.features[nodes]) & ~is_root
        earlier[nodes[matches]] = branches[matches]
        goes_on = ~(matches | is_root)
        nodes = nodes[goes_on]
        branches = above[goes_on]
    return earlier


def _nodes(
    forest: Forest, levels: Sequence[Indices], paths: _Paths, dtype: np.dtype[np.void]
) -> tuple[Array, Indices]:
    """Return each node's record, and the number of features on the path down to it."""
    parent = paths.parent
    count = len(parent)
    earlier = _earlier_branches(forest, np.concatenate([parent[:0], *levels]), parent)
    is_repeat = earlier >= 0
    side = np.where(paths.first[parent] == np.arange(count), 1.0, -1.0)
    earlier_share = np.ones(count)
    distinct = np.ones(count, np.int64)
    slot = np.zeros(count, np.int64)
    for level in levels[1:]:
        branches = earlier[level]
        passed = earlier_share[parent[branches]] * paths.share[branches]
        earlier_share[level] = np.where(is_repeat[level], passed, 1)
        distinct[level] = distinct[parent[level]] + ~is_repeat[level]
        slot[level] = slot[parent[level]] + (side[level] < 0)
    lines = np.where(forest.features == LEAF, forest.lefts, -1)
    fields = {
        "threshold": forest.thresholds,
        "missing_left": forest.missing_left,
        "is_first_left": paths.first == forest.lefts,
        "feature": forest.features,
        "depth": paths.depth,
        "earlier_depth": np.where(is_repeat, paths.depth[earlier] - 1, 0),
        "earlier_side": np.where(is_repeat, side[earlier], 1),
        "earlier_share": earlier_share,
        "share": paths.share[paths.first],
        "parent_share": paths.share[paths.first[parent]],
        "parent_earlier_share": earlier_share[parent],
        "side": side,
        "first_leaf": lines[paths.first],
        "second_leaf": lines[paths.second],
        "slot": slot,
    }
    nodes = np.zeros(count, dtype)
    for name, values in fields.items():
        nodes[name] = values
    return nodes, distinct


def _visits(
    forest: Forest, levels: Sequence[Indices], paths: _Paths, bounds: Indices
) -> tuple[Indices, Array]:
    """Return the inner nodes in the order of the walk, and its visits by their places in that."""
    entry = np.zeros(len(paths.size), np.int64)
    entry[forest.roots] = bounds[:-1]
    for level in levels:
        entry[paths.first[level]] = entry[level] + 1
        entry[paths.second[level]] = entry[level] + 1 + 2 * paths.size[paths.first[level]]
    inner = np.flatnonzero(paths.size)
    order = inner[np.argsort(entry[inner])]
    visits = np.empty(bounds[-1], np.int32)
    visits[entry[order]] = np.arange(len(order))
    visits[entry[order] + 2 * paths.size[order] - 1] = ~np.arange(len(order))
    return order, visits


def _rules(counts: Indices) -> Array:
    """Return Gauss-Legendre rules from 0 to 1, at the place of each of these numbers of points."""
    most = int(counts.max())
    rules = np.zeros((most, 2, most))
    for count in np.unique(counts).tolist():
        points, weights = np.polynomial.legendre.leggauss(count)
        rules[count - 1, :, :count] = (points + 1) / 2, weights / 2
    return rules
