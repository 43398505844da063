"""The value of the `model` Param."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkml_infer.model.bundle import ModelBundle


class ModelReference(str):
    """Where a model came from and its hash, as short text that carries the pinned content."""

    origin: str
    bundle: ModelBundle
    #: Stored copies of the files found beside the model, by their own names.
    companions: Mapping[str, Path]
    #: The columns of the model's MLflow signature, in order.
    signature: Sequence[str] | None


def make_reference(
    origin: str,
    bundle: ModelBundle,
    companions: Mapping[str, Path] | None = None,
    signature: Sequence[str] | None = None,
) -> ModelReference:
    reference = ModelReference(f"{origin} (sha256:{bundle.digest[:12]})")
    reference.origin, reference.bundle = origin, bundle
    reference.companions, reference.signature = companions or {}, signature
    return reference
