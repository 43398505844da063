"""The compiled loops. `layout.py` explains the method, and makes the tables that they read.

This file is imported from a copy of its own, so it may import nothing of this package. Indices are
unsigned wherever that lets the compiler drop the check for negative ones and vectorise a loop.
"""

import numpy as np
from numba import njit, types
from numpy import uint8, uint32, uint64
from numpy.typing import NDArray

#: Rows that go through the trees together. Their planes should fit the processor's first caches.
BLOCK = 1024

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int32]
Longs = NDArray[np.int64]
Doubles = NDArray[np.float64]


@njit(inline="always")
def _rank(
    rows: Doubles, columns: Longs, missing: Doubles, edges: Doubles, values: Doubles, ranks: Ints
) -> None:
    """Rank values by a binary search over all rows at once, so that no load waits for another."""
    for column in range(len(columns)):
        feature, start, size, missing_rank = columns[column, :4]
        low = missing[feature, 0]
        high = missing[feature, 1]
        for row in range(len(rows)):
            values[row] = rows[row, uint64(feature)]
        for row in range(BLOCK):
            ranks[column, row] = 0
        step = size >> 1
        while step:
            before = uint64(start + step - 1)
            for row in range(BLOCK):
                rank = ranks[column, row]
                is_above = edges[before + uint32(rank)] < values[row]
                ranks[column, row] = rank + step if is_above else rank
            step >>= 1
        for row in range(BLOCK):
            value = values[row]
            is_missing = (value != value) | ((low < value) & (value <= high))
            if is_missing:
                ranks[column, row] = missing_rank


@njit(inline="always")
def _fill_planes(
    ranks: Ints, sources: Longs, crown_ranks: Ints, sets: Bytes, coarse: Ints, planes: Bytes
) -> None:
    last = -1
    for plane in range(len(sources)):
        column, table, offset, missing = sources[plane, :4]
        if offset < 0:
            for row in range(BLOCK):
                planes[plane, row] = sets[uint64(table) + uint32(ranks[uint64(column), row])]
            continue
        if column != last:
            for row in range(BLOCK):
                coarse[row] = crown_ranks[uint64(table) + uint32(ranks[uint64(column), row])]
            last = column
        for row in range(BLOCK):
            rank = coarse[row]
            if rank < 0:
                planes[plane, row] = missing
            else:
                planes[plane, row] = min(max(rank - offset, 0), 255)


@njit(inline="always")
def _moved(slot: np.uint8, value: np.uint8, test: tuple[np.uint8, ...]) -> np.uint8:
    source, mask, limit, target = test
    if (slot == source) & (uint8(value & mask) > limit):
        return target
    return slot


@njit(inline="always")
def _bit(value: np.uint8, test: tuple[np.uint8, ...]) -> np.uint8:
    _, mask, limit, bit = test
    if uint8(value & mask) > limit:
        return bit
    return uint8(0)


@njit(inline="always")
def _aligned(lines: int) -> Bytes:
    """Allocate aligned memory, since a load that straddles two cache lines costs twice."""
    memory = np.empty(lines * BLOCK + 64, np.uint8)
    start = -np.int64(memory.ctypes.data) % 64
    return memory[start : start + lines * BLOCK].reshape(lines, BLOCK)


@njit(inline="always")
def _test(tests: Bytes, test_index: int) -> tuple[np.uint8, ...]:
    return tests[test_index, 0], tests[test_index, 1], tests[test_index, 2], tests[test_index, 3]


@njit(inline="always")
def _cross_crown(
    first: int,
    end: int,
    is_symmetric: int,
    tests: Bytes,
    test_planes: Ints,
    planes: Bytes,
    slots: Bytes,
) -> None:
    for row in range(BLOCK):
        slots[row] = 0
    for test_index in range(first, end, 4):
        a = uint64(test_planes[test_index])
        b = uint64(test_planes[test_index + 1])
        c = uint64(test_planes[test_index + 2])
        d = uint64(test_planes[test_index + 3])
        test_a = _test(tests, test_index)
        test_b = _test(tests, test_index + 1)
        test_c = _test(tests, test_index + 2)
        test_d = _test(tests, test_index + 3)
        if is_symmetric:
            for row in range(BLOCK):
                bits = _bit(planes[a, row], test_a) | _bit(planes[b, row], test_b)
                slots[row] |= bits | _bit(planes[c, row], test_c) | _bit(planes[d, row], test_d)
            continue
        for row in range(BLOCK):
            slot = _moved(slots[row], planes[a, row], test_a)
            slot = _moved(slot, planes[b, row], test_b)
            slot = _moved(slot, planes[c, row], test_c)
            slots[row] = _moved(slot, planes[d, row], test_d)


@njit(inline="always")
def _walk(count: int, nodes: Ints, sets: Bytes, ranks: Ints, places: Ints, active: Ints) -> None:
    """Step the rows down a level at a time, until each one's place is the complement of a leaf."""
    pending = uint64(0)
    for row in range(count):
        active[pending] = row
        pending += uint64(places[row] >= 0)
    while pending:
        still_active = uint64(0)
        for position in range(pending):
            walker = uint32(active[position])
            node = uint32(places[walker])
            rank = ranks[uint32(nodes[node, 0]), walker]
            low = nodes[node, 1]
            span = nodes[node, 2]
            if span >= 0:
                goes_right = uint32(rank - low) < uint32(span)
            else:
                goes_right = sets[uint32(low + rank)] & -span != 0
            child = nodes[node, uint64(3) + uint64(goes_right)]
            places[walker] = child
            active[still_active] = walker
            still_active += uint64(child >= 0)
        pending = still_active


def _table(element: types.Type, rank: int, order: str = "C") -> types.Array:
    return types.Array(element, rank, order, readonly=True)


# One signature alone: processes that cache two at the same moment can mix up their files.
@njit(
    types.void(
        *(_table(types.float64, 2, "A"), types.float64[:, :], types.boolean),
        *(_table(types.int64, 2), _table(types.float64, 2), _table(types.float64, 1)),
        *(_table(types.int64, 2), _table(types.int32, 1), _table(types.uint8, 1)),
        *(_table(types.int64, 2), _table(types.uint8, 2), _table(types.int32, 1)),
        *(_table(types.int32, 1), _table(types.int32, 2)),
        *(_table(types.float64, 2), _table(types.float64, 1)),
    ),
    nogil=True,
    cache=True,
)
def add_up(
    rows: Doubles,
    results: Doubles,
    in_float32: bool,
    columns: Longs,
    missing: Doubles,
    edges: Doubles,
    sources: Longs,
    crown_ranks: Ints,
    sets: Bytes,
    trees: Longs,
    tests: Bytes,
    test_planes: Ints,
    exits: Ints,
    nodes: Ints,
    leaves: Doubles,
    base: Doubles,
) -> None:
    """Write each row's sums into `results`. The other arguments are the fields of a Layout."""
    values = np.zeros(BLOCK)
    sums = np.empty((len(base), BLOCK))
    ranks = np.empty((len(columns), BLOCK), np.int32)
    coarse = np.empty(BLOCK, np.int32)
    planes = _aligned(len(sources))
    slots = _aligned(1)[0]
    places = np.empty(BLOCK, np.int32)
    active = np.empty(BLOCK + 1, np.int32)
    for start in range(0, len(rows), BLOCK):
        count = min(BLOCK, len(rows) - start)
        _rank(rows[start : start + count], columns, missing, edges, values, ranks)
        _fill_planes(ranks, sources, crown_ranks, sets, coarse, planes)
        for output in range(len(base)):
            sums[output] = base[output]
        for tree in range(len(trees)):
            _cross_crown(
                trees[tree, 0], trees[tree, 1], trees[tree, 5], tests, test_planes, planes, slots
            )
            first = uint64(trees[tree, 2])
            is_deep = trees[tree, 3]
            if is_deep:
                for row in range(count):
                    places[row] = exits[first + slots[row]]
                _walk(count, nodes, sets, ranks, places, active)
            for part in range(len(leaves)):
                leaf_column = uint64(trees[tree, 4] + part)
                if is_deep:
                    for row in range(count):
                        sums[leaf_column, row] += leaves[part, uint32(~places[row])]
                else:
                    for row in range(count):
                        sums[leaf_column, row] += leaves[part, first + slots[row]]
                if in_float32:
                    for row in range(BLOCK):
                        sums[leaf_column, row] = np.float32(sums[leaf_column, row])
        for output in range(len(base)):
            for row in range(count):
                results[start + row, output] = sums[output, row]
