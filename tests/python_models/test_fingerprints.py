"""A model's hash is the same in every process, and changes with the user's own code."""

import os
import subprocess
import sys

import pytest

from sparkml_infer import OnnxRegressor
from sparkml_infer.stages.fingerprint import stage_fingerprint

HELPERS = "LIMIT = 3\n\ndef capped(values):\n    return values.clip(upper=LIMIT)\n"
SCRIPT = """
import helpers, pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sparkml_infer import OnnxRegressor

class Capping(BaseEstimator, TransformerMixin):
    def fit(self, rows, labels=None):
        self.words_ = {"one", "two", "three", "four"}
        return self
    def transform(self, rows):
        return rows.assign(a=helpers.capped(rows["a"]) + 0)

rows = pd.DataFrame({"a": [1.0, 2, 3], "text": ["one two", "two", "three"]})
steps = make_column_transformer((TfidfVectorizer(), "text"), remainder="passthrough")
forest = RandomForestRegressor(3, random_state=0)
pipeline = make_pipeline(Capping(), steps, forest).fit(rows, [1, 2, 3])
for model in (pipeline, lambda rows: rows["a"] * 2, helpers.capped):
    print(OnnxRegressor(model=model).getModel().model.digest)
"""


def test_the_hash_follows_the_code_and_nothing_else(tmp_path):
    edits = {
        "first": (SCRIPT, HELPERS),
        "moved": (f"# A comment\n{SCRIPT}", f"\n\n{HELPERS}"),
        "own class": (SCRIPT.replace("+ 0", "+ 0.0").replace("* 2", "* 3"), HELPERS),
        "helper": (SCRIPT, HELPERS.replace("3", "4")),
    }
    runs = {}
    for seed, (name, (script, helpers)) in enumerate(edits.items()):
        (tmp_path / name).mkdir()
        (tmp_path / name / "helpers.py").write_text(helpers)
        (tmp_path / name / "job.py").write_text(script)
        environment = os.environ | {"PYTHONHASHSEED": str(seed)}
        command = [sys.executable, tmp_path / name / "job.py"]
        runs[name] = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)
    hashes = {name: run.communicate()[0].split() for name, run in runs.items()}
    changes = {
        name: [ours != first for ours, first in zip(each, hashes["first"], strict=True)]
        for name, each in hashes.items()
    }
    assert changes["moved"] == [False, False, False]
    assert changes["own class"] == [True, True, False]
    assert changes["helper"] == [True, False, True]


@pytest.mark.parametrize(
    ("params", "changes"),
    [
        ({"fillNulls": 0}, True),
        ({"zeroAsMissing": True}, True),
        ({"zeroAsMissing": False, "batchSize": 5, "device": "cpu", "handleInvalid": "keep"}, False),
    ],
)
def test_only_params_that_change_results_count(params, changes):
    stages = [OnnxRegressor(model=abs, inputCol="a", **given) for given in ({}, params)]
    first, second = (stage_fingerprint(stage, stage._request()) for stage in stages)
    assert (first != second) == changes
