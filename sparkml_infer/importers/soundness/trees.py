"""The checks that all formats of trees share."""

import numpy as np
from numpy.typing import ArrayLike


def require(condition: object, description: str) -> None:
    if not condition:
        raise ValueError(f"its {description} do not fit the rest")


def require_below(indices: ArrayLike, count: int, description: str) -> None:
    values = np.asarray(indices, np.int64)
    require(((values >= 0) & (values < count)).all(), description)


def require_bounds(bounds: ArrayLike, total: int, description: str) -> None:
    """Check the starts of consecutive ranges, which run from 0 to `total`."""
    values = np.asarray(bounds, np.int64)
    require(values[0] == 0 and values[-1] == total and (np.diff(values) >= 0).all(), description)


def require_tree(lefts: ArrayLike, rights: ArrayLike, node_count: int) -> None:
    """Check the children of a tree's splits. The root is node 0.

    If the root has no parent and no node has two, no path from the root can run in a circle.
    """
    children = np.concatenate([np.asarray(lefts, np.int64), np.asarray(rights, np.int64)])
    require_below(children - 1, node_count - 1, "trees' children")
    require(len(np.unique(children)) == len(children), "trees' children")
