"""The columns of a DataFrame: their names, which may hold any character, and their types."""

import re
import uuid
from collections.abc import Callable
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.types import StructField, StructType

from sparkml_infer.errors import SchemaError, format_names
from sparkml_infer.model.variables import STRING, Variable, tensor_dtype
from sparkml_infer.sessions import setting

#: In a column's metadata: the Arrow type that numbers which were read from text seem to have.
NUMBER_TYPE = "sparkml_infer.number_type"

_TEXT = (T.StringType, T.CharType, T.VarcharType)
_NUMBERS = (T.NumericType, T.BooleanType)
_PART = r"`(?:[^`]|``)*`|[^.`]+"
_PATH = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")


def quoted(name: str) -> str:
    """Quote a column's name, in which Spark would otherwise read a dot as a struct field."""
    return "`" + name.replace("`", "``") + "`"


def _parts(name: str) -> list[str]:
    """Split a name as Spark does, at the dots that stand outside backticks."""
    if _PATH.fullmatch(name):
        parts = re.findall(_PART, name)
    else:
        parts = [quoted(name)]
    return [part[1:-1].replace("``", "`") if part[0] == "`" else part for part in parts]


def last_name(name: str) -> str:
    """Return the last part of a name, such as `age` for `user.age`."""
    return _parts(name)[-1]


def column(name: str) -> Column:
    return F.col(quoted(name))


def scratch_name() -> str:
    return f"sparkml_infer_{uuid.uuid4().hex}"


class Columns:
    """Looks names up in a schema the way the session does, except that a whole name comes first.

    So `user.age` is the column of that name if there is one, and else a field of the struct `user`.
    """

    def __init__(self, schema: StructType, case_sensitive: bool = False) -> None:
        self.fields = schema.fields
        self._fold: Callable[[str], str] = str if case_sensitive else str.lower
        self._by_name: dict[str, list[StructField]] = {}
        for field in self.fields:
            self._by_name.setdefault(self._fold(field.name), []).append(field)

    @classmethod
    def of(cls, frame: DataFrame) -> "Columns":
        sensitive = setting(frame.sparkSession, "spark.sql.caseSensitive")
        return cls(frame.schema, case_sensitive=str(sensitive).lower() == "true")

    def retyped(self, fields: list[StructField]) -> "Columns":
        return Columns(StructType(fields), case_sensitive=self._fold is str)

    def __contains__(self, name: str) -> bool:
        return self._fold(name) in self._by_name

    def __str__(self) -> str:
        return format_names(field.name for field in self.fields)

    def same(self, first: str, second: str) -> bool:
        return self._fold(first) == self._fold(second)

    def get(self, name: str) -> StructField:
        """Return a column or a field of a struct, under a name that finds it again."""
        *structs, field = self._route(name)
        if not structs:
            return field
        path = self.path(name)
        plain = ".".join(path)
        is_clear = plain not in self and _parts(plain) == list(path)
        is_nullable = any(member.nullable for member in (*structs, field))
        if is_clear:
            field_name = plain
        else:
            field_name = self.spelled(name)
        return StructField(field_name, field.dataType, is_nullable, field.metadata)

    def finds(self, name: str) -> bool:
        try:
            return bool(self._route(name))
        except SchemaError:
            return False

    def path(self, name: str) -> tuple[str, ...]:
        """Return the name of the column, and then those of the fields that lead to the value."""
        return tuple(field.name for field in self._route(name))

    def spelled(self, name: str) -> str:
        """Return a name as Spark's functions and SQL take it."""
        return ".".join(map(quoted, self.path(name)))

    def _route(self, name: str) -> list[StructField]:
        if name in self:
            first, *inner = [name]
        else:
            first, *inner = _parts(name)
        route = [self.top_level(first if first in self else name)]
        for part in inner:
            outer = ".".join(field.name for field in route)
            kind = route[-1].dataType
            if not isinstance(kind, StructType):
                raise SchemaError(
                    f"There is no column {name!r}, and {outer!r} is {kind.simpleString()}, not a "
                    "struct. Select the values into a column first."
                )
            fields = self.retyped(kind.fields)
            if part not in fields:
                raise SchemaError(f"The struct {outer!r} has no field {part!r}, only {fields}.")
            route.append(fields.top_level(part))
        return route

    def top_level(self, name: str) -> StructField:
        matches = self._by_name.get(self._fold(name), [])
        if not matches:
            raise SchemaError(f"There is no column {name!r}. The DataFrame has {self}.")
        if len(matches) > 1:
            raise SchemaError(
                f"The name {name!r} fits the columns "
                f"{format_names(field.name for field in matches)}, and Spark cannot tell them "
                "apart. Rename or drop all but one."
            )
        return matches[0]

    def check_free(self, names: list[str]) -> None:
        """Refuse result names that a column or another result already has."""
        for position, name in enumerate(names):
            if name in self:
                raise SchemaError(
                    f"The result column {name!r} already exists: the DataFrame has {self}. "
                    "Give the result another name, or drop that column."
                )
            if any(self.same(name, earlier) for earlier in names[:position]):
                raise SchemaError(f"Two results are both named {name!r}. Rename one.")


@dataclass(frozen=True)
class ColumnForm:
    #: Levels of nesting. A Vector has one.
    depth: int
    #: Values in a row, if the schema tells.
    size: int | None


def is_vector(data_type: T.DataType) -> bool:
    """Return whether a type is a Vector of pyspark.ml or pyspark.mllib.

    It is told by name, since importing pyspark.ml is slow.
    """
    return isinstance(data_type, T.UserDefinedType) and type(data_type).__name__ == "VectorUDT"


def is_text(data_type: T.DataType) -> bool:
    return isinstance(data_type, _TEXT)


def is_number(data_type: T.DataType) -> bool:
    return isinstance(data_type, _NUMBERS)


def is_wide_number(data_type: T.DataType) -> bool:
    return isinstance(data_type, T.DoubleType | T.LongType | T.IntegerType)


def is_whole_number(data_type: T.DataType) -> bool:
    return isinstance(data_type, T.IntegralType | T.BooleanType)


def holds_numbers(data_type: T.DataType) -> bool:
    return is_vector(data_type) or isinstance(innermost(data_type)[0], _NUMBERS)


def is_image(data_type: T.DataType) -> bool:
    """Return whether a type is a file's bytes, a struct of them, or Spark's `image` struct."""
    if isinstance(data_type, T.StructType):
        if "bytes" in data_type.names and isinstance(data_type["bytes"].dataType, T.BinaryType):
            return True
        return {"height", "width", "mode", "data"} <= set(data_type.names)
    return isinstance(data_type, T.BinaryType)


def innermost(data_type: T.DataType) -> tuple[T.DataType, int]:
    """Return the element type of an array, and how deep it lies."""
    depth = 0
    while isinstance(data_type, T.ArrayType):
        data_type = data_type.elementType
        depth += 1
    return data_type, depth


def array_of(element: T.DataType, depth: int, nullable: bool = True) -> T.DataType:
    if depth:
        return T.ArrayType(array_of(element, depth - 1, nullable), nullable)
    return element


def column_form(field: T.StructField, variable: Variable) -> ColumnForm:
    """Return the form of a column's rows, or an error if its type cannot feed `variable`."""
    if is_vector(field.dataType):
        element: T.DataType = T.DoubleType()
        form = ColumnForm(1, (field.metadata or {}).get("ml_attr", {}).get("num_attrs"))
    else:
        element, depth = innermost(field.dataType)
        form = ColumnForm(depth, None if depth else 1)
    takes_text = tensor_dtype(variable) == STRING
    if not isinstance(element, (T.NullType, *(_TEXT if takes_text else _NUMBERS))):
        expected = "numbers, arrays or Vectors"
        if takes_text:
            expected = "strings or arrays of them"
        hint = ""
        if is_image(element):
            hint = " Images need an input of four axes."
        raise SchemaError(
            f"Column {field.name!r} is {field.dataType.simpleString()}, but the input {variable} "
            f"takes {expected}. Cast the column, or choose another.{hint}"
        )
    return form


def may_be_rounded(data_type: T.DataType) -> bool:
    """Return whether a type holds numbers that float32 cannot all hold."""
    wide = (T.DoubleType, T.DecimalType, T.LongType, T.IntegerType)
    return is_vector(data_type) or isinstance(innermost(data_type)[0], wide)
