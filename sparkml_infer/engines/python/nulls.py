"""Learning which nulls a Python model refuses, so that many of them do not make a job slow."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Mask
from sparkml_infer.engines.python.frames import is_list

#: Nulls count as refused once this many rows with them have failed alone, and none has passed.
_ROWS_TRIED = 16


class NullRefusals:
    def __init__(self, takes: Callable[[pa.RecordBatch], bool]) -> None:
        """Start with no knowledge. `takes` tells whether the model gives results for some rows."""
        self._takes = takes
        self._accepted: set[str] = set()
        #: The rows that failed, by the columns whose nulls were at fault.
        self._failures = Counter[tuple[str, ...]]()
        #: Whether a good row fails once a column is null.
        self._spoils: dict[str, bool] = {}

    def note_scored(self, rows: pa.RecordBatch) -> None:
        self._accepted |= null_masks(rows).keys()

    def known(self, rows: pa.RecordBatch) -> dict[str, Mask]:
        """Return the rows whose nulls are known to be refused, by the column to name."""
        refused: dict[str, Mask] = {}
        culprits = [names for names, count in self._failures.items() if count >= _ROWS_TRIED]
        masks = null_masks(rows) if culprits else {}
        for names in culprits:
            if set(names) <= masks.keys() and not set(names) <= self._accepted:
                chosen = np.logical_and.reduce([masks[name] for name in names])
                refused[names[0]] = refused.get(names[0], False) | chosen
        return {name: chosen for name, chosen in refused.items() if chosen.any()}

    def find(self, rows: pa.RecordBatch, good_row: pa.RecordBatch | None) -> dict[str, Mask]:
        """Try rows with nulls alone after their batch has failed, and return those that fail."""
        masks = null_masks(rows)
        failed = {name: np.zeros(rows.num_rows, bool) for name in masks}
        is_open = np.ones(rows.num_rows, bool)
        for name, mask in masks.items():
            for chosen in self.known(rows).values():
                is_open &= ~chosen
            candidates = np.flatnonzero(mask & is_open)
            for row in candidates[:: max(len(candidates) // _ROWS_TRIED, 1)][:_ROWS_TRIED]:
                if name in self._accepted or self._takes(rows.take([row, row])):
                    break
                names = self._at_fault([other for other in masks if masks[other][row]], good_row)
                self._failures[names] += 1
                failed[names[0]][row] = True
                is_open[row] = False
        for name, chosen in self.known(rows).items():
            failed[name] |= chosen
        return {name: chosen for name, chosen in failed.items() if chosen.any()}

    def _at_fault(self, names: list[str], good_row: pa.RecordBatch | None) -> tuple[str, ...]:
        """Return one of a row's null columns that alone makes a good row fail, or else all."""
        for name in names:
            if name not in self._spoils and good_row is not None:
                self._spoils[name] = not self._takes(_with_null(good_row, name))
            if self._spoils.get(name):
                return (name,)
        return tuple(names)


def null_masks(rows: pa.RecordBatch) -> dict[str, Mask]:
    """Return which rows hold a null, for each column that has some."""
    masks = zip(rows.schema.names, map(_holds_null, rows.columns), strict=True)
    return {name: mask for name, mask in masks if mask is not None}


def _holds_null(array: pa.Array) -> Mask | None:
    inner = _holds_null(array.flatten()) if is_list(array) else None
    if inner is None and not array.null_count:
        return None
    mask: Mask = np.array(array.is_null().to_numpy(zero_copy_only=False))
    if inner is not None:
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        mask[np.arange(len(array)).repeat(lengths)[inner]] = True
    return mask


def _with_null(rows: pa.RecordBatch, name: str) -> pa.RecordBatch:
    columns = [
        pa.nulls(len(array), array.type) if field.name == name else array
        for field, array in zip(rows.schema, rows.columns, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)
