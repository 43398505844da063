"""Converting a graph to int8 or fp16 with the runtime's own tools."""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

import onnx

from sparkml_infer.engines.onnx_runtime.internals import float16_model
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.loading import bundle_file
from sparkml_infer.graph.nodes import read_graph
from sparkml_infer.graph.pooling import EMBEDDING, HIDDEN, pooling_nodes
from sparkml_infer.graph.selection import select
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.storage import store

logger = logging.getLogger(__name__)

# Convolutions are left alone: quantised this way, they run slower than in float.
_QUANTISED = ["MatMul", "Attention", "LSTM"]
# The tools write a file of a fixed name beside the graph.
_lock = threading.Lock()


@store.cached(lambda bundle: bundle.paths)
def convert(bundle: ModelBundle, precision: str) -> ModelBundle:
    """The same inputs and outputs, computed in "int8" or "fp16"."""
    with _lock, tempfile.TemporaryDirectory() as scratch, _root_logger_untouched():
        target = Path(scratch, "converted.onnx")
        try:
            (_to_int8 if precision == "int8" else _to_fp16)(bundle, target)
        except Exception as error:
            raise ModelError(
                f"ONNX Runtime cannot convert the model to {precision}: {error!r}. Unset precision."
            ) from None
        converted = bundle_file(target.read_bytes(), precision, target.with_name)
    if precision == "int8" and not converted.operators - bundle.operators:
        logger.warning("precision='int8' has no effect: the model has no float weight matrices.")
        return bundle
    return converted


def _to_int8(bundle: ModelBundle, target: Path) -> None:
    from onnxruntime.quantization import quantize_dynamic

    quantize_dynamic(
        bundle.graph_path,
        target,
        op_types_to_quantize=_QUANTISED,
        per_channel=True,
        # With the full range, sums overflow on x86 processors that lack VNNI.
        reduce_range=True,
        use_external_data_format=bool(bundle.weight_files),
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )


def _to_fp16(bundle: ModelBundle, target: Path) -> None:
    # Sums over tokens would overflow, so pooling is taken off and put back. Nodes that the tool is
    # merely told to skip still pass their results on in fp16.
    whole = read_graph(bundle).graph
    pooling = pooling_nodes(whole)
    kept = frozenset(HIDDEN if v.name == EMBEDDING else v.name for v in bundle.outputs)
    rest = select(bundle, kept, None).bundle if pooling else bundle
    model = float16_model(rest.graph_path)
    if pooling:
        graph, inputs = model.graph, {info.name: info for info in model.graph.input}
        for field in ("input", "output"):
            graph.ClearField(field)
        graph.input.extend(inputs.get(info.name, info) for info in whole.input)
        graph.output.extend(whole.output)
        graph.node.extend(pooling)
    onnx.save_model(model, target, save_as_external_data=bool(bundle.weight_files), location="data")


@contextlib.contextmanager
def _root_logger_untouched() -> Iterator[None]:
    """The tools log through the root logger, which would set up logging in the user's program."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
