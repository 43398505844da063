"""Heads turn a run's outputs into result columns. The stages differ only in their heads."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol, TypeAlias

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.columns.outputs import Field, Nested
from sparkml_infer.errors import ModelError
from sparkml_infer.model.behaviour import OutputLayout

#: How much was added to each row of the run along one of the inputs' row axes.
Padding: TypeAlias = Callable[[int], Indices]


@dataclass(frozen=True)
class ResultColumn:
    """A column, and the fields of its head that Spark makes it from."""

    name: str
    fields: tuple[str, ...]
    #: "pairs" zips two arrays into one of structs.
    form: Literal["plain", "vector", "pairs"] = "plain"
    #: The values in every row of a Vector, array or map, if known.
    size: int | None = None


class Head(Protocol):
    @property
    def layouts(self) -> Sequence[OutputLayout]:
        """The outputs that it reads."""

    @property
    def fields(self) -> Mapping[str, Field]:
        """What it sends to Spark."""

    @property
    def columns(self) -> Sequence[ResultColumn]:
        """What Spark makes of that."""

    @property
    def reading(self) -> Mapping[str, str]:
        """What was decided about the outputs and why, by topic, for a description."""

    def finish(self, tensors: Mapping[str, Array], padding: Padding) -> Mapping[str, Nested]:
        """The fields for one run. `tensors` holds each output by name, with one entry a row."""


def as_matrix(tensor: Array, layout: OutputLayout, size: int) -> Array:
    """One line a row, for where the schema promises `size` values in each."""
    if tensor.size != len(tensor) * size:
        raise ModelError(
            f"The output {layout.name!r} has {tensor.size // len(tensor)} values for a row, but "
            f"{size} were expected. Give its shape with outputShapes, or take it as an array with "
            "OnnxTransformer."
        )
    return tensor.reshape(len(tensor), size)
