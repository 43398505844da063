"""The task seam: a task asks the model for tensors, and its head makes columns of them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol, runtime_checkable

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices, bounds_of, within
from sparkml_infer.errors import ModelError
from sparkml_infer.inputs.arrow import convert_elements, list_lengths
from sparkml_infer.inputs.base import InputPlan, Splitting
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.model.variables import (
    BY_DTYPE,
    DOUBLE,
    DType,
    Label,
    RowShape,
    shape_text,
)

INT = np.dtype(np.int32)

_UINT64_DIGITS = 20


@dataclass(frozen=True)
class RunInfo:
    """The facts that a head has about the rows of one run, apart from their tensors."""

    #: How much was added to each row along one of the inputs' row axes.
    padding: Callable[[int], Indices]
    #: What the encoders noted about each row, by name.
    extras: Mapping[str, Array]


@dataclass(frozen=True)
class Field:
    """The type of one result."""

    dtype: DType
    #: Levels of arrays.
    depth: int
    #: Given these, the innermost level is a map from them.
    keys: tuple[Label, ...] | None = None
    #: The values that it can take, if it holds labels.
    labels: tuple[Label, ...] | None = None
    #: Given this, the values are an Arrow array of this type, which may hold nulls at any level.
    arrow_type: pa.DataType | None = None


@dataclass(frozen=True)
class NestedValues:
    """The results of some rows: all the values, and the lengths of the arrays at each level."""

    values: Array
    lengths: Sequence[Indices] = ()

    @classmethod
    def of_tensor(cls, tensor: Array) -> "NestedValues":
        """Make one row of each entry on the first axis."""
        shape = tensor.shape
        lengths = [np.full(math.prod(shape[:axis]), shape[axis]) for axis in range(1, len(shape))]
        return cls(tensor.reshape(-1), lengths)

    @classmethod
    def of_padded(cls, tensor: Array, shapes: Indices) -> "NestedValues":
        """Make one row of each entry on the first axis, cut back to its own shape."""
        return cls(tensor[within(shapes, tensor.shape[1:])], _level_lengths(shapes))

    @classmethod
    def of_items(cls, items: Sequence[Array], rank: int, dtype: DType) -> "NestedValues":
        """Make one row of each item. Their shapes may differ."""
        shapes = np.array([item.shape for item in items], np.int64).reshape(len(items), rank)
        values = np.concatenate([np.empty(0, dtype), *(item.reshape(-1) for item in items)])
        return cls(values, _level_lengths(shapes))

    def flattened(self) -> "NestedValues":
        """Return the results with one flat array a row."""
        bounds = np.arange(len(self.lengths[0] if self.lengths else self.values) + 1)
        for lengths in self.lengths:
            bounds = bounds_of(lengths)[bounds]
        return NestedValues(self.values, [np.diff(bounds)])


def element_type(dtype: DType) -> pa.DataType:
    """Return the Arrow type that carries every value of `dtype` into Spark."""
    name = BY_DTYPE[dtype].column_type
    if name == "decimal":
        return pa.decimal128(_UINT64_DIGITS, 0)
    return pa.type_for_alias(name)


def to_column(pieces: Sequence[NestedValues], field: Field) -> pa.Array:
    """Join the rows of several runs into one column."""
    if field.arrow_type is not None:
        return pa.concat_arrays(
            [pa.nulls(0, field.arrow_type), *(piece.values for piece in pieces)]
        )
    column = _elements(_joined([piece.values for piece in pieces], field.dtype), field.dtype)
    for level in reversed(range(field.depth)):
        lengths = _joined([piece.lengths[level] for piece in pieces], np.dtype(np.int64))
        offsets = pa.array(bounds_of(lengths), pa.int32())
        if field.keys is None or level < field.depth - 1:
            list_type = pa.list_(pa.field("element", column.type, nullable=False))
            column = pa.ListArray.from_arrays(offsets, column, list_type)
        else:
            keys = pa.array(field.keys).take(np.arange(len(column)) % len(field.keys))
            column = pa.MapArray.from_arrays(offsets, keys, column)
    return column


def _level_lengths(shapes: Indices) -> list[Indices]:
    levels = range(shapes.shape[1])
    return [np.repeat(shapes[:, level], shapes[:, :level].prod(axis=1)) for level in levels]


def _joined(arrays: Sequence[Array], dtype: DType) -> Array:
    if len(arrays) == 1:
        return arrays[0]
    return np.concatenate(arrays or [np.empty(0, dtype)])


def _elements(values: Array, dtype: DType) -> pa.Array:
    target = element_type(dtype)
    if pa.types.is_decimal(target):
        return pa.array(values).cast(target)
    return pa.array(values.astype(target.to_pandas_dtype(), copy=False), target)


@dataclass(frozen=True)
class ResultColumn:
    """A column, and the fields of its head that Spark makes it from."""

    name: str
    fields: tuple[str, ...]
    #: "records" zips arrays into one of structs.
    form: Literal["plain", "vector", "records"] = "plain"
    #: The values in every row of a Vector, array or map, if known.
    size: int | None = None

    def array(self, parts: Sequence[pa.Array]) -> pa.Array:
        """Return what Spark would make of the fields, with an array of doubles for a Vector."""
        if self.form == "plain":
            return parts[0]
        if self.form == "records":
            items = pa.StructArray.from_arrays([part.flatten() for part in parts], self.fields)
        else:
            items = pa.array(convert_elements(parts[0].flatten(), DOUBLE)[0])
        offsets = pa.array(bounds_of(list_lengths(parts[0])), pa.int32())
        return pa.ListArray.from_arrays(offsets, items, mask=parts[0].is_null())


class Head(Protocol):
    @property
    def layouts(self) -> Sequence[OutputLayout]:
        """The outputs that it reads."""

    @property
    def fields(self) -> Mapping[str, Field]:
        """The fields that it sends to Spark."""

    @property
    def columns(self) -> Sequence[ResultColumn]:
        """The columns that Spark makes of the fields."""

    @property
    def decisions(self) -> Mapping[str, str]:
        """What was decided about the outputs and why, by topic, for a description."""

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> Mapping[str, NestedValues]:
        """Return the fields for one run.

        `tensors` holds each output by name, with one entry a row.
        """


@runtime_checkable
class MergingHead(Head, Protocol):
    """A head that can make one row's result from those of the row's pieces."""

    @property
    def piece_fields(self) -> Mapping[str, Field]:
        """The fields that `finish` gives for a piece."""

    def merge(self, fields: Mapping[str, pa.Array], bounds: Indices) -> Mapping[str, pa.Array]:
        """Merge the results of each row's pieces.

        `fields` has an entry for each piece. `bounds` tells where each row's pieces start.
        """


def joined_lists(lists: pa.ListArray, bounds: Indices) -> pa.ListArray:
    """Join the lists between each two bounds, end to end."""
    return pa.ListArray.from_arrays(lists.offsets.take(bounds), lists.values, lists.type)


@dataclass(frozen=True)
class RecordsHead:
    """A base class for heads whose one column is a list of records for each row."""

    #: The type of each field of a record.
    types: ClassVar[Mapping[str, DType]]

    column: str

    @property
    def label_names(self) -> tuple[str, ...]:
        """The values that a record's `label` can take."""
        raise NotImplementedError

    @property
    def fields(self) -> dict[str, Field]:
        fields = {name: Field(dtype, 1) for name, dtype in self.types.items()}
        return fields | {"label": Field(self.types["label"], 1, labels=self.label_names)}

    @property
    def columns(self) -> list[ResultColumn]:
        return [ResultColumn(self.column, tuple(self.types), "records")]

    def _as_fields(self, rows: Sequence[Sequence[Array]]) -> dict[str, NestedValues]:
        """Turn records into fields. Each of `rows` has an array for each field."""
        counts = np.array([len(row[0]) for row in rows], np.int64)
        by_field = zip(self.types, zip(*rows, strict=True), strict=True)
        return {name: NestedValues(np.concatenate(arrays), [counts]) for name, arrays in by_field}


class Task(ABC):
    """A task's side on the driver. It reads the model, and its head goes to the workers."""

    #: Whether `make_head` looks at the outputs' values for made-up rows.
    needs_samples: ClassVar[bool] = False
    #: {an extra that its head reads: the error if no encoder notes it}
    needs_extras: ClassVar[Mapping[str, str]] = {}

    @property
    def splitting(self) -> Splitting | None:
        """The way in which each row is cut into several rows for the model, if it is."""
        return None

    @property
    @abstractmethod
    def tensors(self) -> Sequence[str]:
        """The outputs or inner tensors that its head reads."""

    @abstractmethod
    def make_head(self, probe_result: ProbeResult) -> Head:
        """Make the head, once the model has been probed."""


@dataclass(frozen=True)
class Rewrite:
    bundle: ModelBundle
    #: Stands in for the task that asked for this.
    task: Task
    #: The row shapes of new outputs, for a model that the driver does not run.
    output_shapes: Mapping[str, RowShape]
    allows_padding: bool


class RewritingTask(Task):
    """A stage's first task, which extends the graph once it knows the shapes of its tensors."""

    @abstractmethod
    def rewrite(self, inputs: Sequence[InputPlan], probe_result: ProbeResult) -> Rewrite:
        """Extend the graph. The model is then bound and probed again."""


def values_per_row(layout: OutputLayout) -> int:
    """Return the width of an output that must be one number or one list of numbers a row."""
    if layout.usual_shape is None:
        raise ModelError(
            f"How many values the output {layout.name!r} has for a row is not known. "
            f"Say so with outputShapes={{{layout.name!r}: [count]}}."
        )
    sizes = [size for size in layout.usual_shape if size != 1]
    if len(sizes) > 1 or 0 in sizes:
        raise ModelError(
            f"The output {layout.name!r} has the shape {shape_text(layout.row_shape)} for a row, "
            "and not one list. Choose another with modelOutput, or use OnnxTransformer."
        )
    if not sizes:
        return 1
    return sizes[0]


def as_matrix(tensor: Array, layout: OutputLayout, size: int) -> Array:
    """Reshape a tensor to one line a row, where the schema promises `size` values in each."""
    if tensor.size != len(tensor) * size:
        raise ModelError(
            f"The output {layout.name!r} has {tensor.size // len(tensor)} values for a row, but "
            f"{size} were expected. Give its shape with outputShapes, or take it as an array with "
            "OnnxTransformer."
        )
    return tensor.reshape(len(tensor), size)
