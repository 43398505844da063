"""Reports and speed lines of jobs with many tasks."""

import re
from pathlib import Path

import numpy as np
import pyspark
import pytest

from sparkml_infer import Histogram, OnnxTransformer, StatsType
from tests.support import models

#: More distinct values than a task counts exactly.
ROWS = 150_000


def numbers(spark):
    return spark.range(0, ROWS, 1, 3).selectExpr("if(id % 100 = 7, null, id) as x")


def assert_is_exact(report):
    values = np.array([x for x in range(ROWS) if x % 100 != 7])
    assert (report.rows_scored, report.rows_null) == (len(values), ROWS // 100)
    assert report.histograms == {
        name: Histogram.of(StatsType.ACTIVATIONS, each, 1000)
        for name, each in {"x": values, "y": values * 2}.items()
    }
    assert [(p.partition, p.rows) for p in report.partitions] == [(n, ROWS // 3) for n in range(3)]


@pytest.fixture
def stage():
    return OnnxTransformer(model=models.scale(2.0, "[N]"), device="cpu")


def test_partitions_add_up(spark, stage, device):
    report = stage.setDevice(device).profile(numbers(spark))
    assert_is_exact(report)
    assert {name.partition(":")[0] for name in report.seconds_by_device} == {device}
    assert list(report.seconds) == ["loading", "waiting", "converting", "model"]
    assert all(p.waiting > 0 and p.converting > 0 and p.model > 0 for p in report.partitions)
    assert "limits this job" in report.bottleneck


def test_second_pass_is_made_only_for_unknown_bins_of_many_values(spark, stage, tmp_path):
    def note_each_read(batches):
        with (tmp_path / "reads").open("a") as reads:
            reads.write("x")
        yield from batches

    frame = numbers(spark).mapInArrow(note_each_read, "x long")
    baseline = stage.profile(frame)
    assert (tmp_path / "reads").stat().st_size == 6
    assert max(stage.profile(frame, baseline).compare(baseline).values()) < 0.001
    assert (tmp_path / "reads").stat().st_size == 9
    assert stage.profile(frame.selectExpr("x % 5000 as x")).histograms["x"].max_value == 4999
    assert (tmp_path / "reads").stat().st_size == 12


@pytest.mark.only_on("cluster")
def test_retried_tasks_are_counted_once(spark, stage, tmp_path):
    def fail_late_at_first(batches):
        yield from batches
        task = pyspark.TaskContext.get()
        if task.attemptNumber() == 0 and task.partitionId() > 0:
            (tmp_path / str(task.taskAttemptId())).touch()
            raise RuntimeError("The first attempt fails.")

    assert_is_exact(stage.profile(numbers(spark).mapInArrow(fail_late_at_first, "x long")))
    assert len(list(tmp_path.iterdir())) == 4


@pytest.mark.only_on("cluster")
def test_speed_lines_reach_the_executors_log(spark, stage, transport):
    work = Path(pyspark.__file__).parent / "work" / spark.sparkContext.applicationId

    def lines_of(every):
        sizes = {log: log.stat().st_size for log in work.glob("*/stderr")}
        stage.setParams(batchSize=1, logEvery=every, transport=transport)
        stage.transform(spark.range(0, 14, 1, 2).toDF("x")).collect()
        stage.setLogEvery(0).transform(spark.range(0, 140, 1, 2).toDF("x")).collect()
        new = b"".join(log.read_bytes()[sizes.get(log, 0) :] for log in work.glob("*/stderr"))
        line = r"INFO sparkml_infer: Batch (\d+): [\d.]+ rows/s, partition=(\d), device=cpu"
        return sorted(re.findall(line, new.decode()))

    assert lines_of(3) == [("3", "0"), ("3", "1"), ("6", "0"), ("6", "1")]
