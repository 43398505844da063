"""Findings about Java, Python, packages and CUDA, and about how Spark hands out GPUs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from sparkml_infer.diagnosis.machine import (
    CPU_WHEEL,
    GPU_WHEEL,
    TENSORRT_WHEELS,
    THIN_CLIENTS,
    Machine,
)
from sparkml_infer.spark.gpus import EXECUTOR_AMOUNT, TASK_AMOUNT

#: The oldest supported versions, as in pyproject.toml.
OLDEST = {
    "numpy": "1.23.5",
    "onnx": "1.16.2",
    CPU_WHEEL: "1.19.2",
    GPU_WHEEL: "1.19.2",
    "numba": "0.57.1",
    "pandas": "1.5.3",
    "pillow": "9.4",
    "pyarrow": "14.0.1",
    "tokenizers": "0.19",
}
_EVERYWHERE = ("numpy", "pandas", "pyarrow")
_OPTIONAL = {"tokenizers": "text", "pillow": "images", "numba": "with the tree engine"}

_LEAST_BYTES_A_TASK = 2 << 30
_TENSORRT = 10
_CUDA_12_WHEEL = f"'{GPU_WHEEL}[cuda,cudnn]==1.25.1'"


@dataclass(frozen=True)
class Finding:
    #: An error stops scoring or makes it wrong. A warning costs speed, or stops only some models.
    level: Literal["error", "warning"]
    problem: str
    fix: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """What `doctor` found. It prints as text, in a notebook too."""

    findings: Sequence[Finding]
    _facts: Sequence[str]

    @property
    def ok(self) -> bool:
        """Whether no finding is an error."""
        return all(finding.level != "error" for finding in self.findings)

    def __repr__(self) -> str:
        finding_lines = [
            f"{finding.level.upper()}: {finding.problem}\n  Fix: {finding.fix}"
            for finding in self.findings
        ]
        return "\n\n".join(["\n".join(self._facts), *(finding_lines or ["No problem found."])])


def check_packages(who: str, machine: Machine, *, is_driver: bool) -> Iterator[Finding]:
    pip = f"{machine.executable} -m pip"
    installed = machine.packages
    for name in (*_EVERYWHERE, "onnx") if is_driver else _EVERYWHERE:
        if name not in installed:
            yield Finding("error", f"{who} lacks {name}.", f"Run `{pip} install {name}`.")
    for name, version in installed.items():
        if _numbers(version) < _numbers(OLDEST.get(name, "")):
            yield Finding(
                "warning" if name in _OPTIONAL else "error",
                f"{who} has {name} {version}, which is too old.",
                f"Run `{pip} install '{name}>={OLDEST[name]}'`.",
            )
    if machine.spark_refusal and set(_EVERYWHERE) <= set(installed):
        yield Finding(
            "error",
            f"{who} has a pandas or pyarrow that Spark refuses: {machine.spark_refusal}",
            f"Run `{pip} install --upgrade pandas pyarrow`.",
        )
    yield from _check_runtime(who, machine, pip)
    for name in [name for name in TENSORRT_WHEELS if name in installed][:1]:
        if _numbers(installed[name])[0] != _TENSORRT:
            yield Finding(
                "warning",
                f"{who} has {name} {installed[name]}, but ONNX Runtime's TensorRT provider loads "
                f"only version {_TENSORRT}.",
                f"To use that provider, run `{pip} install '{name}=={_TENSORRT}.*'`.",
            )


def check_spark_packages(installed: Mapping[str, str], python: str) -> Iterator[Finding]:
    """Report packages that conflict, since a plain install adds `pyspark` beside a thin client."""
    if len(installed) > 1:
        package_list = " and ".join(f"{name} {version}" for name, version in installed.items())
        client = next(name for name in THIN_CLIENTS if name in installed)
        pip = f"{python} -m pip"
        yield Finding(
            # pyspark and pyspark-client of one version have the same files.
            "error" if len(set(installed.values())) > 1 else "warning",
            f"The driver has {package_list}, which overwrite each other.",
            f"Run `{pip} uninstall -y {' '.join(installed)}`, then `{pip} install "
            f"{client}=={installed[client]}`. Beside it, install sparkml_infer with --no-deps.",
        )


def _check_runtime(who: str, machine: Machine, pip: str) -> Iterator[Finding]:
    wheels = [name for name in (CPU_WHEEL, GPU_WHEEL) if name in machine.packages]
    install = f"`{pip} install {GPU_WHEEL if machine.gpus else CPU_WHEEL}`"
    reinstall = f"Run `{pip} uninstall -y {CPU_WHEEL} {GPU_WHEEL}`, then {install}."
    if len(wheels) > 1:
        problem = f"{who} has both {CPU_WHEEL} and {GPU_WHEEL}, which overwrite each other."
        yield Finding("error", problem, reinstall)
    elif isinstance(machine.runtime, str) and wheels:
        yield Finding("error", f"{who} cannot import ONNX Runtime ({machine.runtime}).", reinstall)
    elif isinstance(machine.runtime, str):
        yield Finding("error", f"{who} lacks ONNX Runtime.", f"Run {install}.")
    elif machine.runtime.version == "1.26.0":
        yield Finding(
            "error",
            f"{who} has ONNX Runtime 1.26.0, which scores some tree ensembles wrongly.",
            "Install 1.25.1 (for CUDA 12), or 1.27 or later.",
        )


def check_against_driver(
    who: str, worker: Machine, driver: Machine, spark_version: str
) -> Iterator[Finding]:
    if worker.java and worker.java > 17 and spark_version.startswith("3."):
        yield Finding(
            "error",
            f"{who} runs Java {worker.java}, on which Spark {spark_version} cannot use Arrow.",
            "Point JAVA_HOME at Java 17.",
        )
    worker_runtime = worker.runtime
    drivers = driver.runtime
    if not (
        isinstance(worker_runtime, str)
        or isinstance(drivers, str)
        or worker_runtime.version == drivers.version
    ):
        yield Finding(
            "warning",
            f"{who} has ONNX Runtime {worker_runtime.version}, and the driver checks models with "
            f"{drivers.version}.",
            "Install the same version on both.",
        )
    for name, purpose in _OPTIONAL.items():
        if name in driver.packages and name not in worker.packages:
            yield Finding(
                "warning",
                f"{who} lacks {name}, so it cannot score {purpose}.",
                f"Run `{worker.executable} -m pip install {name}=={driver.packages[name]}`.",
            )


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


@dataclass(frozen=True)
class GpuSettings:
    executor_amount: float
    task_amount: float
    is_local: bool
    is_yarn: bool = False


def check_cuda(who: str, machine: Machine) -> Iterator[Finding]:
    runtime = machine.runtime
    pip = f"{machine.executable} -m pip"
    if not machine.gpus or isinstance(runtime, str):
        return
    if runtime.cuda is None:
        problem = f"{who} has a GPU, but its ONNX Runtime is built without CUDA."
        fix = f"Run `{pip} uninstall {CPU_WHEEL}`, then `{pip} install '{GPU_WHEEL}[cuda,cudnn]'`."
    elif (machine.newest_cuda or 0) < runtime.cuda:
        problem = (
            f"{who} has ONNX Runtime {runtime.version}, which needs CUDA {runtime.cuda}, but "
            f"NVIDIA's driver there runs CUDA {machine.newest_cuda} at most."
        )
        older = ""
        if machine.newest_cuda == 12:
            older = f", or run `{pip} install {_CUDA_12_WHEEL}`"
        fix = f"Upgrade NVIDIA's driver{older}."
    elif runtime.missing_libraries:
        problem = (
            f"{who} has ONNX Runtime {runtime.version}, which needs CUDA {runtime.cuda} and "
            f"cuDNN 9, but cannot load {', '.join(runtime.missing_libraries)}."
        )
        has_extras = not runtime.version.startswith(("1.19.", "1.20."))
        if has_extras:
            wheel = f"'{GPU_WHEEL}[cuda,cudnn]=={runtime.version}'"
        else:
            wheel = _CUDA_12_WHEEL
        fix = f"Run `{pip} install {wheel}`."
    else:
        return
    # Unless a GPU is assigned, device="auto" goes on with the CPU.
    yield Finding("error" if machine.is_assigned_gpu else "warning", problem, fix)


def check_assignment(who: str, machine: Machine, settings: GpuSettings) -> Iterator[Finding]:
    if machine.assignment_fault:
        yield Finding(
            "error",
            f"{who} is assigned a GPU that it cannot use. {machine.assignment_fault}",
            "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES and the discovery script there.",
        )
    elif machine.gpus and not (machine.is_assigned_gpu or settings.is_local):
        yield Finding(
            "warning",
            f"{who} has a GPU that Spark does not assign, so nothing limits a task's memory on it.",
            f"Set {EXECUTOR_AMOUNT} and {TASK_AMOUNT}, as conf/gpu-cluster.conf does.",
        )
    elif settings.is_yarn and len(machine.gpus) > settings.executor_amount > 0:
        yield Finding(
            "warning",
            f"{who} sees {len(machine.gpus)} GPUs and asked for {settings.executor_amount:g}, so "
            "YARN does not isolate them. find-gpus.sh then gives every executor of a machine the "
            "same cards.",
            "Turn on YARN's GPU isolation, or run one executor on each machine with all its GPUs.",
        )
    elif (
        machine.is_assigned_gpu
        and 0 < min(machine.gpus) * settings.task_amount < _LEAST_BYTES_A_TASK
    ):
        most = max(min(machine.gpus) // _LEAST_BYTES_A_TASK, 1)
        yield Finding(
            "warning",
            f"{who} gives a task under 2 GiB of its GPU, and CUDA itself takes about half of that.",
            f"Run at most {most} tasks on a GPU: set {TASK_AMOUNT}={1000 // most / 1000}. Stages "
            "with shareModel=True do not need this.",
        )


def check_settings(settings: GpuSettings) -> Iterator[Finding]:
    if settings.executor_amount and not (settings.task_amount or settings.is_local):
        yield Finding(
            "warning",
            f"{EXECUTOR_AMOUNT} is set and {TASK_AMOUNT} is not, so tasks are assigned no GPU.",
            f"Set {TASK_AMOUNT}=0.25, for four tasks on each GPU.",
        )
    if settings.task_amount >= 1:
        yield Finding(
            "warning",
            f"{TASK_AMOUNT} is {settings.task_amount:g}. A task uses one GPU, and seldom keeps it "
            "busy alone.",
            f"Set {TASK_AMOUNT}=0.25, for four tasks on each GPU.",
        )
