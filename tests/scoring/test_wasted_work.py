"""Equal texts and pictures are scored once, and a task's first results come early."""

import io
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

from sparkml_infer import OnnxTransformer
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.scoring.equal_rows import EqualRows
from sparkml_infer.scoring.scorer import Scorer
from tests.support import texts
from tests.support.pictures import UNCHANGED, encoded, noise, pixels
from tests.support.pretrained import MINILM
from tests.support.tables import BINARY, STRING, frame_of, plan_of, schema_of


def scorer_and_runs(stage, columns, monkeypatch):
    """The list gets the number of rows in each of the model's runs."""
    scorer = Scorer(plan_of(stage, schema_of(columns)))
    runs = []
    run = LoadedModel.run
    monkeypatch.setattr(
        LoadedModel, "run", lambda model, batch: runs.append(batch.size) or run(model, batch)
    )
    batch = pa.RecordBatch.from_pydict({name: values for name, (_, values) in columns.items()})
    return scorer.score(batch), runs


@pytest.fixture
def summing(tmp_path):
    return texts.save(tmp_path, texts.masked_sum())


@pytest.mark.parametrize("seed", range(4))
def test_equal_pairs_are_scored_once(seed, summing, monkeypatch):
    random = np.random.default_rng(seed)
    words = [None, *"abcdefghijklmnop"]
    first, second = ([words[at] for at in random.integers(0, 17, 900)] for _ in range(2))
    stage = OnnxTransformer(model=summing, inputCols=["a", "b"], device="cpu")
    pieces, runs = scorer_and_runs(
        stage, {"a": (STRING, first), "b": (STRING, second)}, monkeypatch
    )
    pairs = list(zip(first, second, strict=True))
    expected = [a and b and [sum(texts.ids_of(f"{a} {b}")) + texts.SEP, 5] for a, b in pairs]
    assert [row for piece in pieces for row in piece.column(0).to_pylist()] == expected
    assert sum(runs) == len(set(filter(all, pairs)))


def test_equal_pictures_are_scored_once(monkeypatch):
    files = [encoded(noise(2, 2, seed=seed % 3)) for seed in range(9)]
    stage = OnnxTransformer(model=pixels(), inputCol="x", imageConfig=UNCHANGED, device="cpu")
    pieces, runs = scorer_and_runs(stage, {"x": (BINARY, files)}, monkeypatch)
    got = [row for piece in pieces for row in piece.column(0).to_pylist()]
    assert got == [np.asarray(Image.open(io.BytesIO(file))).tolist() for file in files]
    assert sum(runs) == 3


def test_structs_are_compared_by_all_their_fields():
    rows = [{"a": b"1", "b": None}, None, {"a": None, "b": None}, {"a": b"1", "b": None}, None]
    assert EqualRows.find(pa.RecordBatch.from_pydict({"x": rows})).places.tolist() == [
        0,
        1,
        2,
        0,
        1,
    ]
    assert EqualRows.find(pa.RecordBatch.from_pydict({"x": ["a", "a"], "y": [[1], [2]]})) is None


def test_a_report_counts_every_copy(spark, summing):
    frame = frame_of(spark, x=(STRING, ["a", None, "a b c d", "a", None, "a b c d", "a"]))
    report = OnnxTransformer(model=summing, inputCol="x", maxLength=4).profile(frame)
    counts = (report.rows, report.rows_scored, report.rows_null, report.rows_truncated)
    assert counts == (7, 5, 2, 2)


def test_first_results_come_after_a_few_dozen_rows(summing, monkeypatch):
    stage = OnnxTransformer(model=summing, inputCol="x", device="cpu")
    pieces, runs = scorer_and_runs(stage, {"x": (STRING, list(map(str, range(3000))))}, monkeypatch)
    assert len(next(pieces)) == sum(runs) == 32
    assert sum(map(len, pieces)) == 3000 - 32


SHOW = """
import sys, time
from pyspark.sql import SparkSession
from sparkml_infer import OnnxEmbedder

spark = SparkSession.builder.master("local[1]").config("spark.ui.enabled", False).getOrCreate()
frame = spark.range(5000).selectExpr("concat(id, repeat(' a', 100)) AS text")
stage = OnnxEmbedder(model=sys.argv[1], inputCol="text", logEvery=10)
stage.transform(frame).show(3)
time.sleep(3)
"""


@pytest.mark.hub
@pytest.mark.launcher
def test_show_scores_few_rows_and_prints_no_traceback():
    command = [sys.executable, "-c", SHOW, MINILM]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "only showing top 3 rows" in done.stdout
    assert "Traceback" not in done.stderr
    assert "CUDA" not in done.stderr
    assert 1 <= done.stderr.count("rows/s") <= 9  # A line stands for 20 rows.


@pytest.mark.hub
@pytest.mark.launcher
def test_first_of_few_rows_prints_no_traceback():
    script = SHOW.replace("range(5000)", "range(2)").replace(".show(3)", ".first()")
    over_tcp = os.environ | {"PYSPARK_UDS_MODE": "false"}  # Otherwise any UDF prints one.
    command = [sys.executable, "-c", script, MINILM]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=over_tcp)
    assert "Traceback" not in done.stderr
