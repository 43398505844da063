"""The Spark types of a model's variables. Each describes one row, so the batch axis is dropped."""

from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import ArrayType, DataType

from sparkml_infer.columns.outputs import element_type
from sparkml_infer.model.dtypes import DType
from sparkml_infer.model.variables import Variable, row_shape, tensor_dtype
from sparkml_infer.spark.column_types import array_of


def variable_to_element_type(variable: Variable) -> DataType:
    """The narrowest Spark type that holds every value of the variable's element type.

    >>> variable_to_element_type(Variable("pixels", "uint8", ("N", 8, 8)))
    ShortType()
    """
    return nested_type(tensor_dtype(variable), depth=0)


def variable_to_schema(variable: Variable) -> DataType:
    """One array level for each axis after the first. An unknown rank is one flat array.

    >>> variable_to_schema(Variable("image", "float32", ("N", 8, 8))).simpleString()
    'array<array<float>>'
    """
    shape = row_shape(variable)
    return nested_type(tensor_dtype(variable), depth=1 if shape is None else len(shape))


def variable_to_array_schema(variable: Variable) -> ArrayType:
    """One flat array, whatever the shape.

    >>> variable_to_array_schema(Variable("label", "int64", ("N",))).simpleString()
    'array<bigint>'
    """
    return ArrayType(variable_to_element_type(variable))


def nested_type(dtype: DType, depth: int, nullable: bool = True) -> DataType:
    return array_of(from_arrow_type(element_type(dtype)), depth, nullable)
