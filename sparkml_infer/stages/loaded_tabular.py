"""A booster or a Python model outside Spark. It is planned and scored as a stage would do it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.model.variables import Variable
from sparkml_infer.model_kinds.pinning import pin_opened
from sparkml_infer.pyspark_internals import from_arrow_schema
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.planner import make_plan
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.sources.model_files import ModelObject
from sparkml_infer.stages.shared_params import SharedParams
from sparkml_infer.tasks.base import Task


class _Settings(SharedParams):
    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        if self.getOutputs():
            return []
        return pinned.model.output_tasks(None, "nested", None)


def settled(source: ModelObject | ModelReference) -> ModelReference:
    """Pin a model, and export it if it is a neural one."""
    pinned = source if isinstance(source, ModelReference) else pin_opened(source)
    return _Settings().setModel(pinned)._pinned_model()


class LoadedTabularModel(LoadedModel):
    def __init__(self, source: ModelObject | ModelReference, **params: Any) -> None:
        self.device = CPU
        self._pinned = settled(source)
        self._stage = _Settings().setParams(model=self._pinned, **params)
        self._pinned.model.check_request(self._stage._request())
        self._scorers: dict[object, tuple[ScoringPlan, Scorer]] = {}

    @property
    def inputs(self) -> list[Variable]:
        request = self._stage._request()
        (kind,) = self._pinned.model.input_kinds
        return [row.variable for row in kind.describe(request, None) if row.columns]

    @property
    def outputs(self) -> list[Variable]:
        return list(self._pinned.model.outputs)

    def run(
        self, batch: DataBatch | pd.DataFrame, outputs: Sequence[str] | None = None
    ) -> dict[str, Any]:
        if isinstance(batch, DataBatch):
            columns = _batch_columns(batch)
            has_names = batch.data_desc is not None and all(array.ndim == 1 for array in batch.data)
        else:
            columns = frame_columns(batch)
            has_names = all(isinstance(name, str) for name in batch.columns)
        by_name = has_names and bool(self._pinned.model.column_order)
        return self.run_columns(columns, outputs, by_name)

    def run_columns(
        self, columns: dict[str, pa.Array], outputs: Sequence[str] | None, by_name: bool
    ) -> dict[str, Any]:
        schema = pa.schema([(name, array.type) for name, array in columns.items()])
        key = (schema, tuple(outputs or ()), by_name)
        if key not in self._scorers:
            stage = self._stage.copy().setInputCols(None if by_name else list(columns))
            if outputs is not None:
                stage.setOutputs({name: name for name in outputs})
            request = replace(stage._request(), appends_results=False)
            plan = make_plan(request, Columns(from_arrow_schema(schema), case_sensitive=True))
            self._scorers[key] = plan, Scorer(plan)
        plan, scorer = self._scorers[key]
        rows = pa.RecordBatch.from_arrays(plan.pick_columns(columns), plan.columns)
        results = pa.Table.from_batches(list(scorer.score(rows)))
        fields = {name: results[name].combine_chunks() for name in results.column_names}
        return {column.name: _as_numpy(array) for column, array in plan.result_arrays(fields)}


def _batch_columns(batch: DataBatch) -> dict[str, pa.Array]:
    names = [desc.name for desc in batch.data_desc or ()]
    names = names or [f"x{place}" for place in range(len(batch.data))]
    arrays = (array[: batch.size - batch.pad] for array in batch.data)
    return dict(zip(names, map(_tensor_column, arrays), strict=True))


def _tensor_column(tensor: Array) -> pa.Array:
    if tensor.ndim == 1:
        return pa.array(tensor, from_pandas=tensor.dtype == object)
    offsets = np.arange(len(tensor) + 1, dtype=np.int32) * tensor.shape[1]
    inner = tensor.reshape(len(tensor) * tensor.shape[1], *tensor.shape[2:])
    return pa.ListArray.from_arrays(offsets, _tensor_column(inner))


def frame_columns(frame: pd.DataFrame) -> dict[str, pa.Array]:
    return {str(name): _frame_column(values) for name, values in frame.items()}


def _frame_column(values: pd.Series) -> pa.Array:
    array = pa.table({"": values})[0].combine_chunks()
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    if pa.types.is_large_string(array.type):
        return array.cast(pa.string())
    return array


def _as_numpy(array: pa.Array) -> Array:
    """Return a column as a tensor if its rows have one shape.

    A row without a result is NaN or None.
    """
    values: Array = array.to_numpy(zero_copy_only=False)
    if not pa.types.is_list(array.type):
        return values
    shapes = {np.shape(row) for row in values if row is not None}
    if len(shapes) != 1:
        return values
    missing = np.full(shapes.pop(), np.nan)
    return np.stack([missing if row is None else row for row in values])
