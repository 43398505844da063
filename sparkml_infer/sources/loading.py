"""Loading an ONNX model on a device, without Spark."""

from typing import Any

from sparkml_infer.engines.base import Device, Placement
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel, OnnxRuntimeSpec
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.loading import bundle_file
from sparkml_infer.graph.repairs import repaired
from sparkml_infer.importers.files import NATIVE_SUFFIXES, load_native
from sparkml_infer.importers.importing import library_of
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.limits import DEFAULT_LIMITS
from sparkml_infer.sources.model_files import OnnxSource, open_model_file


def load_model(
    source: OnnxSource, device: str | Device = "auto", *, num_threads: int | None = None
) -> LoadedModel:
    """Load an ONNX model on a device, for use without Spark.

    Models with equal content on the same device share one session of the runtime.

    Parameters
    ----------
    source : str, path, bytes or onnx.ModelProto
        The model, from any place that a stage can read it from.
    device : str or Device, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    num_threads : int, optional
        The threads of the runtime. By default it uses every core.

    Returns
    -------
    LoadedModel

    Examples
    --------
    >>> import onnx
    >>> graph = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["" : 17]>'
    ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    ... )
    >>> load_model(graph, device="cpu")
    LoadedModel('x' -> 'y', cpu)
    """
    device = Device.parse(device)
    bundle = repaired(_bundle_of(source))
    spec = OnnxRuntimeSpec(bundle, device, RuntimeOptions())
    return spec.open(bundle.folder, Placement(num_threads))


def load_model_from_bytes(
    data: bytes, device: str | Device = "auto", *, num_threads: int | None = None
) -> LoadedModel:
    """Load the bytes of an ONNX file on a device, as `load_model` does.

    Parameters
    ----------
    data : bytes
        The content of the file.
    device : str or Device, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    num_threads : int, optional
        The threads of the runtime. By default it uses every core.

    Returns
    -------
    LoadedModel

    Examples
    --------
    >>> import onnx
    >>> graph = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["" : 17]>'
    ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    ... )
    >>> load_model_from_bytes(graph.SerializeToString(), "cpu").inputs[0].shape
    ('N', 2)
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ModelError(f"Expected bytes, not a {type(data).__name__}. Use load_model for that.")
    return load_model(data, device, num_threads=num_threads)


def _bundle_of(source: Any) -> ModelBundle:
    if isinstance(source, str) and hasattr(source, "model"):  # The value of a stage's getModel().
        bundle: ModelBundle = source.model.as_graph(source, "load_model").bundle
        return bundle
    if library_of(source):
        raise _not_onnx(f"<{type(source).__name__}>")
    with open_model_file(source, DEFAULT_LIMITS, NATIVE_SUFFIXES) as file:
        if load_native(file.content, file.origin, file.limits, file.class_name) is not None:
            raise _not_onnx(file.origin)
        return bundle_file(file.content, file.origin, file.fetch)


def _not_onnx(origin: str) -> ModelError:
    return ModelError(f"load_model takes ONNX, and {origin} is not. Give it to a stage.")
