"""Adding pooling and normalising to a graph, so that hidden states never leave the device."""

import itertools
from dataclasses import dataclass
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto, helper

from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import ADDED, NodeBuilder, read_graph
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import RowShape, Variable
from sparkml_infer.storage import store

#: What is pooled, and the result. Both are float32.
HIDDEN = f"{ADDED}hidden"
EMBEDDING = f"{ADDED}embedding"

_SMALLEST_NORM = 1e-12

PoolingMode = Literal["mean", "cls", "max", "none"]


@dataclass(frozen=True)
class Pooling:
    tensor: str
    row_shape: RowShape
    #: "mean", "max", "cls" or "none".
    mode: PoolingMode
    #: The axes of a row that hold tokens or pixels.
    axes: tuple[int, ...]
    #: The input that is 0 for padding. It is added to the model if it has none.
    mask: Variable | None
    normalizes: bool
    #: How many values to keep from the start of a finished embedding, if not all.
    kept: int | None = None

    @property
    def result_shape(self) -> RowShape:
        if self.kept:
            return (self.kept,)
        if self.mode != "none":
            return tuple(size for axis, size in enumerate(self.row_shape) if axis not in self.axes)
        if len(self.axes) == 1:
            return self.row_shape
        return (None,)


@store.cached(lambda bundle: bundle.paths)
def add_pooling(bundle: ModelBundle, pooling: Pooling) -> ModelBundle:
    """Return the bundle with the further output EMBEDDING, in float32."""
    model = read_graph(bundle)
    if pooling.mask is not None and pooling.mask not in bundle.inputs:
        mask = helper.make_tensor_value_info(
            pooling.mask.name, TensorProto.INT64, pooling.mask.shape
        )
        model.graph.input.append(mask)
    cast = helper.make_node("Cast", [pooling.tensor], [HIDDEN], HIDDEN, to=TensorProto.FLOAT)
    model.graph.node.append(cast)
    nodes = NodeBuilder(model)
    result = _pooled(nodes, HIDDEN, pooling)
    if pooling.kept:
        result = nodes.add("Gather", result, nodes.constant(range(pooling.kept), np.int64), axis=1)
    if pooling.normalizes:
        norm = nodes.along("ReduceL2", result, [len(pooling.result_shape)])
        result = nodes.add("Div", result, nodes.add("Max", norm, nodes.constant(_SMALLEST_NORM)))
    model.graph.node.append(helper.make_node("Identity", [result], [EMBEDDING], EMBEDDING))
    shape = [None, *pooling.result_shape]
    model.graph.output.append(helper.make_tensor_value_info(EMBEDDING, TensorProto.FLOAT, shape))
    return bundle_graph(model, model.SerializeToString())


def pooling_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes that make EMBEDDING from HIDDEN."""
    after = itertools.dropwhile(lambda node: HIDDEN not in node.output, graph.node)
    return [node for node in list(after)[1:] if node.name.startswith(ADDED)]


def _pooled(nodes: NodeBuilder, hidden: str, pooling: Pooling) -> str:
    axes = [axis + 1 for axis in pooling.axes]
    if pooling.mode == "none":
        if len(axes) == 1:
            return hidden
        return nodes.add("Flatten", hidden, axis=1)
    if pooling.mode == "cls":
        return nodes.add("Gather", hidden, nodes.constant(0, np.int64), axis=1)
    if pooling.mask is None:
        operator = "ReduceMean" if pooling.mode == "mean" else "ReduceMax"
        return nodes.along(operator, hidden, axes, keepdims=0)
    is_real = nodes.add("Cast", pooling.mask.name, to=TensorProto.BOOL)
    # Not a product with the mask, which would let a NaN in the padding through.
    blank = nodes.constant(0 if pooling.mode == "mean" else -np.inf)
    masked = nodes.add("Where", nodes.along("Unsqueeze", is_real, [2]), hidden, blank)
    if pooling.mode == "max":
        return nodes.along("ReduceMax", masked, axes, keepdims=0)
    count = nodes.along("ReduceSum", nodes.add("Cast", is_real, to=TensorProto.FLOAT), axes)
    return nodes.add("Div", nodes.along("ReduceSum", masked, axes, keepdims=0), count)
