"""What a column's type says about its rows."""

from dataclasses import dataclass

from pyspark.sql import types as T

from sparkml_infer.errors import SchemaError
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.model.variables import Variable, tensor_dtype

_TEXT = (T.StringType, T.CharType, T.VarcharType)
_NUMBERS = (T.NumericType, T.BooleanType)


@dataclass(frozen=True)
class ColumnForm:
    #: Levels of nesting. A Vector has one.
    depth: int
    #: Values in a row, if the schema tells.
    size: int | None


def is_vector(data_type: T.DataType) -> bool:
    """By name, since importing pyspark.ml is slow. Also true of pyspark.mllib's Vectors."""
    return isinstance(data_type, T.UserDefinedType) and type(data_type).__name__ == "VectorUDT"


def is_text(data_type: T.DataType) -> bool:
    return isinstance(data_type, _TEXT)


def holds_numbers(data_type: T.DataType) -> bool:
    return is_vector(data_type) or isinstance(innermost(data_type)[0], _NUMBERS)


def is_image(data_type: T.DataType) -> bool:
    """A file's bytes, or the struct of Spark's `image` source."""
    if isinstance(data_type, T.StructType):
        return {"height", "width", "mode", "data"} <= set(data_type.names)
    return isinstance(data_type, T.BinaryType)


def innermost(data_type: T.DataType) -> tuple[T.DataType, int]:
    """The element type of an array, and how deep it lies."""
    depth = 0
    while isinstance(data_type, T.ArrayType):
        data_type, depth = data_type.elementType, depth + 1
    return data_type, depth


def array_of(element: T.DataType, depth: int, nullable: bool = True) -> T.DataType:
    return T.ArrayType(array_of(element, depth - 1, nullable), nullable) if depth else element


def column_form(field: T.StructField, variable: Variable) -> ColumnForm:
    """The form of a column's rows, or an error if its type cannot feed `variable`."""
    if is_vector(field.dataType):
        element: T.DataType = T.DoubleType()
        form = ColumnForm(1, (field.metadata or {}).get("ml_attr", {}).get("num_attrs"))
    else:
        element, depth = innermost(field.dataType)
        form = ColumnForm(depth, None if depth else 1)
    takes_text = tensor_dtype(variable) == STRING
    if not isinstance(element, (T.NullType, *(_TEXT if takes_text else _NUMBERS))):
        expected = "strings or arrays of them" if takes_text else "numbers, arrays or Vectors"
        hint = " Images need an input of four axes." if is_image(element) else ""
        raise SchemaError(
            f"Column {field.name!r} is {field.dataType.simpleString()}, but the input {variable} "
            f"takes {expected}. Cast the column, or choose another.{hint}"
        )
    return form


def may_be_rounded(data_type: T.DataType) -> bool:
    """Whether it holds numbers, of which float32 cannot hold all."""
    wide = (T.DoubleType, T.DecimalType, T.LongType, T.IntegerType)
    return is_vector(data_type) or isinstance(innermost(data_type)[0], wide)
