"""Editing a graph so that it gives exactly the tensors that are wanted."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from sparkml_infer.graph import analysis
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import all_nodes, class_labels, names_read, read_graph, upstream
from sparkml_infer.graph.repairs import repaired
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import (
    Label,
)
from sparkml_infer.storage import store


@dataclass(frozen=True)
class Selection:
    #: Its outputs are the wanted tensors, in any order.
    bundle: ModelBundle
    #: For each output that was a ZipMap and is now a tensor, the keys of its columns.
    map_keys: Mapping[str, tuple[Label, ...]]


@functools.lru_cache(maxsize=128)
def inner_tensors(bundle: ModelBundle) -> tuple[str, ...]:
    return tuple(name for node in read_graph(bundle).graph.node for name in node.output if name)


@store.cached(lambda selection: selection.bundle.paths)
def select(bundle: ModelBundle, wanted: frozenset[str], locale: str | None) -> Selection:
    """Cut a graph down to the `wanted` outputs or inner tensors.

    Whatever they do not need is dropped, inputs too.
    """
    bundle = repaired(bundle)
    model = read_graph(bundle)
    map_keys = _cut_zip_maps(model)
    edited = _set_outputs(model, wanted, bundle)
    edited |= _prune(model.graph)
    edited |= locale is not None and _set_locale(model, locale)
    if edited or map_keys:
        bundle = bundle_graph(model, model.SerializeToString())
    return Selection(bundle, map_keys)


def _cut_zip_maps(model: onnx.ModelProto) -> dict[str, tuple[Label, ...]]:
    """Replace each ZipMap, which makes a Python dict for every row, by its input."""
    keys: dict[str, tuple[Label, ...]] = {}
    for node in model.graph.node:
        if node.op_type == "ZipMap":
            keys[node.output[0]] = class_labels(node)
            # skl2onnx feeds it doubles too, though a map holds only floats.
            cast = helper.make_node("Cast", node.input, node.output, to=onnx.TensorProto.FLOAT)
            node.CopyFrom(cast)
        elif node.op_type == "Identity" and node.input[0] in keys:
            keys[node.output[0]] = keys[node.input[0]]
    for info in (*model.graph.output, *model.graph.value_info):
        if info.name in keys:
            shape = [None, len(keys[info.name])]
            info.type.CopyFrom(helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, shape))
    if keys and not any(opset.domain in ("", "ai.onnx") for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid("", 13))
    return keys


def _set_outputs(model: onnx.ModelProto, wanted: frozenset[str], bundle: ModelBundle) -> bool:
    inner = sorted(wanted - {info.name for info in model.graph.output})
    dropped = _keep_only(model.graph.output, lambda info: info.name in wanted)
    if inner:
        stripped = read_graph(bundle)
        _cut_zip_maps(stripped)
        analysis.strip_for_inference(stripped)
        inferred = analysis.infer_types(stripped)
        # With no type, the runtime works it out.
        model.graph.output.extend(
            inferred.get(name, onnx.ValueInfoProto(name=name)) for name in inner
        )
    return dropped or bool(inner)


def _prune(graph: onnx.GraphProto) -> bool:
    outputs = {info.name for info in graph.output}
    nodes = list(upstream(graph, outputs))
    computed = {name for node in nodes for name in node.output if name}
    needed = outputs.union(*map(names_read, nodes))
    dropped = [
        _keep_only(graph.node, lambda node: not computed.isdisjoint(node.output)),
        _keep_only(graph.input, lambda info: info.name in needed),
        _keep_only(graph.initializer, lambda tensor: tensor.name in needed),
        _keep_only(graph.sparse_initializer, lambda tensor: tensor.values.name in needed),
    ]
    return any(dropped)


def _set_locale(model: onnx.ModelProto, locale: str) -> bool:
    nodes = [node for node in all_nodes(model) if node.op_type == "StringNormalizer"]
    for node in nodes:
        _keep_only(node.attribute, lambda attribute: attribute.name != "locale")
        node.attribute.append(helper.make_attribute("locale", locale))
    return bool(nodes)


def _keep_only(items: Any, keep: Callable[[Any], bool]) -> bool:
    """Delete from a protobuf list in place, since rebuilding it would copy the weights."""
    unwanted: Sequence[int] = [position for position, item in enumerate(items) if not keep(item)]
    for position in reversed(unwanted):
        del items[position]
    return bool(unwanted)
