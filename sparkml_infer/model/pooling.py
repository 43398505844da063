"""Adding pooling and normalising to a graph, so that hidden states never leave the device."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.bundling import bundle_graph
from sparkml_infer.model.graph import read_graph
from sparkml_infer.model.variables import RowShape, Variable

_ADDED = "sparkml_infer/"
#: What is pooled, and the result. Both are float32.
HIDDEN, EMBEDDING = f"{_ADDED}hidden", f"{_ADDED}embedding"

_SMALLEST_NORM = 1e-12
# The opset from which each operator takes its axes as an input and not as an attribute.
_AXES_ARE_INPUT_FROM = {"ReduceSum": 13, "Unsqueeze": 13}
_OTHER_REDUCTIONS_FROM = 18


@dataclass(frozen=True)
class Pooling:
    tensor: str
    row_shape: RowShape
    #: "mean", "max", "cls" or "none".
    mode: str
    #: The axes of a row that hold tokens or pixels.
    axes: tuple[int, ...]
    #: The input that is 0 for padding. It is added to the model if it has none.
    mask: Variable | None
    normalizes: bool

    @property
    def result_shape(self) -> RowShape:
        if self.mode != "none":
            return tuple(size for a, size in enumerate(self.row_shape) if a not in self.axes)
        return self.row_shape if len(self.axes) == 1 else (None,)


@functools.lru_cache(maxsize=128)
def add_pooling(bundle: ModelBundle, pooling: Pooling) -> ModelBundle:
    """The bundle with the further output EMBEDDING, in float32."""
    model = read_graph(bundle)
    if pooling.mask is not None and pooling.mask not in bundle.inputs:
        mask = helper.make_tensor_value_info(
            pooling.mask.name, TensorProto.INT64, pooling.mask.shape
        )
        model.graph.input.append(mask)
    nodes = _Nodes(model)
    cast = helper.make_node("Cast", [pooling.tensor], [HIDDEN], HIDDEN, to=TensorProto.FLOAT)
    model.graph.node.append(cast)
    result = _pooled(nodes, HIDDEN, pooling)
    if pooling.normalizes:
        norm = nodes.along("ReduceL2", result, [len(pooling.result_shape)])
        result = nodes.add("Div", result, nodes.add("Max", norm, nodes.constant(_SMALLEST_NORM)))
    model.graph.node.append(helper.make_node("Identity", [result], [EMBEDDING], EMBEDDING))
    shape = [None, *pooling.result_shape]
    model.graph.output.append(helper.make_tensor_value_info(EMBEDDING, TensorProto.FLOAT, shape))
    return bundle_graph(model, model.SerializeToString())


def pooling_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those that make EMBEDDING of HIDDEN."""
    return [node for node in graph.node if node.name.startswith(_ADDED) and node.name != HIDDEN]


class _Nodes:
    """Appends nodes in the model's own opset, which cannot be changed without risk."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._graph = model.graph
        standard = [o.version for o in model.opset_import if o.domain in ("", "ai.onnx")]
        self._opset = max(standard, default=13)
        if not standard:
            model.opset_import.append(helper.make_opsetid("", self._opset))

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{_ADDED}{operator}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def along(self, operator: str, tensor: str, axes: list[int], **attributes: Any) -> str:
        if self._opset >= _AXES_ARE_INPUT_FROM.get(operator, _OTHER_REDUCTIONS_FROM):
            return self.add(operator, tensor, self.constant(axes, np.int64), **attributes)
        return self.add(operator, tensor, axes=axes, **attributes)


def _pooled(nodes: _Nodes, hidden: str, pooling: Pooling) -> str:
    axes = [axis + 1 for axis in pooling.axes]
    if pooling.mode == "none":
        return hidden if len(axes) == 1 else nodes.add("Flatten", hidden, axis=1)
    if pooling.mode == "cls":
        return nodes.add("Gather", hidden, nodes.constant(0, np.int64), axis=1)
    if pooling.mask is None:
        operator = "ReduceMean" if pooling.mode == "mean" else "ReduceMax"
        return nodes.along(operator, hidden, axes, keepdims=0)
    is_real = nodes.add("Cast", pooling.mask.name, to=TensorProto.BOOL)
    # Not a product with the mask, which would let a NaN in the padding through.
    blank = nodes.constant(0 if pooling.mode == "mean" else -np.inf)
    kept = nodes.add("Where", nodes.along("Unsqueeze", is_real, [2]), hidden, blank)
    if pooling.mode == "max":
        return nodes.along("ReduceMax", kept, axes, keepdims=0)
    count = nodes.along("ReduceSum", nodes.add("Cast", is_real, to=TensorProto.FLOAT), axes)
    return nodes.add("Div", nodes.along("ReduceSum", kept, axes, keepdims=0), count)
