"""Which columns and results get histograms."""

from collections.abc import Container, Iterator
from dataclasses import dataclass

import pyarrow as pa

from sparkml_infer.columns.numbers import Numbers, all_numbers, numbers_by_position
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.scoring.plan import ScoringPlan, wire_name

#: Up to this many values a row, each position has a histogram. Wider arrays share one.
MOST_POSITIONS = 64


@dataclass(frozen=True)
class Source:
    role: str
    name: str
    #: The plan's column for an input, and else the scorer's field.
    key: str
    #: The values in every row, if known.
    width: int | None

    @property
    def names(self) -> list[str]:
        """Of its histograms."""
        return [f"{self.name}[{index}]" for index in range(self._positions)] or [self.name]

    def read(self, array: pa.Array) -> list[Numbers]:
        """The numbers for each of those."""
        if self._positions:
            return numbers_by_position(array, self._positions)
        return [all_numbers(array)]

    @property
    def _positions(self) -> int:
        return self.width if self.width and 1 < self.width <= MOST_POSITIONS else 0


def result_sources(plan: ScoringPlan, own_heads: int) -> Iterator[Source]:
    """The heads after the first `own_heads` are tensors that only the report asked for."""
    for index, head in enumerate(plan.heads):
        role = "output" if index < own_heads else "tensor"
        # Where rawPrediction repeats the probabilities, they are counted once.
        for field, column in {f: c for c in head.columns for f in c.fields}.items():
            name = column.name if len(column.fields) == 1 else f"{column.name}.{field}"
            if head.fields[field].dtype != STRING:
                yield Source(role, name, wire_name(index, field), column.size)


def distinct(name: str, taken: Container[str]) -> str:
    """A weight may be named as a column is, or a column as the position of an array."""
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate
