"""Findings about Java, Python and packages."""

import re
from collections.abc import Iterator

from sparkml_infer.diagnosis.machine import CPU_WHEEL, GPU_WHEEL, Machine
from sparkml_infer.diagnosis.report import Finding

#: As in pyproject.toml.
OLDEST = {
    "numpy": "1.23.5",
    "onnx": "1.16.2",
    CPU_WHEEL: "1.19.2",
    GPU_WHEEL: "1.19.2",
    "pandas": "1.5.3",
    "pillow": "9.4",
    "pyarrow": "14.0.1",
    "tokenizers": "0.19",
}
_EVERYWHERE = ("numpy", "pandas", "pyarrow")
_OPTIONAL = {"tokenizers": "text", "pillow": "images"}


def check_packages(who: str, machine: Machine, *, is_driver: bool) -> Iterator[Finding]:
    pip, installed = f"{machine.executable} -m pip", machine.packages
    for name in (*_EVERYWHERE, "onnx") if is_driver else _EVERYWHERE:
        if name not in installed:
            yield Finding("error", f"{who} lacks {name}.", f"Run `{pip} install {name}`.")
    for name, version in installed.items():
        if _numbers(version) < _numbers(OLDEST[name]):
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
    own, drivers = worker.runtime, driver.runtime
    if not (isinstance(own, str) or isinstance(drivers, str) or own.version == drivers.version):
        yield Finding(
            "warning",
            f"{who} has ONNX Runtime {own.version}, and the driver checks models with "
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
