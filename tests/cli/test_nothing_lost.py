"""Outputs that exist or overlap, failures, interrupts and checkpoints."""

import hashlib
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from sparkml_infer import OnnxRegressor
from sparkml_infer.cli.flags import StageFlags
from tests.support import models, texts

RESUMED = "--input @in --checkpoint @checkpoint --read-option maxFilesPerTrigger=1"
only_classic = pytest.mark.only_on("local", "cluster")


def write_files(job, numbers, rows=2):
    for number in numbers:
        ids = range(number * rows, (number + 1) * rows)
        job.write(f"in/{number}.parquet", {"a": ids, "b": [0] * rows})


def scores(job):
    return sorted(row["y"] for row in job.rows())


def test_existing_output_is_replaced_only_if_asked(job):
    write_files(job, [0])
    job.write("out/part-00000", "kept")
    assert "--overwrite" in job.refusal("--input @in", code=2)
    assert [row["y"] for row in job.score("--input @in --overwrite")] == [0, 1]
    assert sorted(path.name for path in job.path.iterdir()) == ["in", "model.onnx", "out"]


@only_classic
@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("@in", "@in/"),
        ("@in", "@in/scored"),
        ("@in/0.parquet", "@in"),
        ("file:@in", "@other/../in"),
        ("@in", "@link"),
        ("@link", "@in"),
        ("@i*", "@into"),
        ("@{in,other}/*", "@in"),
        ("@in", "@"),
    ],
)
def test_output_that_overlaps_the_input(job, source, output):
    write_files(job, [0])
    (job / "link").symlink_to(job / "in")
    assert "overlaps" in job.refusal(f"--input {source} --output {output} --overwrite", code=2)


def test_output_beside_the_input_or_over_the_model(job):
    write_files(job, [0])
    assert len(job.score("--input @in/*.parquet", "in/scored")) == 2
    assert len(job.score("--input @in/0.parquet --output-col z", "in2")) == 2
    job.write("saved/part-00000", (job / "model.onnx").read_bytes())
    for model in ("@saved/part-00000", "file:@saved/part-00000"):
        flags = f"--input @in2 --model {model} --output @saved --overwrite"
        assert "holds the model" in job.refusal(flags, code=2)


@pytest.mark.parametrize("name", ["notes.txt", "_delta_log/0.json"])
@pytest.mark.parametrize("format", ["parquet", "csv", "com.databricks.spark.csv"])
def test_output_that_holds_other_things(job, name, format):
    write_files(job, [0])
    job.write(f"out/{name}", "mine")
    assert name in job.refusal(f"--input @in --write-format {format} --overwrite", code=2)


@pytest.mark.parametrize("flags", ["--overwrite", "--checkpoint @steps"])
def test_output_inside_a_table(job, flags):
    write_files(job, [0])
    job.write("table/_delta_log/0.json", "{}")
    refusal = job.refusal(f"--input @in --output @table/day=1 {flags}", code=2)
    assert "inside the Delta table" in refusal


@pytest.mark.parametrize("output", ["out.parquet", "out.csv", "out.json"])
def test_no_rows_replace_only_no_rows(job, output):
    job.write("none.csv", "a,b\n")
    job.write("some.csv", "a,b\n3,1\n")
    for name in ("none", "none", "some"):
        job.score(f"--input @{name}.csv --overwrite", output)
    assert "has rows, so it stays" in job.refusal(
        f"--input @none.csv --output @{output} --overwrite"
    )


@pytest.mark.parametrize("earlier", [False, True])
@pytest.mark.parametrize(("last", "cause"), [("5,x", "no number"), (",1", "None of the 2 rows")])
def test_failure_leaves_all_as_it_was(job, earlier, last, cause):
    job.write("in.csv", f"a,b\n,1\n{last}\n")
    if earlier:
        job.write("out/part-00000", "kept")
    assert cause in job.refusal("--input @in.csv --overwrite")


def started(folder, flags, sign):
    """The command in a process group of its own, once a file that matches `sign` exists."""
    command = [sys.executable, "-m", "sparkml_infer", *folder.arguments(flags)]
    # Over a Unix socket, Spark's own worker prints a trace when its task is cancelled.
    unwanted = ("PYSPARK_GATEWAY_PORT", "PYSPARK_UDS_MODE")
    own = {key: value for key, value in os.environ.items() if key not in unwanted}
    process = subprocess.Popen(
        command, env=own, start_new_session=True, stderr=subprocess.PIPE, text=True
    )
    while not any(folder.path.glob(sign)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.02)
    return process


@pytest.mark.spark
@pytest.mark.only_on("local")
@pytest.mark.parametrize(
    ("name", "attempts"), [("0.json", "_attempts/spark/_temporary/0/*/*"), ("0.csv", "_attempts")]
)
@pytest.mark.launcher
def test_interrupt_leaves_the_earlier_output(folder, name, attempts):
    rows = 1_000_000
    text = "a,b\n" + "1,0\n" * rows if name == "0.csv" else '{"a":1,"b":0}\n' * (rows // 5)
    folder.write(f"in/{name}", text)
    folder.write("out/part-00000", "kept")
    flags = "--input @in --output @out --overwrite --batch-size 1 --log-every 0"
    process = started(folder, flags, f".out.incoming-*/{attempts}/part-*")
    os.killpg(process.pid, signal.SIGINT)
    printed = process.communicate()[1]
    assert (process.returncode, "Traceback" in printed) == (130, False), printed
    assert sorted(path.name for path in folder.files()) == [
        name,
        "in",
        "model.onnx",
        "out",
        "part-00000",
    ]


@pytest.mark.only_on("local")
@pytest.mark.launcher
def test_killed_job_resumes_without_a_lost_or_repeated_row(job):
    write_files(job, range(6), rows=2000)
    flags = f"{RESUMED} --output @out --log-every 0"
    process = started(job, f"{flags} --batch-size 1", "checkpoint/offsets/2")
    os.killpg(process.pid, signal.SIGKILL)
    process.wait()
    assert not (job / "checkpoint/commits/5").exists()
    unfinished = f"part-00000-{uuid.uuid4()}-c000.snappy.parquet"
    job.write(f"out/{unfinished}", "cut off")
    result = job.run(flags)
    assert (job / "out/_uncommitted" / unfinished).read_text() == "cut off"
    assert (result.exit_code, "Rows scored: 12,000" in result.output) == (0, False)
    assert scores(job) == list(range(12_000))


@only_classic
def test_names_with_odd_characters(job):
    job.write("my in%20/a b.csv", "a,b\n3,1\n")
    flags = "--input '@my in%20' --output '@my out%20' --checkpoint '@my steps%20'"
    for _ in range(2):
        assert job.run(flags).exit_code == 0
    assert [row["y"] for row in job.rows("my out%20")] == [2]
    assert "overlaps" in job.refusal("--input '@my in%20/*' --output '@my in%20' --overwrite", 2)


def test_rerun_takes_only_new_files_and_spares_those_of_others(job, caplog):
    write_files(job, [0, 1])
    assert "Rows scored: 4\n" in job.run(f"{RESUMED} --output @out").output
    foreign = job / f"out/part-00000-{uuid.uuid4()}-c000.snappy.parquet"
    job.write(f"out/{foreign.name}", "mine")
    write_files(job, [2])
    os.utime(job / "in/2.parquet", (1e9, 1e9))
    result = job.run(f"{RESUMED} --output @out")
    assert ("Rows scored: 2\n" in result.output, "Device: cpu" in result.output) == (True, True)
    assert (foreign.read_text(), foreign.name in caplog.text) == ("mine", True)
    foreign.unlink()
    assert scores(job) == list(range(6))


def test_output_that_is_no_longer_the_checkpoints_is_left_alone(job):
    write_files(job, [0])
    job.score(RESUMED)
    job.score(RESUMED.replace("@checkpoint", "@second"), "other")
    write_files(job, [1])

    next((job / "out").glob("part-*")).rename(job / "taken")
    assert "lacks the finished file" in job.refusal(RESUMED, code=2)
    shutil.rmtree(job / "out")
    (job / "other").rename(job / "out")
    assert "was replaced by that of another job" in job.refusal(RESUMED, code=2)
    shutil.rmtree(job / "out/_spark_metadata")
    assert "has no _spark_metadata" in job.refusal(RESUMED, code=2)
    (job / "out/_spark_metadata").mkdir()
    assert "of another run" in job.refusal(RESUMED, code=2)


@only_classic
def test_resume_needs_the_same_flags(job):
    job.write("in/0.csv", "a;b\n3;1\n")
    flags = f"{RESUMED} --separator ';' --handle-invalid skip"
    job.score(flags)
    for changed in ("--decimal-comma", "--write-option compression=gzip", "--encoding latin1"):
        assert f"another '{changed.split()[0]}'" in job.refusal(f"{flags} {changed}", code=2)
    changed = "--read-option nullValue=1 --handle-invalid keep"
    assert "another '--read-option', '--handle-invalid'" in job.refusal(f"{flags} {changed}", 2)
    assert len(job.score(f"{flags} --read-option maxFilesPerTrigger=9")) == 1


@pytest.mark.parametrize("flags", ["", "--checkpoint @checkpoint"])
def test_existing_output_is_refused_before_the_input_is_read(job, flags):
    job.write("out/part-00000", "kept")
    assert "already exists" in job.refusal(f"--input @missing.csv {flags}", code=2)


@pytest.mark.only_on("local")
@pytest.mark.parametrize("flags", ["", "--checkpoint @checkpoint"])
def test_output_that_cannot_be_made(job, flags):
    write_files(job, [0])
    result = job.run(f"--input @in --output /proc/no-such-place/out {flags}")
    assert (result.exit_code, "the place is read-only" in result.output) == (1, True), result.output


def test_resumed_after_a_bad_row(job):
    job.write("in/0.csv", "a,b\n3,1\n")
    job.write("in/1.csv", "a,b\nx,1\n5,1\n")
    failed = job.run(f"{RESUMED} --output @out")
    assert (failed.exit_code, "holds 'x', which is no number" in failed.output) == (1, True)
    job.score(f"{RESUMED} --handle-invalid skip")
    assert scores(job) == [2, 4]


def test_one_file_into_a_table(job, spark):
    job.write("in.csv", "a,b\n3,1\n")
    flags = "--input @in.csv --checkpoint @checkpoint --write-format table --output resumed"
    try:
        assert [job.run(flags).exit_code for _ in range(2)] == [0, 0]
        assert spark.table("resumed").collect() == [("3", "1", 2.0)]
    finally:
        spark.sql("DROP TABLE IF EXISTS resumed")


def test_checkpoint_is_for_one_job(job):
    write_files(job, [0])
    job.score(f"{RESUMED} --fill-nulls nan")
    same_job = f"{RESUMED} --fill-nulls nan --batch-size 1"
    assert len(job.score(same_job)) == 2
    assert "another 'fillNulls'" in job.refusal(RESUMED, code=2)
    assert "another 'output'" in job.refusal(f"{same_job} --output @other", code=2)
    assert "already exists" in job.refusal(f"{same_job} --checkpoint @new --overwrite", code=2)
    assert "overlaps" in job.refusal(f"{same_job} --checkpoint @in/checkpoint", code=2)
    assert "cannot hold" in job.refusal(f"{same_job} --checkpoint @new --output @ou[t]", code=2)
    job.write("notes/mine", "kept")
    assert "no checkpoint" in job.refusal(f"{same_job} --checkpoint @notes", code=2)
    shutil.rmtree(job / "out")
    assert "is gone" in job.refusal(same_job, code=2)
    job.model(models.model("(float[N] a, float[N] b) => (float[N] y)", "y = Add(a, b)"))
    assert "another 'model'" in job.refusal(same_job, code=2)


def test_checkpointed_run_without_any_result_fails(job):
    job.write("in/0.csv", "a,b\n,1\n")
    assert "None of the 1 rows" in job.refusal(RESUMED)


@only_classic
def test_record_of_format_version_1_is_resumed(job):
    saved = Path(__file__).with_name("saved")
    shutil.copy(saved / "difference.onnx", job / "model.onnx")
    record = (saved / "checkpoint-1.json").read_text().replace("/FOLDER", str(job.path))
    write_files(job, [0])
    job.write("checkpoint/job/part-00000", json.dumps(json.loads(record) | {"formatVersion": 2}))
    assert "format version 2" in job.refusal(f"{RESUMED} --fill-nulls 0")
    job.write("checkpoint/job/part-00000", record)
    assert len(job.score(f"{RESUMED} --fill-nulls 0")) == 2


def test_tokenizer_is_recorded_as_in_format_version_1(folder):
    stored = hashlib.sha256(texts.save_tokenizer(folder.path).read_bytes()).hexdigest()
    folder.write("special_tokens_map.json", "{}")
    flags = StageFlags("transform", {"model": folder / "model.onnx", "tokenizer": folder.path})
    assert flags.resume_settings(flags.stage(None))["tokenizer"] == [stored]


@pytest.mark.parametrize("change", ["rewritten", "same time", "emptied", "not recorded"])
def test_input_that_changed_after_it_was_scored(job, change):
    file = job / "in/a b%20.csv"
    job.write(file, "a,b\n3,1\n")
    job.write("in/archived.csv", "a,b\n4,1\n")
    os.utime(file, (1e9, 1e9))
    job.score(RESUMED)
    (job / "in/archived.csv").rename(job / "in/new.csv")
    if change == "not recorded":  # Then only Spark's own log knows the file.
        shutil.rmtree(job / "checkpoint/inputs")
    job.write(file, {"emptied": "", "same time": "a,b\n30,1\n"}.get(change, "a,b\n9,1\n"))
    if change == "same time":
        os.utime(file, (1e9, 1e9))
    assert f"1 input file(s), such as {file}, changed" in job.refusal(RESUMED)


def test_input_that_was_mended_before_it_was_scored(job):
    job.write("in/0.csv", "a,b\nx,1\n")
    assert job.run(f"{RESUMED} --output @out").exit_code == 1
    job.write("in/0.csv", "a,b\n30,1\n")
    for _ in range(2):
        assert [row["y"] for row in job.score(RESUMED)] == [29]


@only_classic
def test_embeddings_of_an_earlier_release_stay_normalised(job):
    job.model(models.scale(1.0))
    flags = f"{RESUMED} --task embed"
    job.write("in/0.parquet", {"x": [[3.0, 4.0]]})
    assert job.score(flags)[0]["embedding"] == [3, 4]
    (record,) = job.path.glob("checkpoint/job/part-*")
    record.write_text(record.read_text().replace('"followsModel": true, ', ""))
    next(record.parent.glob(".part-*.crc")).unlink()
    job.write("in/1.parquet", {"x": [[0.0, 2.0]]})
    assert sorted(row["embedding"] for row in job.score(flags)) == [[0, 1], [3, 4]]


@only_classic
def test_damaged_checkpoint_is_named(job):
    write_files(job, [0])
    job.write("checkpoint/job/part-00000", '{"formatVersion": 1}')
    assert "is damaged" in job.refusal(RESUMED)


def test_regressor_of_an_earlier_release_keeps_its_output():
    stage = OnnxRegressor(model=models.difference())
    stage._keep_earlier_defaults()
    assert stage.getModelOutput() == "y"
