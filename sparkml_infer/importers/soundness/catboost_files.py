"""CatBoost's JSON, and its own format, which is a series of FlatBuffers with their sizes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from flatbuffers import encode, packer
from flatbuffers.table import Table

from sparkml_infer.batching.arrays import Array, bounds_of
from sparkml_infer.importers.soundness.trees import (
    require,
    require_below,
    require_tree,
)
from sparkml_infer.model.limits import MOST_FEATURES

_NAME_BYTES = 4
#: CatBoost trains no deeper symmetric tree.
_MOST_LEVELS = 16
#: In a tree that is not symmetric, this stands for the leaf of a node that has none.
_NO_LEAF = 2**32 - 1
_EMPTY_BUCKET = 2**64 - 1
#: {a counter's type: the bytes of one category}. The other types hold a count for each class.
_ENTRY_BYTES = {2: 8, 3: 8, 4: 4, 5: 4}


class _Field(IntEnum):
    """The fields of the table of trees, by their places in CatBoost's schema."""

    OUTPUTS = 0
    SPLITS = 1
    TREE_SIZES = 2
    TREE_STARTS = 3
    CATEGORY_FEATURES = 4
    FLOAT_FEATURES = 5
    ONE_HOT_FEATURES = 6
    COUNTER_FEATURES = 7
    LEAF_VALUES = 8
    LEAF_WEIGHTS = 9
    STEPS = 10
    NODE_LEAVES = 11
    TEXT_FEATURES = 12
    ESTIMATED_FEATURES = 13
    BIASES = 16
    EMBEDDING_FEATURES = 18


def check_catboost(data: bytes) -> None:
    if data.startswith(b"CBM1"):
        _check_binary(data)
    else:
        _check_json(json.loads(data.decode(errors="replace"), strict=False))


def _check_features(kinds: Sequence[Sequence[tuple[int, int]]]) -> None:
    """Check each kind's features, given as (number within the kind, number among all)."""
    places = [place for features in kinds for _, place in features]
    require_below(places, MOST_FEATURES, "features")
    require(len(set(places)) == len(places), "features")
    for features in kinds:
        require(all(0 <= number <= place for number, place in features), "features")
        require((np.diff(np.reshape(features, (-1, 2)), axis=0) > 0).all(), "features")


def _check_json(model: Mapping[str, Any]) -> None:
    info = model["features_info"]
    floats = info.get("float_features", ())
    categories = info.get("categorical_features", ())
    counters = info.get("ctrs", ())
    _check_features(
        [
            [(feature["feature_index"], feature["flat_feature_index"]) for feature in kind]
            for kind in (floats, categories)
        ]
    )
    numbers = {
        "float_feature_index": {feature["feature_index"] for feature in floats},
        "cat_feature_index": {feature["feature_index"] for feature in categories},
    }
    tests = sum(len(feature.get("borders") or ()) for feature in [*floats, *counters])
    tests += sum(len(feature.get("values", ())) for feature in categories)
    outputs = np.size(model.get("scale_and_bias", [1, 0])[1])
    splits = [element for counter in counters for element in counter["elements"]]
    for tree in model.get("oblivious_trees", ()):
        levels = tree["splits"] or []
        splits += levels
        outputs = outputs or len(tree["leaf_values"]) >> len(levels)
        require(len(levels) <= _MOST_LEVELS, "trees' depths")
        require(len(tree["leaf_values"]) == outputs << len(levels), "leaves")
        require(len(tree.get("leaf_weights", ())) in (0, 1 << len(levels)), "leaves")
    nodes = list(model.get("trees", ()))
    for node in nodes:
        if "split" in node:
            splits.append(node["split"])
            nodes += [node["left"], node["right"]]
        else:
            outputs = outputs or np.size(node["value"])
            require(np.size(node["value"]) == outputs, "leaves")
    require_below(
        [split["split_index"] for split in splits if "split_index" in split], tests, "splits"
    )
    for key, known in numbers.items():
        require(all(split[key] in known for split in splits if key in split), "split features")
    require_below([counter["target_border_idx"] for counter in counters], 256, "counters")
    for table in model.get("ctr_data", {}).values():
        stride = table["hash_stride"]
        require(stride > 1 and len(table["hash_map"]) % stride == 0, "counters")


class _Table:
    """A table of a FlatBuffer. Reading past the end raises an error."""

    def __init__(self, data: bytes, position: int) -> None:
        self._data = data
        distance = encode.Get(packer.uoffset, data, position)
        require(distance > 0, "tables")
        self._table = Table(data, position + distance)

    def integer(self, field: int, default: int = -1) -> int:
        offset = self._offset(field)
        if offset:
            return int(encode.Get(packer.int32, self._data, self._table.Pos + offset))
        return default

    def byte(self, field: int) -> int:
        offset = self._offset(field)
        if not offset:
            return 0
        return int(self._data[self._table.Pos + offset])

    def numbers(self, field: int, dtype: str) -> Array:
        start, count = self._vector(field)
        return np.frombuffer(self._data, dtype, count, start)

    def table(self, field: int) -> "_Table":
        require(self._offset(field), "tables")
        return _Table(self._data, self._table.Pos + self._offset(field))

    def tables(self, field: int) -> Iterator["_Table"]:
        start, count = self._vector(field)
        return (_Table(self._data, start + 4 * number) for number in range(count))

    def _vector(self, field: int) -> tuple[int, int]:
        offset = self._offset(field)
        if offset:
            return (self._table.Vector(offset), self._table.VectorLen(offset))
        return (0, 0)

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))


def _sized(data: bytes, position: int) -> tuple[_Table, int]:
    """Return the FlatBuffer whose size stands at `position`, and its end."""
    start = position + packer.uint32.size
    end = start + encode.Get(packer.uint32, data, position)
    if end > len(data):
        raise ValueError("it ends too early")
    return _Table(data[start:end], 0), end


def _check_counters(model: _Table, data: bytes, position: int) -> None:
    """Check the hash tables of the categories' statistics, which follow the trees."""
    counters = [feature.table(0) for feature in model.tables(_Field.COUNTER_FEATURES)]
    if not counters:
        return
    count = encode.Get(packer.uint32, data, position)
    position += packer.uint32.size
    classes = {}
    for _ in range(count):
        table, position = _sized(data, position)
        key = _counter_key(table.table(0))
        classes[key] = table.integer(4, 0)
        table.integer(3)  # The denominator must lie within the buffer too.
        entry_bytes = _ENTRY_BYTES.get(key[0], 4 * classes[key])
        buckets = table.numbers(1, "u1").view("<u8,<u4")
        used = buckets["f1"][buckets["f0"] != _EMPTY_BUCKET]
        # A search for an unknown category ends only at an empty bucket.
        require(len(buckets).bit_count() == 1 and len(used) < len(buckets), "counters")
        require(entry_bytes > 0, "counters")
        require_below(used, len(table.numbers(2, "u1")) // entry_bytes, "counters")
    for counter in counters:
        key = _counter_key(counter.table(0))
        require(key in classes, "counters")
        require_below([counter.integer(1, 0)], max(classes[key], 1), "counters")


def _counter_key(base: _Table) -> tuple[int, bytes, bytes, bytes]:
    """Return a counter's type, and the categories and splits that it combines."""
    combination = base.table(0)
    categories = combination.numbers(0, "<i4").tobytes()
    float_splits, one_hot_splits = (combination.numbers(field, "<i8").tobytes() for field in (1, 2))
    return base.byte(1), categories, float_splits, one_hot_splits


def _check_binary(data: bytes) -> None:
    core, end = _sized(data, _NAME_BYTES)
    model = core.table(1)
    _check_counters(model, data, end)
    tests = _check_binary_features(model)
    outputs = model.integer(_Field.OUTPUTS, 0)
    values = len(model.numbers(_Field.LEAF_VALUES, "<f8"))
    require(0 < outputs <= (values or MOST_FEATURES) and values % outputs == 0, "leaves")
    require(len(model.numbers(_Field.BIASES, "<f8")) in (0, outputs), "outputs")
    require(len(model.numbers(_Field.LEAF_WEIGHTS, "<f8")) in (0, values // outputs), "leaves")
    splits = model.numbers(_Field.SPLITS, "<i4")
    sizes = model.numbers(_Field.TREE_SIZES, "<i4").astype(np.int64)
    require_below(splits, max(tests, 1), "splits")
    require_below(sizes, len(splits) + 1, "trees' sizes")
    bounds = bounds_of(sizes)
    require(bounds[-1] == len(splits), "trees' sizes")
    require(np.array_equal(bounds[:-1], model.numbers(_Field.TREE_STARTS, "<i4")), "trees' sizes")
    steps = model.numbers(_Field.STEPS, "<u2,<u2").view("<u2").reshape(-1, 2).astype(np.int64)
    leaves = model.numbers(_Field.NODE_LEAVES, "<u4").astype(np.int64)
    if not (len(steps) or len(leaves)):
        require_below(sizes, _MOST_LEVELS + 1, "trees' depths")
        require((1 << sizes).sum() * outputs == values, "leaves")
        return
    require(len(steps) == len(leaves) == len(splits), "nodes")
    # A step leads forward to a child. A step of 0 leads to the node's own leaf.
    has_leaf = (steps == 0).any(axis=1)
    require(np.array_equal(leaves[has_leaf], np.arange(0, values, outputs)), "leaves")
    require((leaves[~has_leaf] == _NO_LEAF).all(), "leaves")
    for start, size in zip(bounds, sizes, strict=False):
        own_steps = steps[start : start + size]
        children = (own_steps + np.arange(size)[:, np.newaxis])[own_steps > 0]
        require(len(children) == size - 1, "trees' children")
        require_tree(children, [], size)


def _check_binary_features(model: _Table) -> int:
    """Return the number of tests that a split may make."""
    floats = list(model.tables(_Field.FLOAT_FEATURES))
    # A float feature has one more field before its numbers.
    numbered = [[(feature.integer(1), feature.integer(2)) for feature in floats]]
    for kind in (_Field.CATEGORY_FEATURES, _Field.TEXT_FEATURES, _Field.EMBEDDING_FEATURES):
        numbered.append([(other.integer(0), other.integer(1)) for other in model.tables(kind)])
    _check_features(numbered)
    float_numbers, category_numbers = ({number for number, _ in kind} for kind in numbered[:2])
    tests = sum(len(feature.numbers(3, "<f4")) for feature in floats)
    for feature in model.tables(_Field.ONE_HOT_FEATURES):
        require(feature.integer(0) in category_numbers, "categories")
        tests += len(feature.numbers(1, "<i4"))
    for feature in model.tables(_Field.COUNTER_FEATURES):
        combination = feature.table(0).table(0).table(0)
        used = [*combination.numbers(0, "<i4"), *combination.numbers(2, "<i4,<i4")["f0"]]
        require(category_numbers.issuperset(used), "counters")
        require(float_numbers.issuperset(combination.numbers(1, "<i4,<f4")["f0"]), "counters")
        tests += len(feature.numbers(1, "<f4"))
    estimated = model.tables(_Field.ESTIMATED_FEATURES)
    return tests + sum(len(feature.numbers(3, "<f4")) for feature in estimated)
