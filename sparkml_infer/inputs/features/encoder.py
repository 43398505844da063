"""Reading a column for each feature. Categories become numbers here, a column at a time."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, ColumnRows, ShapedRows
from sparkml_infer.engines.base import Device
from sparkml_infer.inputs.arrow import null_mask
from sparkml_infer.inputs.base import ColumnPlan, Encoder, InputPlan, Resources, RowFaults
from sparkml_infer.inputs.tensors.encoder import mark_nulls, read_columns, read_elements
from sparkml_infer.model.native import FEATURES, TEXTS, UNSEEN, Feature

#: The tree engine keeps its own work in the cache, so a run may be larger than the runtime's.
_BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class FeatureEncoder(Encoder):
    decodes = False
    advice = "give it columns of doubles, and filter out invalid rows first"

    features: Sequence[Feature]
    #: For each feature its column, unless it is unused. None: arrays or Vectors hold them.
    columns: Sequence[ColumnPlan | None] | None

    def batch_bytes(self, device: Device) -> int:
        return _BATCH_BYTES

    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> dict[str, ShapedRows]:
        if self.columns is None:
            return {FEATURES: read_columns(batch, plans[FEATURES], faults)}
        table = np.empty((len(self.features), batch.num_rows))
        texts = []
        bounds = np.arange(batch.num_rows + 1)
        for position, (feature, column) in enumerate(zip(self.features, self.columns, strict=True)):
            if column is None:
                table[position] = 0
                continue
            array = batch.column(column.name)
            faults.feature_columns[feature.name] = array
            if feature.kind == "number":
                table[position] = read_elements(array, bounds, column, plans[FEATURES], faults)
            elif feature.kind == "category":
                table[position] = self._numbers(position, array.cast(pa.string()), column, faults)
            else:
                table[position] = 0
                if pa.types.is_boolean(array.type):  # CatBoost takes them for 1 and 0.
                    array = array.cast(pa.int8())
                array = array.cast(pa.string())
                texts.append(read_elements(array, bounds, column, plans[TEXTS], faults))
        inputs = {FEATURES: ColumnRows.shaped(table)}
        if texts:
            return inputs | {TEXTS: ColumnRows.shaped(np.array(texts))}
        return inputs

    def _numbers(
        self, position: int, texts: pa.Array, column: ColumnPlan, faults: RowFaults
    ) -> Array:
        if isinstance(column.fill, str):
            texts = texts.fill_null(column.fill)
        codes = pc.index_in(texts, value_set=self._categories[position])
        numbers: Array = codes.fill_null(UNSEEN - 1).to_numpy() + 1.0
        if texts.null_count:
            numbers[null_mask(texts)] = np.nan
            if column.fill is None:
                mark_nulls(null_mask(texts), np.arange(len(texts) + 1), column, faults)
        return numbers

    @functools.cached_property
    def _categories(self) -> list[pa.Array]:
        return [pa.array(feature.categories, pa.string()) for feature in self.features]
