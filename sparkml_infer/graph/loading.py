"""Turning bytes into a graph and its bundle, or saying what they are instead."""

import functools
import re
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx
import onnxruntime
from google.protobuf.message import DecodeError
from onnx import helper

from sparkml_infer.engines.onnx_runtime.internals import reason
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.nodes import all_nodes, all_tensors, class_labels, fed_inputs, to_variable
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.limits import MOST_FEATURES
from sparkml_infer.storage import store

_OLD_XGBOOST = (
    "in XGBoost's old binary format. Load it with an XGBoost before 3.1, and save it again under "
    "a name that ends in .ubj."
)
#: That format may have no signature. After 136 bytes of settings, it names an objective and a
#: booster.
_OLD_XGBOOST_NAMES = re.compile(rb"(?s).{137}\0{7}[a-z]+:[a-z]+.\0{7}(gbtree|gblinear|dart)")
_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer. Run `git lfs pull` to fetch the real file.",
    b"PK\x03\x04": "a zip archive that is cut off, or holds no known model.",
    b"\x1f\x8b": "a gzip archive. Unpack it first.",
    b"binf": _OLD_XGBOOST,
    b"<": "a web page or XML. Download the raw file.",
    b"{": "JSON text, such as a config or a dump. Give the file that save_model writes.",
}


def parse_model(data: bytes, origin: str) -> onnx.ModelProto:
    """Return the model in `data`, checked to be whole and of a version that the runtime loads."""
    for signature, format_name in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise ModelError(f"The model {origin} is not ONNX but {format_name}")
    if _OLD_XGBOOST_NAMES.match(data):
        raise ModelError(f"The model {origin} is not ONNX but {_OLD_XGBOOST}")
    if not data:
        raise ModelError(f"The model {origin} is empty. Copy or export it again.")
    damaged = ModelError(
        f"The model {origin} ({len(data):,} bytes) is cut off, damaged or not ONNX. "
        "Copy or export it again."
    )
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise damaged from None
    # A file cut between two fields still parses. The opsets are written after the graph.
    if not (model.ir_version and model.graph.output and model.opset_import):
        raise damaged
    if not all(map(_has_sound_indices, all_nodes(model))):
        raise ModelError(
            f"ONNX Runtime cannot load the model {origin}, since its trees name features or "
            "outputs that it lacks. It is damaged or wrongly exported. Give the original model."
        )
    _check_versions(model, origin)
    return model


def _has_sound_indices(node: onnx.NodeProto) -> bool:
    """Check what older runtimes trust in a tree ensemble. All of them check its children."""
    if not node.op_type.startswith("TreeEnsemble"):
        return True
    numbers = {attribute.name: attribute for attribute in node.attribute}
    if "n_targets" in numbers:
        outputs = numbers["n_targets"].i
    else:
        outputs = MOST_FEATURES
    if "classlabels_int64s" in numbers or "classlabels_strings" in numbers:
        outputs = max(len(class_labels(node)), 1)
    ends = dict.fromkeys(("class_ids", "leaf_targetids", "target_ids"), outputs)
    ends["nodes_featureids"] = MOST_FEATURES
    bounded = ((numbers[name].ints, end) for name, end in ends.items() if name in numbers)
    return outputs <= MOST_FEATURES and all(
        min(indices, default=0) >= 0 and max(indices, default=0) < end for indices, end in bounded
    )


def _check_versions(model: onnx.ModelProto, origin: str) -> None:
    runtime = f"ONNX Runtime {onnxruntime.__version__}"
    if refusal := _refusal(model.ir_version, "", 13):
        raise ModelError(
            f"The model {origin} has IR version {model.ir_version}, which is too new for "
            f"{runtime}. Upgrade the runtime, or export with a lower ir_version. ({refusal})"
        )
    for opset in model.opset_import:
        if refusal := _refusal(model.ir_version, opset.domain, opset.version):
            raise ModelError(
                f"The model {origin} uses opset {opset.version} of {opset.domain or 'ai.onnx'}, "
                f"which is too new for {runtime}. Upgrade the runtime, or export with a lower "
                f"opset. ({refusal})"
            )


@functools.lru_cache(maxsize=128)
def _refusal(ir_version: int, domain: str, version: int) -> str | None:
    """Return why the runtime refuses these versions, if it does.

    Offer the runtime an empty graph, since it has no call that tells its newest versions.
    """
    value = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "versions", [value], [value])
    opset = helper.make_opsetid(domain, version)
    empty = helper.make_model(graph, ir_version=ir_version, opset_imports=[opset])
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1
    try:
        onnxruntime.InferenceSession(empty.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception as error:
        return reason(error)
    return None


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
        opsets=tuple(
            dict.fromkeys(
                (opset.domain or "ai.onnx", opset.version) for opset in model.opset_import
            )
        ),
        operators=frozenset(node.op_type for node in all_nodes(model)),
        is_fp16=_is_fp16(model),
    )


def _is_fp16(model: onnx.ModelProto) -> bool:
    """Return whether a graph computes in fp16. Weights that are widened before use do not count."""
    halves = {
        tensor.name
        for tensor in model.graph.initializer
        if tensor.data_type == onnx.TensorProto.FLOAT16
    }
    products = (node for node in model.graph.node if node.op_type in _PRODUCTS)
    return any(halves.intersection(node.input) for node in products) and not any(
        tensor.data_type == onnx.TensorProto.FLOAT and sum(size > 1 for size in tensor.dims) > 1
        for tensor in all_tensors(model)
    )


def _weight_locations(model: onnx.ModelProto) -> Iterator[onnx.StringStringEntryProto]:
    for tensor in all_tensors(model):
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            yield from (entry for entry in tensor.external_data if entry.key == "location")
