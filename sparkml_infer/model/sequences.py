"""Outputs that are a sequence of tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ModelError
from sparkml_infer.model.behaviour import OutputLayout
from sparkml_infer.model.variables import Variable, element_dtype

#: "rows": one item for each row. "items": every item holds all the rows. "whole": neither.
Spread = Literal["rows", "items", "whole"]


@dataclass(frozen=True)
class SequenceLayout(OutputLayout):
    spread: Spread = "whole"
    #: Whether an item's first axis counts rows.
    items_have_batch_axis: bool = False

    def by_row(self, result: Any, rows: int) -> Array:
        """For each row, the list of its tensors. With one item a row, the list has just that."""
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
            items = [result[row]] if self.spread == "rows" else result
            at = 0 if self.spread == "rows" else row
            arranged[row] = (
                [item[at, ...] for item in items] if self.items_have_batch_axis else items
            )
        return arranged


def find_sequence_layout(
    output: Variable, seen: Mapping[int, Sequence[Array]], sized_by_values: bool
) -> SequenceLayout:
    """`seen` holds the sequence from runs of so many rows."""
    items = [(rows, item) for rows, run in seen.items() for item in run]
    if len({item.ndim for _, item in items}) != 1:
        raise ModelError(
            f"Trial runs did not show one rank for the tensors in the sequence {output}. "
            "Leave it out with `outputs`, or pick an inner tensor in its place."
        )
    spread: Spread = "whole"
    batched = False
    same_length = len({len(run) for run in seen.values()}) == 1
    if not sized_by_values and same_length and all(i.shape[:1] == (n,) for n, i in items):
        spread, batched = "items", True
    elif not sized_by_values and max(seen) > 1 and all(len(run) == n for n, run in seen.items()):
        spread, batched = "rows", all(item.shape[:1] == (1,) for _, item in items)
    depth = items[0][1].ndim - batched + (spread != "rows")
    return SequenceLayout(
        output.name,
        element_dtype(output),
        (None,) * depth,
        mixes_rows=spread == "whole",
        spread=spread,
        items_have_batch_axis=batched,
    )
