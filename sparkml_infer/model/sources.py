"""Pinning a model from wherever the user holds it."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx

from sparkml_infer.errors import ModelError
from sparkml_infer.model import store
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.graph import all_tensors, fed_inputs, to_variable
from sparkml_infer.model.parsing import parse_model

ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto


class ModelReference(str):
    """Where a model came from and its hash, as short text that carries the pinned content."""

    bundle: ModelBundle


def pin_model(source: ModelSource) -> ModelReference:
    """Check the model and take a private copy, so that later changes to `source` do not matter."""
    if isinstance(source, ModelReference):
        return source
    if isinstance(source, onnx.ModelProto):
        return _pin(source.SerializeToString(), "<ModelProto>", folder=None)
    if isinstance(source, bytes | bytearray | memoryview):
        return _pin(bytes(source), "<bytes>", folder=None)
    if not isinstance(source, str | os.PathLike):
        raise ModelError(
            f"A model is a path, bytes or an onnx.ModelProto, not a {type(source).__name__}. "
            "Export it to ONNX first."
        )
    path = Path(source).expanduser()
    try:
        return _pin(path.read_bytes(), str(path), path.parent)
    except OSError as error:
        raise ModelError(f"Cannot read the model {path}: {error}. Check the path.") from None


def _pin(data: bytes, origin: str, folder: Path | None) -> ModelReference:
    model = parse_model(data, origin)
    weights = _pin_weights(model, origin, folder)
    graph_path = store.put_bytes(model.SerializeToString() if weights else data, ".onnx")
    reference = ModelReference(f"{origin} (sha256:{graph_path.stem[:12]})")
    reference.bundle = ModelBundle(
        digest=graph_path.stem,
        folder=graph_path.parent,
        weight_files=tuple(path.name for path in weights),
        size=sum(path.stat().st_size for path in [graph_path, *weights]),
        inputs=tuple(map(to_variable, fed_inputs(model.graph))),
        outputs=tuple(map(to_variable, model.graph.output)),
        opsets=tuple((opset.domain or "ai.onnx", opset.version) for opset in model.opset_import),
    )
    return reference


def _pin_weights(model: onnx.ModelProto, origin: str, folder: Path | None) -> list[Path]:
    """Store the external weight files, and point the graph at the stored names."""
    stored: dict[str, Path] = {}
    for tensor in all_tensors(model):
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            continue
        for entry in tensor.external_data:
            if entry.key == "location":
                if entry.value not in stored:
                    source = _weights_path(entry.value, origin, folder)
                    stored[entry.value] = store.put_file(source, ".weights")
                entry.value = stored[entry.value].name
    return sorted(set(stored.values()))


def _weights_path(location: str, origin: str, folder: Path | None) -> Path:
    if folder is None:
        raise ModelError(
            f"The model {origin} keeps its weights in the file {location!r}. "
            "Give the model's path, so that the file can be found beside it."
        )
    path = (folder / location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ModelError(
            f"The model {origin} names the weights file {location!r}, which is outside its "
            "folder. Save the model again with its weights beside it."
        )
    return path
