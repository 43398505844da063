"""The values of the `model` and `tokenizer` Params."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from sparkml_infer.model import configs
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


class TokenizerReference(str):
    """The same for a tokenizer that is given apart from the model."""

    origin: str
    #: Stored copies of the tokenizer and its settings, by their own names.
    companions: Mapping[str, Path]


def make_tokenizer_reference(origin: str, companions: Mapping[str, Path]) -> TokenizerReference:
    reference = TokenizerReference(f"{origin} (sha256:{companions[configs.TOKENIZER].stem[:12]})")
    reference.origin, reference.companions = origin, companions
    return reference
