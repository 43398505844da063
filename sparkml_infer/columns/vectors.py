"""Reading Spark ML Vectors, which arrive as a struct of type, size, indices and values."""

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.columns.arrays import list_lengths
from sparkml_infer.columns.elements import mark_nulls, null_mask, owners, read_elements
from sparkml_infer.columns.faults import RowFaults
from sparkml_infer.columns.fitting import column_shape
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.columns.ragged import DenseRows, Rows, SparseRows, bounds_of, spans

_SPARSE, _DENSE = 0, 1


def read_vectors(
    array: pa.StructArray, column: ColumnPlan, plan: InputPlan, faults: RowFaults
) -> tuple[Rows, Indices]:
    """The column's values, and each row's shape."""
    kind, declared_size, indices, values = array.flatten()
    bounds = bounds_of(list_lengths(values))
    stored = DenseRows.between(
        read_elements(values.flatten(), bounds, column, plan, faults), bounds
    )
    sparse = kind.fill_null(_DENSE).to_numpy() == _SPARSE
    sizes = np.where(sparse, declared_size.fill_null(0).to_numpy(), stored.sizes)
    background = np.zeros(len(array), plan.dtype)

    nulls = null_mask(kind)
    (expected_size,) = column_shape(plan, depth=1)
    if column.fill is not None and expected_size is not None:
        sizes[nulls], background[nulls] = expected_size, column.fill
    else:
        mark_nulls(nulls, np.arange(len(array) + 1), column, faults)
    if not (sparse.any() or nulls.any()):
        return stored, sizes[:, np.newaxis]

    # Python's SparseVector accepts indices that the JVM's refuses, and they would spill into
    # the next row.
    sound = sparse & (list_lengths(indices) == stored.sizes)
    positions = spans(np.zeros_like(sizes), stored.sizes)
    positions[np.repeat(sound, stored.sizes)] = indices.filter(pa.array(sound)).flatten().to_numpy()
    outside = np.flatnonzero((positions < 0) | (positions >= np.repeat(sizes, stored.sizes)))
    faults.mark_invalid(
        np.union1d(owners(bounds, outside), np.flatnonzero(sparse & ~sound)),
        lambda _: f"Column {column.name!r} holds a sparse Vector whose indices do not fit it.",
    )
    rows = SparseRows(stored, DenseRows.between(positions, bounds), sizes, background)
    return rows, sizes[:, np.newaxis]
