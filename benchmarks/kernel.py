"""The tree engine against ONNX Runtime and the model's own library, on one thread without Spark."""

import statistics
import tempfile
import timeit
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.peer import peer_session
from benchmarks.speed import in_turns
from benchmarks.trees import OWN_FILE, Trees
from sparkml_infer import DataBatch
from sparkml_infer.engines.native.engine import NativeEngine
from sparkml_infer.importers.importing import import_model
from sparkml_infer.model.native import LABEL, PROBABILITIES
from sparkml_infer.storage import store

ROWS = 10_000
OURS, RUNTIME = "tree engine", "ONNX Runtime"


def report_kernel(workloads: Sequence[Trees], rounds: int) -> None:
    import catboost
    import lightgbm
    import skl2onnx
    from sklearn.ensemble import RandomForestClassifier

    print(f"\nLabels and probabilities of {ROWS:,} rows on one thread, median of {rounds}")
    with tempfile.TemporaryDirectory() as scratch:
        for workload in workloads:
            export = workload.write_model(Path(scratch))
            booster = lightgbm.Booster(model_file=export.with_name(OWN_FILE))
            title = f"LightGBM, {workload.trees} trees of {workload.leaves} leaves"
            race(title, booster, export, partial(booster.predict, num_threads=1), rounds)

        rows, labels = workloads[-1].training_rows()
        forest = RandomForestClassifier(random_state=0).fit(rows, labels)
        example, options = rows[:1].astype(np.float32), {"zipmap": False}
        export.write_bytes(skl2onnx.to_onnx(forest, example, options=options).SerializeToString())
        leaves = statistics.mean(int(tree.get_n_leaves()) for tree in forest)
        title = f"A random forest, 100 trees of {leaves:,.0f} leaves"
        race(title, forest, export, forest.predict_proba, rounds)

        cat = catboost.CatBoostClassifier(verbose=0, allow_writing_files=False).fit(rows, labels)
        cat.save_model(str(export), format="onnx")
        library = partial(cat.predict_proba, thread_count=1)
        race("CatBoost, 1,000 trees of 64 leaves", cat, export, library, rounds)


def race(title: str, model: object, export: Path, library: Callable, rounds: int) -> None:
    native, session = import_model(model)[0], peer_session(export, "cpu")
    assert native.predictor.forest
    engine = NativeEngine(native, store.own_folder(), [LABEL, PROBABILITIES])
    rows = np.random.default_rng(1).standard_normal((ROWS, len(native.features)))
    runs = {
        RUNTIME: partial(session.run, None, {session.get_inputs()[0].name: rows.astype("float32")}),
        "its library": partial(library, rows),
        OURS: partial(engine.run, DataBatch(rows)),
    }
    expected = library(rows).reshape(ROWS, -1)[:, -1]
    np.testing.assert_allclose(runs[OURS]()[PROBABILITIES][:, 1], expected, atol=1e-12)
    timers = {name: partial(timeit.timeit, run, number=3) for name, run in runs.items()}
    medians = {name: statistics.median(s) / 3 for name, s in in_turns(timers, rounds).items()}
    print(title)
    for name, seconds in medians.items():
        print(f"  {name:<20}{ROWS / seconds:>10,.0f} rows/s  {medians[RUNTIME] / seconds:5.1f}x")
