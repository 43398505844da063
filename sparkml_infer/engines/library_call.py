"""Running a neural model with its own library, and the rest of its graph with ONNX Runtime."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.base import CPU, Device, Placement, cached_engine
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.engines.python.failures import row_error
from sparkml_infer.engines.python.loading import load_stored
from sparkml_infer.engines.python.torch_devices import on_device
from sparkml_infer.model.bundle import ModelBundle


@dataclass(frozen=True)
class LibraryCallSpec:
    #: The whole graph, and what is left of it after the call.
    bundle: ModelBundle
    rest: ModelBundle
    #: The pickle of a function that takes a device's name, and returns the model as a function.
    file: str
    call_inputs: tuple[str, ...]
    call_outputs: tuple[str, ...]
    device: Device

    @property
    def files(self) -> list[str]:
        return [self.file, *(path.name for path in self.rest.paths)]

    def open(self, folder: Path, placement: Placement) -> LoadedModel:
        load = functools.partial(_Library, folder / self.file, self.device, placement)
        library = cached_engine((self.file, self.device, placement), self.bundle.size, load)
        options = RuntimeOptions(placement.threads)
        return _GraphWithCall(
            self, library, LoadedModel(replace(self.rest, folder=folder), CPU, options)
        )


class _Library:
    def __init__(self, path: Path, device: Device, placement: Placement) -> None:
        self.call: Callable[[Sequence[Array]], Sequence[Array]]
        self.call, self.device = on_device(load_stored(path, "pickle"), device, placement)


class _GraphWithCall(LoadedModel):
    def __init__(self, spec: LibraryCallSpec, library: _Library, rest: LoadedModel) -> None:
        self._bundle = spec.bundle
        self._spec = spec
        self._library = library
        self._rest = rest
        self.device = library.device

    def _compute(self, names: list[str], feed: Mapping[str, Array]) -> list[Any]:
        try:
            results = self._library.call([feed[name] for name in self._spec.call_inputs])
        except Exception as error:  # The model's own code may raise anything.
            raise row_error(error) from error
        tensors = {**feed, **dict(zip(self._spec.call_outputs, results, strict=True))}
        return self._rest._compute(
            names, {variable.name: tensors[variable.name] for variable in self._rest.inputs}
        )
