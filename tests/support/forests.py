"""Seeded random forests, and a plain walk of them."""

import numpy as np

from sparkml_infer.model.forest import LEAF, Forest

ODD_VALUES = [np.inf, -np.inf, 0.0, -0.0, 5e-324, 1e308]


def random_forest(random, trees, splits):
    width, outputs = random.integers(1, 7), random.integers(1, 5)
    values = random.choice([1, outputs])
    pool = np.append(random.normal(size=random.choice([3, 300, 5000])), ODD_VALUES)
    share_of_categories, is_chain = random.choice([0, 0.4]), random.random() < 0.2
    roots, nodes, members = [], [], []
    for _ in range(trees):
        roots.append(len(nodes))
        open_nodes = [len(nodes)]
        nodes.append(None)
        for _ in range(random.choice(splits)):
            at = open_nodes.pop(-1 if is_chain else random.integers(len(open_nodes)))
            threshold = random.choice(pool)
            if random.random() < share_of_categories:
                threshold = np.nan
                members += [(at, c) for c in random.choice(400, random.choice([0, 1, 200]), False)]
            children = [len(nodes), len(nodes) + 1]
            nodes[at] = (random.integers(width), threshold, random.random() < 0.5, *children)
            open_nodes += children
            nodes += [None, None]
        for at in open_nodes:
            nodes[at] = (LEAF, 0.0, False, at, LEAF)
    owners, categories = np.array(members, np.int64).reshape(-1, 2).T
    return Forest(
        np.array(roots),
        random.integers(outputs - values + 1, size=trees),
        *map(np.array, zip(*nodes, strict=True)),
        leaves=random.normal(size=(len(nodes), values)).astype(random.choice(["f4", "f8"])),
        base=random.normal(size=outputs).astype(np.float32),
        missing_ranges=random.choice([np.nan, 1], (width, 1)) * [-0.1, 0.1],
        category_nodes=owners,
        category_ranges=np.column_stack([categories - 0.5, categories + 0.5]),
        divisor=random.choice([1, trees]),
    )


def goes_left(forest, node, rows):
    values = rows[:, forest.features[node]]
    lows, highs = forest.category_ranges[forest.category_nodes == node].T
    left = (values <= forest.thresholds[node]) | (
        (lows < values[:, None]) & (values[:, None] <= highs)
    ).any(axis=1)
    low, high = forest.missing_ranges[forest.features[node]]
    left[np.isnan(values) | ((low < values) & (values <= high))] = forest.missing_left[node]
    return left
