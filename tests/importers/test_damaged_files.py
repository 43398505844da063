"""A model file with a wrong index or count is refused. It never hangs or ends the process."""

import io
import json
import random
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from onnx import TensorProto, helper

from sparkml_infer import ModelError, OnnxRegressor, OnnxTransformer

lightgbm, xgboost = pytest.importorskip("lightgbm"), pytest.importorskip("xgboost")

CHANGES = 40
WRONG = (0, 1, 2, 9, -1, -2, -9, 255, 70_000, 2**31 - 1, -(2**31))
RANDOM = np.random.RandomState(0)
NUMBERS = pd.DataFrame(RANDOM.rand(200, 3), columns=["a", "b", "c"])
ROWS = NUMBERS.assign(kind=pd.Categorical(RANDOM.choice(list("uvwxy"), 200)))
TARGET = ROWS.a + ROWS.b * (ROWS.kind.cat.codes % 2)
CLASSES = (TARGET * 1.5).astype(int)


def lightgbm_files():
    options = {"n_estimators": 2, "num_leaves": 5, "min_data_per_group": 1, "verbose": -1}
    models = [
        lightgbm.LGBMClassifier(**options).fit(ROWS, CLASSES),
        lightgbm.LGBMRegressor(linear_tree=True, **options).fit(NUMBERS, TARGET),
    ]
    return [model.booster_.model_to_string().encode() for model in models]


def xgboost_files(format):
    options = {
        "n_estimators": 2,
        "max_depth": 2,
        "enable_categorical": True,
        "max_cat_to_onehot": 1,
    }
    two_targets = np.c_[TARGET, -TARGET]
    models = [
        xgboost.XGBClassifier(**options).fit(ROWS, CLASSES),
        xgboost.XGBRegressor(booster="dart", **options).fit(NUMBERS, TARGET),
        xgboost.XGBRegressor(multi_strategy="multi_output_tree", **options).fit(
            NUMBERS, two_targets
        ),
        xgboost.XGBRegressor(booster="gblinear", n_estimators=2).fit(NUMBERS, TARGET),
    ]
    return [bytes(model.get_booster().save_raw(format)) for model in models]


def catboost_files(format, folder):
    catboost = pytest.importorskip("catboost")
    options = {"iterations": 2, "depth": 2, "verbose": 0, "allow_writing_files": False}
    models = [
        catboost.CatBoostClassifier(**options).fit(NUMBERS, CLASSES),
        catboost.CatBoostRegressor(grow_policy="Lossguide", **options).fit(NUMBERS, TARGET),
        catboost.CatBoostRegressor(cat_features=["kind"], **options).fit(ROWS, TARGET),
    ]
    for model in models:
        model.save_model(str(folder / "model"), format=format)
        yield (folder / "model").read_bytes()


def changed_text(data, chance):
    """Change one whole number, or remove it from its list."""
    end = data.find(b"end of trees")
    start, stop = re.search(rb'(?s)"model_info":.*?\n    }|$', data).span()
    spans = [
        number.span()
        for number in re.finditer(rb"(?<![\w.+-])-?\d+(?![\w.])", data[:end])
        if not start <= number.start() < stop
    ]
    start, stop = chance.choice(spans)
    if chance.random() < 0.1:
        return data[:start] + data[stop:].lstrip(b", ")
    return data[:start] + str(chance.choice(WRONG)).encode() + data[stop:]


def changed_binary(data, chance):
    """Change four bytes that hold a small number. UBJSON is big-endian, and CatBoost aligns."""
    order, step = ("little", 4) if data.startswith(b"CBM1") else ("big", 1)
    small = [
        start
        for start in range(0, len(data) - 4, step)
        if -2 < int.from_bytes(data[start : start + 4], order, signed=True) < 300
    ]
    start = chance.choice(small)
    return data[:start] + chance.choice(WRONG).to_bytes(4, order, signed=True) + data[start + 4 :]


FORMATS = {
    "lightgbm": (lambda _: lightgbm_files(), changed_text),
    "xgboost json": (lambda _: xgboost_files("json"), changed_text),
    "xgboost ubj": (lambda _: xgboost_files("ubj"), changed_binary),
    "catboost json": (lambda folder: catboost_files("json", folder), changed_text),
    "catboost cbm": (lambda folder: catboost_files("cbm", folder), changed_binary),
}


@pytest.mark.parametrize("format", FORMATS)
def test_a_changed_index_or_count_is_loaded_or_refused(format, tmp_path):
    make, change = FORMATS[format]
    files = list(make(tmp_path))
    for data in files:
        OnnxTransformer(model=data)
    chance = random.Random(format)
    refused = 0
    for _ in range(CHANGES):
        try:
            OnnxTransformer(model=change(chance.choice(files), chance))
        except ModelError:
            refused += 1
    assert refused > CHANGES // 4


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("left_child", 0),
        ("left_child", 9),
        ("right_child", -9),
        ("split_feature", 4),
        ("num_leaves", 6),
        ("num_tree_per_iteration", 0),
        ("num_class", 0),
    ],
)
def test_lightgbm_file_with_a_wrong_number(line, value):
    data = re.sub(rf"(?m)^{line}=-?\d+", f"{line}={value}", lightgbm_files()[0].decode(), count=1)
    with pytest.raises(ModelError, match=r"damaged.*do not fit the rest"):
        OnnxTransformer(model=data.encode())


@pytest.mark.parametrize(
    ("key", "value"),
    [("left_children", 99), ("left_children", 0), ("right_children", -5), ("split_indices", 4)],
)
def test_xgboost_file_with_a_wrong_index(key, value):
    saved = json.loads(xgboost_files("json")[0])
    saved["learner"]["gradient_booster"]["model"]["trees"][0][key][0] = value
    with pytest.raises(ModelError, match=r"damaged.*do not fit the rest"):
        OnnxTransformer(model=json.dumps(saved).encode())


@pytest.mark.parametrize(
    "start", [b'{"learner":', b"{L\0\0\0\0\0\0\0\x07learner", b'{"features_info":']
)
def test_file_that_is_nested_without_end(start):
    with pytest.raises(ModelError, match="damaged"):
        OnnxTransformer(model=start + b"[" * 200_000)


def rezipped(data, change):
    """`change` makes each entry's new content from its name and its content."""
    result = io.BytesIO()
    old = zipfile.ZipFile(io.BytesIO(data))
    with zipfile.ZipFile(result, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return result.getvalue()


def test_skops_file_is_measured_before_it_is_unpacked(monkeypatch):
    from sklearn.linear_model import Ridge

    model = Ridge().fit(NUMBERS, TARGET)
    model.padding_ = np.zeros(500_000)
    data = rezipped(pytest.importorskip("skops.io").dumps(model), lambda _, content: content)
    assert len(data) < 100_000
    OnnxRegressor(model=data)
    monkeypatch.setattr(zipfile.ZipFile, "open", None)
    with pytest.raises(ModelError, match=r"past limits\['modelBytes'\]"):
        OnnxRegressor(model=data, limits={"modelBytes": 1_000_000})


@pytest.mark.parametrize("kind", ["scikit-learn", "lightgbm"])
def test_skops_file_whose_tree_runs_in_a_circle(kind):
    from sklearn.tree import DecisionTreeRegressor

    model = DecisionTreeRegressor(max_depth=2)
    if kind == "lightgbm":
        model = lightgbm.LGBMRegressor(n_estimators=1, verbose=-1)

    def with_circle(name, content):
        if not name.endswith(".npy"):
            return re.sub(rb"left_child=-?\d+", b"left_child=0", content)
        array, changed = np.load(io.BytesIO(content)), io.BytesIO()
        if array.dtype.names:
            array["left_child"][0] = 0
        np.save(changed, array)
        return changed.getvalue()

    data = pytest.importorskip("skops.io").dumps(model.fit(NUMBERS, TARGET))
    with pytest.raises(ModelError, match=r"damaged.*children"):
        OnnxRegressor(model=rezipped(data, with_circle))


def test_booster_inside_a_skops_file_is_checked():
    model = xgboost.XGBRegressor(n_estimators=1).fit(NUMBERS, TARGET)
    data = pytest.importorskip("skops.io").dumps(model)
    assert OnnxRegressor(model=data).getModel().model.outputs[0].name == "prediction"
    cut = rezipped(data, lambda name, content: content[:-40] if name.endswith(".bin") else content)
    with pytest.raises(ModelError, match="damaged"):
        OnnxRegressor(model=cut)


@pytest.mark.parametrize(
    "wrong",
    [
        {"nodes_featureids": [-70_000_000, 0, 0]},
        {"nodes_featureids": [2**31 - 1, 0, 0]},
        {"target_ids": [0, 9]},
        {"n_targets": 2**31 - 1},
    ],
)
def test_onnx_trees_with_a_wrong_index(wrong):
    def trees(**changes):
        nodes = {"treeids": [0] * 3, "nodeids": [0, 1, 2], "featureids": [0] * 3}
        nodes |= {"truenodeids": [1, 0, 0], "falsenodeids": [2, 0, 0], "values": [0.0] * 3}
        nodes["modes"] = ["BRANCH_LEQ", "LEAF", "LEAF"]
        leaves = {"treeids": [0, 0], "nodeids": [1, 2], "ids": [0, 0], "weights": [1.0, 2.0]}
        settings = {f"nodes_{key}": value for key, value in nodes.items()} | {"n_targets": 1}
        settings |= {f"target_{key}": value for key, value in leaves.items()} | changes
        node = helper.make_node("TreeEnsembleRegressor", "x", "y", domain="ai.onnx.ml", **settings)
        x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["N", 1]) for name in "xy")
        opsets = [helper.make_opsetid("ai.onnx.ml", 3)]
        graph = helper.make_graph([node], "trees", [x], [y])
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    OnnxTransformer(model=trees())
    with pytest.raises(ModelError, match="damaged"):
        OnnxTransformer(model=trees(**wrong))
