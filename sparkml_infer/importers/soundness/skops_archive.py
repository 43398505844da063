"""A skops file, which is a zip archive of arrays and of the boosters' own formats."""

import json
import zipfile
from io import BytesIO

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.importers.soundness.catboost_files import check_catboost
from sparkml_infer.importers.soundness.lightgbm_text import check_lightgbm
from sparkml_infer.importers.soundness.trees import (
    require_below,
    require_tree,
)
from sparkml_infer.importers.soundness.xgboost_json import check_xgboost
from sparkml_infer.model.limits import MOST_FEATURES


def check_skops(archive: zipfile.ZipFile) -> None:
    widths = [0]

    def visit(node: dict[str, object]) -> dict[str, object]:
        content = node.get("content")
        if isinstance(content, str) and content.startswith('"tree\\n'):
            check_lightgbm(json.loads(content))
        width = node.get("n_features_in_")
        if isinstance(width, dict):
            widths.append(int(width["content"]))
        return node

    json.loads(archive.read("schema.json"), object_hook=visit)
    for name in archive.namelist():
        if name.endswith(".npy"):
            _check_nodes(np.load(BytesIO(archive.read(name))), max(widths))
        elif name.endswith(".bin"):
            _check_booster(archive.read(name))


def _check_booster(data: bytes) -> None:
    if data.startswith(b"CBM1"):
        check_catboost(data)
    elif data.startswith(b"{") and (b"learner" in data[:256] or b"Config" in data[:256]):
        check_xgboost(data)


def _check_nodes(nodes: Array, width: int) -> None:
    """Check an array if it holds a tree of scikit-learn, of either kind."""
    names = nodes.dtype.names or ()
    if "left_child" in names:
        splits = nodes[nodes["left_child"] != -1]
        lefts = splits["left_child"]
        rights = splits["right_child"]
        features = splits["feature"]
    elif "is_leaf" in names:
        splits = nodes[nodes["is_leaf"] == 0]
        lefts = splits["left"]
        rights = splits["right"]
        features = splits["feature_idx"]
    else:
        return
    require_tree(lefts, rights, len(nodes))
    require_below(features, width or MOST_FEATURES, "split features")
