"""An ONNX graph and a tokenizer whose files are pinned."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sparkml_infer.model import configs
from sparkml_infer.model.variables import Variable

#: The first node of a graph whose model could not be exported. It stands for a call of the model's
#: own library, and its last input is a pickle. docs/architecture.md explains it.
LIBRARY_CALL = "LibraryCall"
LIBRARY_DOMAIN = "sparkml_infer"


@dataclass(frozen=True)
class ModelBundle:
    """The files of one ONNX graph and its signature. It is small enough to travel inside a task.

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
    #: Whether its matrix products and convolutions are in fp16.
    is_fp16: bool = field(default=False, compare=False)

    @property
    def calls_library(self) -> bool:
        return LIBRARY_CALL in self.operators

    @property
    def graph_path(self) -> Path:
        return self.folder / f"{self.digest}.onnx"

    @property
    def paths(self) -> list[Path]:
        return [self.graph_path, *(self.folder / name for name in self.weight_files)]


@dataclass(frozen=True)
class PinnedGraph:
    """An ONNX graph with the files that were found beside it."""

    #: Where it came from, for messages.
    origin: str
    bundle: ModelBundle
    #: Stored copies of the files, by their own names.
    companions: Mapping[str, Path]


class TokenizerReference(str):
    """The value of the Param `tokenizer`: its origin and hash as text, which carries its files."""

    origin: str
    #: Stored copies of the tokenizer and its settings, by their own names.
    companions: Mapping[str, Path]


def make_tokenizer_reference(origin: str, companions: Mapping[str, Path]) -> TokenizerReference:
    reference = TokenizerReference(f"{origin} (sha256:{companions[configs.TOKENIZER].stem[:12]})")
    reference.origin = origin
    reference.companions = companions
    return reference
