"""A model or tokenizer whose content is pinned, and the Param value that carries it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sparkml_infer.model import configs
from sparkml_infer.model.native import NativeModel
from sparkml_infer.model.variables import Variable


@dataclass(frozen=True)
class ModelBundle:
    """The files of one model and its signature. Small enough to travel inside a task.

    Bundles are equal when their content is. The graph names its weight files by their hashes, so
    its own hash covers them.
    """

    digest: str
    folder: Path = field(compare=False)
    weight_files: tuple[str, ...] = field(compare=False)
    size: int = field(compare=False)
    #: Without the weights that some exporters list as inputs.
    inputs: tuple[Variable, ...] = field(compare=False)
    outputs: tuple[Variable, ...] = field(compare=False)
    opsets: tuple[tuple[str, int], ...] = field(compare=False)
    operators: frozenset[str] = field(compare=False)
    #: For a model from its own library, whose file then stands in the graph's place.
    native: NativeModel | None = field(default=None, compare=False)
    #: Whether its matrix products and convolutions are in fp16.
    is_fp16: bool = field(default=False, compare=False)

    @classmethod
    def of_native(cls, model: NativeModel, file: Path) -> "ModelBundle":
        """`file` is the stored one that describes it."""
        size = sum(file.with_name(name).stat().st_size for name in (file.name, *model.files))
        signature = model.inputs, model.outputs, (), frozenset[str]()
        return cls(file.stem, file.parent, tuple(model.files), size, *signature, model)

    @property
    def graph_path(self) -> Path:
        return self.folder / f"{self.digest}.{'onnx' if self.native is None else 'json'}"

    @property
    def paths(self) -> list[Path]:
        return [self.graph_path, *(self.folder / name for name in self.weight_files)]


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


def with_companions(model: ModelReference, companions: Mapping[str, Path]) -> ModelReference:
    """Return the same model with other files beside it."""
    return make_reference(model.origin, model.bundle, companions, model.signature)


class TokenizerReference(str):
    """The same for a tokenizer that is given apart from the model."""

    origin: str
    #: Stored copies of the tokenizer and its settings, by their own names.
    companions: Mapping[str, Path]


def make_tokenizer_reference(origin: str, companions: Mapping[str, Path]) -> TokenizerReference:
    reference = TokenizerReference(f"{origin} (sha256:{companions[configs.TOKENIZER].stem[:12]})")
    reference.origin, reference.companions = origin, companions
    return reference
