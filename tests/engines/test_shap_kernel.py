"""SHAP values of seeded random forests, against Shapley's sum over all sets of features."""

import itertools
import math

import numpy as np
import pytest

from sparkml_infer.engines.trees.shap import TreeExplainer
from sparkml_infer.model.forest import LEAF, rows_at_splits
from tests.support.forests import ODD_VALUES, goes_left, random_forest

pytest.importorskip("numba")


def expected_outputs(forest, weights, rows, known):
    """Rows follow the splits on known features, and are spread by weight over the others."""

    def visit(node):
        if forest.features[node] == LEAF:
            line = forest.lefts[node]
            return weights[line], np.tile(forest.leaves[line].astype(float), (len(rows), 1))
        left_weight, left = visit(forest.lefts[node])
        right_weight, right = visit(forest.rights[node])
        weight = left_weight + right_weight
        share = left_weight / weight if weight else 0.5
        if forest.features[node] in known:
            share = goes_left(forest, node, rows)[:, None]
        return weight, share * left + (1 - share) * right

    sums = np.tile(forest.base.astype(float), (len(rows), 1))
    for root, target in zip(forest.roots, forest.targets, strict=True):
        sums[:, target : target + forest.leaves.shape[1]] += visit(root)[1]
    return sums / forest.divisor


def shapley_values(forest, weights, rows):
    width = forest.width
    sets = (itertools.combinations(range(width), size) for size in range(width + 1))
    worth = {
        frozenset(known): expected_outputs(forest, weights, rows, known)
        for known in itertools.chain.from_iterable(sets)
    }
    values = np.zeros((len(rows), len(forest.base), width + 1))
    values[:, :, -1] = worth[frozenset()]
    for known, feature in itertools.product(worth, range(width)):
        if feature not in known:
            gain = worth[known | {feature}] - worth[known]
            values[:, :, feature] += gain / (width * math.comb(width - 1, len(known)))
    return values


@pytest.mark.parametrize("seed", range(36))
def test_values_equal_shapley_s_sum(seed):
    random = np.random.default_rng(seed)
    forest = random_forest(random, random.integers(1, 4), [[0], [0, 1, 2, 5], [12, 40]][seed % 3])
    weights = random.exponential(size=len(forest.leaves))
    weights[random.random(len(weights)) < random.choice([0, 0.3])] = 0
    rows = rows_at_splits(forest, random.choice([1, 127, 300]))
    rows[random.random(rows.shape) < 0.02] = random.choice(ODD_VALUES)
    rows = np.asfortranarray(rows) if seed % 2 else rows
    before = rows.copy()
    got = TreeExplainer(forest, weights, threads=random.choice([1, 2]))(rows)
    np.testing.assert_allclose(got, shapley_values(forest, weights, rows), atol=1e-10)
    np.testing.assert_array_equal(rows, before)
