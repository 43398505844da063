"""Column names, which may hold any character."""

import uuid
from collections.abc import Callable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StructField, StructType

from sparkml_infer.errors import SchemaError, listing
from sparkml_infer.spark.sessions import setting


def quoted(name: str) -> str:
    """Unquoted, Spark reads a dot as a struct field."""
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    return F.col(quoted(name))


def scratch_name() -> str:
    return f"sparkml_infer_{uuid.uuid4().hex}"


class Columns:
    """Looks names up in a schema the way the session does."""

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
        return listing(field.name for field in self.fields)

    def same(self, first: str, second: str) -> bool:
        return self._fold(first) == self._fold(second)

    def get(self, name: str) -> StructField:
        found = self._by_name.get(self._fold(name), [])
        if not found:
            raise SchemaError(f"There is no column {name!r}. The DataFrame has {self}.")
        if len(found) > 1:
            raise SchemaError(
                f"The name {name!r} fits the columns {listing(field.name for field in found)}, "
                "and Spark cannot tell them apart. Rename or drop all but one."
            )
        return found[0]

    def check_free(self, names: list[str]) -> None:
        """Results are appended, so none may take the name of a column or of another result."""
        for position, name in enumerate(names):
            if name in self:
                raise SchemaError(
                    f"The result column {name!r} already exists: the DataFrame has {self}. "
                    "Give the result another name, or drop that column."
                )
            if any(self.same(name, earlier) for earlier in names[:position]):
                raise SchemaError(f"Two results are both named {name!r}. Rename one.")
