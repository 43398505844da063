"""The numbers that a model has learnt."""

from collections.abc import Iterator

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from sparkml_infer.batching.arrays import Array
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.graph import all_nodes, read_graph, subgraphs

# int64 holds shapes, axes and indices.
_NOT_LEARNT = (TensorProto.UNDEFINED, TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)


def read_weights(bundle: ModelBundle) -> Iterator[tuple[str, Array]]:
    """Flat, and by name. External weights are read one at a time."""
    model = read_graph(bundle)
    tensors = [(tensor.name, tensor) for tensor in model.graph.initializer]
    for node in all_nodes(model):
        tensors += [(each.name, each) for graph in subgraphs(node) for each in graph.initializer]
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
    return values if values.dtype.kind in "iuf" else values.astype(np.float32)
