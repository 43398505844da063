"""Which rows get no result and why, and which get one for only a part of their input."""

from collections.abc import Callable

import numpy as np

from sparkml_infer.batching.arrays import Indices, Mask


class RowFaults:
    """A row with a null input is missing, which is never an error. Any other fault is invalid."""

    def __init__(self, count: int) -> None:
        self.missing: Mask = np.zeros(count, bool)
        self.invalid: Mask = np.zeros(count, bool)
        self.truncated: Mask = np.zeros(count, bool)
        self.reasons = np.full(count, None, object)

    @property
    def usable(self) -> Mask:
        return ~(self.missing | self.invalid)

    def mark_missing(self, rows: Indices, reason: str) -> None:
        self.reasons[rows[~self.missing[rows]]] = reason
        self.missing[rows] = True
        self.invalid[rows] = False

    def mark_invalid(self, rows: Indices, reason: Callable[[int], str]) -> None:
        fresh = rows[~(self.missing[rows] | self.invalid[rows])]
        self.reasons[fresh] = [reason(row) for row in fresh.tolist()]
        self.invalid[fresh] = True

    def mark_row_invalid(self, row: int, reason: str) -> None:
        self.mark_invalid(np.array([row]), lambda _: reason)
