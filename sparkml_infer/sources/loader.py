"""Putting a model on a device, without Spark."""

from sparkml_infer.errors import ModelError
from sparkml_infer.model.cache import cached_model
from sparkml_infer.model.devices import Device
from sparkml_infer.model.loaded import LoadedModel
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.repairs import repaired
from sparkml_infer.sources.pinning import ModelSource, pin_model


def load_model(
    source: ModelSource, device: str | Device = "auto", *, num_threads: int | None = None
) -> LoadedModel:
    """Load anything that a stage's `model` takes, on "auto", "cpu", "cuda" or "cuda:N".

    Equal content on the same device shares one session. `num_threads` defaults to every core.
    """
    device = Device.parse(device)
    return cached_model(repaired(pin_model(source).bundle), device, RuntimeOptions(num_threads))


def load_model_from_bytes(
    data: bytes, device: str | Device = "auto", *, num_threads: int | None = None
) -> LoadedModel:
    """`load_model` for the bytes of an ONNX file."""
    if not isinstance(data, bytes | bytearray | memoryview):
        raise ModelError(f"Expected bytes, not a {type(data).__name__}. Use load_model for that.")
    return load_model(data, device, num_threads=num_threads)
