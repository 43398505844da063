"""The rows of one model run."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.errors import ParamError

Arrays: TypeAlias = Array | Sequence[ArrayLike] | Mapping[str, ArrayLike]


@dataclass(frozen=True)
class DataDesc:
    """Describes one array of a batch.

    Parameters
    ----------
    name : str
        The model input that the array feeds.
    shape : tuple of int
        The shape of the array.
    dtype : numpy.dtype, default float32
        The type of its elements.
    layout : str, optional
        One letter for each axis, such as "NCHW". N marks the batch axis, which is otherwise first.

    Examples
    --------
    >>> DataDesc("tokens", (12, 4), "int64", layout="TN").batch_axis
    1
    """

    name: str
    shape: tuple[int, ...]
    dtype: DTypeLike = np.float32
    layout: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "dtype", np.dtype(self.dtype))
        if self.layout and len(self.layout) != len(self.shape):
            raise ParamError(
                f"The layout {self.layout!r} of {self.name!r} names {len(self.layout)} axes, but "
                f"its shape {self.shape} has {len(self.shape)}. Give one letter for each axis."
            )

    @property
    def batch_axis(self) -> int:
        """The position of the axis that counts the rows."""
        return max((self.layout or "").find("N"), 0)


class DataBatch:
    """Arrays that hold the same rows, for one run of a model.

    Parameters
    ----------
    data : array, list of arrays or dict
        The inputs. They are kept as a list, and the keys of a dict go into `data_desc`.
    label : array, list of arrays or dict, optional
        The labels, which are kept in the same way.
    index : array of int, optional
        The position of each row in its source.
    pad : int, default 0
        How many of the last rows are filler.
    bucket_key : hashable, optional
        Names the group of rows of one shape that the batch belongs to.
    data_desc, label_desc : list of DataDesc, optional
        One descriptor for each array.

    Examples
    --------
    >>> batch = DataBatch({"x": np.zeros((3, 2))})
    >>> batch.size, batch.data_desc[0].name
    (3, 'x')
    """

    def __init__(
        self,
        data: Arrays,
        label: Arrays | None = None,
        index: ArrayLike | None = None,
        pad: int = 0,
        bucket_key: Hashable = None,
        data_desc: Sequence[DataDesc] | None = None,
        label_desc: Sequence[DataDesc] | None = None,
    ) -> None:
        self.data, self.data_desc = _described("data", data, data_desc)
        if not self.data:
            raise ParamError("A DataBatch needs data: give at least one array.")
        labels, self.label_desc = _described("label", label, label_desc)
        self.label = labels or None
        self.index: Indices | None = None if index is None else np.asarray(index, np.int64)
        self.pad = pad
        self.bucket_key = bucket_key

        sizes = _sizes(self.data, self.data_desc) + _sizes(labels, self.label_desc)
        if self.index is not None:
            sizes.append(len(self.index))
        if len(set(sizes)) > 1:
            raise ParamError(
                f"A batch's data, label and index must have equally many rows, not {sizes}."
            )
        #: Rows in the arrays, filler included.
        self.size = sizes[0] if sizes else 1
        if not 0 <= pad <= self.size:
            raise ParamError(f"pad must be between 0 and the batch's {self.size} rows, not {pad}.")

    def __repr__(self) -> str:
        return f"DataBatch(shapes={[array.shape for array in self.data]}, pad={self.pad})"

    @property
    def batch_axes(self) -> list[int]:
        """The batch axis of each array in `data`."""
        return _batch_axes(self.data, self.data_desc)

    def take(self, positions: ArrayLike) -> DataBatch:
        """Select some of the rows.

        Parameters
        ----------
        positions : array of int
            The rows to take, in order.

        Returns
        -------
        DataBatch
            A batch without filler.

        Examples
        --------
        >>> DataBatch(np.array([5, 6, 7])).take([2, 0]).data
        [array([7, 5])]
        """
        return self._select(np.asarray(positions, np.int64), pad=0)

    def padded(self, size: int) -> DataBatch:
        """Grow the batch with filler. That repeats the last row, since zeros may be invalid.

        Parameters
        ----------
        size : int
            The number of rows that the new batch has.

        Returns
        -------
        DataBatch

        Examples
        --------
        >>> batch = DataBatch(np.arange(3)).padded(5)
        >>> batch.data, batch.pad
        ([array([0, 1, 2, 2, 2])], 2)
        """
        if size == self.size:
            return self
        if not 0 < self.size < size:
            raise ParamError(f"A batch of {self.size} rows cannot be padded to {size}.")
        positions = np.minimum(np.arange(size), self.size - 1)
        return self._select(positions, pad=self.pad + size - self.size)

    def _select(self, positions: Indices, pad: int) -> DataBatch:
        data, data_desc = _rows_at(positions, self.data, self.data_desc)
        label, label_desc = _rows_at(positions, self.label or [], self.label_desc)
        if self.index is None:
            index = positions
        else:
            index = self.index[positions]
        return DataBatch(data, label, index, pad, self.bucket_key, data_desc, label_desc)

    class Builder:
        """Collects the parts of a DataBatch one by one. Only the data is required.

        Each setter takes what the DataBatch parameter of that name takes, or its items one by one,
        and returns the builder. `build` returns the batch.

        Examples
        --------
        >>> DataBatch.Builder().set_data(np.arange(3)).set_pad(1).build()
        DataBatch(shapes=[(3,)], pad=1)
        """

        def __init__(self) -> None:
            self._parts: dict[str, Any] = {"data": None}

        def set_data(self, *data: Any) -> DataBatch.Builder:
            return self._set("data", _one_or_all(data))

        def set_label(self, *label: Any) -> DataBatch.Builder:
            return self._set("label", _one_or_all(label))

        def set_index(self, *index: Any) -> DataBatch.Builder:
            return self._set("index", np.ravel(index))

        def set_pad(self, pad: int) -> DataBatch.Builder:
            return self._set("pad", pad)

        def set_bucket_key(self, bucket_key: Hashable) -> DataBatch.Builder:
            return self._set("bucket_key", bucket_key)

        def provide_data_desc(self, *descs: DataDesc | Sequence[DataDesc]) -> DataBatch.Builder:
            return self._set("data_desc", _one_or_all(descs))

        def provide_label_desc(self, *descs: DataDesc | Sequence[DataDesc]) -> DataBatch.Builder:
            return self._set("label_desc", _one_or_all(descs))

        def build(self) -> DataBatch:
            return DataBatch(**self._parts)

        def _set(self, part: str, value: object) -> DataBatch.Builder:
            self._parts[part] = value
            return self


def _one_or_all(arguments: tuple[Any, ...]) -> Any:
    """Let a setter take its items one by one, or as a single list or dict."""
    if len(arguments) == 1 and isinstance(arguments[0], Sequence | Mapping):
        return arguments[0]
    return arguments


def _described(
    role: str, source: Arrays | None, descs: Sequence[DataDesc] | None
) -> tuple[list[Array], list[DataDesc] | None]:
    if source is None:
        arrays = []
    elif isinstance(source, Mapping):
        by_name = {name: np.asarray(array) for name, array in source.items()}
        descs = descs or [
            DataDesc(name, array.shape, array.dtype) for name, array in by_name.items()
        ]
        if [desc.name for desc in descs] != list(by_name):
            raise ParamError(f"The {role} descriptors must name {list(by_name)}, in that order.")
        arrays = list(by_name.values())
    else:
        arrays = [
            np.asarray(array) for array in (source if isinstance(source, Sequence) else [source])
        ]
    if not descs:
        return arrays, None
    described = [desc.shape for desc in descs]
    shapes = [array.shape for array in arrays]
    if described != shapes:
        raise ParamError(
            f"The {role} descriptors give shapes {described}, but the arrays {shapes}."
        )
    return arrays, list(descs)


def _batch_axes(arrays: list[Array], descs: list[DataDesc] | None) -> list[int]:
    if descs:
        return [desc.batch_axis for desc in descs]
    return [0] * len(arrays)


def _sizes(arrays: list[Array], descs: list[DataDesc] | None) -> list[int]:
    axes = _batch_axes(arrays, descs)
    return [array.shape[axis] for array, axis in zip(arrays, axes, strict=True) if array.ndim]


def _rows_at(
    positions: Indices, arrays: list[Array], descs: list[DataDesc] | None
) -> tuple[list[Array], list[DataDesc] | None]:
    taken = [
        array.take(positions, axis) if array.ndim else array
        for array, axis in zip(arrays, _batch_axes(arrays, descs), strict=True)
    ]
    if descs is None:
        return taken, None
    pairs = zip(descs, taken, strict=True)
    return taken, [
        DataDesc(desc.name, array.shape, desc.dtype, desc.layout) for desc, array in pairs
    ]
