"""A model whose content is pinned."""

from dataclasses import dataclass, field
from pathlib import Path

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

    @property
    def graph_path(self) -> Path:
        return self.folder / f"{self.digest}.onnx"

    @property
    def paths(self) -> list[Path]:
        return [self.graph_path, *(self.folder / name for name in self.weight_files)]
