"""Making a bundle of a graph."""

from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from sparkml_infer.model import store
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.graph import all_nodes, all_tensors, fed_inputs, to_variable
from sparkml_infer.model.parsing import parse_model


def bundle_file(data: bytes, origin: str, fetch_weights: Callable[[str], Path]) -> ModelBundle:
    """Check an ONNX file and store it. `fetch_weights` finds an external file that it names."""
    model = parse_model(data, origin)
    stored: dict[str, str] = {}
    for entry in _weight_locations(model):
        if entry.value not in stored:
            stored[entry.value] = store.put_file(fetch_weights(entry.value), ".weights").name
        entry.value = stored[entry.value]
    # Another protobuf may write the same graph differently, which would change its hash.
    untouched = all(location == name for location, name in stored.items())
    return bundle_graph(model, data if untouched else model.SerializeToString())


def bundle_graph(model: onnx.ModelProto, data: bytes) -> ModelBundle:
    """Store `data`, the bytes of a graph whose external weights are stored already."""
    path = store.put_bytes(data, ".onnx")
    weights = sorted({entry.value for entry in _weight_locations(model)})
    return ModelBundle(
        digest=path.stem,
        folder=path.parent,
        weight_files=tuple(weights),
        size=len(data) + sum(path.with_name(name).stat().st_size for name in weights),
        inputs=tuple(map(to_variable, fed_inputs(model.graph))),
        outputs=tuple(map(to_variable, model.graph.output)),
        opsets=tuple(dict.fromkeys((o.domain or "ai.onnx", o.version) for o in model.opset_import)),
        operators=frozenset(node.op_type for node in all_nodes(model)),
    )


def _weight_locations(model: onnx.ModelProto) -> Iterator[onnx.StringStringEntryProto]:
    for tensor in all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry for entry in tensor.external_data if entry.key == "location")
