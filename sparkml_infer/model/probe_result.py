"""How a model treats rows: what the driver learns once and the workers rely on."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import ModelError
from sparkml_infer.model.variables import STRING, DType, Label, RowShape, shape_text

#: In `follows`, the tokens of a text model of fixed length, which are no dynamic axis.
FIXED_TOKENS = -1

#: "rows": one item for each row. "items": every item holds all the rows. "whole": neither.
Spread = Literal["rows", "items", "whole"]


@dataclass(frozen=True)
class OutputLayout:
    """The place of each row's values in one output."""

    name: str
    dtype: DType
    #: None is an unknown rank, which is given flat.
    row_shape: RowShape | None
    #: None: there is no batch axis, so the whole tensor is the result of a one-row run.
    batch_axis: int | None = 0
    #: The batch axis has several entries for each row, as in [2N,1].
    folded: bool = False
    #: In a run of several rows, the output does not tell which values are whose.
    mixes_rows: bool = False
    #: {row axis: the inputs' row axis whose length it has}. None: padding could not be undone.
    follows: Mapping[int, int] | None = None
    #: A row's shape in trial runs, or as declared if that leaves no size open.
    usual_shape: tuple[int, ...] | None = None
    #: The row shape is the user's word, so results are reshaped to it and held to it.
    stated: bool = False
    #: The keys of the map that the model made of each row, before its ZipMap was cut.
    map_keys: tuple[Label, ...] | None = None

    def by_row(self, result: Array, rows: int) -> Array:
        """Check a result against this layout, and return it with the rows on its first axis."""
        arranged = self._arrange(result, rows)
        if arranged is not None and arranged.shape[:1] == (rows,):
            if self.row_shape is None:
                return arranged.reshape(rows, arranged.size // rows)
            if self._has_row_shape(arranged.shape[1:], self.row_shape):
                return arranged
        raise ModelError(
            f"The output {self.name!r} came with shape {shape_text(result.shape)} for {rows} "
            f"row(s), but one {shape_text(self.row_shape)} for each row was expected. "
            "Give its shape with outputShapes, set batchSize=1, or leave it out with `outputs`."
        )

    def _has_row_shape(self, actual: tuple[int, ...], expected: RowShape) -> bool:
        sizes_agree = all(
            expected_size in (None, size)
            for size, expected_size in zip(actual, expected, strict=False)
        )
        return len(actual) == len(expected) and (sizes_agree or not self.stated)

    def _arrange(self, result: Array, rows: int) -> Array | None:
        if self.stated and self.usual_shape is not None:
            if self.batch_axis and result.ndim > self.batch_axis:
                result = np.moveaxis(result, self.batch_axis, 0)
            fits = result.size == rows * math.prod(self.usual_shape)
            by_rows = (*result.shape, 1)[0] % rows == 0
            if fits and by_rows:
                return result.reshape(rows, *self.usual_shape)
            return None
        rank = None
        if self.row_shape is not None:
            rank = len(self.row_shape)
        # A bare squeeze() drops the batch axis when there is only one row.
        squeezed = rows == 1 and not self.folded and result.ndim == (rank or 0)
        if self.batch_axis is None or squeezed:
            return result[np.newaxis]
        if result.ndim <= self.batch_axis:
            return None
        if not self.folded:
            if self.batch_axis:
                return np.moveaxis(result, self.batch_axis, 0)
            return result
        if len(result) % rows:
            return None
        if rank == 1 and result.shape[1:] == (1,):
            inner = ()
        else:
            inner = result.shape[1:]
        return result.reshape(rows, len(result) // rows, *inner)


@dataclass(frozen=True)
class ArrowLayout(OutputLayout):
    """An output that its engine gives as an Arrow array with an entry for each row."""

    #: None if nothing shows it.
    arrow_type: Any = None
    #: What happened on made-up rows, for a message.
    failure: str = ""

    def by_row(self, result: Any, rows: int) -> Any:
        return result


@dataclass(frozen=True)
class ContributionsLayout(OutputLayout):
    #: For each feature, the column that it is made from, or else its own name.
    owners: tuple[str, ...] = ()


@dataclass(frozen=True)
class RowCost:
    """The bytes that a sample row of `elements` input values took. Longer rows scale with it."""

    elements: int
    widest_tensor: int
    results: int

    def working_bytes(self, elements: Indices) -> Indices:
        return np.maximum(elements * self.widest_tensor // self.elements, 1)

    def result_bytes(self, elements: Indices) -> Indices:
        scaled: Indices = np.maximum(elements, self.elements) * self.results // self.elements
        return scaled


def synthetic_rows(shape: tuple[int, ...], dtype: DType, varied: bool) -> Array:
    """Make rows that differ, to show whose values are whose, or else rows of ones.

    Never zeros: an integer division by zero kills older runtimes.
    """
    if dtype == STRING:
        return np.full(shape, "1", STRING)
    if not varied:
        return np.ones(shape, dtype)
    rows = shape[0]
    width = math.prod(shape[1:])
    steps = (3 * np.arange(rows)[:, np.newaxis] + np.arange(width)).reshape(shape)
    values: Array = 1 + steps % 7 / 8 if dtype.kind == "f" else 1 + steps % 2
    return values.astype(dtype)


def black_picture(side: int = 32) -> bytes:
    """Make the content of a BMP file, without a library for images."""
    size = 3 * side * side
    header = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + size, 54, 40, side, side, 1, 24)
    return header + bytes(size)


@dataclass(frozen=True)
class KnownGoodBatch:
    """Made-up rows that the model scored on the driver. An error they get is no row's fault."""

    #: For each input, with the batch axis.
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[DType, ...]
    is_varied: bool

    def tensors(self) -> list[Array]:
        inputs = zip(self.shapes, self.dtypes, strict=True)
        return [synthetic_rows(shape, dtype, self.is_varied) for shape, dtype in inputs]


@dataclass(frozen=True)
class ProbeResult:
    outputs: Mapping[str, OutputLayout]
    cost: RowCost
    #: The rows that every run must have, whether declared or found by trying.
    fixed_batch_size: int | None = None
    fails_on_one_row: bool = False
    #: {input: length of the table that it indexes}
    table_sizes: Mapping[str, int] = field(default_factory=dict)
    #: The inputs whose values are rounded to float32 on their way into trees.
    rounded_for_trees: frozenset[str] = frozenset()
    #: {output: its values for made-up rows of positive numbers, with one entry a row}
    samples: Mapping[str, Array] = field(default_factory=dict)
    #: The samples for inputs of both signs, which some models are not meant for.
    signed_samples: Mapping[str, Array] = field(default_factory=dict)
    #: None if the driver could not run the model.
    good_batch: KnownGoodBatch | None = None
    #: The outputs whose values for a row were seen to change with the other rows of its batch.
    mixed_outputs: tuple[str, ...] = ()
    #: Whether it scales its values by the range of the whole batch.
    is_dynamically_quantised: bool = False
    #: Whether a row is a pair of texts.
    reads_pairs: bool = False


@dataclass(frozen=True)
class SequenceLayout(OutputLayout):
    spread: Spread = "whole"
    #: Whether an item's first axis counts rows.
    items_have_batch_axis: bool = False

    def by_row(self, result: Any, rows: int) -> Array:
        """Return the list of each row's tensors. With one item a row, the list has just that."""
        rank = len(self.row_shape or ()) - (self.spread != "rows") + self.items_have_batch_axis
        leading = {"rows": 1, "items": rows, "whole": None}[self.spread]
        fits = all(
            item.ndim == rank and (not self.items_have_batch_axis or len(item) == leading)
            for item in result
        )
        if not fits or (self.spread == "rows" and len(result) != rows):
            raise ModelError(
                f"The sequence {self.name!r} came with items of shapes "
                f"{[item.shape for item in result[:5]]} for {rows} row(s), unlike in trial runs. "
                "Leave this output out with `outputs`."
            )
        arranged = np.empty(rows, object)
        for row in range(rows):
            if self.spread == "rows":
                items = [result[row]]
            else:
                items = result
            position = 0 if self.spread == "rows" else row
            if self.items_have_batch_axis:
                arranged[row] = [item[position, ...] for item in items]
            else:
                arranged[row] = items
        return arranged
