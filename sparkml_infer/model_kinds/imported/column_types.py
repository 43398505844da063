"""Telling the engine which features come as float32, in which scikit-learn would then compute."""

from collections.abc import Sequence
from dataclasses import replace

from pyspark.sql import types as T

from sparkml_infer.engines.base import EngineSpec
from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.inputs.base import ColumnPlan, Encoder, InputPlan
from sparkml_infer.inputs.columns import Columns, innermost
from sparkml_infer.inputs.features.encoder import FeatureEncoder


def with_float32_features(
    spec: EngineSpec, encoders: Sequence[Encoder], inputs: Sequence[InputPlan], schema: T.StructType
) -> NativeSpec:
    (encoder,) = encoders
    assert isinstance(encoder, FeatureEncoder)
    assert isinstance(spec, NativeSpec)
    columns = Columns(schema, case_sensitive=True)

    def is_float32(column: ColumnPlan | None) -> bool:
        if column is None:
            return False
        return innermost(columns.get(column.name).dataType)[0] == T.FloatType()

    if encoder.columns is not None:
        flags = list(map(is_float32, encoder.columns))
    else:
        flags = [all(map(is_float32, inputs[0].columns))] * len(encoder.features)
    return replace(spec, float32_features=tuple(index for index, flag in enumerate(flags) if flag))
