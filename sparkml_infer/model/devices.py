"""Where a model runs."""

from __future__ import annotations

import re
from dataclasses import dataclass

from sparkml_infer.errors import ParamError


@dataclass(frozen=True)
class Device:
    """`kind` is "auto", "cpu" or "cuda". `index` picks one of the visible GPUs.

    >>> Device.parse("CUDA:1")
    Device(kind='cuda', index=1)
    """

    kind: str
    index: int | None = None

    def __post_init__(self) -> None:
        if not re.fullmatch(r"auto|cpu|cuda(:[0-9]+)?", str(self)) or ":" in self.kind:
            raise ParamError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N', not '{self}'.")

    def __str__(self) -> str:
        return self.kind if self.index is None else f"{self.kind}:{self.index}"

    @classmethod
    def parse(cls, device: str | Device) -> Device:
        text = str(device).strip().lower()
        kind, _, index = text.partition(":")
        return cls(kind, int(index)) if index.isdecimal() else cls(text)


CPU = Device("cpu")
