"""Which columns a report covers, and whether as numbers, categories or texts."""

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
from pyspark.sql import types as T

from sparkml_infer.engines.native.boosters import CatBoost
from sparkml_infer.graph.vocabulary import string_use
from sparkml_infer.inputs.base import InputPlan
from sparkml_infer.inputs.columns import Columns, column_form, holds_numbers, innermost
from sparkml_infer.inputs.features.encoder import FeatureEncoder
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.native import NativeModel
from sparkml_infer.model.variables import STRING, Label
from sparkml_infer.monitoring.sketches import category_names
from sparkml_infer.monitoring.tallies import MOST_POSITIONS, CountedAs, CountedColumn
from sparkml_infer.scoring.plan import ScoringPlan, wire_name


@dataclass(frozen=True)
class Coverage:
    columns: Sequence[CountedColumn]
    #: The name and the column of each summary. Its position here is its key.
    summaries: Sequence[tuple[str, CountedColumn]]
    #: The inputs that are left out, wholly or in part, each with the reason.
    not_covered: Mapping[str, str]


def plan_coverage(
    plan: ScoringPlan, bundle: ModelBundle, columns: Columns, stage_heads: int
) -> Coverage:
    """Choose the summaries. Heads after the first `stage_heads` are tensors for the report only."""
    inputs: dict[tuple[str, str], CountedColumn] = {}
    for column in _input_columns(plan, bundle, columns):
        inputs.setdefault((column.key, column.kind), column)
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

    covered = {column.key for column in inputs.values()}
    not_covered = {name: "It holds pictures." for name in plan.columns if name not in covered}
    for column in inputs.values():
        if (column.width or 0) > MOST_POSITIONS:
            not_covered[column.name] = f"Its {column.width:,} positions are only counted together."
    return Coverage(counted, summaries, not_covered)


def distinct_name(name: str, taken: Container[str]) -> str:
    """Return a free name. A weight may be named as a column is, or a column as a position."""
    candidate = name
    number = 1
    while candidate in taken:
        number += 1
        candidate = f"{name} ({number})"
    return candidate


def _input_columns(
    plan: ScoringPlan, bundle: ModelBundle, columns: Columns
) -> Iterator[CountedColumn]:
    encoder = plan.encoders[0]
    if bundle.native and isinstance(encoder, FeatureEncoder) and encoder.columns is not None:
        yield from _feature_columns(bundle, bundle.native, encoder, columns)
        return
    for input_plan in plan.inputs:
        for field in (columns.get(column.name) for column in input_plan.columns):
            column = CountedColumn("input", field.name, field.name, "numbers")
            is_void = isinstance(innermost(field.dataType)[0], T.NullType)
            if input_plan.holds_tokens:
                yield replace(column, kind="text")
            elif input_plan.dtype == STRING:
                use = string_use(bundle, input_plan.variable.name)
                kind: CountedAs = "text" if use.is_text else "categories"
                yield replace(column, kind=kind, known=use.categories)
            elif holds_numbers(field.dataType) or (is_void and not plan.decodes):
                yield replace(column, width=_width(field, input_plan))


def _width(field: T.StructField, plan: InputPlan) -> int | None:
    is_fixed = len(plan.columns) == 1 and plan.pad_value is None
    whole = math.prod(size or 0 for size in plan.row_shape) if is_fixed else None
    return column_form(field, plan.variable).size or whole or None


def _feature_columns(
    bundle: ModelBundle, model: NativeModel, encoder: FeatureEncoder, columns: Columns
) -> Iterator[CountedColumn]:
    texts = _free_text_features(bundle, model)
    levels = _numbered_categories(model)
    for position, (feature, fed) in enumerate(
        zip(model.features, encoder.columns or (), strict=True)
    ):
        if fed is None:
            continue
        column = CountedColumn("input", fed.name, fed.name, "categories")
        if feature.kind == "category":
            yield replace(column, known=feature.categories)
        elif position in texts:
            yield replace(column, kind="text")
        elif feature.kind == "text":
            if holds_numbers(columns.get(fed.name).dataType):
                yield replace(column, kind="numbers")
            yield column
        else:
            yield replace(column, kind="numbers")
            if position in levels:
                yield replace(column, known=_names(levels[position]))


def _free_text_features(bundle: ModelBundle, model: NativeModel) -> set[int]:
    """Return the features that are read as words, and not as categories."""
    texts = {step.inputs[0] for step in model.steps if step.kind == "words"}
    predictor = model.predictor
    if model.text_features and predictor.library == "catboost" and predictor.booster:
        booster = CatBoost(bundle.folder / predictor.booster, 1, model.classes is not None)
        texts |= {model.fed[position] for position in booster.text_positions}
    return texts


def _numbered_categories(model: NativeModel) -> dict[int, Sequence[float]]:
    """Return the levels of each feature that a step looks up, as it is or after an imputer."""
    features = {position: position for position in range(len(model.features))}
    levels = {}
    first_made = len(model.features)
    for step in model.steps:
        if step.kind == "fill":
            for made, read in enumerate(step.inputs, first_made):
                if read in features:
                    features[made] = features[read]
        elif step.kind == "look_up" and step.inputs[0] in features:
            levels[features[step.inputs[0]]] = step.settings["keys"]
        first_made += step.count
    return levels


def _result_columns(plan: ScoringPlan, stage_heads: int) -> Iterator[CountedColumn]:
    for index, head in enumerate(plan.heads):
        role = "output" if index < stage_heads else "tensor"
        # Where rawPrediction repeats the probabilities, they are counted once.
        by_field = {name: result for result in head.columns for name in result.fields}
        for field_name, result in by_field.items():
            field = head.fields[field_name]
            name = result.name if len(result.fields) == 1 else f"{result.name}.{field_name}"
            column = CountedColumn(role, name, wire_name(index, field_name), "categories")
            if field.dtype != STRING:
                yield replace(column, kind="numbers", width=result.size)
            if field.labels:
                yield replace(column, known=_names(field.labels))
            elif field.dtype == STRING:
                yield replace(column, kind="text") if result.form == "records" else column


def _names(values: Sequence[Label | float]) -> list[str]:
    return category_names(pa.array(values))
