"""Loading a model for use without Spark."""

from typing import TYPE_CHECKING, Any

from sparkml_infer.engines.base import Device, Placement
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel, OnnxRuntimeSpec
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.library_calls import plan_library_call
from sparkml_infer.graph.loading import bundle_file
from sparkml_infer.graph.repairs import repaired
from sparkml_infer.importers.files import needs_permission
from sparkml_infer.model.limits import DEFAULT_LIMITS
from sparkml_infer.sources.model_files import ModelFile, open_source

if TYPE_CHECKING:
    from sparkml_infer.model_kinds.pinning import ModelSource


def load_model(
    source: "ModelSource",
    device: str | Device = "auto",
    *,
    num_threads: int | None = None,
    allow_pickle: bool = False,
) -> LoadedModel:
    """Load a model on a device, for use without Spark.

    Models with equal content on the same device share one session of the runtime.

    Parameters
    ----------
    source : str, path, bytes, model object or function
        Whatever a stage takes as its `model`.
    device : str or Device, default "auto"
        "auto", "cpu", "cuda" or "cuda:N".
    num_threads : int, optional
        The threads of the runtime. By default it uses every core.
    allow_pickle : bool, default False
        Whether the source may be a pickle, or anything else whose loading can run code.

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
    if isinstance(source, str) and hasattr(source, "model"):  # The value of a stage's getModel().
        bundle = getattr(source.model, "bundle", None)
        opened: Any = source
    else:
        with open_source(source, DEFAULT_LIMITS, allow_pickle) as opened:
            bundle = None
            if isinstance(opened, ModelFile):
                bundle = bundle_file(opened.content, opened.origin, opened.fetch)
    if bundle is None:
        # An ONNX model is loaded without PySpark.
        from sparkml_infer.stages import loaded_tabular

        pinned = loaded_tabular.settled(opened)
        bundle = getattr(pinned.model, "bundle", None)
        if bundle is None:
            return loaded_tabular.LoadedTabularModel(
                pinned, device=device, numThreads=num_threads, allowPickle=allow_pickle
            )
        is_trusted = True
    else:
        is_trusted = allow_pickle
    if bundle.calls_library:
        if not is_trusted:
            raise needs_permission("in this graph", "is a Python pickle")
        return plan_library_call(bundle, device).open(bundle.folder, Placement(num_threads))
    bundle = repaired(bundle)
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
