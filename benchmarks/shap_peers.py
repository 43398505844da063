"""Woodelf and the newest XGBoost, in an environment of their own.

The arguments are a booster's file and a file of rows. Each line of input names a peer, and is
answered with its seconds. The values are saved beside the rows, under the peer's name.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost
from woodelf import WoodelfExplainer


def main(model_file: Path, rows_file: Path) -> None:
    booster = xgboost.Booster({"nthread": 1}, model_file=model_file)
    rows = np.load(rows_file)
    frame = pd.DataFrame(rows, columns=[f"f{place}" for place in range(rows.shape[1])])
    woodelf = WoodelfExplainer(booster)
    peers = {
        "Woodelf": lambda: woodelf.shap_values(frame, verbose=False),
        "newest XGBoost": lambda: booster.predict(xgboost.DMatrix(rows), pred_contribs=True),
    }
    for name in map(str.strip, sys.stdin):
        start = time.perf_counter()
        values = peers[name]()
        seconds = time.perf_counter() - start
        np.save(rows_file.with_name(name), values)
        print(seconds, flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
