"""Joining the plans of a model for each key, which must all give the same result columns."""

import datetime
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pyspark.sql import types as T

from sparkml_infer.engines.base import CPU
from sparkml_infer.errors import ModelError, SchemaError
from sparkml_infer.inputs.arguments import STRING_ARGUMENT, ArgumentType
from sparkml_infer.inputs.columns import Columns, is_number
from sparkml_infer.model.limits import KEYED_BYTES
from sparkml_infer.model.variables import DOUBLE
from sparkml_infer.scoring.keyed_scorer import CommonHead, Key, KeyedPlan, packed_member
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.scoring.plan import ScoringPlan, wire_name
from sparkml_infer.scoring.schemas import column_type
from sparkml_infer.storage import store
from sparkml_infer.tasks.base import Field, Head

#: {the type of the keys: the columns that can hold them}
KEY_TYPES = {
    str: STRING_ARGUMENT,
    int: ArgumentType("integer", T.LongType(), (is_number,)),
    bool: ArgumentType("boolean", T.BooleanType(), (lambda kind: kind == T.BooleanType(),)),
    datetime.date: ArgumentType("date", T.DateType(), (lambda kind: kind == T.DateType(),)),
}


def key_field(request: ScoringRequest, columns: Columns) -> T.StructField:
    """Return the column of keys, or refuse one that could hold none of them."""
    field = columns.get(str(request.key_column))
    key = next(iter(request.members))
    if not any(holds(field.dataType) for holds in KEY_TYPES[type(key)].checks):
        raise SchemaError(
            f"The column {field.name!r} is {field.dataType.simpleString()}, and the models have "
            f"keys such as {key!r}. Cast the column, or change the keys."
        )
    return field


def join_plans(
    request: ScoringRequest, columns: Columns, plans: Mapping[Key, ScoringPlan]
) -> KeyedPlan:
    key = key_field(request, columns).name
    _check_results_are_alike(plans)
    members = list(plans.values())
    heads = [_common_head(same) for same in zip(*(plan.heads for plan in members), strict=True)]
    names = dict.fromkeys([key, *(name for plan in members for name in plan.columns)])
    # The model that asks the most of a task stands for all.
    lead = max(members, key=lambda plan: (plan.engine.device != CPU, plan.decodes))
    common = replace(
        lead,
        heads=tuple(heads),
        struct_paths={name: columns.path(name) for name in names if name not in columns},
        cost=max((plan.cost for plan in members), key=lambda cost: cost.results),
        folder=store.own_folder(),
    )
    return KeyedPlan(
        **vars(common),
        key_column=key,
        keys=list(plans),
        members=[packed_member(plan, _wire_names(heads, plan)) for plan in members],
        archive=_archive(tuple(path for plan in members for path in plan.paths)).name,
        all_columns=tuple(names),
        budget=request.limits[KEYED_BYTES],
    )


@store.cached(lambda archive: [archive])
def _archive(paths: tuple[Path, ...]) -> Path:
    return store.put_archive(paths)


def _results(plan: ScoringPlan) -> dict[str, object]:
    """Return what must be equal in the results of all keys, by topic."""
    columns = [(column, head) for head in plan.heads for column in head.columns]
    classes = getattr(plan.heads[0], "classes", None)
    facts: dict[str, object] = {
        "classes": classes and list(classes.shown),
        "result columns": [column.name for column, _ in columns],
    }
    for column, head in columns:
        facts[f"type of {column.name!r}"] = column_type(column, head.fields).simpleString()
        if column.form == "vector":
            facts[f"size of {column.name!r}"] = column.size
    return facts


def _check_results_are_alike(plans: Mapping[Key, ScoringPlan]) -> None:
    (first_key, first), *others = ((key, _results(plan)) for key, plan in plans.items())
    for key, results in others:
        for topic, fact in first.items():
            if results.get(topic) != fact:
                raise ModelError(
                    f"The models for the keys {first_key!r} and {key!r} differ in their {topic}: "
                    f"{fact} and {results.get(topic)}. All must give the same result columns, so "
                    "train them alike, or score them in separate stages."
                )


def _common_head(heads: Sequence[Head]) -> CommonHead:
    """Give each column fields of its own. One model may make two columns of the same field."""
    fields: dict[str, Field] = {}
    columns = []
    for place, column in enumerate(heads[0].columns):
        names = column.fields if column.form == "records" else (f"column{place}_",)
        for part, name in enumerate(names):
            alike = [head.fields[head.columns[place].fields[part]] for head in heads]
            fields[name] = alike[0]
            if column.form == "vector":
                fields[name] = replace(fields[name], dtype=DOUBLE)
            if any(field.labels != alike[0].labels for field in alike):
                fields[name] = replace(fields[name], labels=None)
        columns.append(replace(column, fields=names))
    return CommonHead(fields, columns)


def _wire_names(heads: Sequence[CommonHead], plan: ScoringPlan) -> dict[str, str]:
    return {
        wire_name(index, name): wire_name(index, own_name)
        for index, (head, own_head) in enumerate(zip(heads, plan.heads, strict=True))
        for column, own_column in zip(head.columns, own_head.columns, strict=True)
        for name, own_name in zip(column.fields, own_column.fields, strict=True)
    }
