"""The graph that stands for a model which its own library runs."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import helper

from sparkml_infer.engines.base import Device
from sparkml_infer.engines.library_call import LibraryCallSpec
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import read_graph
from sparkml_infer.model.bundle import LIBRARY_CALL, LIBRARY_DOMAIN, ModelBundle
from sparkml_infer.model.variables import Variable, tensor_dtype
from sparkml_infer.storage import store

_PICKLE = "library.pickle"
_OPSET = 18
_IR_VERSION = 8


def write_library_graph(
    path: Path, pickled: bytes, inputs: Sequence[Variable], outputs: Sequence[Variable], reason: str
) -> None:
    """Write the graph, and the pickle beside it as its weights.

    `reason` says why it is no export.
    """
    path.with_name(_PICKLE).write_bytes(pickled)
    weights = onnx.TensorProto(name=_PICKLE, data_type=onnx.TensorProto.UINT8, dims=[len(pickled)])
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value=_PICKLE)
    results = [replace(variable, name=f"library/{variable.name}") for variable in outputs]
    call = helper.make_node(
        LIBRARY_CALL,
        [*(variable.name for variable in inputs), _PICKLE],
        [variable.name for variable in results],
        domain=LIBRARY_DOMAIN,
        doc_string=reason,
    )
    copies = (
        helper.make_node("Identity", [result.name], [output.name])
        for result, output in zip(results, outputs, strict=True)
    )
    graph = helper.make_graph(
        [call, *copies],
        "library",
        list(map(_value_info, inputs)),
        list(map(_value_info, outputs)),
        [weights],
        value_info=list(map(_value_info, results)),
    )
    opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(LIBRARY_DOMAIN, 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
    path.write_bytes(model.SerializeToString())


def _value_info(variable: Variable) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(tensor_dtype(variable))
    return helper.make_tensor_value_info(variable.name, element, variable.shape)


def why_not_exported(bundle: ModelBundle) -> str:
    return str(_call_of(read_graph(bundle)).doc_string)


def _call_of(model: onnx.ModelProto) -> onnx.NodeProto:
    call: onnx.NodeProto = next(node for node in model.graph.node if node.op_type == LIBRARY_CALL)
    return call


def plan_library_call(bundle: ModelBundle, device: Device) -> LibraryCallSpec:
    return replace(_split(bundle), device=device)


@store.cached(lambda spec: spec.rest.paths)
def _split(bundle: ModelBundle) -> LibraryCallSpec:
    """Take the call out of a graph. Its results become inputs of the rest."""
    model = read_graph(bundle)
    graph = model.graph
    call = _call_of(model)
    *inputs, pickle_name = call.input
    outputs = tuple(call.output)
    weights = next(tensor for tensor in graph.initializer if tensor.name == pickle_name)
    file = next(entry.value for entry in weights.external_data if entry.key == "location")
    graph.node.remove(call)
    graph.initializer.remove(weights)
    read = {name for node in graph.node for name in node.input}
    known = {info.name: info for info in (*graph.value_info, *graph.input)}
    names = (*outputs, *(info.name for info in graph.input))
    fed = [
        onnx.ValueInfoProto.FromString(known[name].SerializeToString())
        for name in names
        if name in read
    ]
    for field in ("input", "value_info"):
        graph.ClearField(field)
    graph.input.extend(fed)
    rest = bundle_graph(model, model.SerializeToString())
    return LibraryCallSpec(bundle, rest, file, tuple(inputs), outputs, Device("cpu"))
