"""The real shared process, for an executor that is only a sleeping process and a folder."""

import pickle
import platform
import shutil
import signal
import stat
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from sparkml_infer import DataBatch, InvalidRowError, OnnxEmbedder, OnnxRegressor, OnnxTransformer
from sparkml_infer.engines import base
from sparkml_infer.engines.base import Placement
from sparkml_infer.engines.shared import server
from sparkml_infer.engines.shared.client import SharedSpec
from sparkml_infer.engines.shared.executor import Executor, Process
from sparkml_infer.errors import DeviceError
from sparkml_infer.inputs.text.encoder import TextEncoder
from tests.support import models, texts
from tests.support.processes import shared_processes, wait_until
from tests.support.tables import (
    DOUBLE,
    FLOAT,
    LONG,
    NAN,
    STRING,
    array,
    plan_of,
    same,
    schema_of,
    score_without_spark,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

OWN_COPY = "loads the model itself"
NUMBERS = np.arange(1, 4)
WORKER = """if True:
    import pickle, sys
    open_engine, batch = pickle.load(sys.stdin.buffer)
    print(open_engine().run(batch)["y"].tolist())
"""


class Host:
    def __init__(self, scratch):
        scratch.mkdir(parents=True)
        self.scratch, self.process = scratch, subprocess.Popen(["sleep", "600"])

    def share(self, spec):
        return SharedSpec(
            spec, "", 1, partial(Executor, Process.of(self.process.pid), self.scratch)
        )

    def opener(self, model, **params):
        stage = OnnxTransformer(model=model, **{"device": "cpu", **params})
        plan = plan_of(stage, schema_of({"x": (LONG, [])}))
        return partial(self.share(plan.engine).open, plan.folder, Placement(1))

    def servers(self):
        return shared_processes(self.scratch)

    def end(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def host(tmp_path):
    """Its folder lies deeper than the 108 bytes that a socket's path may have."""
    made = Host(tmp_path / ("deep" * 30))
    yield made
    made.end()


@pytest.fixture(scope="module")
def lasting_host(tmp_path_factory):
    made = Host(tmp_path_factory.mktemp("executor") / "scratch")
    yield made
    made.end()


def dividing(number=60):
    return models.model("(int64[N] x) => (int64[N] y)", "y = Div(number, x)", number=number)


def results(engine, rows=NUMBERS):
    return engine.run(DataBatch(rows))["y"].tolist()


def start_worker(open_engine, rows=NUMBERS):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    worker = subprocess.Popen([sys.executable, "-c", WORKER], **pipes)
    with worker.stdin:
        pickle.dump((open_engine, DataBatch(rows)), worker.stdin)
    return worker


def printed(worker):
    with worker:
        return worker.stdout.read().decode().strip()


SEQUENCE = models.model("(float[N,2] x) => (seq(float[N,2]) y)", "y = SequenceConstruct(x, x)")
CASES = {
    "floats": (models.identity(), FLOAT, [1.5, NAN, None, float("inf")]),
    "halves": (models.identity("float16"), FLOAT, [1.5, -2.0]),
    "longs": (models.identity("int64"), LONG, [2**63 - 1, -(2**63)]),
    "strings": (models.identity("string"), STRING, ["", "日本\n語", '"\\', "a\0b", "🙂"]),
    "growing rows": (
        models.identity(shape="[N,?]"),
        array(FLOAT),
        [[], [1.0], list(map(float, range(50_000))), [2.0, 3.0]],
    ),
    "sequences": (SEQUENCE, array(FLOAT), [[1.0, 2.0], [3.0, 4.0]]),
    "bad rows": (models.lookup(), LONG, [0, 7, 2, 9]),
    "trees": (models.stump(), array(FLOAT), [[-1.0], [1.0]]),
}


@pytest.mark.parametrize(("model", "kind", "values"), CASES.values(), ids=CASES)
def test_results_are_the_workers_own(lasting_host, caplog, model, kind, values):
    stage, columns = OnnxTransformer(model=model, errorCol="why"), {"x": (kind, values)}
    shared = score_without_spark(stage, columns, lasting_host.share)
    assert same(shared, score_without_spark(stage, columns))
    assert len(lasting_host.servers()) == 1
    assert OWN_COPY not in caplog.text


def test_librarys_own_model(lasting_host, caplog):
    from sklearn import compose, ensemble, pipeline, preprocessing

    pandas = pytest.importorskip("pandas")
    rows = pandas.DataFrame({"a": [1.0, 2.0, 3.0, 4.0], "b": ["x", "y", "y", "z"]})
    steps = compose.make_column_transformer(
        (preprocessing.OneHotEncoder(), ["b"]), remainder="passthrough"
    )
    model = pipeline.make_pipeline(steps, ensemble.RandomForestRegressor(3)).fit(rows, range(4))
    columns = {"a": (DOUBLE, list(rows.a)), "b": (STRING, list(rows.b))}
    shared = score_without_spark(OnnxRegressor(model=model), columns, lasting_host.share)
    np.testing.assert_allclose(shared["prediction"], model.predict(rows))
    assert OWN_COPY not in caplog.text


def test_tasks_with_several_models_run_at_once_and_keep_their_results(lasting_host):
    def task(number):
        engine = openers[number % 3]()
        outputs = [engine.run(DataBatch(np.full(50, row)))["y"] for row in range(1, 100)]
        return [set(output.tolist()) for output in outputs]

    openers = [lasting_host.opener(dividing(1000 * (number + 1))) for number in range(3)]
    with ThreadPoolExecutor(6) as pool:
        for number, found in enumerate(pool.map(task, range(6))):
            assert found == [{1000 * (number % 3 + 1) // row} for row in range(1, 100)]
    assert len(lasting_host.servers()) == 1


def test_errors_keep_their_kind_and_spare_other_tasks(lasting_host):
    bad, good = (lasting_host.opener(models.lookup())() for _ in range(2))
    before = lasting_host.servers()
    with pytest.raises(InvalidRowError, match="The model refused its input"):
        results(bad, np.array([7]))
    with pytest.raises(DeviceError, match="no provider 'MadeUp'"):
        lasting_host.opener(models.lookup(), providers=["MadeUp"])()
    assert results(good, np.array([2])) == results(bad, np.array([2])) == [30]
    assert lasting_host.servers() == before


def test_only_this_user_can_reach_it(lasting_host):
    engine = lasting_host.opener(dividing())()
    assert results(engine) == [60, 30, 20]
    (process,), (folder,) = lasting_host.servers(), lasting_host.scratch.iterdir()
    assert stat.filemode(folder.stat().st_mode) == "drwx------"
    assert [stat.filemode(file.stat().st_mode) for file in folder.iterdir()] == ["srw-------"]
    assert process.net_connections("inet") == []
    assert set(map(stat.filemode, memory_modes(process))) == {"-rw-------"}


def memory_modes(process):
    links = Path(f"/proc/{process.pid}/fd").iterdir()
    try:
        return [link.stat().st_mode for link in links if "memfd:" in str(link.readlink())]
    except FileNotFoundError:  # An earlier task's files are being closed.
        return memory_modes(process)


def test_memory_of_a_task_is_freed_with_it(host):
    engine = host.opener(dividing())()
    results(engine)
    (process,) = host.servers()
    assert memory_modes(process)
    del engine
    wait_until(lambda: not memory_modes(process))


def test_worker_encodes_while_it_waits(host, tmp_path, monkeypatch):
    def encode(*arguments):
        if not encoded:
            process.suspend()
        encoded.append(threading.get_ident())
        return real(*arguments)

    results(host.opener(dividing())())
    (process,), encoded, real = host.servers(), [], TextEncoder.encode
    monkeypatch.setattr(TextEncoder, "encode", encode)
    stage = OnnxEmbedder(model=texts.save(tmp_path, texts.encoder()), inputCol="x", device="cpu")
    with ThreadPoolExecutor(1) as pool:
        column = (STRING, list(map(str, range(5000))))
        job = pool.submit(score_without_spark, stage, {"x": column}, host.share)
        try:
            wait_until(lambda: len(encoded) >= 2)
            assert not job.done()
        finally:
            process.resume()
        assert len(job.result()["embedding"]) == 5000


def test_workers_that_start_at_once_get_one_process_which_outlives_them(host):
    open_engine = host.opener(dividing())
    workers = [start_worker(open_engine) for _ in range(6)]
    assert [printed(worker) for worker in workers] == ["[60, 30, 20]"] * 6
    (process,) = host.servers()
    assert results(open_engine()) == [60, 30, 20]
    assert host.servers() == [process]


def test_killed_process_is_replaced_and_no_row_is_lost(host, caplog):
    engines = [host.opener(dividing())() for _ in range(3)]
    (first,) = host.servers()
    first.kill()
    assert results(engines[0]) == [60, 30, 20]
    (second,) = host.servers()
    second.suspend()
    with ThreadPoolExecutor(3) as pool:
        waiting = pool.map(results, engines)
        threading.Timer(0.2, second.kill).start()
        assert list(waiting) == [[60, 30, 20]] * 3
    assert len({first, second, *host.servers()}) == 3
    assert OWN_COPY not in caplog.text


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs a division that traps")
def test_row_that_crashes_the_runtime_ends_only_its_own_worker(host, caplog):
    open_engine = host.opener(dividing(-(2**63)))
    engine, culprit = open_engine(), start_worker(open_engine, np.array([-1, -1]))
    (first,) = host.servers()
    while culprit.poll() is None:
        assert results(engine, np.array([2**62])) == [-2]
    assert (printed(culprit), culprit.returncode) == ("", -signal.SIGFPE)
    assert first not in host.servers()
    assert OWN_COPY not in caplog.text


@pytest.mark.parametrize("cause", ["executor killed", "application stopped", "idle", "terminated"])
def test_it_ends_and_leaves_nothing(host, monkeypatch, cause):
    monkeypatch.setattr(server, "IDLE_SECONDS", 1)
    engine = host.opener(dividing())()
    (process,) = host.servers()
    if cause == "executor killed":
        host.process.kill()  # It stays a zombie, as under a parent that is slow to notice.
    elif cause == "application stopped":
        shutil.rmtree(host.scratch)
    elif cause == "idle":
        del engine
    else:
        process.terminate()
    wait_until(lambda: not host.servers(), 10)
    assert not list(host.scratch.glob("*"))


def test_it_stays_for_as_long_as_a_task_is_connected(host, monkeypatch):
    monkeypatch.setattr(server, "IDLE_SECONDS", 0.1)
    engine = host.opener(dividing())()
    (process,) = host.servers()
    threading.Event().wait(1.5)
    assert results(engine) == [60, 30, 20]
    assert host.servers() == [process]


@pytest.mark.parametrize("python", ["/bin/false", "/missing/python"])
def test_worker_scores_if_it_cannot_start(host, monkeypatch, caplog, python):
    monkeypatch.setattr(sys, "executable", python)
    assert results(host.opener(dividing())()) == [60, 30, 20]
    assert f"{OWN_COPY}. The shared process cannot be started" in caplog.text


def test_folder_that_others_can_enter_is_not_used(host, caplog):
    open_engine = host.opener(dividing())
    open_engine()
    (folder,) = host.scratch.iterdir()
    folder.chmod(0o755)
    assert results(open_engine()) == [60, 30, 20]
    assert "is open to other users" in caplog.text


def test_worker_scores_if_it_sees_no_executor(caplog):
    stage, share = OnnxTransformer(model=dividing()), partial(SharedSpec, code="", threads=1)
    assert score_without_spark(stage, {"x": (LONG, [2])}, share) == {"y": [30]}
    assert f"{OWN_COPY}. The worker cannot see its executor" in caplog.text


def test_evicted_model_that_a_task_holds_is_not_loaded_again():
    first, second = (
        partial(base.cached_engine, object(), base.MAX_BYTES, threading.Event) for _ in range(2)
    )
    held = first()
    assert second() is not held
    assert first() is held
    base.release(lambda engine: engine is held)


def test_turns_bound_the_runs_at_once():
    def run(count):
        with turns.one_of(count):
            running.append(count)
            threading.Event().wait(0.005)
            seen.append(sorted(running))
            running.remove(count)

    turns, running, seen = server.RunLock(), [], []
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(run, [2, 2, 2, 2, 1] * 10))
    assert {(1,), (2, 2)} <= set(map(tuple, seen)) <= {(1,), (2,), (2, 2)}
