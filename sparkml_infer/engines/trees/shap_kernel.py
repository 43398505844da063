"""The compiled loop for SHAP values. `shap.py` explains the method, and makes its tables.

This file is imported from a copy of its own, so it may import nothing of this package. A line holds
one number for each row of a block.
"""

from typing import Any

import numpy as np
from numba import from_dtype, njit, types
from numpy.typing import NDArray

#: Rows that go through the trees together. The lines of one path should fit the first cache.
BLOCK = 128

#: An inner node. Its first child is the one with more inner nodes below it.
NODE = np.dtype(
    [
        # The test: a column of values, and a threshold or else a table of categories and its bit.
        ("column", np.int32),
        ("table", np.int32),
        ("threshold", np.float64),
        ("bit", np.uint8),
        ("missing_left", np.bool_),
        ("is_first_left", np.bool_),
        ("feature", np.int32),
        ("depth", np.int32),
        # The depth of the last split above it on the same feature, or 0 if there is none.
        ("earlier_depth", np.int32),
        # 1 if the path goes on from that split to its first child, and otherwise -1.
        ("earlier_side", np.float64),
        # The share of the training rows that all those splits let through.
        ("earlier_share", np.float64),
        # The share of its own training rows that go to its first child.
        ("share", np.float64),
        # The `share` and `earlier_share` of its parent, and 1 or -1 for which child it is.
        ("parent_share", np.float64),
        ("parent_earlier_share", np.float64),
        ("side", np.float64),
        # For each child, its line among the leaves, or -1 for an inner node.
        ("first_leaf", np.int32),
        ("second_leaf", np.int32),
        # Where its expected value is kept. That of its second child is in the next slot.
        ("slot", np.int64),
    ],
    align=True,
)

Doubles = NDArray[np.float64]
Longs = NDArray[np.int64]

_inline = njit(inline="always")


@_inline
def _lines(count: int) -> Doubles:
    """Allocate aligned lines, since a load that straddles two cache lines costs twice."""
    memory = np.empty(count * BLOCK + 8)
    start = -np.int64(memory.ctypes.data) % 64 // 8
    return memory[start : start + count * BLOCK].reshape(count, BLOCK)


@_inline
def _find_offsets(node: Any, values: Doubles, sets: NDArray[np.uint8], offsets: Doubles) -> None:
    """Find how far knowing the feature moves each row's chance of the first child."""
    depth = np.uint64(node.depth)
    earlier = np.uint64(node.earlier_depth)
    column = np.uint64(node.column)
    threshold = node.threshold
    side = node.earlier_side
    if_left = node.is_first_left - node.share
    if_right = (not node.is_first_left) - node.share
    if node.bit:
        for row in range(BLOCK):
            goes_right = sets[np.uint64(node.table + values[column, row])] & node.bit
            offset = if_right if goes_right else if_left
            offsets[depth, row] = offset if offsets[earlier, row] * side > 0 else 0.0
        return
    if_missing = if_left if node.missing_left else if_right
    for row in range(BLOCK):
        value = values[column, row]
        offset = if_left if value <= threshold else if_right
        offset = if_missing if value != value else offset
        offsets[depth, row] = offset if offsets[earlier, row] * side > 0 else 0.0


@_inline
def _find_chances(node: Any, points: Doubles, offsets: Doubles, chances: Doubles) -> None:
    """Find each row's chance of reaching the node, at each point of the integral."""
    above = np.uint64(node.depth - 1)
    share = node.parent_share if node.side > 0 else 1 - node.parent_share
    for index in range(len(points)):
        point = points[index]
        blend = node.side * point / (point + (1 - point) * node.parent_earlier_share)
        source = np.uint64(above * len(points) + index)
        target = np.uint64(source + len(points))
        for row in range(BLOCK):
            chances[target, row] = chances[source, row] * (share + blend * offsets[above, row])


@_inline
def _join_children(
    node: Any,
    points: Doubles,
    leaves: Doubles,
    part: int,
    offsets: Doubles,
    chances: Doubles,
    expected: Doubles,
    sums: Doubles,
    total: np.uint64,
) -> None:
    """Find the node's expected value, and add its split's contribution to the line `total`."""
    depth = np.uint64(node.depth)
    share = node.share
    count = len(points)
    width = leaves.shape[1]
    for index in range(count):
        point = points[index]
        scale = 1 / (point + (1 - point) * node.earlier_share)
        blend = point * scale
        slope = node.earlier_share * scale * scale
        chance = np.uint64(depth * count + index)
        first = np.uint64((node.slot * width + part) * count + index)
        if node.second_leaf < 0:
            second = np.uint64(first + width * count)
            for row in range(BLOCK):
                low = expected[second, row]
                gap = expected[first, row] - low
                moved = offsets[depth, row] * gap
                expected[first, row] = low + share * gap + blend * moved
                sums[total, row] += slope * moved * chances[chance, row]
        elif node.first_leaf < 0:
            low = leaves[node.second_leaf, part]
            for row in range(BLOCK):
                gap = expected[first, row] - low
                moved = offsets[depth, row] * gap
                expected[first, row] = low + share * gap + blend * moved
                sums[total, row] += slope * moved * chances[chance, row]
        else:
            low = leaves[node.second_leaf, part]
            gap = leaves[node.first_leaf, part] - low
            for row in range(BLOCK):
                moved = offsets[depth, row] * gap
                expected[first, row] = low + share * gap + blend * moved
                sums[total, row] += slope * moved * chances[chance, row]


def _table(element: types.Type, rank: int, order: str = "C") -> types.Array:
    return types.Array(element, rank, order, readonly=True)


# One signature alone: processes that cache two at the same moment can mix up their files.
@njit(
    types.void(
        *(_table(types.float64, 2, "A"), types.float64[:, :, :]),
        *(_table(types.int64, 2), _table(types.int32, 1), _table(from_dtype(NODE), 1)),
        *(_table(types.uint8, 1), _table(types.float64, 2), _table(types.float64, 3)),
        *(types.int64, types.int64),
    ),
    nogil=True,
    cache=True,
    error_model="numpy",
    fastmath={"contract"},
)
def explain(
    rows: Doubles,
    results: Doubles,
    trees: Longs,
    visits: NDArray[np.int32],
    nodes: Any,
    sets: NDArray[np.uint8],
    leaves: Doubles,
    rules: Doubles,
    depths: int,
    slots: int,
) -> None:
    """Write the contributions into `results`, by row, output and feature.

    `rows` has the columns that the nodes test. The other arguments are the fields of Tables.
    """
    outputs = results.shape[1]
    features = results.shape[2]
    most_points = len(rules)
    values = _lines(rows.shape[1])
    sums = _lines(outputs * features)
    offsets = _lines(depths)
    chances = _lines(depths * most_points)
    expected = _lines(slots * leaves.shape[1] * most_points)
    for row in range(BLOCK):
        offsets[0, row] = 1.0
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        for column in range(len(values)):
            for row in range(BLOCK):
                values[column, row] = rows[start + min(row, count - 1), column]
        for line in range(len(sums)):
            for row in range(BLOCK):
                sums[line, row] = 0.0
        for tree in range(len(trees)):
            point_count = trees[tree, 2]
            points = rules[point_count - 1, 0, :point_count]
            for index in range(point_count):  # The root's chances carry the rule's weights.
                weight = rules[point_count - 1, 1, index]
                for row in range(BLOCK):
                    chances[point_count + index, row] = weight
            for position in range(trees[tree, 0], trees[tree, 1]):
                visit = visits[position]
                if visit >= 0:
                    node = nodes[visit]
                    _find_offsets(node, values, sets, offsets)
                    if node.depth > 1:
                        _find_chances(node, points, offsets, chances)
                    continue
                node = nodes[~visit]
                for part in range(leaves.shape[1]):
                    total = np.uint64((trees[tree, 3] + part) * features + node.feature)
                    _join_children(
                        node, points, leaves, part, offsets, chances, expected, sums, total
                    )
        for row in range(count):
            for output in range(outputs):
                for feature in range(features):
                    results[start + row, output, feature] = sums[output * features + feature, row]
