"""Stages, Params, the summary and errors."""

import json
import os
import re
import subprocess
import sys

import pytest

from sparkml_infer.cli import values
from sparkml_infer.cli.common import flag_for
from sparkml_infer.cli.flags import TASKS
from sparkml_infer.cli.score import score
from sparkml_infer.spark.outcomes import Outcome
from sparkml_infer.spark.parquet import route
from tests.support import models
from tests.support.tables import NAN, same


def test_results_are_appended_and_summed_up(job):
    job.model(models.identity("int64", "[N,2]"))
    job.write("in/0.parquet", {"a": [1, 2], "b": [3, None]})
    result = job.run("--input @in --output @out --input-cols 'b, a' --output-col pair")
    assert job.rows() == [{"a": 1, "b": 3, "pair": [3, 1]}, {"a": 2, "b": None, "pair": None}]
    summary = (
        r"Rows scored: 1\nRows without a result: 1 \(such as: Column 'b' holds a null.\)\n"
        r"Rows a second: [\d,.]+\nDevice: cpu\n"
    )
    assert re.search(summary + r"\Z", result.output)


@pytest.mark.parametrize(
    ("flags", "column", "expected"),
    [
        ("--task classify --classes no,yes", "predictedLabel", "yes"),
        ("--task classify --threshold 0.9 --prediction-col p", "p", 0.0),
        ("--task regress", "prediction", [3.0, 4.0]),
        ("--task embed --output-col e", "e", [3.0, 4.0]),
        ("--task embed --normalize", "embedding", pytest.approx([0.6, 0.8])),
        ("--outputs '{z: inner}' --keep-cols ''", "inner", [3.0, 4.0]),
    ],
)
def test_every_task(job, flags, column, expected):
    job.model(models.logits(2))
    job.write("in.parquet", {"x": [[3.0, 4.0]]})
    assert job.score(f"--input @in.parquet {flags}")[0][column] == expected


def test_every_param_is_a_flag():
    flags = {option.opts[0] for option in score.params}
    assert len(flags) == len(score.params)
    params = {flag_for(param.name) for kind in TASKS.values() for param in kind().params}
    assert params - flags == set()


@pytest.mark.parametrize("name", ["job.yaml", "job.json"])
def test_config_file_and_flags_that_win(job, name):
    job.write("in.csv", "id;p;q\n7;5;\n")
    settings = {
        "input": str(job / "in.csv"),
        "read-option": {"sep": ";", "header": True},
        "inputs": {"a": "p", "b": "q"},
        "fill_nulls": {"q": 2},
        "outputCol": "lost",
        "keepCols": ["id"],
        "overwrite": True,
    }
    lines = "".join(f"{key}: {json.dumps(value)}\r\n" for key, value in settings.items())
    job.write(name, "\ufeff" + (json.dumps(settings, indent="\t") if "json" in name else lines))
    assert job.score(f"--config @{name} --output-col won") == [{"id": "7", "won": 3.0}]


def test_values_are_read_as_json_reads_them():
    read = values.value("{zip: 00501, n: 1e-3, gap: nan, text: '1', no: [no, on, true, null]}")
    assert same(
        read, {"zip": "00501", "n": 0.001, "gap": NAN, "text": "1", "no": ["no", "on", True, None]}
    )
    assert values.document("a:\nb: ''") == {"a": None, "b": ""}
    assert [values.value(text) for text in ("", "0", '"0"', "n/a")] == ["", 0, "0", "n/a"]
    assert [values.labels(text) for text in ("1,2", "1,x", '["1"]')] == [[1, 2], ["1", "x"], ["1"]]


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        ("--top-k 2", "", "--top-k is for --task classify"),
        ("--batch-size none", "", "--batch-size must be a whole number"),
        ("--inputs '{a: '", "", "--inputs is not JSON"),
        ("--read-option header", "", "KEY=VALUE"),
        ("--write-format images", "", "cannot be written as images"),
        ("--config @job.yaml", "inputColumns: [a]", "'inputColumns', which is no flag"),
        ("--config @job.yaml", "- a", "must map"),
        ("--config @job.yaml", "a: [", "cannot be read"),
        ("--config @job.yaml", "limits: {rows: 1}", "rowElements"),
        ("--config @gone.yaml", "", "cannot be read"),
    ],
)
def test_usage_errors_need_no_spark(folder, flags, config, cause):
    folder.write("job.yaml", config)
    assert cause in folder.refusal(f"--input @in {flags}", code=2)


def test_bad_row_names_the_flag_and_that_works(job):
    job.model(models.identity("int64", "[N,2]"))
    job.write("in.parquet", {"x": [[1, 2], [3]]})
    message = job.refusal("--input @in.parquet")
    assert message.startswith("Error: Column 'x' has 1 value(s)")
    assert "set --error-col or --handle-invalid=" in message
    rows = job.score("--input @in.parquet --error-col why")
    assert [(row["y"], row["why"] is None) for row in rows] == [([1, 2], True), (None, False)]
    assert "already exists" in job.refusal("--input @in.parquet --error-col X --output @other")


def test_skipped_rows_are_counted(job):
    job.write("in.parquet", {"a": [1, None, 3], "b": [1, 1, 1]})
    result = job.run("--input @in.parquet --output @out --handle-invalid skip")
    assert "Rows scored: 2\nRows without a result: 1" in result.output
    assert [row["y"] for row in job.rows()] == [0.0, 2.0]


def test_workers_read_parquet_unless_the_schemas_differ(job, monkeypatch, caplog):
    calls, real = [], route._read_and_score
    monkeypatch.setattr(route, "_read_and_score", lambda *a: calls.append(a) or real(*a))
    job.write("in/0.parquet", {"a": [1], "b": [1]})
    job.score("--input @in")
    job.write("in/1.parquet", {"a": [1], "b": [1], "note": ["kept"]})
    assert {row["note"] for row in job.score("--input @in", "merged")} == {None, "kept"}
    assert (len(calls), "the schemas differ" in caplog.text) == (1, True)


@pytest.mark.parametrize(
    ("indices", "named"),
    [((1, 1), "cuda:1"), ((0, 3), "cuda"), ((-1, 0), "cpu and cuda"), ((-1, -1), "cpu")],
)
def test_devices_of_the_summary(indices, named):
    measured = {
        "rows": 2,
        "unscored": 0,
        "reason": None,
        "lowest": indices[0],
        "highest": indices[1],
    }
    assert Outcome.of([measured]).device == named


@pytest.mark.only_on("local")
def test_summary_names_the_device_that_the_workers_used(job, device):
    job.write("in.parquet", {"a": [1], "b": [1]})
    assert f"Device: {device}" in job.score(f"--input @in.parquet --device {device}", "out.json")


@pytest.mark.spark
@pytest.mark.only_on("local")
@pytest.mark.launcher
def test_no_java_trace_unless_asked_for(job, monkeypatch):
    job.write("in", "not ORC, but long enough to have a footer")
    flags = "--input @in --output @out --read-format orc"
    assert "\tat " in job.run(f"{flags} --verbose").output

    # Only a process of its own shows what Spark's log would print.
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT")
    command = [sys.executable, "-m", "sparkml_infer", *job.arguments(flags)]
    quiet = subprocess.run(command, capture_output=True, text=True)
    assert quiet.returncode == 1
    assert ("\tat " in quiet.stderr, "Traceback" in quiet.stderr) == (False, False)
    assert "--verbose shows the whole trace" in quiet.stderr


@pytest.mark.spark
@pytest.mark.only_on("local")
@pytest.mark.launcher
def test_progress_on_a_terminal(folder):
    pty = pytest.importorskip("pty")
    folder.write("in.parquet", {"a": range(5000), "b": range(5000)})
    flags = "--input @in.parquet --output @out --batch-size 1"
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "sparkml_infer", *folder.arguments(flags)]
    finished = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, text=True)
    shown = os.read(screen, 1 << 16).decode()
    assert "Rows scored: 5,000" in finished.stdout
    assert ("[Stage" in shown, "rows/s" in shown, "[Stage" in finished.stdout) == (
        True,
        False,
        False,
    )
