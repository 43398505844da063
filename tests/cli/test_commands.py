import os
import re
import subprocess
import sys

import numpy as np
import onnxruntime
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sparkml_infer.cli.demo import DEMO_FILES
from sparkml_infer.cli.main import main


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
@pytest.mark.launcher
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


def test_without_java_the_way_to_get_it_is_given(tmp_path):
    result = run_demo("--device", "cpu", PATH=str(tmp_path), JAVA_HOME="")
    assert result.returncode == 1
    assert "Install OpenJDK 17" in result.stderr


def test_help_lists_every_command():
    listed = CliRunner().invoke(main, ["--help"]).output.partition("Commands:")[2]
    assert re.findall(r"(?m)^  (\w+) ", listed) == ["demo", "doctor", "inspect", "profile", "score"]
