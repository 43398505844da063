"""Small real models, written in ONNX's text syntax."""

import json

import numpy as np
import onnx
from onnx import numpy_helper


def model(signature, body, *, opset=17, ml_opset=3, **weights):
    """`weights` become initializers. Integers are int64 and other numbers float32."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "ai.onnx.ml" : {ml_opset}]>'
    parsed = onnx.parser.parse_model(f"{header} graph_ {signature} {{ {body} }}")
    for name, value in weights.items():
        array = np.asarray(value)
        if array.dtype == np.float64 and not isinstance(value, np.ndarray):
            array = array.astype(np.float32)
        parsed.graph.initializer.append(numpy_helper.from_array(array, name))
    return parsed


def identity(element="float", shape="[N]"):
    return model(f"({element}{shape} x) => ({element}{shape} y)", "y = Identity(x)")


def scale(factor=2.0, shape="[N,2]"):
    return model(f"(float{shape} x) => (float{shape} y)", "y = Mul(x, factor)", factor=factor)


def row_sum(element="float", shape="[N,4]"):
    batch = shape[1:].split(",")[0]
    signature = f"({element}{shape} x) => ({element}[{batch}] y)"
    return model(signature, "y = ReduceSum<keepdims=0>(x, axes)", axes=[1])


def difference():
    return model("(float[N] a, float[N] b) => (float[N] y)", "y = Sub(a, b)")


def lookup():
    """Throws on an index past 2. The addition hides the table from the check before the run."""
    body = "i = Add(x, zero) y = Gather(table, i)"
    return model("(int64[N] x) => (float[N] y)", body, zero=0, table=[10.0, 20.0, 30.0])


def batch_size(shape="[N,?]"):
    """Tells each row how many rows ran with it."""
    body = "rows = Shape<end=1>(x) y = Expand(rows, rows)"
    return model(f"(float{shape} x) => (int64[N] y)", body)


def renamed(proto, **names):
    """With names that the text syntax cannot spell."""
    for info in (*proto.graph.input, *proto.graph.output):
        info.name = names.get(info.name, info.name)
    for node in proto.graph.node:
        for listed in (node.input, node.output):
            listed[:] = [names.get(name, name) for name in listed]
    return proto


def without_shapes(proto):
    for info in (*proto.graph.input, *proto.graph.output):
        info.type.tensor_type.ClearField("shape")
    return proto


def zip_map_classifier(classes):
    """Gives its input as the probabilities, and the likeliest class, as skl2onnx would."""
    kind, attribute = ("string", "strings") if isinstance(classes[0], str) else ("int64", "int64s")
    body = f"""best = ArgMax<axis=1, keepdims=0>(x) label = Gather(classes, best)
        shares = ai.onnx.ml.Normalizer<norm="L1">(x)
        probabilities = ai.onnx.ml.ZipMap<classlabels_{attribute}={json.dumps(classes)}>(shares)"""
    outputs = f"{kind}[N] label, seq(map({kind}, float)) probabilities"
    table = np.array(classes, object if kind == "string" else np.int64)
    return model(f"(float[N,{len(classes)}] x) => ({outputs})", body, classes=table)


def logits(width, last="Identity"):
    """Gives its input as the scores, after the operator `last`."""
    signature = f"(float[N,{width}] x) => (float[N,{width}] y)"
    return model(
        signature, f"z = MatMul(x, eye) y = {last}(z)", eye=np.eye(width, dtype=np.float32)
    )


def large_table(megabytes, start=0):
    """Adds `start` to an index, by way of a table of that size."""
    table = np.arange(start, start + megabytes * 250_000, dtype=np.int32)
    return model("(int64[N] x) => (int32[N] y)", "y = Gather(table, x)", table=table)


def save_with_external_weights(folder, factor):
    folder.mkdir(parents=True)
    path = folder / "model.onnx"
    proto = scale(np.full(2, factor, np.float32))
    onnx.save(proto, path, save_as_external_data=True, location="weights", size_threshold=0)
    return path


def stump(kind="Regressor", element="float", weights=(1.0, 2.0), ids=(0, 0), **settings):
    """One tree, that splits its input's first value at 0. Each leaf has half of the weights."""
    part, leaves = "target" if kind == "Regressor" else "class", len(weights) // 2
    tree = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.0, 0.0, 0.0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        f"{part}_treeids": [0] * len(weights),
        f"{part}_nodeids": [1] * leaves + [2] * leaves,
        f"{part}_ids": list(ids),
        f"{part}_weights": list(weights),
    }
    if kind == "Regressor":
        names, outputs, settings = "y", "float[N,1] y", {"n_targets": 1, **settings}
    else:
        label = "string" if "classlabels_strings" in settings else "int64"
        names, outputs = "label, y", f"{label}[N] label, float[N,2] y"
    listed = ", ".join(f"{key}={json.dumps(value)}" for key, value in (tree | settings).items())
    body = f"{names} = ai.onnx.ml.TreeEnsemble{kind}<{listed}>(x)"
    return model(f"({element}[N,?] x) => ({outputs})", body)
