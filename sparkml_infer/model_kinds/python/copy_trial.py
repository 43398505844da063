"""Proving that our copy of a model equals its library for the types of a job's columns."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import types as T

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import Placement
from sparkml_infer.engines.native.engine import NativeEngine, NativeSpec
from sparkml_infer.engines.python.frames import model_input
from sparkml_infer.engines.python.runner import ObjectRunner
from sparkml_infer.engines.python.trees import tree_inputs
from sparkml_infer.importers.base import differences
from sparkml_infer.importers.importing import TRIAL_TOLERANCE
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.inputs.base import Resources, RowFaults
from sparkml_infer.inputs.columns import Columns, innermost, is_text, is_vector
from sparkml_infer.inputs.tensors.shapes import InputRows
from sparkml_infer.model.native import CONTRIBUTIONS, LABEL, NativeModel
from sparkml_infer.model.python_model import FrameLayout
from sparkml_infer.model_kinds.python.trials import made_up_rows
from sparkml_infer.scoring.model import Analysis

_ROWS = 256
_NULL_SHARE = 0.2
_DOUBLE_ROUNDING = 1e-10


def was_tried_on_import(copy: NativeModel, fields: Mapping[str, T.StructField]) -> bool:
    """Return whether the import's trial on doubles holds. Trees alone read all numbers alike."""
    if copy.predictor.forest and not copy.fed_names:
        return True
    elements = (innermost(field.dataType)[0] for field in fields.values())
    return all(kind == T.DoubleType() or is_vector(kind) or is_text(kind) for kind in elements)


def copy_agrees(
    analysis: Analysis,
    runner: ObjectRunner,
    layout: FrameLayout,
    fields: Mapping[str, T.StructField],
    last_trees: NativeModel | None,
) -> bool:
    """Compare the copy of `analysis` with the library, on rows without nulls and with some."""
    folder = analysis.model.paths[0].parent
    columns = Columns(T.StructType(list(fields.values())), case_sensitive=True)
    spec = analysis.model.plan_engine(analysis, columns, False).spec
    assert isinstance(spec, NativeSpec)
    engine = spec.open(folder, Placement(1))
    outputs = [name for name in spec.outputs if name != CONTRIBUTIONS]
    # Few rows would show that a linear model computes in float32, unless this is strict.
    tolerance = TRIAL_TOLERANCE if last_trees else _DOUBLE_ROUNDING
    complete = made_up_rows(layout, fields, _ROWS)
    for rows in (complete, _with_nulls(complete, analysis)):
        batch = _encoded(rows, analysis, folder)
        try:
            with quietly():
                data = runner.transformed(model_input(rows, layout))
                expected = runner.answers(data, _ROWS, outputs)
                actual = engine.run(batch)
                if last_trees and not _are_fed_alike(engine, batch, last_trees, data, folder):
                    return False
        except Exception:  # The libraries raise errors of many kinds.
            return False
        for name, values in expected.items():
            if name == LABEL and values.tolist() != actual[name].tolist():
                return False
            if name != LABEL and differences(actual[name], values).max() > tolerance:
                return False
    return True


def _are_fed_alike(
    engine: NativeEngine, batch: DataBatch, trees: NativeModel, data: object, folder: Path
) -> bool:
    """Return whether the trees get the same bits. Few made-up rows would show it at a split."""
    expected = NativeEngine(trees, folder, []).fed_rows(tree_inputs(trees, data))
    actual = engine.fed_rows(batch)
    return bool(((actual == expected) | ((actual != actual) & (expected != expected))).all())


def _with_nulls(rows: pa.RecordBatch, analysis: Analysis) -> pa.RecordBatch:
    """Put nulls into the columns in which the copy takes them for missing values."""
    random = np.random.RandomState(0)
    plans = (column for bound in analysis.binding.inputs for column in bound.plan.columns)
    names = {column.name for column in plans if column.fill != column.fill}
    columns = {}
    for name, array in zip(rows.schema.names, rows.columns, strict=True):
        takes_nulls = name in names and not pa.types.is_list(array.type)
        is_null = (random.random_sample(len(array)) < _NULL_SHARE) & takes_nulls
        columns[name] = array.take(pa.array(np.arange(len(array)), mask=is_null))
    return pa.RecordBatch.from_pydict(columns)


def _encoded(rows: pa.RecordBatch, analysis: Analysis, folder: Path) -> DataBatch:
    plans = {bound.plan.variable.name: bound.plan for bound in analysis.binding.inputs}
    faults = RowFaults(rows.num_rows)
    (encoder,) = analysis.binding.encoders
    values = encoder.encode(rows, plans, faults, Resources(folder, 1))
    inputs = (InputRows(values[name], plan, faults) for name, plan in plans.items())
    return DataBatch([input_rows.tensor(np.arange(rows.num_rows)) for input_rows in inputs])
