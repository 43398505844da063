"""How columns feed one model input."""

from dataclasses import dataclass
from typing import TypeAlias

from sparkml_infer.errors import listing
from sparkml_infer.model.dtypes import DType
from sparkml_infer.model.limits import DEFAULT_LIMITS, Limits
from sparkml_infer.model.variables import RowShape, Variable, tensor_dtype

Value: TypeAlias = bool | int | float | str


@dataclass(frozen=True)
class ColumnPlan:
    name: str
    #: Stands in for null.
    fill: Value | None = None


@dataclass(frozen=True)
class InputPlan:
    variable: Variable
    #: Several are joined in order.
    columns: tuple[ColumnPlan, ...]
    #: As declared. An input of unknown rank takes the column's.
    row_shape: RowShape
    pad_value: Value | None = None
    zero_as_missing: bool = False
    #: The length of the table that the values index, if they do.
    table_size: int | None = None
    #: The values come from a tokenizer.
    holds_tokens: bool = False
    limits: Limits = DEFAULT_LIMITS

    @property
    def dtype(self) -> DType:
        return tensor_dtype(self.variable)

    @property
    def source_text(self) -> str:
        names = listing(column.name for column in self.columns)
        return f"Column {names}" if len(self.columns) == 1 else f"The join of columns {names}"
