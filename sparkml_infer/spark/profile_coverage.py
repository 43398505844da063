"""Which columns a report covers, and whether as numbers, categories or texts."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa

from sparkml_infer.inputs.base import ColumnUse
from sparkml_infer.model.variables import STRING, Scalar
from sparkml_infer.monitoring.measurements import ColumnRole
from sparkml_infer.monitoring.sketches import category_names
from sparkml_infer.monitoring.tallies import MOST_POSITIONS, CountedColumn
from sparkml_infer.scoring.plan import ScoringPlan, wire_name


@dataclass(frozen=True)
class Coverage:
    columns: Sequence[CountedColumn]
    #: The name and the column of each summary. Its position here is its key.
    summaries: Sequence[tuple[str, CountedColumn]]
    #: The inputs that are left out, wholly or in part, each with the reason.
    not_covered: Mapping[str, str]


def plan_coverage(
    plan: ScoringPlan, uses: Iterable[tuple[str, ColumnUse | str]], stage_heads: int
) -> Coverage:
    """Choose the summaries. Heads after the first `stage_heads` are tensors for the report only."""
    inputs: dict[tuple[str, str], CountedColumn] = {}
    not_covered = {}
    for name, use in uses:
        if isinstance(use, str):
            not_covered[name] = use
            continue
        known = None
        if use.known is not None:
            known = _names(use.known)
        column = CountedColumn("input", name, name, use.kind, use.width, known)
        inputs.setdefault((name, use.kind), column)
        if (use.width or 0) > MOST_POSITIONS:
            not_covered[name] = f"Its {use.width:,} positions are only counted together."
    counted = [*inputs.values(), *_result_columns(plan, stage_heads)]

    # Numbered categories have a histogram too, and both summaries bear the column's name.
    names: dict[tuple[str, str, str], str] = {}
    taken: set[str] = set()
    summaries = []
    for column in counted:
        for wanted in column.names:
            name = names.setdefault((column.role, column.key, wanted), distinct_name(wanted, taken))
            taken.add(name)
            summaries.append((name, column))
    return Coverage(counted, summaries, not_covered)


def distinct_name(name: str, taken: Container[str]) -> str:
    """Return a free name. A weight may be named as a column is, or a column as a position."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


def _result_columns(plan: ScoringPlan, stage_heads: int) -> Iterator[CountedColumn]:
    for index, head in enumerate(plan.heads):
        role: ColumnRole = "output" if index < stage_heads else "tensor"
        # Where rawPrediction repeats the probabilities, they are counted once.
        by_field = {name: result for result in head.columns for name in result.fields}
        for field_name, result in by_field.items():
            field = head.fields[field_name]
            if len(result.fields) == 1:
                name = result.name
            else:
                name = f"{result.name}.{field_name}"
            column = CountedColumn(role, name, wire_name(index, field_name), "categories")
            if field.dtype != STRING:
                yield replace(column, kind="numbers", width=result.size)
            if field.labels:
                yield replace(column, known=_names(field.labels))
            elif field.dtype == STRING and field.arrow_type in (None, pa.string()):
                yield replace(column, kind="text") if result.form == "records" else column


def _names(values: Sequence[Scalar]) -> list[str]:
    return category_names(pa.array(values))
