"""Findings about CUDA, and about how Spark hands out GPUs."""

from collections.abc import Iterator
from dataclasses import dataclass

from sparkml_infer.diagnosis.machine import CPU_WHEEL, GPU_WHEEL, Machine
from sparkml_infer.diagnosis.report import Finding
from sparkml_infer.spark.gpus import EXECUTOR_AMOUNT, TASK_AMOUNT

_LEAST_BYTES_A_TASK = 2 << 30
_CUDA_12_WHEEL = f"'{GPU_WHEEL}[cuda,cudnn]==1.25.1'"


@dataclass(frozen=True)
class GpuSettings:
    executor_amount: float
    task_amount: float
    is_local: bool


def check_cuda(who: str, machine: Machine) -> Iterator[Finding]:
    runtime, pip = machine.runtime, f"{machine.executable} -m pip"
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
        older = f", or run `{pip} install {_CUDA_12_WHEEL}`" if machine.newest_cuda == 12 else ""
        fix = f"Upgrade NVIDIA's driver{older}."
    elif runtime.missing_libraries:
        problem = (
            f"{who} has ONNX Runtime {runtime.version}, which needs CUDA {runtime.cuda} and "
            f"cuDNN 9, but cannot load {', '.join(runtime.missing_libraries)}."
        )
        has_extras = not runtime.version.startswith(("1.19.", "1.20."))
        wheel = f"'{GPU_WHEEL}[cuda,cudnn]=={runtime.version}'" if has_extras else _CUDA_12_WHEEL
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
    elif (
        machine.is_assigned_gpu
        and 0 < min(machine.gpus) * settings.task_amount < _LEAST_BYTES_A_TASK
    ):
        most = max(min(machine.gpus) // _LEAST_BYTES_A_TASK, 1)
        yield Finding(
            "warning",
            f"{who} gives a task under 2 GiB of its GPU, and CUDA itself takes about half of that.",
            f"Run at most {most} tasks on a GPU: set {TASK_AMOUNT}={1000 // most / 1000}.",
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
