"""No credential reaches a checkpoint, or anything that a command prints."""

import json

import pytest

from tests.support.sessions import with_settings

SECRET = "dummy-wJalr0XUtnFEMI"
RESUMED = "--input @in --checkpoint @checkpoint"


def holds_secret(job):
    return any(SECRET.encode() in content for content in job.files().values() if content)


def test_checkpoint_resumes_with_a_new_key(job):
    job.write("in/0.csv", "a,b\n3,1\n")
    options = ("--read-option fs.s3a.secret.key=", "--write-option fs.azure.account.key.lake=")
    options += ("--read-option url=jdbc:x://h?password=", "--conf spark.sql.parquet.token=")
    job.score(f"{RESUMED} " + " ".join(option + SECRET for option in options))
    assert not holds_secret(job)
    job.write("in/1.csv", "a,b\n5,1\n")
    new_keys = " ".join(f"{option}other" for option in options)
    assert len(job.score(f"{RESUMED} {new_keys} --read-option fs.s3a.session.token=new")) == 2


@pytest.mark.only_on("local")
def test_sessions_own_pattern_is_followed(job, spark):
    job.write("in/0.csv", "a,b\n3,1\n")
    may_change_core = {"spark.sql.legacy.setCommandRejectsSparkCoreConfs": "false"}
    pattern = {"spark.redaction.regex": r"(?i)\p{Lower}+pin"}
    with with_settings(spark, may_change_core), with_settings(spark, pattern):
        job.score(f"{RESUMED} --read-option vaultPin={SECRET}")
    assert not holds_secret(job)


def test_checkpoint_that_holds_a_secret_loses_it(job):
    job.write("in/0.csv", "a,b\n3,1\n")
    job.score(RESUMED)
    for file in (job / "checkpoint/notes").iterdir():
        file.unlink()
    stored = {"--read-option": {"fs.s3a.secret.key": SECRET, "nullvalue": "NA"}}
    job.write("checkpoint/notes/part-00000", json.dumps(stored))
    job.write("in/1.csv", "a,b\n5,1\n")
    flags = f"{RESUMED} --read-option fs.s3a.secret.key=other"
    assert len(job.score(f"{flags} --read-option nullValue=NA")) == 2
    assert not holds_secret(job)
    assert "another '--read-option'" in job.refusal(flags, code=2)


@pytest.mark.parametrize(
    "flags",
    [
        f"--input @in fs.s3a.secret.key={SECRET}",
        "--input @in --config @job.yaml",
        f"--input file:@in?sig={SECRET} --verbose",
        f"--input file:@in?sig={SECRET} --checkpoint @checkpoint",
        f"--input @in --read-option pwd={SECRET} --write-option compression={SECRET} --verbose",
    ],
)
def test_command_shows_no_secret(job, flags):
    job.write("in/0.csv", "a,b\n3,1\n")
    job.write("job.yaml", f"read-option: {{secret: {SECRET}: x}}")
    result = job.run(f"{flags} --output @out")
    assert (result.exit_code > 0, SECRET in result.output) == (True, False), result.output
