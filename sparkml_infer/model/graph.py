"""Reading the parts of an ONNX graph."""

from collections.abc import Iterator

import onnx

from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.dtypes import BY_ONNX_NAME
from sparkml_infer.model.variables import Label, Variable

UNDECLARED = "undeclared"


def read_graph(bundle: ModelBundle) -> onnx.ModelProto:
    """A fresh copy of the bundle's graph. External weights stay on disk."""
    return onnx.load_model(bundle.graph_path, load_external_data=False)


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def with_nested(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """The node and, at any depth, the nodes in its branches and loop bodies."""
    yield node
    for graph in subgraphs(node):
        for inner in graph.node:
            yield from with_nested(inner)


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    for owner in (model.graph, *model.functions):
        for node in owner.node:
            yield from with_nested(node)


def all_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    graphs, sparse = [model.graph], []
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
    """Every tensor that a node reads. Its subgraphs may read those of the enclosing graph."""
    nested = list(with_nested(node))
    returned = {info.name for each in nested for graph in subgraphs(each) for info in graph.output}
    return {name for each in nested for name in each.input if name} | returned


def upstream(graph: onnx.GraphProto, names: set[str]) -> Iterator[onnx.NodeProto]:
    """The nodes that the named tensors are computed from."""
    producers = {name: node for node in graph.node for name in node.output if name}
    pending = list(names)
    while pending:
        if node := producers.get(pending.pop()):
            for name in node.output:
                producers.pop(name, None)
            pending += names_read(node)
            yield node


def class_labels(node: onnx.NodeProto) -> tuple[Label, ...]:
    """The classes of a ZipMap or of a classifier operator."""
    lists = [each for each in node.attribute if each.name.startswith("classlabels_")]
    return tuple(
        label for each in lists for label in (*each.ints, *map(bytes.decode, each.strings))
    )


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs that a caller must feed: a weight may be listed as an input too."""
    weights = {tensor.name for tensor in graph.initializer}
    weights |= {tensor.values.name for tensor in graph.sparse_initializer}
    return [info for info in graph.input if info.name not in weights]


def to_variable(info: onnx.ValueInfoProto) -> Variable:
    known = BY_ONNX_NAME.get(_type_name(info.type))
    tensor = info.type.tensor_type
    shape = tuple(map(_axis, tensor.shape.dim)) if tensor.HasField("shape") else None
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
            keys, values = declared.map_type.key_type, declared.map_type.value_type
            return f"map({_element_name(keys)},{_type_name(values)})"
        case other:
            return str(other or UNDECLARED).removesuffix("_type")


def _element_name(code: int) -> str:
    names = {value: name.lower() for name, value in onnx.TensorProto.DataType.items()}
    return str(names.get(code, f"element type {code}"))
