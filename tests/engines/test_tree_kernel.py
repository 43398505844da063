"""The kernel against a plain walk of the same trees, on seeded random forests."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sparkml_infer import ModelError
from sparkml_infer.engines.trees import compiled
from sparkml_infer.engines.trees.compiled import CompiledForest
from sparkml_infer.engines.trees.layout import lay_out
from sparkml_infer.model.forest import LEAF, Forest, before_rounding, rows_at_splits
from sparkml_infer.storage import store
from tests.support.forests import ODD_VALUES, goes_left, random_forest

pytest.importorskip("numba")


def level_by_level(random, depth, strays):
    """Full trees with one test for each level, apart from a share of stray nodes."""
    count, sizes = 2 ** (depth + 1) - 1, 2 ** np.arange(depth + 1)
    trees, is_leaf = 3, np.tile(np.arange(count) >= count // 2, 3)
    features, thresholds, missing_left = (
        np.repeat(each, np.tile(sizes, trees))
        for draws in [random.normal(size=trees * (depth + 1))]
        for each in (random.integers(3, size=len(draws)), draws, draws > 0.5)
    )
    thresholds = thresholds + (random.random(len(thresholds)) < strays)
    roots, nodes = np.arange(trees) * count, np.arange(trees * count)
    lefts = np.where(is_leaf, nodes, nodes + nodes % count + 1)
    leaves, ranges = random.normal(size=(len(nodes), 1)), np.full((3, 2), np.nan)
    features = np.where(is_leaf, LEAF, features)
    return Forest(
        roots,
        roots * 0,
        features,
        thresholds,
        missing_left,
        lefts,
        lefts + 1,
        leaves,
        np.ones(1),
        ranges,
    )


def walked(forest, rows):
    sums = np.tile(forest.base.astype(forest.leaves.dtype), (len(rows), 1))

    def visit(node, chosen, target):
        if forest.features[node] == LEAF:
            leaf = forest.leaves[forest.lefts[node]]
            sums[chosen, target : target + len(leaf)] += leaf
            return []
        left = goes_left(forest, node, rows[chosen])
        return [(forest.lefts[node], chosen[left]), (forest.rights[node], chosen[~left])]

    for root, target in zip(forest.roots, forest.targets, strict=True):
        pending = [(root, np.arange(len(rows)))]
        while pending:
            pending += [each for each in visit(*pending.pop(), target) if len(each[1])]
    return sums / sums.dtype.type(forest.divisor)


@pytest.mark.parametrize("seed", range(40))
def test_random_forests_give_the_same_bits_as_a_plain_walk(seed):
    random = np.random.default_rng(seed)
    splits = [[0], [0, 1, 5, 30], [254, 255, 256, 257], [3, 900]][seed % 4]
    forest = random_forest(random, random.integers(1, 7), splits)
    rows = rows_at_splits(forest, random.choice([1, 1023, 1025, 2100]))
    rows[random.random(rows.shape) < 0.02] = random.choice(ODD_VALUES)
    rows = np.asfortranarray(rows) if seed % 3 else rows
    got = CompiledForest(forest, threads=random.choice([1, 2]))(rows)
    np.testing.assert_array_equal(got, walked(forest, rows))


@pytest.mark.parametrize("strays", [0, 0.05])
@pytest.mark.parametrize("depth", [1, 2, 5, 8, 9])
def test_symmetric_trees_and_nearly_symmetric_ones(depth, strays):
    forest = level_by_level(np.random.default_rng(depth), depth, strays)
    rows = rows_at_splits(forest, 600)
    np.testing.assert_array_equal(CompiledForest(forest)(rows), walked(forest, rows))
    assert strays or len(lay_out(forest).tests) <= 3 * (8 if depth <= 8 else 256)


def test_thresholds_for_doubles_divide_them_as_float32_does():
    random = np.random.default_rng(0)
    largest = float(np.finfo(np.float32).max)
    thresholds = random.normal(size=3000) * 10.0 ** random.integers(-50, 42, 3000)
    thresholds = np.concatenate([thresholds, [0, 1, largest, -largest, -np.inf]])
    with np.errstate(over="ignore"):
        edges = before_rounding(thresholds)
        assert (edges.astype(np.float32) <= thresholds).all()
        assert (np.nextafter(edges, np.inf).astype(np.float32) > thresholds).all()


@pytest.mark.parametrize(
    "damage",
    [
        lambda f: replace(f, rights=np.where(f.features == LEAF, LEAF, 0)),
        lambda f: replace(f, rights=f.lefts),
        lambda f: replace(f, features=np.where(f.features == LEAF, LEAF, f.width)),
        lambda f: replace(f, targets=f.targets + len(f.base)),
    ],
)
def test_nodes_that_form_no_trees_never_reach_the_kernel(damage):
    with pytest.raises(ModelError, match="do not form trees"):
        CompiledForest(damage(random_forest(np.random.default_rng(0), 2, [5])))


def test_a_new_process_loads_the_compiled_code_even_from_an_archive(tmp_path):
    from sparkml_infer.spark.package import archive

    CompiledForest(random_forest(np.random.default_rng(0), 1, [1]))
    (tmp_path / "code.zip").write_bytes(archive())
    code = """if True:
        from sparkml_infer.engines.trees import compiled
        stats = compiled.load_kernel().add_up.stats
        print("code.zip" in compiled.__file__, len(stats.cache_hits), len(stats.cache_misses))
    """
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "code.zip")}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment)
    assert printed.split() == [b"True", b"1", b"0"]


@pytest.mark.parametrize("fault", ["source", "*.nbi", "*.nbc", "read-only"])
def test_damaged_cache_is_made_again(tmp_path, monkeypatch, fault):
    """The kernel is a small one here, since the real one takes seconds to compile."""
    source = (
        "from numba import njit\n@njit('int64(int64)', cache=True)\ndef add_up(x): return x + 1"
    )
    (tmp_path / "kernel.py").write_text(f"{source}  # {tmp_path}")
    lasting = tmp_path / "lasting"
    lasting.mkdir()
    monkeypatch.setattr(compiled.resources, "files", lambda _: tmp_path)
    monkeypatch.setattr(store, "lasting_folder", lambda: lasting)
    load = compiled.load_kernel.__wrapped__
    load()
    (damaged,) = lasting.rglob("*.py" if fault in ("source", "read-only") else fault)
    damaged.write_bytes(damaged.read_bytes()[:30])
    if fault == "read-only":  # Permissions would not stop root.
        monkeypatch.setattr(store, "lasting_folder", lambda: Path("/proc"))
    assert load().add_up(1) == 2
    assert len(load().add_up.stats.cache_hits) == 1


def test_code_is_not_run_from_a_folder_that_others_can_write_to(tmp_path, monkeypatch):
    store.put_bytes(b"", ".empty")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    shared = store.lasting_folder()
    assert shared.parent == tmp_path
    shared.chmod(0o777)
    assert store.lasting_folder() != shared
