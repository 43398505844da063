"""Decision trees in one form, whichever library made them. docs/saving.md describes its file."""

from __future__ import annotations

import io
import zipfile
from dataclasses import dataclass, field, fields
from pathlib import Path

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices, Mask

LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest:
    """Decision trees as flat arrays.

    Values are compared as doubles. A range holds what is above its low and at most its high.

    Each output starts at its base. The trees add their leaves to it in order, in the leaves' own
    precision, and the sum is divided by the divisor.
    """

    #: For each tree, its first node, and the first of the outputs that its leaves add to.
    roots: Indices
    targets: Indices
    #: For each node, the feature that it tests, or LEAF.
    features: Indices
    #: A value up to this goes left. NaN marks a split on categories.
    thresholds: Array
    missing_left: Mask
    #: The children. For a leaf, `lefts` is its line in `leaves`.
    lefts: Indices
    rights: Indices
    leaves: Array
    base: Array
    #: For each feature, the range of values that count as missing, as NaN always does.
    missing_ranges: Array
    #: For each category that goes left, its node and its range.
    category_nodes: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    category_ranges: Array = field(default_factory=lambda: np.empty((0, 2)))
    divisor: float = 1.0
    #: For each line of `leaves`, the weight of its training rows. They are stored by themselves.
    leaf_weights: Array | None = None

    @property
    def width(self) -> int:
        return len(self.missing_ranges)

    def to_bytes(self) -> bytes:
        """Write an npz file. Unlike numpy's own it holds no time, so equal trees have one hash."""
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as archive:
            for name in (member.name for member in fields(self) if member.name != "leaf_weights"):
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as file:
                    np.save(file, getattr(self, name), allow_pickle=False)
        return content.getvalue()

    @classmethod
    def read(cls, path: Path) -> Forest:
        with np.load(path, allow_pickle=False) as archive:
            arrays = dict(archive)
        return cls(divisor=float(arrays.pop("divisor")), **arrays)


def no_missing_ranges(width: int) -> Array:
    return np.full((width, 2), np.nan)


def just_below(values: Array) -> Array:
    """Return the threshold with which `<=` does what `<` does with `values`."""
    return np.where(values == -np.inf, np.nan, np.nextafter(values, -np.inf))


def before_rounding(thresholds: Array) -> Array:
    """Return the thresholds that divide doubles as these divide them once rounded to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        lower = thresholds.astype(np.float32)
        lower = np.where(lower > thresholds, np.nextafter(lower, np.float32(-np.inf)), lower)
        upper = np.nextafter(lower, np.float32(np.inf))
        # Rounding treats an infinity as the next power of two.
        low, high = (
            np.clip(ends.astype(np.float64), -(2.0**128), 2.0**128) for ends in (lower, upper)
        )
        middle = (low + high) / 2
        edges = np.where(middle.astype(np.float32) == lower, middle, just_below(middle))
    return np.where(lower == np.inf, np.inf, edges)


def rows_at_splits(forest: Forest, count: int) -> Array:
    """Return rows that lie on the trees' thresholds and categories, beside them, or are missing.

    Each row follows one tree down to a leaf, so that the deepest nodes are tried too.
    """
    random = np.random.RandomState(0)
    rows = random.standard_normal((count, forest.width))
    tests = np.flatnonzero((forest.features != LEAF) & ~np.isnan(forest.thresholds))
    owners = np.concatenate([tests, forest.category_nodes.repeat(2)])
    edges = np.concatenate([forest.thresholds[tests], forest.category_ranges.ravel()])
    for feature, feature_edges in _by_key(forest.features[owners], edges):
        rows[:, feature] = _beside(random.choice(feature_edges, count), random)

    active = np.arange(count if len(forest.roots) else 0)
    if len(active):
        nodes = random.choice(forest.roots, len(active))
    else:
        nodes = active
    while (inner := forest.features[nodes] != LEAF).any():
        active = active[inner]
        nodes = nodes[inner]
        cells = (active, forest.features[nodes])
        thresholds = forest.thresholds[nodes]
        moves = ~np.isnan(thresholds) & (random.random_sample(len(nodes)) < 0.3)
        rows[cells] = np.where(moves, _beside(thresholds, random), rows[cells])
        nodes = np.where(rows[cells] <= thresholds, forest.lefts[nodes], forest.rights[nodes])

    unusual = np.where(np.isnan(forest.missing_ranges[:, 1]), -1.0, forest.missing_ranges[:, 1])
    for value in (np.nan, 0.0, 1e6, unusual):
        chosen = random.random_sample(rows.shape) < random.choice([0, 0, 0.1], (count, 1))
        rows = np.where(chosen, value, rows)
    limit = float(np.finfo(np.float32).max)
    return np.clip(rows, -limit, limit)


def _by_key(keys: Indices, values: Array) -> list[tuple[int, Array]]:
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(values[order], starts[1:]), strict=False))


def _beside(edges: Array, random: np.random.RandomState) -> Array:
    """Return each edge, the next double above it, or one of the nearest float32 values."""
    with np.errstate(over="ignore"):
        single = edges.astype(np.float32)
        above, below = (np.nextafter(single, np.float32(end)) for end in (np.inf, -np.inf))
        choices = [edges, np.nextafter(edges, np.inf), single, above, below]
    chosen: Array = np.choose(random.randint(len(choices), size=len(edges)), choices)
    return chosen
