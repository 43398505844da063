"""The scorer gives what the bare runtime gives for each row alone."""

import functools
import math
from decimal import Decimal

import numpy as np
import onnxruntime
import pyarrow as pa
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from sparkml_infer import OnnxTransformer
from sparkml_infer.model.variables import BY_ONNX_NAME
from sparkml_infer.scoring.scorer import Scorer
from tests.support import models
from tests.support.tables import (
    BOOL,
    BYTE,
    DOUBLE,
    FLOAT,
    INT,
    LONG,
    STRING,
    array,
    arrow_of,
    plan_of,
    same,
    schema_of,
)

SMALL = st.integers(0, 3)
NUMBERS = [
    (BOOL, st.booleans()),
    (BYTE, st.integers(-128, 127)),
    (INT, SMALL | st.integers(-(2**31), 2**31 - 1)),
    (LONG, SMALL | st.integers(-(2**63), 2**63 - 1)),
    (FLOAT, SMALL.map(float) | st.floats(width=32)),
    (DOUBLE, SMALL.map(float) | st.floats()),
]


@functools.cache
def model_and_session(element, shape, batch):
    """`same` gives the row back, and `turned` reverses its axes."""
    axes = [f"D{axis}" if size is None else str(size) for axis, size in enumerate(shape)]
    forward, backward = ",".join([batch, *axes]), ",".join([batch, *axes[::-1]])
    model = models.model(
        f"({element}[{forward}] x) => ({element}[{forward}] same, {element}[{backward}] turned)",
        f"same = Identity(x) turned = Transpose<perm={[0, *range(len(shape), 0, -1)]}>(x)",
    ).SerializeToString()
    return model, onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])


def nested(elements, shape):
    if not shape:
        return elements
    return st.lists(nested(elements, shape[1:]), min_size=shape[0], max_size=shape[0])


@st.composite
def cases(draw):
    element = draw(st.sampled_from(list(BY_ONNX_NAME)))
    kind, values = (
        (STRING, st.text(max_size=3)) if element == "string" else draw(st.sampled_from(NUMBERS))
    )
    shape = tuple(draw(st.lists(st.none() | st.integers(1, 3), max_size=3)))
    elements = values | st.none() if draw(st.booleans()) else values
    # Only the outermost axis may be empty, or the row would not show its inner sizes.
    sizes = [st.just(n) if n else st.integers(0 if len(shape) == 1 else 1, 3) for n in shape]
    row = st.tuples(*sizes).flatmap(lambda own: nested(elements, own))
    rows = draw(st.lists(st.one_of(row, row, row, st.none()), max_size=12))
    spare = "~" if element == "string" else 1
    params = {
        "batchSize": draw(st.none() | st.integers(1, 5)),
        "padValue": draw(st.sampled_from([None, spare])),
        "fillNulls": draw(st.sampled_from([None, spare])),
        "outputFormat": draw(st.sampled_from(["nested", "flat"])),
    }
    start, stop = draw(st.integers(0, 2)), len(rows) - draw(st.integers(0, 2))
    batch = draw(st.sampled_from(["N", "N", "1", "4"]))
    return element, shape, batch, kind, rows, slice(start, max(start, stop)), params


def tensor_of(row, dtype, shape, fill):
    """The row as a tensor, or None if it must get no result."""
    if row is None and shape:
        return None if fill is None or None in shape else np.full(shape, fill, dtype)
    cells = np.array(row, object)
    values = [fill if value is None else value for value in cells.flat]
    if None in values:
        return None
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not all(math.isfinite(v) and v == int(v) and low <= int(v) <= high for v in values):
            return None
        values = [int(value) for value in values]
    with np.errstate(over="ignore"):
        tensor = np.array(values, dtype).reshape(cells.shape)
    overflows = dtype.kind == "f" and np.isinf(tensor).sum() > sum(map(math.isinf, values))
    return None if overflows else tensor


@seed(20261225)
@settings(max_examples=400, deadline=None, database=None)
@given(cases())
def test_scorer_equals_row_by_row_runs(case):
    element, shape, batch, kind, rows, window, params = case
    model, session = model_and_session(element, shape, batch)
    kind = array(kind, len(shape))
    stage = OnnxTransformer(model=model, device="cpu", handleInvalid="keep", **params)
    plan = plan_of(stage, schema_of({"x": (kind, rows)}))
    sliced = pa.record_batch([arrow_of(kind, rows)[window]], ["x"])
    got = pa.Table.from_batches(list(Scorer(plan).score(sliced)))
    got.validate(full=True)

    expected = [[], []]
    for row in rows[window]:
        tensor = tensor_of(row, BY_ONNX_NAME[element].dtype, shape, params["fillNulls"])
        results = [None, None]
        if tensor is not None:
            copies = np.repeat(tensor[np.newaxis], 1 if batch == "N" else int(batch), axis=0)
            results = [result[:1] for result in session.run(None, {"x": copies})]
            flat = params["outputFormat"] == "flat"
            results = [r.ravel().tolist() if flat else r.tolist()[0] for r in results]
        for column, result in zip(expected, results, strict=True):
            column.append(result)
    assert same([_whole(column.to_pylist()) for column in got.columns], expected)


def _whole(value):
    """uint64 comes as a decimal."""
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, Decimal) else value
