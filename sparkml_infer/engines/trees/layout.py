"""Arranging a forest in the tables that the kernel reads.

A value is first turned into its rank among all thresholds of its feature. The top 255 nodes of a
tree are its crown, which for most boosted trees is all of them. Their tests read planes, which hold
one byte a row: a window of 255 ranks, or a bit for each of eight sets of categories.

Every row starts a tree in slot 0. The crown's node number j moves the rows that are in its own slot
and go right to slot j + 1, while those that go left stay where they are. That needs no branch, so
one instruction handles 32 or 64 rows. Below the crown that would cost more than it saves, and the
rows walk from node to node. A symmetric tree, as from CatBoost, needs only one test for each level,
which sets one bit of the slot.
"""

from typing import NamedTuple

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices, Mask, bounds_of, spans
from sparkml_infer.errors import ModelError
from sparkml_infer.model.forest import LEAF, Forest

CROWN = 255
#: The kernel makes this many tests in one pass over the rows.
_TOGETHER = 4
_BYTE = 255
_ANY_SPAN = 2**31 - 1


class Layout(NamedTuple):
    #: For each column of ranks: its feature, where its edges start, their number rounded up to a
    #: power of two, and the rank of a missing value.
    columns: Array
    missing: Array
    edges: Array
    #: For each plane: its column, its table, the start of its window, and the byte of a missing
    #: value. The table is in `crown_ranks`, or in `sets` where the window starts at -1.
    sources: Array
    #: By rank, the rank among the crowns' thresholds, or -1 for a missing value.
    crown_ranks: Array
    #: By rank, a bit for each of eight splits on categories that says whether it goes right.
    sets: Array
    #: For each tree: its first test, the end of its tests, its first leaf or exit, whether it goes
    #: on below the crown, its first output, and whether it is symmetric.
    trees: Array
    #: The slot, the mask, the limit that a byte must exceed, and the slot to move to or bit to set.
    tests: Array
    test_planes: Array
    #: By slot, the node that follows the crown, or the complement of a leaf.
    exits: Array
    #: Below the crown: the column, the first rank that goes right, how many do, and the children.
    #: For categories, the second is a table in `sets` and the third its negated mask.
    nodes: Array
    #: A line for each of a leaf's values.
    leaves: Array
    base: Array


class Splits(NamedTuple):
    """The split of each inner node."""

    column: Indices
    #: The highest rank that goes left. For categories, the start of its table in `sets`.
    rank: Indices
    #: Its bit in that table, or 0 for a split on numbers.
    bit: Indices


def lay_out(forest: Forest) -> Layout:
    levels, tree_of = inner_levels(forest)
    inner = np.concatenate([np.empty(0, np.int64), *levels])
    inner = inner[np.argsort(tree_of[inner], kind="stable")]
    counts = np.bincount(tree_of[inner], minlength=len(forest.roots))
    number = np.full(len(tree_of), CROWN)
    number[inner] = spans(np.zeros_like(counts), counts)
    crown = inner[number[inner] < CROWN]
    below = inner[number[inner] >= CROWN]

    columns, edges, splits, sets = rank_splits(forest, inner)
    sources, crown_ranks, planes, limits = _planes(forest, crown, columns, splits)

    slot, path, depth = np.zeros((3, len(tree_of)), np.int64)
    for level in levels:
        left = forest.lefts[level]
        right = forest.rights[level]
        slot[left] = slot[level]
        slot[right] = number[level] + 1
        path[left] = 2 * path[level]
        path[right] = 2 * path[level] + 1
        depth[left] = depth[right] = depth[level] + 1
    sizes = np.minimum(counts, CROWN)
    is_deep = counts > CROWN
    owners = tree_of[crown]
    masks = np.where(splits.bit, splits.bit, _BYTE)[crown]
    test_keys = np.column_stack([planes, masks, limits])
    is_symmetric = _are_symmetric(counts, owners, number[crown], depth[crown], test_keys)
    slot = np.where(is_symmetric[tree_of], path, slot)
    targets = np.where(
        is_symmetric[owners], (sizes[owners] + 1) >> depth[crown] + 1, number[crown] + 1
    )

    needs_test = ~is_symmetric[owners] | (path[crown] == 0)
    test_counts = np.bincount(owners[needs_test], minlength=len(counts))
    test_bounds = bounds_of(-(-test_counts // _TOGETHER) * _TOGETHER)
    tests = np.zeros((test_bounds[-1], 4), np.uint8)  # Filler has no mask, so it moves no row.
    test_planes = np.zeros(len(tests), np.int32)
    test_positions = spans(test_bounds[:-1], test_counts)
    tests[test_positions] = np.column_stack([slot[crown], masks, limits, targets])[needs_test]
    test_planes[test_positions] = planes[needs_test]

    exit_bounds = bounds_of(sizes + 1)
    reached = np.concatenate([forest.roots, forest.lefts[crown], forest.rights[crown]])
    reached = reached[number[reached] >= CROWN]
    exits = np.empty(exit_bounds[-1], np.int64)
    exits[exit_bounds[tree_of[reached]] + slot[reached]] = reached

    # The leaves stand in the order of the exits, so that a slot finds its leaf without a lookup.
    is_leaf = forest.features == LEAF
    children = [forest.lefts[below], forest.rights[below]]
    deeper = np.concatenate(children)
    leaf_nodes = np.concatenate([exits, deeper[is_leaf[deeper]]])
    place = np.empty(len(tree_of), np.int64)
    place[leaf_nodes] = ~np.arange(len(leaf_nodes))
    place[below] = np.arange(len(below))
    lines = np.where(is_leaf[leaf_nodes], forest.lefts[leaf_nodes], 0)

    trees = [
        test_bounds[:-1],
        test_bounds[1:],
        exit_bounds[:-1],
        is_deep,
        forest.targets,
        is_symmetric,
    ]
    walked = [*_walking_tests(forest, below, columns, splits), *(place[side] for side in children)]
    return Layout(
        columns,
        np.ascontiguousarray(forest.missing_ranges, np.float64),
        edges,
        sources,
        crown_ranks,
        sets,
        np.column_stack(trees).astype(np.int64),
        tests,
        test_planes,
        place[exits].astype(np.int32),
        np.column_stack(walked).astype(np.int32),
        np.ascontiguousarray(forest.leaves[lines].T, np.float64),
        forest.base.astype(np.float64),
    )


def inner_levels(forest: Forest) -> tuple[list[Indices], Indices]:
    """Return the inner nodes at each depth, and each node's tree.

    The kernel checks no index itself.
    """
    tree_of = np.full(len(forest.features), -1)
    nodes = forest.roots
    trees = np.arange(len(forest.roots))
    levels = []
    visits = 0
    while len(nodes) and visits <= len(tree_of):
        visits += len(nodes)
        tree_of[nodes] = trees
        inner = nodes[forest.features[nodes] != LEAF]
        levels.append(inner)
        nodes = np.column_stack([forest.lefts[inner], forest.rights[inner]]).ravel()
        trees = tree_of[inner].repeat(2)
    last_outputs = forest.targets + forest.leaves.shape[1]
    if not (
        visits == (tree_of >= 0).sum()
        and ((forest.features >= LEAF) & (forest.features < forest.width)).all()
        and ((forest.targets >= 0) & (last_outputs <= len(forest.base))).all()
    ):
        raise ModelError("The model's nodes do not form trees, so it is damaged. Save it again.")
    return levels, tree_of


def _are_symmetric(
    counts: Indices, owners: Indices, number: Indices, depth: Indices, tests: Array
) -> Mask:
    """Return whether each tree is full, lies within its crown, and has one test for each level."""
    before = number + 1 - (1 << np.minimum(depth, 8))
    is_in_place = (before >= 0) & (before <= number // 2)
    first_of_level = np.arange(len(owners)) - np.where(is_in_place, before, 0)
    strays = ~is_in_place | (tests != tests[first_of_level]).any(axis=1)
    has_strays = np.bincount(owners[strays], minlength=len(counts)) > 0
    symmetric: Mask = ~has_strays & (counts <= CROWN) & (counts & (counts + 1) == 0)
    return symmetric


def rank_splits(forest: Forest, inner: Indices) -> tuple[Array, Array, Splits, Array]:
    """Return the layout's columns, edges and sets.

    A feature with both kinds of split has two columns.
    """
    splits = Splits(*np.zeros((3, len(forest.features)), np.int64))
    keys = forest.features[inner] * 2 + np.isnan(forest.thresholds[inner])
    distinct, splits.column[inner] = np.unique(keys, return_inverse=True)
    members = np.flatnonzero(np.isin(forest.category_nodes, inner))
    columns = []
    edges = [np.empty(0)]
    sets = [np.empty(0, np.uint8)]
    edges_before = sets_before = 0
    for key, nodes, own_members in zip(
        distinct.tolist(),
        _grouped(inner, splits.column[inner], len(distinct)),
        _grouped(members, splits.column[forest.category_nodes[members]], len(distinct)),
        strict=True,
    ):
        if key % 2:
            column_edges = np.unique(forest.category_ranges[own_members])
            tables, which = _category_tables(forest, np.sort(nodes), own_members, column_edges)
            splits.rank[np.sort(nodes)] = sets_before + which // 8 * tables.shape[1]
            splits.bit[np.sort(nodes)] = 1 << which % 8
            sets.append(tables.ravel())
            sets_before += tables.size
        else:
            column_edges, splits.rank[nodes] = np.unique(
                forest.thresholds[nodes], return_inverse=True
            )
        size = 1 << len(column_edges).bit_length()
        columns.append((key // 2, edges_before, size, len(column_edges) + 1))
        edges.append(np.concatenate([column_edges, np.full(size - len(column_edges), np.inf)]))
        edges_before += size
    table = np.array(columns, np.int64).reshape(-1, 4)
    return table, np.concatenate(edges), splits, np.concatenate(sets)


def _grouped(items: Indices, groups: Indices, count: int) -> list[Indices]:
    bounds = bounds_of(np.bincount(groups, minlength=count))
    return np.split(items[np.argsort(groups, kind="stable")], bounds[1:-1])[:count]


def _category_tables(
    forest: Forest, nodes: Indices, members: Indices, edges: Array
) -> tuple[Array, Indices]:
    """Return tables of eight distinct splits each, by rank, and the split that each node makes."""
    first, last = np.searchsorted(edges, forest.category_ranges[members]).T
    owners = np.searchsorted(nodes, forest.category_nodes[members]).repeat(last - first)
    distinct: dict[tuple[bool, bytes], int] = {}
    which = np.empty(len(nodes), np.int64)
    for position, ranks in enumerate(_grouped(spans(first + 1, last - first), owners, len(nodes))):
        key = bool(forest.missing_left[nodes[position]]), ranks.tobytes()
        which[position] = distinct.setdefault(key, len(distinct))
    tables = np.full((-(-len(distinct) // 8), len(edges) + 2), _BYTE, np.uint8)
    for (missing_left, member_ranks), split in distinct.items():
        left = np.append(np.frombuffer(member_ranks, np.int64), np.full(int(missing_left), -1))
        tables[split // 8, left] &= _BYTE ^ 1 << split % 8
    return tables, which


def _planes(
    forest: Forest, crown: Indices, columns: Array, splits: Splits
) -> tuple[Array, Array, Indices, Indices]:
    """Return the sources and crown ranks, and the plane and limit of each node in `crown`."""
    column = splits.column[crown]
    rank = splits.rank[crown]
    is_set = splits.bit[crown] > 0
    bounds = bounds_of(columns[:, 3] + 1)
    is_used = np.zeros(bounds[-1], np.int64)
    rank_positions = np.where(is_set, 0, bounds[column] + rank)
    is_used[rank_positions[~is_set]] = 1
    used_before = bounds_of(is_used)
    crown_ranks = used_before[:-1] - used_before[bounds[:-1]].repeat(np.diff(bounds))
    crown_ranks[bounds[1:] - 1] = -1
    window, limits = np.divmod(np.where(is_set, 0, crown_ranks[rank_positions]), _BYTE)
    wanted = [
        column,
        np.where(is_set, rank, bounds[column]),
        np.where(is_set, -1, window * _BYTE),
        np.where(is_set | forest.missing_left[crown], 0, _BYTE),
    ]
    key = (column << 33) + (np.where(is_set, rank, window) << 1) + (wanted[3] > 0)
    _, first, planes = np.unique(key, return_index=True, return_inverse=True)
    return np.column_stack(wanted)[first], crown_ranks.astype(np.int32), planes, limits


def _walking_tests(forest: Forest, nodes: Indices, columns: Array, splits: Splits) -> list[Array]:
    column = splits.column[nodes]
    rank = splits.rank[nodes]
    bit = splits.bit[nodes]
    span = np.where(forest.missing_left[nodes], columns[column, 3] - rank - 1, _ANY_SPAN)
    return [column, np.where(bit, rank, rank + 1), np.where(bit, -bit, span)]
