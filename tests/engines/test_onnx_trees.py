"""The tree engine on ONNX files, against the runtime on the same files."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from sparkml_infer import OnnxTransformer
from sparkml_infer.engines.base import CPU
from sparkml_infer.engines.trees import onnx_trees
from sparkml_infer.engines.trees.onnx_trees import OnnxTreesSpec
from tests.support.customers import NUMBERS, SIGNAL, TEST, THREE, TRAIN, TWO, WORDS
from tests.support.tables import FLOAT, array, plan_of, schema_of, score_without_spark

pytest.importorskip("numba")

NAMES = [*NUMBERS, "plan"]
COLUMNS = {"x": (array(FLOAT), TEST[NAMES].to_numpy().tolist())}


def spec_of(model, **params):
    return plan_of(OnnxTransformer(model=model, inputCol="x", **params), schema_of(COLUMNS)).engine


def assert_as_the_runtime(model, columns=COLUMNS):
    spec = spec_of(model)
    assert (type(spec), spec.device) == (OnnxTreesSpec, CPU)
    got, expected = (
        score_without_spark(OnnxTransformer(model=model, inputCol="x", engine=engine), columns)
        for engine in ("auto", "onnxruntime")
    )
    assert list(got) == list(expected)
    for name, values in expected.items():
        if isinstance(values[0], int | str):
            assert got[name] == values
        else:
            pair = (
                [list(v.values()) if isinstance(v, dict) else v for v in e]
                for e in (got[name], values)
            )
            np.testing.assert_allclose(*pair, rtol=5e-7, atol=5e-7)


def one_split(mode, missing_is_true):
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=1,
        base_values=[0.5],
        nodes_treeids=[0] * 3,
        nodes_nodeids=[0, 1, 2],
        nodes_featureids=[4, 0, 0],
        nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"],
        nodes_values=[20.0, 0.0, 0.0],
        nodes_truenodeids=[1, 0, 0],
        nodes_falsenodeids=[2, 0, 0],
        nodes_missing_value_tracks_true=[missing_is_true, 0, 0],
        target_treeids=[0, 0],
        target_nodeids=[1, 2],
        target_ids=[0, 0],
        target_weights=[1.0, 2.0],
    )
    return model_of(node, 3)


def model_of(node, opset):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, len(NAMES)])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None, None])
    opsets = [helper.make_opsetid("ai.onnx.ml", opset), helper.make_opsetid("", 17)]
    return helper.make_model(
        helper.make_graph([node], "g", [x], [y]), opset_imports=opsets, ir_version=9
    )


@pytest.mark.parametrize("missing_is_true", [0, 1])
@pytest.mark.parametrize("mode", ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])
def test_every_comparison(mode, missing_is_true):
    rows = [[0.0] * 4 + [value] for value in (19.0, 20.0, 21.0, np.nan, np.inf, -np.inf)]
    assert_as_the_runtime(one_split(mode, missing_is_true), {"x": (array(FLOAT), rows)})


@pytest.mark.skipif(onnx.__version__ < "1.18", reason="The oldest runtime lacks the operator.")
def test_the_newer_operator():
    def tensor(values, dtype=np.float32):
        return numpy_helper.from_array(np.array(values, dtype))

    node = helper.make_node(
        "TreeEnsemble",
        ["x"],
        ["y"],
        domain="ai.onnx.ml",
        n_targets=2,
        aggregate_function=1,
        tree_roots=[0, 2],
        nodes_featureids=[0, 4, 3],
        nodes_modes=tensor([0, 4, 3], np.uint8),
        nodes_splits=tensor([40, 20, 1]),
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        leaf_targetids=[0, 1, 0, 1, 1],
        leaf_weights=tensor([1, 2, 4, 8, 16]),
    )
    assert_as_the_runtime(model_of(node, 5))


@pytest.mark.parametrize("targets", [TWO, THREE, SIGNAL], ids=["two", "three", "numbers"])
@pytest.mark.parametrize("library", ["lightgbm", "xgboost", "catboost", "forest", "boosting"])
def test_real_exports(library, targets, tmp_path):
    tools, skl2onnx = pytest.importorskip("onnxmltools"), pytest.importorskip("skl2onnx")
    import catboost
    import lightgbm
    import xgboost
    from sklearn import ensemble

    rows, kind = TRAIN[NAMES].to_numpy(), "Regressor" if targets is SIGNAL else "Classifier"
    types = [("x", tools.convert.common.data_types.FloatTensorType([None, len(NAMES)]))]
    if library == "lightgbm":
        model = getattr(lightgbm, f"LGBM{kind}")(n_estimators=9, verbose=-1)
        export = tools.convert_lightgbm(
            model.fit(rows, targets, categorical_feature=[4]), initial_types=types
        )
    elif library == "xgboost":
        model = getattr(xgboost, f"XGB{kind}")(n_estimators=9).fit(rows, targets)
        export = tools.convert_xgboost(model, initial_types=types)
    elif library == "catboost":
        model = getattr(catboost, f"CatBoost{kind}")(9, verbose=0, allow_writing_files=False)
        model.fit(rows, targets).save_model(export := str(tmp_path / "m.onnx"), format="onnx")
    else:
        name = "RandomForest" if library == "forest" else "GradientBoosting"
        model = getattr(ensemble, name + kind)(n_estimators=9, random_state=0)
        model.fit(np.nan_to_num(rows), WORDS if targets is THREE else targets)
        export = skl2onnx.to_onnx(model, rows[:1].astype(np.float32))
    assert_as_the_runtime(export)


@pytest.mark.parametrize(
    "params",
    [
        {"engine": "onnxruntime"},
        {"batchSize": 1},
        {"device": "cuda"},
        {"sessionOptions": {"enable_mem_pattern": False}},
    ],
)
def test_whoever_asks_for_the_runtime_gets_it(params):
    assert not isinstance(spec_of(one_split("LEQ", 0), **params), OnnxTreesSpec)


def test_a_worker_without_numba_uses_the_runtime(monkeypatch):
    stage = OnnxTransformer(model=one_split("LEQ", 0), inputCol="x")
    plan_of(stage, schema_of(COLUMNS))
    monkeypatch.setattr(onnx_trees, "lacks_kernel", lambda: "It has no Numba.")
    monkeypatch.setattr(onnx_trees, "cached_engine", None)
    expected = [[1.5 if plan <= 20 else 2.5] for plan in TEST["plan"]]
    assert score_without_spark(stage, COLUMNS) == {"y": expected}
