import os
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sparkml_infer.cli import score as score_command
from sparkml_infer.cli.demo import DEMO_FILES
from sparkml_infer.cli.main import main
from tests.support import models


@pytest.fixture
def score(spark, tmp_path, monkeypatch):
    """Runs `score` in the tests' session, as under spark-submit."""
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    onnx.save(models.identity("int64", "[N,2]"), tmp_path / "model.onnx")
    (tmp_path / "in").mkdir()

    def run(*flags, **columns):
        if columns:
            count = len(list((tmp_path / "in").iterdir()))
            pq.write_table(pa.table(columns), tmp_path / "in" / f"{count}.parquet")
        paths = {"--model": "model.onnx", "--input": "in", "--output": "out"}
        arguments = [text for flag, name in paths.items() for text in (flag, str(tmp_path / name))]
        return CliRunner().invoke(main, ["score", *arguments, *flags])

    return run


def test_score_appends_results(score, tmp_path):
    result = score("--input-cols", "b, a", "--output-col", "pair", a=[1, 2], b=[3, None])
    assert (result.exit_code, result.output) == (0, f"Wrote 2 rows to {tmp_path / 'out'}\n")
    assert pq.read_table(tmp_path / "out").to_pylist() == [
        {"a": 1, "b": 3, "pair": [3, 1]},
        {"a": 2, "b": None, "pair": None},
    ]


def test_score_keeps_an_existing_output(score, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "precious").write_text("kept")
    result = score(x=[[1, 2]])
    assert (result.exit_code, "already exists" in result.output) == (1, True)
    assert (tmp_path / "out" / "precious").read_text() == "kept"


def test_bad_row_is_one_line_and_the_advice_works(score, tmp_path):
    failed = score(x=[[1, 2], [3]])
    assert failed.exit_code == 1
    assert failed.output.startswith("Error: Column 'x' has 1 value(s)")
    assert failed.output.count("\n") == 1
    assert "--error-col" in failed.output
    assert score("--error-col", "why").exit_code == 0
    assert pq.read_table(tmp_path / "out")["y"].to_pylist() == [[1, 2], None]


def test_columns_that_only_some_files_have_are_kept(score, tmp_path):
    pq.write_table(pa.table({"x": [[1, 2]]}), tmp_path / "in" / "0.parquet")
    assert score(x=[[3, 4]], note=["kept"]).exit_code == 0
    assert set(pq.read_table(tmp_path / "out")["note"].to_pylist()) == {None, "kept"}


def test_workers_read_the_files_unless_their_schemas_differ(score, tmp_path, monkeypatch):
    written = []
    monkeypatch.setattr(score_command, "_write_new", lambda frame, _: written.append(frame) or 0)
    score(x=[[1, 2]])
    score(x=[[3, 4]], note=["more"])
    assert [len(frame.inputFiles()) for frame in written] == [0, 2]


def test_input_that_is_no_parquet(score, tmp_path):
    (tmp_path / "in" / "rows.csv").write_text("a,b\n1,2\n3,4\n")
    result = score()
    assert result.exit_code == 1
    assert "not a Parquet file" in result.output
    assert "\tat " not in result.output
    assert len(result.output) < 1000


def test_inspect():
    result = CliRunner().invoke(main, ["inspect", str(DEMO_FILES / "digits.onnx")])
    lines = [line.split() for line in result.output.splitlines()]
    assert ["input", "pixels", "float[?,64]", "array<float>", "(by", "name)"] in lines
    assert ["output", "label", "int64[?]", "bigint", "label"] in lines
    assert "ai.onnx 17" in result.output


def test_inspect_says_what_is_wrong_with_a_file():
    result = CliRunner().invoke(main, ["inspect", str(DEMO_FILES / "digits.parquet")])
    assert (result.exit_code, "not ONNX" in result.output) == (1, True)


def run_demo(*flags, **environment):
    command = [sys.executable, "-m", "sparkml_infer", "demo", *flags]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.spark
def test_demo_reports_the_models_real_accuracy(device):
    table = pq.read_table(DEMO_FILES / "digits.parquet")
    session = onnxruntime.InferenceSession(
        DEMO_FILES / "digits.onnx", providers=["CPUExecutionProvider"]
    )
    labels, _ = session.run(None, {"pixels": np.stack(table["pixels"].to_numpy())})
    right = (labels == table["digit"].to_numpy()).sum()
    result = run_demo("--device", device)
    assert result.returncode == 0, result.stderr
    assert f"({right} of {len(table)})" in result.stdout
    assert f"Device: {device}" in result.stdout
    assert "rows a second" in result.stdout


def test_without_java_the_install_command_is_given(tmp_path):
    manager = tmp_path / "dnf"
    manager.touch(mode=0o755)
    result = run_demo("--device", "cpu", PATH=str(tmp_path), JAVA_HOME="")
    assert result.returncode == 1
    assert "sudo dnf install -y java-21-openjdk-headless" in result.stderr
