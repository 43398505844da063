"""Finding the equal rows of a batch, so that the model scores each of them once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.inputs.arrow import null_mask


@dataclass(frozen=True)
class EqualRows:
    #: The rows that equal no earlier one, in order.
    firsts: Indices
    #: For each row, the position of its equal in `firsts`.
    places: Indices

    @classmethod
    def find(cls, batch: pa.RecordBatch) -> "EqualRows | None":
        """Return None if all rows differ, or a column holds arrays, which are not compared."""
        leaves = [leaf for column in batch.columns for leaf in _leaves(column)]
        if any(pa.types.is_nested(leaf.type) for leaf in leaves):
            return None
        codes = np.column_stack(list(map(_codes, leaves)))
        _, firsts, groups = np.unique(codes, axis=0, return_index=True, return_inverse=True)
        if len(firsts) == batch.num_rows:
            return None
        in_order = np.sort(firsts)
        return cls(in_order, np.searchsorted(in_order, firsts[groups.reshape(-1)]))

    @property
    def copies(self) -> Indices:
        """The number of rows that each of `firsts` stands for."""
        return np.bincount(self.places)

    def expand(self, results: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Turn the results of `firsts` into those of all rows, each as soon as it is known."""
        edges = np.append(self.firsts, len(self.places))
        pieces = []
        known = 0
        for piece in results:
            pieces.append(piece)
            places = self.places[edges[known] : edges[known + len(piece)]]
            known += len(piece)
            yield from pa.Table.from_batches(pieces).take(places).to_batches()


def _leaves(array: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_struct(array.type):
        yield array.is_null()
        for field in array.flatten():
            yield from _leaves(field)
    else:
        yield array


def _codes(array: pa.Array) -> Array:
    """Number the distinct values of a column."""
    if array.null_count == len(array):
        return null_mask(array)
    codes: Array = pc.dictionary_encode(array).indices.fill_null(-1).to_numpy()
    return codes
