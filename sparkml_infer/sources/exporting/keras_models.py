"""Exporting a model of Keras 3, on any of its backends."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
import onnx

from sparkml_infer.model.variables import Variable
from sparkml_infer.sources.exporting import checked_export
from sparkml_infer.sources.exporting.checked_export import Arrays, Exportable, ExportRefused

_USUAL_SIZE = 32


def export_keras(model: Any, folder: Path, origin: str, exports: bool) -> None:
    structure = _input_structure(model)
    inputs = list(map(_described, _names(structure, "input"), keras.tree.flatten(structure)))
    variables = [variable for variable, _ in inputs]
    places = keras.tree.pack_sequence_as(structure, list(range(len(inputs))))

    def call(arrays: Sequence[Any]) -> Any:
        return model(keras.tree.map_structure(lambda place: arrays[place], places), training=False)

    def answer(batch: Arrays) -> tuple[Arrays, Arrays]:
        results = call(list(map(keras.ops.convert_to_tensor, batch.values())))
        arrays = map(keras.ops.convert_to_numpy, keras.tree.flatten(results))
        return batch, dict(zip(_names(results, "output"), arrays, strict=True))

    answers = checked_export.made_up_answers(answer, inputs)
    if keras.backend.backend() == "torch":
        export = functools.partial(_export_from_torch, model, call, variables, answers[0])
    else:
        export = functools.partial(
            _export_from_keras, model, structure, variables, list(answers[0][1])
        )
    exportable = Exportable(variables, answers, export, functools.partial(_pickled, call))
    checked_export.write_graph(exportable, folder, origin, exports=exports)


def _described(name: str, tensor: Any) -> tuple[Variable, tuple[int, ...]]:
    """Return an input, and the usual shape of its rows."""
    sizes = tensor.shape[1:]
    axes = (size or f"axis_{axis}" for axis, size in enumerate(sizes, 1))
    usual = tuple(size or _USUAL_SIZE for size in sizes)
    return Variable(name, tensor.dtype, ("rows", *axes)), usual


def _input_structure(model: Any) -> Any:
    """Return the model's inputs as it takes them: one, a list or a dict."""
    if inputs := getattr(model, "inputs", None):
        return inputs[0] if isinstance(model, keras.Sequential) else model.input
    shapes = list((getattr(model, "_build_shapes_dict", None) or {}).values())
    if len(shapes) != 1 or not isinstance(shapes[0], tuple | list):
        raise ExportRefused("it does not show its inputs. Fit it, or call it on a keras.Input")
    return keras.Input(shapes[0][1:], name="input")


def _names(structure: Any, role: Literal["input", "output"]) -> list[str]:
    if isinstance(structure, dict):
        return sorted(structure)
    leaves = keras.tree.flatten(structure)
    if role == "input":
        return [tensor.name for tensor in leaves]
    if len(leaves) == 1:
        return [role]
    return [f"{role}_{place}" for place in range(len(leaves))]


def _export_from_torch(
    model: Any,
    call: Callable[[Sequence[Any]], Any],
    inputs: Sequence[Variable],
    example: tuple[Arrays, Arrays],
    path: Path,
) -> None:
    from sparkml_infer.sources.exporting import torch_graphs

    def run(tensors: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(example[1], keras.tree.flatten(call(list(tensors.values()))), strict=True))

    with torch_graphs.inference():
        torch_graphs.convert(model, run, inputs, example, path)


def _export_from_keras(
    model: Any, structure: Any, inputs: Sequence[Variable], outputs: Sequence[str], path: Path
) -> None:
    specs = [
        keras.InputSpec(dtype=tensor.dtype, shape=(None, *tensor.shape[1:]), name=variable.name)
        for tensor, variable in zip(keras.tree.flatten(structure), inputs, strict=True)
    ]
    signature = [keras.tree.pack_sequence_as(structure, specs)]
    model.export(str(path), format="onnx", verbose=False, input_signature=signature)
    exported = onnx.load(path)
    for info, name in zip(exported.graph.output, outputs, strict=True):
        if info.name != name:
            exported.graph.node.append(onnx.helper.make_node("Identity", [info.name], [name]))
            info.name = name
    onnx.save(exported, path)


def _pickled(call: Callable[[Sequence[Any]], Any]) -> bytes:
    """Pickle the model for workers, which must use the driver's backend."""
    from sparkml_infer.pyspark_internals import cloudpickle

    backend = keras.backend.backend()
    inner = cloudpickle.dumps(call)

    def on_device(device: str) -> Callable[[Sequence[Any]], list[Any]]:
        import os
        import pickle

        os.environ.setdefault("KERAS_BACKEND", backend)
        import keras as library

        place = device.replace("cuda", "gpu") if backend != "torch" else device
        with library.device(place):
            loaded = pickle.loads(inner)

        def run(arrays: Sequence[Any]) -> list[Any]:
            with library.device(place):
                results = loaded(
                    [library.ops.convert_to_tensor(np.array(array)) for array in arrays]
                )
            return list(map(library.ops.convert_to_numpy, library.tree.flatten(results)))

        return run

    data: bytes = cloudpickle.dumps(on_device)
    return data
