"""The commit alone, on a disk and on S3, with a fault at each of its steps."""

import itertools
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkml_infer.storage import commits
from sparkml_infer.storage.arrow import ArrowPath
from sparkml_infer.storage.commits import Commit
from sparkml_infer.storage.files import locate
from sparkml_infer.storage.overwriting import NotReplaceable
from sparkml_infer.storage.uris import Uri

CHANGES = ("touch", "move_to", "delete")


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.sweep)])
def root(request, tmp_path):
    uri = request.getfixturevalue("s3_folder") if request.param == "s3" else tmp_path.as_uri()
    return ArrowPath.normalised(Uri.parse(uri))


def written(target, overwrite=True):
    """A run with two accepted files and a rejected one, and its call of `finish`."""
    run = Commit(target, uuid.uuid4().hex, overwrite)
    run.start()
    files = {f"part-00000-{uuid.UUID(run.run)}-{part}": part for part in "ab"}
    for name in "abc":
        (run.attempts / name).touch()
    return run, files


def whole(files):
    return sorted([*files, "_SUCCESS"])


def committed(target):
    run, files = written(target)
    run.finish(files)
    return whole(files)


def test_an_attempt_that_outlives_its_run_leaves_no_file(root):
    run, _ = written(root / "out")
    with commits.create_attempt(run.attempts, "late") as sink:
        sink.write(b"rows")
        run.abort()
    assert not root.names()


def with_fault(monkeypatch, step, *, lasts):
    """Fail change number `step`, and if it `lasts`, all later ones, as a killed process would."""
    counter = itertools.count()

    def faulty(method):
        def call(*arguments):
            number = next(counter)
            if number == step or (lasts and number > step):
                raise OSError("connection reset")
            return method(*arguments)

        return call

    for name in CHANGES:
        monkeypatch.setattr(ArrowPath, name, faulty(getattr(ArrowPath, name)))
    return lambda: next(counter) > step


def test_only_the_named_files_are_committed(root):
    for _ in range(2):
        names = committed(root / "out")
        assert ((root / "out").names(), root.names()) == (names, ["out"])


def test_failure_at_any_step_leaves_one_whole_output(root, monkeypatch):
    outcomes = set()
    for step in itertools.count():
        target = root / str(step) / "out"
        earlier, (run, files) = committed(target), written(target)
        with monkeypatch.context() as patch:
            was_reached = with_fault(patch, step, lasts=False)
            try:
                run.finish(files)
                expected = whole(files)
            except OSError:
                expected = earlier
        assert target.names() == expected
        outcomes.add(expected == earlier)
        if not was_reached():
            break
    assert outcomes == {True, False}


def test_task_that_dies_at_any_step_is_finished_by_its_next_attempt(root, monkeypatch):
    monkeypatch.setattr(commits, "ABANDONED_SECONDS", 0)
    monkeypatch.setattr(commits, "_MOST_PAUSE_SECONDS", 0)
    for step in itertools.count():
        target = root / str(step) / "out"
        earlier, (run, files) = committed(target), written(target)
        with monkeypatch.context() as patch:
            was_reached = with_fault(patch, step, lasts=True)
            try:
                run.finish(files)
            except OSError:
                left = target.names() or []
                assert "_SUCCESS" not in left or left in (earlier, whole(files))
        run.finish(files)
        assert (target.names(), (root / str(step)).names()) == (whole(files), ["out"])
        if not was_reached():
            break
    assert step > 5


@pytest.mark.parametrize("overwrite", [False, True])
def test_runs_that_commit_at_once_never_mix(root, overwrite):
    runs = [written(root / "out", overwrite) for _ in range(4)]
    together = threading.Barrier(len(runs))

    def finish(run, files):
        together.wait()
        try:
            run.finish(files)
        except FileExistsError:
            run.abort()
            return None
        return whole(files)

    with ThreadPoolExecutor(len(runs)) as threads:
        finished = list(filter(None, threads.map(finish, *zip(*runs, strict=True))))
    assert len(finished) == (4 if overwrite else 1)
    assert (root / "out").names() in finished
    assert root.names() == ["out"]


def test_file_that_appears_during_the_run_stops_the_commit(root):
    earlier, (run, files) = committed(root / "out"), written(root / "out")
    (root / "out" / "day=1" / "notes.txt").touch()
    with pytest.raises(NotReplaceable, match=r"holds 'day=1/notes\.txt'"):
        run.finish(files)
    assert (root / "out").names() == sorted([*earlier, "day=1"])


def test_slow_commit_keeps_its_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(commits, "_RENEW_SECONDS", 0.02)
    monkeypatch.setattr(commits, "ABANDONED_SECONDS", 0.5)
    target = ArrowPath.of_qualified(f"file:{tmp_path}/out")
    (slow, _), (waiting, files) = written(target), written(target)
    with ThreadPoolExecutor(1) as thread:
        with slow._turn():
            finishing = thread.submit(waiting.finish, files)
            time.sleep(1.5)
            assert not target.exists()
        finishing.result()
    assert target.names() == whole(files)


@pytest.mark.parametrize(
    ("query", "asked"),
    [
        ("", "replication=0"),
        ("?user=a", "user=a&replication=0"),
        ("?replication=2", "replication=2"),
    ],
)
def test_hdfs_is_asked_for_the_clusters_replication(monkeypatch, query, asked):
    monkeypatch.setattr("sparkml_infer.storage.files._connect", lambda root: (root, "/"))
    assert locate(f"hdfs://namenode/out{query}") == (f"hdfs://namenode/?{asked}", "/out")
