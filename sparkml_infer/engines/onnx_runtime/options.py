"""The settings of a runtime session."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import onnxruntime

from sparkml_infer.engines import nvidia
from sparkml_infer.engines.base import CPU, Device, Precision
from sparkml_infer.engines.onnx_runtime.cuda import CUDA_PROVIDER, TENSORRT_PROVIDER
from sparkml_infer.errors import ParamError, format_names

CPU_PROVIDER = "CPUExecutionProvider"
GPU_PROVIDERS = (CUDA_PROVIDER, TENSORRT_PROVIDER)
GPU_PRECISIONS = ("tf32", "fp16")
_UNFIT_DEVICE = {"int8": "cuda", **dict.fromkeys(GPU_PRECISIONS, "cpu")}
_FATAL_ONLY = 4
# What CUDA and its libraries take in each process, outside the runtime's arena.
_CONTEXT_BYTES = 768 << 20


@dataclass(frozen=True)
class RuntimeOptions:
    #: None leaves the choice to the runtime, which takes every core.
    num_threads: int | None = None
    session_options: Mapping[str, Any] = field(default_factory=dict)
    providers: tuple[str, ...] = ()
    provider_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    #: Libraries of custom operators.
    custom_ops: tuple[str, ...] = ()
    precision: Precision = "model"
    #: The GPU for a device that names none.
    default_gpu: int = 0
    #: The part of the GPU's memory that the session may take.
    gpu_share: float = 1.0

    @property
    def limits_gpu_memory(self) -> bool:
        return self.gpu_share < 1 or "gpu_mem_limit" in self.provider_options.get(CUDA_PROVIDER, {})

    def cache_key(self) -> str:
        per_provider = sorted(
            (key, sorted(value.items())) for key, value in self.provider_options.items()
        )
        settings = sorted(self.session_options.items())
        others = (self.num_threads, self.providers, self.custom_ops, self.precision)
        return repr((settings, per_provider, others, self.default_gpu, self.gpu_share))

    def check(self, device: Device) -> None:
        """Raise now what making a session would raise later, on a worker."""
        self.for_session()
        self.resolve_device(device)
        used = self.providers or (CPU_PROVIDER, CUDA_PROVIDER)
        if unused := [name for name in self.provider_options if name not in used]:
            raise ParamError(
                f"providerOptions is keyed by provider, and {format_names(unused)} is not among "
                f"{format_names(used)}. Correct the name, or add it to providers."
            )

    def resolve_device(self, device: Device) -> Device:
        """Return the device, given that the providers or the precision may imply one."""
        device = self._given_providers(device)
        if device.kind == _UNFIT_DEVICE.get(self.precision):
            raise ParamError(
                f"precision={self.precision!r} is not for the device '{device}'. 'int8' is for a "
                "CPU, and 'tf32' and 'fp16' are for a GPU."
            )
        if self.precision == "int8":
            return CPU
        return device

    def _given_providers(self, device: Device) -> Device:
        if not self.providers:
            return device
        if set(self.providers) & set(GPU_PROVIDERS):
            implied = Device("cuda")
        else:
            implied = CPU
        if device.kind not in ("auto", implied.kind):
            raise ParamError(
                f"device is '{device}', but providers {format_names(self.providers)} run on "
                f"{implied}. Change one of the two."
            )
        if device.kind == "auto":
            return implied
        return device

    def for_providers(self, device: Device, *, is_fp16: bool = False) -> dict[str, dict[str, Any]]:
        """Return each provider to use on `device`, in order, with its options."""
        names = self.providers or [CUDA_PROVIDER if device.kind == "cuda" else CPU_PROVIDER]
        chosen: dict[str, dict[str, Any]] = {}
        for name in names:
            if name in GPU_PROVIDERS:
                chosen[name] = {"device_id": device.index}
            else:
                chosen[name] = {}
            if name == CUDA_PROVIDER:
                # The runtime's default is to round float32 to 10 bits. Turning that off also takes
                # the tensor cores from convolutions in fp16, which has no more bits to lose.
                chosen[name]["use_tf32"] = int(is_fp16 or self.precision in GPU_PRECISIONS)
                if limit := self._memory_limit(device):
                    chosen[name]["gpu_mem_limit"] = limit
            if name == TENSORRT_PROVIDER and self.precision == "fp16":
                chosen[name]["trt_fp16_enable"] = True
            chosen[name].update(self.provider_options.get(name, {}))
        return chosen

    def _memory_limit(self, gpu: Device) -> int | None:
        whole = None
        if self.gpu_share < 1:
            whole = nvidia.memory(gpu.index or 0)
        share = int((whole or 0) * self.gpu_share)
        return max(share - _CONTEXT_BYTES, share // 2) or None

    def for_session(self) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.num_threads or 0
        # Errors reach us as exceptions. Logged too, each bad row would print many times.
        options.log_severity_level = _FATAL_ONLY
        for name, value in self.session_options.items():
            if "." in name:
                options.add_session_config_entry(name, _config_text(value))
            else:
                _set_attribute(options, name, value)
        return options


def _config_text(value: object) -> str:
    return str(int(value) if isinstance(value, bool) else value)


def _set_attribute(options: onnxruntime.SessionOptions, name: str, value: object) -> None:
    settable = [key for key, member in vars(type(options)).items() if isinstance(member, property)]
    if name not in settable:
        raise ParamError(
            f"sessionOptions has no option {name!r}. Use a config key such as "
            f"'session.intra_op.allow_spinning', or one of {format_names(settable)}."
        )
    members = getattr(getattr(options, name), "__members__", {})
    by_name_or_number = {**members, **{int(member): member for member in members.values()}}
    try:
        setattr(options, name, by_name_or_number.get(value, value))
    except TypeError:
        if members:
            expected = format_names(members)
        else:
            expected = type(getattr(options, name)).__name__
        raise ParamError(f"sessionOptions[{name!r}] takes {expected}, not {value!r}.") from None
