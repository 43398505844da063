"""PyTorch's part of an export: running a module, converting it and pickling it for workers."""

import contextlib
import copy
import hashlib
import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import torch

from sparkml_infer.model.variables import Variable
from sparkml_infer.sources.exporting.checked_export import Arrays

Tensors: TypeAlias = dict[str, torch.Tensor]
Run: TypeAlias = Callable[[Tensors], Tensors]

#: The oldest supported runtime loads it.
OPSET = 18


@contextlib.contextmanager
def inference() -> Iterator[None]:
    """Compute no gradients, and leave the user's random numbers as they were."""
    with torch.no_grad(), torch.random.fork_rng(devices=[]):
        yield


def private_copy(module: Any) -> Any:
    """Return a copy on the CPU, in evaluation mode and in at least float32."""
    # deepcopy refuses the tensors that weight_norm computes, and the next call makes them again.
    computed = {
        id(value): value.detach().clone()
        for part in module.modules()
        for value in vars(part).values()
        if isinstance(value, torch.Tensor) and not value.is_leaf
    }
    module = copy.deepcopy(module, computed).cpu()
    if any(weights.dtype in (torch.float16, torch.bfloat16) for weights in module.parameters()):
        module.float()
    # An exported program keeps the mode that it had.
    with contextlib.suppress(NotImplementedError):
        module.eval()
    return module


def weights_hash(module: Any) -> str:
    digest = hashlib.sha256(repr(module).encode())
    for name, tensor in module.state_dict().items():
        digest.update(name.encode())
        if isinstance(tensor, torch.Tensor) and not tensor.is_quantized:
            digest.update(tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy())
    return digest.hexdigest()


def as_tensors(arrays: Arrays) -> Tensors:
    return {name: torch.from_numpy(array.copy()) for name, array in arrays.items()}


def answer(run: Run, inputs: Arrays) -> tuple[Arrays, Arrays]:
    results = run(as_tensors(inputs))
    return inputs, {name: tensor.detach().cpu().numpy() for name, tensor in results.items()}


class _Traced(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, module: Any, run: Run, names: Sequence[str]) -> None:
        super().__init__()
        self.training = False
        self.model = module
        self._run = run
        self._names = names

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self._run(dict(zip(self._names, tensors, strict=True))).values())


def convert(
    module: Any, run: Run, inputs: Sequence[Variable], example: tuple[Arrays, Arrays], path: Path
) -> None:
    """Export a module. The named axes of `inputs` stay open."""
    names = [variable.name for variable in inputs]
    tensors = tuple(as_tensors(example[0]).values())
    axes = [
        {axis: size for axis, size in enumerate(variable.shape or ()) if isinstance(size, str)}
        for variable in inputs
    ]
    options = {"input_names": names, "output_names": list(example[1]), "opset_version": OPSET}
    if isinstance(module, torch.jit.ScriptModule):
        open_axes = dict(zip(names, axes, strict=True))
        torch.onnx.export(
            module, tensors, str(path), dynamo=False, dynamic_axes=open_axes, **options
        )
        return
    # A failed trace prints its partial graph.
    with contextlib.redirect_stderr(io.StringIO()), contextlib.redirect_stdout(io.StringIO()):
        traced = _Traced(module, run, names)
        program = torch.onnx.export(
            traced, tensors, dynamo=True, dynamic_shapes=(tuple(axes),), verbose=False, **options
        )
    save_program(program, path)


def save_program(program: Any, path: Path) -> None:
    # Its notes hold this machine's paths, so they would give each machine another hash.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.save(path, external_data=True)


def pickled(load: Callable[[], tuple[Any, Run]], names: Sequence[str]) -> bytes:
    """Pickle a module for workers. Inner functions go by value, so no name of this package does."""
    from sparkml_infer.pyspark_internals import cloudpickle

    def on_device(device: str) -> Callable[[Sequence[Any]], list[Any]]:
        module, run = load()
        module.to(device)

        def call(arrays: Sequence[Any]) -> list[Any]:
            tensors = (torch.tensor(array, device=device) for array in arrays)
            with torch.no_grad():
                results = run(dict(zip(names, tensors, strict=True)))
            return [tensor.cpu().numpy() for tensor in results.values()]

        return call

    data: bytes = cloudpickle.dumps(on_device)
    return data
