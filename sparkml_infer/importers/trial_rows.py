"""Trial rows for an estimator whose training data is unknown.

Far from that data most models give one answer, which any conversion would match. So rows are made
around the points that the estimator has kept, and on both sides of its changes of label.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.importers.base import dense

_DEEPEST = 10
_MOST_POINTS = 200
#: Closer to a change of label than this many halvings, rounding alone would decide it.
_HALVINGS = 8
_POINTS = (
    *("X_train_", "_fit_X", "centroids_", "cluster_centers_", "data_max_", "data_min_"),
    *("mean_", "means_", "quantiles_", "support_vectors_", "theta_"),
)


def parts_of(estimator: Any, depth: int = _DEEPEST) -> Iterator[Any]:
    """Yield the estimator, and those of scikit-learn's objects that it holds."""
    inner: Iterable[Any] = ()
    if isinstance(estimator, list | tuple):
        inner = estimator
    elif isinstance(estimator, np.ndarray) and estimator.dtype == object:
        inner = estimator.ravel()
    elif type(estimator).__module__.startswith("sklearn."):
        yield estimator
        inner = getattr(estimator, "__dict__", {}).values()
    for part in inner if depth else ():
        yield from parts_of(part, depth - 1)


def thresholds_of(part: Any) -> tuple[Array, Array]:
    """Return the features and thresholds of its splits, if it is a tree."""
    if hasattr(part, "tree_"):
        inner = part.tree_.feature >= 0
        return part.tree_.feature[inner], part.tree_.threshold[inner]
    edges = getattr(part, "bin_thresholds_", [])
    sizes = [len(side) for side in edges]
    return np.arange(len(edges)).repeat(sizes), np.concatenate([np.empty(0), *edges])


def rows_near(
    estimator: Any, width: int, count: int, labels_of: Callable[[Array], Array] | None
) -> Array:
    random = np.random.RandomState(0)
    parts = list(parts_of(estimator))
    stored_arrays: list[Any] = [
        getattr(part, "__dict__", {}).get(name) for part in parts for name in _POINTS
    ]
    stored_arrays = [
        array for array in stored_arrays if getattr(array, "shape", ())[-1:] == (width,)
    ]
    points = [
        np.atleast_2d(dense(array[:_MOST_POINTS] if array.ndim > 1 else array))
        for array in stored_arrays
    ]
    points = [point for point in points if point.dtype.kind in "fiu"]
    if points:
        centres = np.vstack(points)
        spread = np.where(centres.std(axis=0) > 0, centres.std(axis=0), 1)
        rows = centres[random.randint(len(centres), size=count)]
        rows = rows + random.standard_normal(rows.shape) * spread * random.rand(count, 1)
    else:
        rows = random.standard_normal((count, width)) * np.geomspace(0.1, 30, count)[:, np.newaxis]
        rows[::2] = abs(rows[::2])
    if labels_of is not None:
        rows[: count // 2] = _around_changes(rows[random.permutation(count)], labels_of)[
            : count // 2
        ]
    rows[-count // 8 :] = rows[-count // 8 :].round()  # Real rows often lie on such values.
    for features, thresholds in map(thresholds_of, parts):
        usable_splits = np.flatnonzero((features < width) & np.isfinite(thresholds))
        if len(usable_splits):
            chosen = random.choice(usable_splits, count // 4)
            chosen_rows = random.randint(count, size=count // 4)
            above = np.nextafter(thresholds[chosen], np.inf)
            rows[chosen_rows, features[chosen]] = np.where(
                chosen_rows % 2, above, thresholds[chosen]
            )
    return rows


def _around_changes(rows: Array, labels_of: Callable[[Array], Array]) -> Array:
    """Return trial rows that lie close to a change of label.

    Pairs of rows, which are drawn towards the change between them if their labels differ.
    """
    first, second = np.split(rows[: len(rows) // 2 * 2], 2)

    def labelled(candidates: Array) -> Array:
        return np.reshape(labels_of(candidates), (len(candidates), -1))

    labels = labelled(first)
    differ = (labels != labelled(second)).any(axis=1)
    for _ in range(_HALVINGS if differ.any() else 0):
        middle = (first + second) / 2
        as_first = (labelled(middle) == labels).all(axis=1)
        first = np.where((differ & as_first)[:, np.newaxis], middle, first)
        second = np.where((differ & ~as_first)[:, np.newaxis], middle, second)
    order = np.argsort(~differ, kind="stable")
    return np.stack([first[order], second[order]], axis=1).reshape(-1, rows.shape[1])
