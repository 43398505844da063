"""Converting a graph to int8 or fp16, and fusing its attention, with the runtime's own tools."""

import contextlib
import logging
import tempfile
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

import onnx

from sparkml_infer.engines.base import Precision
from sparkml_infer.engines.onnx_runtime.internals import float16_model, fused_model
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.loading import bundle_file, bundle_graph
from sparkml_infer.graph.nodes import read_graph
from sparkml_infer.graph.pooling import EMBEDDING, HIDDEN, pooling_nodes
from sparkml_infer.graph.selection import select
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.storage import store

logger = logging.getLogger(__name__)

# Convolutions are left alone: quantised this way, they run slower than in float.
_QUANTISED = ["MatMul", "Attention", "LSTM"]
_FUSED = {"Attention", "MultiHeadAttention"}
# The tools write a file of a fixed name beside the graph.
_lock = threading.Lock()


@store.cached(lambda bundle: bundle.paths)
def convert(bundle: ModelBundle, precision: Precision) -> ModelBundle:
    """Convert a graph to compute in "int8" or "fp16", with the same inputs and outputs."""
    try:
        converted = _made_with(_to_int8 if precision == "int8" else _to_fp16, bundle)
    except Exception as error:
        raise ModelError(
            f"ONNX Runtime cannot convert the model to {precision}: {error!r}. Unset precision."
        ) from None
    if precision == "int8" and not converted.operators - bundle.operators:
        logger.warning("precision='int8' has no effect: the model has no float weight matrices.")
        return bundle
    return converted


def fuse_attention(bundle: ModelBundle) -> ModelBundle | None:
    """Fuse a graph's attention, or return None if the tool finds none.

    The tool matches loosely, so the caller must check the result.
    """
    try:
        fused = _made_with(_to_fused, bundle)
    except Exception as error:
        logger.warning("Attention is not fused, since the runtime's optimizer failed: %r", error)
        return None
    has_fused = not _FUSED.isdisjoint(fused.operators - bundle.operators)
    if has_fused and fused.inputs == bundle.inputs:
        return fused
    return None


def _made_with(tool: Callable[[ModelBundle, Path], None], bundle: ModelBundle) -> ModelBundle:
    with _lock, tempfile.TemporaryDirectory() as scratch, _root_logger_untouched():
        target = Path(scratch, "converted.onnx")
        tool(bundle, target)
        return bundle_file(target.read_bytes(), target.name, target.with_name)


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
    _edit_below_pooling(float16_model, bundle, target)


def _to_fused(bundle: ModelBundle, target: Path) -> None:
    _edit_below_pooling(lambda graph: fused_model(onnx.load_model(graph)), bundle, target)


def _edit_below_pooling(
    edit: Callable[[Path], onnx.ModelProto], bundle: ModelBundle, target: Path
) -> None:
    whole = read_graph(bundle).graph
    pooling = pooling_nodes(whole)
    model = edit((_without_pooling(bundle) if pooling else bundle).graph_path)
    if pooling:
        graph = model.graph
        inputs = {info.name: info for info in model.graph.input}
        for field in ("input", "output"):
            graph.ClearField(field)
        graph.input.extend(inputs.get(info.name, info) for info in whole.input)
        graph.output.extend(whole.output)
        graph.node.extend(pooling)
    onnx.save_model(model, target, save_as_external_data=bool(bundle.weight_files), location="data")


def _without_pooling(bundle: ModelBundle) -> ModelBundle:
    output_names = frozenset(
        HIDDEN if variable.name == EMBEDDING else variable.name for variable in bundle.outputs
    )
    model = read_graph(select(bundle, output_names, None).bundle)
    # The type cannot be inferred through fused operators.
    (hidden,) = (info for info in model.graph.output if info.name == HIDDEN)
    hidden.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return bundle_graph(model, model.SerializeToString())


@contextlib.contextmanager
def _root_logger_untouched() -> Iterator[None]:
    """Restore the root logger, through which the tools would set up the user's logging."""
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)
    try:
        yield
    finally:
        logging.root.removeHandler(placeholder)
