"""Reading the nodes and weights of an ONNX graph, and adding to it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sparkml_infer.batching.arrays import Array
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import BY_ONNX_NAME, Label, Variable

UNDECLARED = "undeclared"
#: The start of the name of every node and tensor that this package adds.
ADDED = "sparkml_infer/"
#: {a post transform: the operator that does the same}
TRANSFORM_OPERATORS = {"NONE": "Identity", "LOGISTIC": "Sigmoid", "SOFTMAX": "Softmax"}

# The opset from which each operator takes its axes as an input and not as an attribute.
_AXES_ARE_INPUT_FROM = {"ReduceSum": 13, "Unsqueeze": 13}
_OTHER_REDUCTIONS_FROM = 18
_POST_TRANSFORMS = dict(enumerate(("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")))

# int64 holds shapes, axes and indices.
_NOT_LEARNT = (TensorProto.UNDEFINED, TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)


def read_graph(bundle: ModelBundle) -> onnx.ModelProto:
    """Return a fresh copy of the bundle's graph. External weights stay on disk."""
    return onnx.load_model(bundle.graph_path, load_external_data=False)


def attributes(node: onnx.NodeProto, *starts: str) -> dict[str, Any]:
    """Return a node's attributes, or those whose names have a prefix.

    A forest's attributes are too long to read without need.
    """
    wanted = (attribute for attribute in node.attribute if attribute.name.startswith(starts or ""))
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in wanted}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def with_nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Yield the node and, at any depth, the nodes in its branches and loop bodies."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from with_nested(inner)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for owner in (model.graph, *model.functions):
        for node in owner.node:
            yield from with_nested(node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs = [model.graph]
    sparse = []
    for node in all_nodes(model):
        graphs += subgraphs(node)
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
    for graph in graphs:
        yield from graph.initializer
        sparse += graph.sparse_initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


def names_read(node: onnx.NodeProto) -> set[str]:
    """Return every tensor that a node reads.

    Its subgraphs may read those of the enclosing graph.
    """
    nested = list(with_nested(node))
    returned = {
        info.name for subgraph in nested for graph in subgraphs(subgraph) for info in graph.output
    }
    return {name for subgraph in nested for name in subgraph.input if name} | returned


def upstream(graph: onnx.GraphProto, names: set[str]) -> Iterator[onnx.NodeProto]:
    """Yield the nodes that the named tensors are computed from."""
    producers = {name: node for node in graph.node for name in node.output if name}
    pending = list(names)
    while pending:
        if node := producers.get(pending.pop()):
            for name in node.output:
                producers.pop(name, None)
            pending += names_read(node)
            yield node


def class_labels(node: onnx.NodeProto) -> tuple[Label, ...]:
    """Return the classes of a ZipMap or of a classifier operator."""
    lists = [attribute for attribute in node.attribute if attribute.name.startswith("classlabels_")]
    return tuple(
        label for tensors in lists for label in (*tensors.ints, *map(bytes.decode, tensors.strings))
    )


def post_transform(node: onnx.NodeProto) -> str:
    """Return what a model operator does to its scores.

    TreeEnsemble numbers what the others name.
    """
    value = attributes(node, "post_transform").get("post_transform", 0)
    return str(value.decode() if isinstance(value, bytes) else _POST_TRANSFORMS.get(value))


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs that a caller must feed: a weight may be listed as an input too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    return [info for info in graph.input if info.name not in weights]


def to_variable(info: onnx.ValueInfoProto) -> Variable:
    known = BY_ONNX_NAME.get(_type_name(info.type))
    tensor = info.type.tensor_type
    shape = None
    if tensor.HasField("shape"):
        shape = tuple(map(_axis, tensor.shape.dim))
    return Variable(info.name, known.dtype if known else _type_name(info.type), shape)


def _axis(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:  # Some exporters write -1 for dynamic.
        return dim.dim_value
    return dim.dim_param or None


def _type_name(declared: onnx.TypeProto) -> str:
    match declared.WhichOneof("value"):
        case "tensor_type":
            return _element_name(declared.tensor_type.elem_type)
        case "sequence_type":
            return f"sequence({_type_name(declared.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(declared.optional_type.elem_type)})"
        case "map_type":
            keys = declared.map_type.key_type
            values = declared.map_type.value_type
            return f"map({_element_name(keys)},{_type_name(values)})"
        case other:
            return str(other or UNDECLARED).removesuffix("_type")


def _element_name(code: int) -> str:
    names = {value: name.lower() for name, value in onnx.TensorProto.DataType.items()}
    return str(names.get(code, f"element type {code}"))


class NodeBuilder:
    """Adds nodes in the model's own opset, which cannot be changed without risk."""

    def __init__(self, model: onnx.ModelProto, position: int | None = None) -> None:
        """Add nodes before the node at `position`, or else at the end."""
        self._graph = model.graph
        if position is None:
            self._position = len(model.graph.node)
        else:
            self._position = position
        standard = [
            opset.version for opset in model.opset_import if opset.domain in ("", "ai.onnx")
        ]
        self._opset = max(standard, default=13)
        if not standard:
            model.opset_import.append(helper.make_opsetid("", self._opset))

    def add(self, operator: str, *inputs: str, output: str | None = None, **settings: Any) -> str:
        name = f"{ADDED}{operator}_{self._position}_{len(self._graph.node)}"
        node = helper.make_node(operator, inputs, [output or name], name, **settings)
        self._graph.node.insert(self._position, node)
        self._position += 1
        return output or name

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def along(self, operator: str, tensor: str, axes: list[int], **settings: Any) -> str:
        if self._opset >= _AXES_ARE_INPUT_FROM.get(operator, _OTHER_REDUCTIONS_FROM):
            return self.add(operator, tensor, self.constant(axes, np.int64), **settings)
        return self.add(operator, tensor, axes=axes, **settings)


def read_weights(bundle: ModelBundle) -> Iterator[tuple[str, Array]]:
    """Yield each weight by name, flattened. External weights are read one at a time."""
    model = read_graph(bundle)
    tensors = [(tensor.name, tensor) for tensor in model.graph.initializer]
    for node in all_nodes(model):
        tensors += [
            (weight.name, weight) for graph in subgraphs(node) for weight in graph.initializer
        ]
        for attribute in node.attribute:
            if node.domain == "ai.onnx.ml":  # Trees and linear models keep theirs in attributes.
                name = f"{node.name or node.op_type}.{attribute.name}"
                tensors.append((name, attribute.t))
                if attribute.floats:
                    yield name, np.array(attribute.floats)
            elif node.op_type == "Constant" and np.prod(attribute.t.dims) > 1:
                tensors.append((node.output[0], attribute.t))
    for name, tensor in tensors:
        if tensor.data_type not in _NOT_LEARNT:
            yield name, _values(tensor, bundle)


def _values(tensor: onnx.TensorProto, bundle: ModelBundle) -> Array:
    copy = TensorProto()  # Loading would leave the external data in the graph.
    copy.CopyFrom(tensor)
    values = numpy_helper.to_array(copy, str(bundle.folder)).reshape(-1)
    if values.dtype.kind in "iuf":
        return values
    return values.astype(np.float32)
