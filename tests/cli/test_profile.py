import re
import subprocess
import sys

import onnx
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

from sparkml_infer import ScoringReport, decode_histograms
from sparkml_infer.cli.main import main
from tests.support import models


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(models.scale(2.0, "[N]"), "model.onnx")

    def make(values, flags):
        pq.write_table(pa.table({"x": pa.array(values, pa.int64())}), "in.parquet")
        source = str(tmp_path / "in.parquet")
        return ["profile", "--model", "model.onnx", "--input", source, *flags.split()]

    return make


@pytest.fixture
def profile(spark, arguments, monkeypatch):
    monkeypatch.setenv("PYSPARK_GATEWAY_PORT", "0")
    return lambda values, flags: CliRunner().invoke(main, arguments(values, flags))


def test_report_in_every_form(profile, tmp_path):
    result = profile([1, 2, None], "--output r.json --output r.HTML --output r.sbe --weights")
    assert result.exit_code == 0, result.output
    assert "3 rows: 2 scored, 1 null, 0 invalid" in result.output
    report = ScoringReport.load("r.json")
    assert list(report.histograms) == ["x", "y", "factor"]
    assert (tmp_path / "r.HTML").read_bytes().decode() == report.to_html()
    assert decode_histograms((tmp_path / "r.sbe").read_bytes()) == list(report.histograms.values())


def test_drift_has_its_own_exit_code_and_the_report_is_still_written(profile, tmp_path):
    profile(range(100), "--output base.json")
    flags = "--baseline base.json --max-drift 0.25 --output now.html --overwrite"
    assert profile(range(100), flags).exit_code == 0
    drifted = profile(range(50, 150), flags)
    assert (drifted.exit_code, "2 of 2 columns have drifted" in drifted.output) == (3, True)
    assert "2 of 2 columns have shifted" in (tmp_path / "now.html").read_bytes().decode()
    assert profile(range(50, 150), "--baseline base.json").exit_code == 0
    empty = profile([], flags)
    assert (empty.exit_code, "has no rows" in empty.output) == (1, True)


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("--output kept.json", 2, "already exists"),
        ("--output report.csv", 2, "must end in"),
        ("--output s3://bucket/report.json", 2, "not in a folder of this machine"),
        ("--max-drift 0.2", 2, "needs --baseline"),
        ("--max-drift nan --baseline kept.json", 2, "0 or more"),
        ("--baseline kept.json", 1, "not JSON"),
    ],
)
def test_mistakes_are_refused_before_the_job(arguments, tmp_path, flags, code, cause):
    (tmp_path / "kept.json").write_text("kept")
    result = CliRunner().invoke(main, arguments([1], flags))
    assert (result.exit_code, cause in result.output) == (code, True)
    assert (tmp_path / "kept.json").read_text() == "kept"


@pytest.mark.spark
@pytest.mark.only_on("local")
@pytest.mark.launcher
def test_speed_lines_of_a_local_spark_reach_the_terminal(arguments):
    command = [sys.executable, "-m", "sparkml_infer", *arguments(range(120), "--batch-size 1")]
    finished = subprocess.run([*command, "--device", "cpu"], capture_output=True, text=True)
    line = r"INFO sparkml_infer: Batch (\d+): [\d.]+ rows/s, partition=0, device=cpu"
    assert re.findall(line, finished.stderr) == ["50", "100"], finished.stderr
