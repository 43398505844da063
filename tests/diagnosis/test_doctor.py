import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
from pyspark.sql import functions as F

import sparkml_infer
from sparkml_infer import doctor
from sparkml_infer.diagnosis import checks
from sparkml_infer.diagnosis.machine import Machine, Runtime
from tests.support.machines import ARROW_PACKAGES, WORKER_PACKAGES, python_with

PACKAGES = {"numpy": "2.1.3", "pandas": "2.2.3", "pyarrow": "19.0.1", "tokenizers": "0.21.0"}
SOUND = Machine(
    host="worker",
    python="3.12.3",
    executable="python",
    packages=PACKAGES | {"onnxruntime-gpu": "1.27.0"},
    runtime=Runtime("1.27.0", 13, []),
    spark_refusal=None,
    gpus=[16 << 30],
    newest_cuda=13,
    is_assigned_gpu=True,
    assignment_fault=None,
    java=17,
)
SHARED = checks.GpuSettings(executor_amount=1, task_amount=0.25, is_local=False)


def findings(worker=SOUND, settings=SHARED):
    return [
        f"{finding.level}: {finding.problem} {finding.fix}"
        for finding in (
            *checks.check_packages("It", worker, is_driver=False),
            *checks.check_against_driver(
                "It", worker, replace(SOUND, runtime=worker.runtime), "3.5.2"
            ),
            *checks.check_cuda("It", worker),
            *checks.check_assignment("It", worker, settings),
            *checks.check_settings(settings),
        )
    ]


def test_sound_machine_has_no_findings():
    assert findings() == []


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"packages": SOUND.packages | {"pyarrow": "9.0.0"}}, "error.*'pyarrow>=14.0.1'"),
        ({"packages": SOUND.packages | {"onnxruntime": "1.27.0"}}, "error.*both.*uninstall"),
        (
            {"packages": SOUND.packages | {"tensorrt": "11.0.0", "tensorrt-cu13": "11.0.0"}},
            r"warning.*tensorrt 11.*'tensorrt==10\.\*'",
        ),
        ({"runtime": "AttributeError"}, "error.*cannot import.*uninstall.*install onnxruntime-gpu"),
        ({"runtime": Runtime("1.26.0", 12, [])}, "error.*tree ensembles.*1.25.1"),
        ({"runtime": Runtime("1.27.0", None, [])}, "error.*without CUDA"),
        ({"newest_cuda": 12}, "error.*needs CUDA 13.*CUDA 12 at most.*==1.25.1"),
        (
            {"runtime": Runtime("1.22.0", 12, ["libcudnn.so.9"])},
            r"error.*libcudnn.*cudnn\]==1.22.0",
        ),
        ({"spark_refusal": "too old"}, "error.*too old.*upgrade"),
        ({"java": 21}, "error.*Java 21.*Java 17"),
        ({"gpus": [], "assignment_fault": "CUDA sees 0 GPU(s)."}, "error.*assigned.*nvidia-smi"),
        ({"is_assigned_gpu": False}, "warning.*does not assign"),
        ({"gpus": [6 << 30]}, "warning.*at most 3 tasks.*0.333"),
    ],
)
def test_each_fault_gets_one_finding_with_its_fix(change, said):
    (finding,) = findings(replace(SOUND, **change))
    assert re.match(said, finding)


@pytest.mark.parametrize(("amount", "said"), [(0, "assigned no GPU"), (1, "seldom keeps it busy")])
def test_gpu_settings(amount, said):
    assert said in findings(settings=replace(SHARED, task_amount=amount))[-1]


def test_yarn_without_gpu_isolation():
    on_yarn, two_cards = replace(SHARED, is_yarn=True), replace(SOUND, gpus=[16 << 30] * 2)
    (finding,) = findings(two_cards, on_yarn)
    assert re.match("warning.*sees 2 GPUs and asked for 1.*same cards.*isolation", finding)
    assert findings(SOUND, on_yarn) == findings(two_cards) == []


def test_tensorrt_10_is_sound():
    assert findings(replace(SOUND, packages=SOUND.packages | {"tensorrt": "10.13.3"})) == []


def test_worker_that_differs_from_the_driver():
    worker = replace(SOUND, runtime=Runtime("1.20.1", 12, []), packages={})
    found = checks.check_against_driver("It", worker, SOUND, "4.0.0")
    assert [finding.problem for finding in found] == [
        "It has ONNX Runtime 1.20.1, and the driver checks models with 1.27.0.",
        "It lacks tokenizers, so it cannot score text.",
    ]


def test_oldest_versions_are_those_of_the_package():
    declared = " ".join(metadata.requires("sparkml_infer"))
    for name, version in checks.OLDEST.items():
        assert re.search(rf"\b{name}[^ ]*>={re.escape(version)}\b", declared)


@pytest.mark.only_on("local", "cluster", "connect")
def test_working_setup(spark):
    diagnosis = doctor()
    assert diagnosis.ok, diagnosis
    worker = next(line for line in str(diagnosis).splitlines() if line.startswith("The worker"))
    assert re.search(rf"Java \d+, .*pyarrow {metadata.version('pyarrow')}", worker)


@pytest.mark.only_on("cluster")
def test_workers_that_have_nothing_installed(spark, tmp_path, monkeypatch):
    python = python_with(tmp_path, ["setuptools"])
    monkeypatch.setattr(spark.sparkContext, "pythonExec", python)
    fixes = [finding.fix for finding in doctor(spark).findings if finding.level == "error"]
    names = ("numpy", "pandas", "pyarrow", "onnxruntime")
    assert fixes == [f"Run `{python} -m pip install {name}`." for name in names]


@pytest.mark.only_on("cluster")
@pytest.mark.parametrize(
    ("name", "value", "said"),
    [("pythonExec", "/no/python", "/no/python"), ("pythonVer", "3.2", "different version")],
)
def test_workers_without_the_drivers_python(spark, monkeypatch, name, value, said):
    monkeypatch.setattr(spark.sparkContext, name, value)
    (finding,) = doctor(spark).findings
    assert said in finding.problem
    assert len(finding.problem) < 600
    assert "PYSPARK_PYTHON" in finding.fix


@pytest.mark.only_on("cluster", "connect")
def test_executors_that_do_not_answer(spark, tmp_path):
    def occupy(row):
        (tmp_path / f"busy-{row}").touch()
        while not (tmp_path / "free").exists():
            time.sleep(0.1)

    with ThreadPoolExecutor(1) as background:
        job = background.submit(spark.range(0, 2, 1, 2).select(F.udf(occupy)("id")).collect)
        try:
            while len(list(tmp_path.iterdir())) < 2 and not job.done():
                time.sleep(0.1)
            (finding,) = doctor(spark, timeout=1).findings
        finally:
            (tmp_path / "free").touch()
    assert finding.problem == "No executor answered within 1 seconds."
    assert len(job.result()) == 2


@pytest.mark.only_on("local")
@pytest.mark.parametrize(
    ("packages", "said"),
    [(ARROW_PACKAGES, "driver lacks ONNX Runtime"), (WORKER_PACKAGES, "driver has both")],
)
def test_command_on_a_driver_without_java_or_a_sound_runtime(tmp_path, packages, said):
    python = python_with(tmp_path, [*packages, "pyspark", "py4j", "click"])
    (site,) = tmp_path.glob("lib/*/site-packages")
    (site / "sparkml_infer").symlink_to(Path(sparkml_infer.__file__).parent)
    for name in ("onnxruntime", "onnxruntime_gpu") if "both" in said else ():
        (site / f"{name}-1.30.dist-info").mkdir()
        (site / f"{name}-1.30.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.30\n")
    finished = subprocess.run(
        [python, "-m", "sparkml_infer", "doctor"],
        env=os.environ | {"JAVA_HOME": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert finished.returncode == 1
    assert said in finished.stdout
    assert re.search(r"has no Java\.\n  Fix: Correct or unset JAVA_HOME", finished.stdout)


def test_pyspark_beside_a_thin_client_is_a_finding():
    assert not list(checks.check_spark_packages({"databricks-connect": "17.3.1"}, "python"))
    both = {"pyspark": "4.3.0", "databricks-connect": "17.3.1"}
    (finding,) = checks.check_spark_packages(both, "python")
    assert finding.level == "error"
    assert re.search(r"-y pyspark databricks-connect.*connect==17\.3\.1.*--no-deps", finding.fix)
