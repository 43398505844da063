"""The Spark types of a model's variables. Each describes one row, so the batch axis is dropped."""

from collections.abc import Mapping
from dataclasses import replace

from pyspark.ml.linalg import VectorUDT
from pyspark.sql.types import (
    ArrayType,
    DataType,
    LongType,
    MapType,
    ShortType,
    StringType,
    StructField,
    StructType,
)

from sparkml_infer.inputs.columns import array_of
from sparkml_infer.model.variables import Variable, row_shape, tensor_dtype
from sparkml_infer.pyspark_internals import from_arrow_type as from_arrow_type
from sparkml_infer.scoring.plan import DEVICE_FIELD, REASON_FIELD, ScoringPlan
from sparkml_infer.tasks.base import Field, ResultColumn, element_type


def variable_to_element_type(variable: Variable) -> DataType:
    """Get the narrowest Spark type that holds every value of a variable's element type.

    Parameters
    ----------
    variable : Variable
        An input or output that is a tensor.

    Returns
    -------
    DataType

    Examples
    --------
    >>> variable_to_element_type(Variable("pixels", "uint8", ("N", 8, 8)))
    ShortType()
    """
    return field_type(Field(tensor_dtype(variable), depth=0))


def variable_to_schema(variable: Variable) -> DataType:
    """Get the Spark type of one row of a variable, as nested arrays.

    Parameters
    ----------
    variable : Variable
        An input or output that is a tensor.

    Returns
    -------
    DataType
        One array level for each axis after the first. An unknown rank gives one flat array.

    Examples
    --------
    >>> variable_to_schema(Variable("image", "float32", ("N", 8, 8))).simpleString()
    'array<array<float>>'
    """
    shape = row_shape(variable)
    return field_type(Field(tensor_dtype(variable), depth=1 if shape is None else len(shape)))


def variable_to_array_schema(variable: Variable) -> ArrayType:
    """Get the Spark type of one row of a variable as one flat array, whatever its shape.

    Parameters
    ----------
    variable : Variable
        An input or output that is a tensor.

    Returns
    -------
    ArrayType

    Examples
    --------
    >>> variable_to_array_schema(Variable("label", "int64", ("N",))).simpleString()
    'array<bigint>'
    """
    return ArrayType(variable_to_element_type(variable))


def field_type(field: Field, nullable: bool = True) -> DataType:
    if field.arrow_type is not None:
        return from_arrow_type(field.arrow_type, prefer_timestamp_ntz=True)
    element = from_arrow_type(element_type(field.dtype))
    if field.keys is not None:
        keys: DataType
        if isinstance(field.keys[0], str):
            keys = StringType()
        else:
            keys = LongType()
        return array_of(MapType(keys, element), field.depth - 1, nullable)
    return array_of(element, field.depth, nullable)


def column_type(column: ResultColumn, fields: Mapping[str, Field]) -> DataType:
    if column.form == "vector":
        return VectorUDT()
    if column.form == "records":
        inner = {
            name: replace(fields[name], depth=fields[name].depth - 1) for name in column.fields
        }
        return ArrayType(
            StructType([StructField(name, field_type(field)) for name, field in inner.items()])
        )
    return field_type(fields[column.fields[0]])


def column_field(column: ResultColumn, fields: Mapping[str, Field]) -> StructField:
    is_sized = column.form == "vector" and column.size is not None
    metadata = {}
    if is_sized:
        metadata = {"ml_attr": {"num_attrs": column.size}}
    return StructField(column.name, column_type(column, fields), metadata=metadata)


def result_type(plan: ScoringPlan) -> StructType:
    """Return the Spark type of the results.

    Elements are not nullable, which spares the JVM a check.
    """
    fields = [
        StructField(name, field_type(field, nullable=False)) for name, field in plan.fields.items()
    ]
    reason = []
    if plan.gives_reasons:
        reason = [StructField(REASON_FIELD, StringType())]
    device = []
    if plan.gives_device:
        device = [StructField(DEVICE_FIELD, ShortType())]
    return StructType(fields + reason + device)
