"""One model input across the rows of an Arrow batch."""

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.columns.arrays import list_depth, read_array
from sparkml_infer.columns.elements import read_elements
from sparkml_infer.columns.faults import RowFaults
from sparkml_infer.columns.fitting import excess_text, fit_shapes, misfit_text
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.columns.ragged import DenseRows, JoinedRows, Rows, ShapedRows, within
from sparkml_infer.columns.vectors import read_vectors


class InputRows:
    """Checks the rows' shapes once, then gives a tensor for any choice of usable rows."""

    def __init__(self, values: ShapedRows, plan: InputPlan, faults: RowFaults) -> None:
        self.plan = plan
        self._rows, found = values
        self.shapes, unfit = fit_shapes(found, plan)
        faults.mark_invalid(np.flatnonzero(unfit), lambda row: misfit_text(found[row], plan))
        counts = self._rows.sizes
        too_large = np.flatnonzero(counts > plan.limits.row_elements)
        faults.mark_invalid(too_large, lambda row: excess_text(counts[row], plan))

    def tensor(self, rows: Indices) -> Array:
        """Rows of unequal shape are padded, so they may be asked for only with a pad value."""
        values, shapes = self._rows.flat(rows), self.shapes[rows]
        if self.plan.zero_as_missing:
            values = np.where(values == 0, values.dtype.type(np.nan), values)
        if self.plan.pad_value is None:
            return values.reshape(len(rows), *shapes[0])
        longest = zip(self.plan.row_shape, shapes.max(axis=0).tolist(), strict=True)
        shape = [size if fixed is None else fixed for fixed, size in longest]
        padded = np.full((len(rows), *shape), self.plan.pad_value, values.dtype)
        padded[within(shapes, shape)] = values
        return padded


def read_columns(batch: pa.RecordBatch, plan: InputPlan, faults: RowFaults) -> ShapedRows:
    pairs = [(batch.column(column.name), column) for column in plan.columns]
    if len(pairs) == 1:
        return _read_column(*pairs[0], plan, faults)
    rows: Rows
    if any(list_depth(array.type) or pa.types.is_struct(array.type) for array, _ in pairs):
        parts = [_read_column(array, column, plan, faults)[0] for array, column in pairs]
        rows = JoinedRows(parts, np.sum([part.sizes for part in parts], axis=0))
    else:
        # Scalars are joined once, here, or small batches would pay for every column each time.
        bounds = np.arange(batch.num_rows + 1)
        table = np.array([read_elements(a, bounds, c, plan, faults) for a, c in pairs], plan.dtype)
        rows = DenseRows.between(table.T.ravel(), bounds * len(pairs))
    return rows, rows.sizes[:, np.newaxis]


def _read_column(
    array: pa.Array, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> ShapedRows:
    read = read_vectors if pa.types.is_struct(array.type) else read_array
    return read(array, column, plan, faults)
