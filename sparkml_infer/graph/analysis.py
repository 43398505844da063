"""What can be read off a graph without running it."""

import math
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper, shape_inference

from sparkml_infer.graph.nodes import attributes, names_read, to_variable, upstream, with_nested
from sparkml_infer.model.variables import Variable

# Shape inference reads small constants, such as a Reshape's target. Larger ones are weights.
_MOST_CONSTANT_ELEMENTS = 256

# For each operator, the operands whose values decide the size of its result.
_SIZING_OPERANDS = {
    "Compress": (1,),
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "Loop": (0,),
    "NonMaxSuppression": (0, 1),
    "NonZero": (0,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Reshape": (1,),
    "Slice": (1, 2),
    "SplitToSequence": (1,),
    "Tile": (1,),
    "TopK": (1,),
    "Unique": (0,),
}
_GROWING = {"ConstantOfShape", "Expand", "Loop", "Pad", "Range", "Tile"}
_KEEP_VALUES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}


def strip_for_inference(model: onnx.ModelProto) -> None:
    """Drop the weights' values, which inference would copy, and the shapes that may be untrue."""
    graph = model.graph
    input_names = {info.name for info in graph.input}
    for position in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[position]
        if math.prod(tensor.dims) > _MOST_CONSTANT_ELEMENTS or tensor.external_data:
            if tensor.name not in input_names:
                info = helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
                graph.input.append(info)
            del graph.initializer[position]
    del graph.value_info[:]
    for info in graph.output:
        if info.type.HasField("tensor_type"):
            info.type.tensor_type.ClearField("shape")


def infer_variables(
    stripped: onnx.ModelProto, input_shapes: Mapping[str, tuple[int | None, ...]]
) -> dict[str, Variable]:
    """Return the computed tensors, as far as their types and shapes follow from `input_shapes`."""
    for info in stripped.graph.input:
        if info.name in input_shapes:
            element = info.type.tensor_type.elem_type
            info.type.CopyFrom(helper.make_tensor_type_proto(element, input_shapes[info.name]))
    return {name: to_variable(info) for name, info in infer_types(stripped).items()}


def infer_types(stripped: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    try:
        graph = shape_inference.infer_shapes(stripped, data_prop=True).graph
    except (shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}  # The runtime accepts graphs that onnx does not.
    return {info.name: info for info in (*graph.value_info, *graph.output)}


def sized_by_values(graph: onnx.GraphProto, inputs: set[str]) -> set[str]:
    """Return the tensors whose size depends on the inputs' values, such as a detector's boxes."""
    from_values = set(inputs)
    sized = set[str]()
    for node in graph.node:
        read = names_read(node)
        if read & (sized if node.op_type in ("Shape", "Size") else from_values):
            from_values.update(node.output)
        # A scatter has the shape of its first operand, however many places it writes to.
        if node.op_type.startswith("Scatter"):
            shaped_like = {node.input[0]}
        else:
            shaped_like = read
        if shaped_like & sized or _sizes_by_values(node, from_values):
            sized.update(node.output)
    return sized


def _sizes_by_values(node: onnx.NodeProto, from_values: set[str]) -> bool:
    operands = [
        node.input[i] for i in _SIZING_OPERANDS.get(node.op_type, ()) if i < len(node.input)
    ]
    selects_inside = any(
        inner.op_type in ("Compress", "NonMaxSuppression", "NonZero", "Unique")
        for inner in with_nested(node)
        if inner is not node
    )
    return selects_inside or not from_values.isdisjoint(operands)


def is_fragile(graph: onnx.GraphProto, inputs: Sequence[Variable]) -> bool:
    """Return whether an unusual value could exhaust memory, or crash the runtime as a divisor."""
    from_values = {variable.name for variable in inputs}
    integers = {variable.name for variable in inputs if "int" in str(variable.dtype)}
    for node in (node for outer in graph.node for node in with_nested(outer)):
        if node.op_type in ("Shape", "Size") or from_values.isdisjoint(names_read(node)):
            continue
        divides = node.op_type in ("Div", "Mod") and node.input[1] in integers
        if divides or (node.op_type in _GROWING and _sizes_by_values(node, from_values)):
            return True
        from_values.update(node.output)
        if node.op_type == "Cast":
            is_integer = helper.tensor_dtype_to_np_dtype(attributes(node)["to"]).kind in "iu"
        else:
            is_lookup = node.op_type in ("ArrayFeatureExtractor", "Gather")
            is_integer = not integers.isdisjoint(node.input[:1] if is_lookup else node.input)
        if is_integer:
            integers.update(node.output)
    return False


def rounded_for_trees(graph: onnx.GraphProto) -> set[str]:
    """Return the inputs that reach a tree ensemble as float32, with or without a cast."""
    trees = {name for node in graph.node if "TreeEnsemble" in node.op_type for name in node.input}
    nodes = list(upstream(graph, trees))
    casts = {
        node.input[0]
        for node in nodes
        if node.op_type == "Cast" and attributes(node)["to"] == onnx.TensorProto.FLOAT
    }
    read, cast = (names.union(*map(names_read, upstream(graph, names))) for names in (trees, casts))
    floats = {i.name for i in graph.input if i.type.tensor_type.elem_type == onnx.TensorProto.FLOAT}
    return {info.name for info in graph.input} & ((read & floats) | cast)


def has_targets_without_trees(graph: onnx.GraphProto) -> bool:
    """Return whether a target has no trees, as when onnxmltools gives all trees to the first."""
    for node in graph.node:
        settings = {attribute.name: attribute for attribute in node.attribute}
        counts_targets = {"target_ids", "n_targets"} <= set(settings)
        if counts_targets and len(set(settings["target_ids"].ints)) < settings["n_targets"].i:
            return True
    return False


def table_sizes(graph: onnx.GraphProto, inputs: set[str]) -> dict[str, int]:
    """Return the length of the table, such as an embedding, that each input indexes.

    On a GPU an index out of range gives zeros and no error, so it is checked before the run.
    """
    tables = {tensor.name: tensor.dims for tensor in graph.initializer}
    origin = {name: name for name in inputs}
    sizes: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "Constant" and "value" in attributes(node):
            tables[node.output[0]] = attributes(node)["value"].dims
        elif node.op_type in _KEEP_VALUES and node.input[0] in origin:
            if attributes(node).get("to") != onnx.TensorProto.BOOL:
                origin[node.output[0]] = origin[node.input[0]]
        elif node.op_type == "Gather" and node.input[0] in tables and node.input[1] in origin:
            size = tables[node.input[0]][attributes(node).get("axis", 0)]
            name = origin[node.input[1]]
            sizes[name] = min(size, sizes.get(name, size))
    return sizes


def features_before(graph: onnx.GraphProto, output: str) -> str | None:
    """Return what the last dense layer before `output` reads."""
    dense = [node for node in upstream(graph, {output}) if node.op_type in ("Gemm", "MatMul")]
    if not dense:
        return None
    return str(dense[0].input[0])
