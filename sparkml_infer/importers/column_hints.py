"""Reading from a fitted object which columns it takes, and in what form it was given them.

Nothing here has to succeed. What a model does not show is left open, and its library decides.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.engines.python.parts import (
    answers_as_library,
    is_booster,
    is_tree_model,
    library_classes,
    library_of,
    members_of,
    packages_of,
    split_pipeline,
    walk,
)
from sparkml_infer.errors import UnclearModelError
from sparkml_infer.importers.base import are_default_names
from sparkml_infer.importers.importing import LibraryModel
from sparkml_infer.model.native import Feature, FeatureType
from sparkml_infer.model.python_model import ColumnHint, Form
from sparkml_infer.model.variables import Scalar

_SCALERS = {"MaxAbsScaler", "MinMaxScaler", "RobustScaler", "StandardScaler"}
_OF_TEXTS = {"CountVectorizer", "HashingVectorizer"}
_OF_RECORDS = {"DictVectorizer", "FeatureHasher"}
_NAME_ATTRIBUTES: dict[str | None, str] = {
    "catboost": "feature_names_",
    "lightgbm": "feature_name_",
}
#: Stands for the name of a value that a step has made.
_MADE = ""
_DEEPEST = 20
_MOST_SAMPLES = 20


@dataclass
class FittedColumns:
    #: None if the model shows neither the names of its columns nor their number.
    names: list[str] | None
    has_names: bool
    forms: Sequence[Form]
    kinds: dict[str, FeatureType] = field(default_factory=dict)
    hints: dict[str, ColumnHint] = field(default_factory=dict)
    later_names: list[str] = field(default_factory=list)
    feeds_booster: bool = False
    prefers_levels: bool = False
    constant: int | None = None

    @property
    def features(self) -> list[Feature]:
        kinds = {name: self.kinds.get(name, "any") for name in self.names or ()}
        return [Feature(name, kind, self._texts(name, kind)) for name, kind in kinds.items()]

    def note(self, name: str, **facts: Any) -> None:
        self.hints[name] = replace(self.hints.get(name, ColumnHint()), **facts)

    def rename(self, names: Sequence[str]) -> None:
        renamed = dict(zip(self.names or (), names, strict=True))
        self.names = list(names)
        self.kinds = {renamed.get(name, name): kind for name, kind in self.kinds.items()}
        self.hints = {renamed.get(name, name): hint for name, hint in self.hints.items()}

    def _texts(self, name: str, kind: FeatureType) -> list[str]:
        if kind != "category":
            return []
        return list(map(str, self.hints.get(name, ColumnHint()).values))


def fitted_columns(model: Any) -> FittedColumns:
    if "statsmodels" in packages_of(model) and hasattr(getattr(model, "model", None), "data"):
        return _of_statsmodels(model.model)
    transformers, last = split_pipeline(model)
    first = (*transformers, last)[0]
    columns = _of_first_step(first)
    for _, part in walk(model):
        names = _own_names(part) or []
        columns.later_names += names
        if columns.has_names and [name.replace(" ", "_") for name in names] == columns.names:
            columns.names = names  # LightGBM has changed those of the ensemble that it leads.
    columns.later_names = list(dict.fromkeys(columns.later_names)) if columns.names is None else []
    if "ColumnTransformer" in library_classes(first) and answers_as_library(first):
        _note_dropped(columns, first)
    _ColumnTracer(columns).visit(model, columns.names, is_raw=True)
    columns.hints.pop(_MADE, None)
    return columns


def _of_first_step(step: Any) -> FittedColumns:
    classes = library_classes(step)
    if "FeatureUnion" in classes and not hasattr(step, "n_features_in_"):
        transformers, last = split_pipeline(step.transformer_list[0][1])
        return _of_first_step((*transformers, last)[0])
    if classes & _OF_TEXTS:
        return FittedColumns(["x0"], False, ["series"], {"x0": "text"})
    if classes & _OF_RECORDS:
        return FittedColumns(None, False, ["records", "series"])
    # A calibrated classifier takes its names from the inner one, where an old LightGBM hides them.
    calibrated = getattr(step, "calibrated_classifiers_", None)
    if names := _own_names(step) or (calibrated and _own_names(calibrated[0].estimator)):
        return FittedColumns(names, True, ["frame"])
    if isinstance(width := getattr(step, "n_features_in_", None), int | np.integer) and width:
        return FittedColumns([f"x{place}" for place in range(width)], False, ["matrix", "frame"])
    if any(hasattr(step, method) for method in ("predict", "predict_proba", "transform")):
        return FittedColumns(None, False, ["frame", "matrix", "series"])
    return FittedColumns(None, False, ["frame"])


def _own_names(part: Any) -> list[str] | None:
    """Return the names of a part's columns, unless its library made them up."""
    try:
        names = list(getattr(part, _NAME_ATTRIBUTES.get(library_of(part), "feature_names_in_")))
    except Exception:  # Some raise errors of their own until they are fitted.
        return None
    made_up = [f"feature_{place:04}" for place in range(len(names))]
    if are_default_names(names, "Column_") or are_default_names(names, "") or names == made_up:
        return None
    if not all(isinstance(name, str) for name in names):
        return None
    return list(map(str, names))


def _note_dropped(columns: FittedColumns, step: Any) -> None:
    places = step._transformer_to_input_indices
    used = {
        place for name, part, _ in step.transformers_ if part != "drop" for place in places[name]
    }
    for place, name in enumerate(columns.names or ()):
        if place not in used:
            columns.kinds[name] = "unused"


class _ColumnTracer:
    """Follows the columns through a model by their names, and notes what each step shows."""

    def __init__(self, columns: FittedColumns) -> None:
        self._columns = columns
        self._seen: set[int] = set()

    def visit(self, part: Any, names: list[str] | None, is_raw: bool, depth: int = 0) -> None:
        """Note what a part shows. With `is_raw`, its values are as given, or just imputed."""
        if id(part) in self._seen or depth > _DEEPEST:
            return
        self._seen.add(id(part))
        names = names or _own_names(part)
        classes = library_classes(part)
        transformers, last = split_pipeline(part)
        if (*transformers, last)[0] is not part:
            self._visit_steps([*transformers, last], names, is_raw, depth)
        elif "ColumnTransformer" in classes and names:
            # One that is not fitted is a wrapper's template.
            for key, step, _ in getattr(part, "transformers_", ()):
                chosen = [names[place] for place in part._transformer_to_input_indices[key]]
                self.visit(step, chosen, is_raw, depth + 1)
        else:
            if names and len(names) == getattr(part, "n_features_in_", len(names)):
                self._note(part, names, is_raw and answers_as_library(part))
            self._visit_members(part, names, is_raw, depth)

    def _visit_steps(
        self, steps: Sequence[Any], names: list[str] | None, is_raw: bool, depth: int
    ) -> None:
        for step in steps:
            self.visit(step, names, is_raw, depth + 1)
            names = _passed_on(step, names or _own_names(step))
            is_raw &= names is not None

    def _visit_members(self, part: Any, names: list[str] | None, is_raw: bool, depth: int) -> None:
        members: list[tuple[object, Any]]
        if is_tree_model(part):
            members = [("", vars(part).get("_preprocessor"))]
        else:
            members = list(members_of(part))
        is_container = isinstance(part, list | tuple | dict)
        passes_on = is_container or answers_as_library(part)
        for key, member in members:
            # A stack's last estimator is given the others' results.
            if passes_on and not str(key).startswith("final_"):
                self.visit(member, names, is_raw, depth + 1)
            else:
                self.visit(member, None, False, depth + 1)

    def _note(self, step: Any, names: list[str], is_raw: bool) -> None:
        classes = library_classes(step)
        if is_booster(step):
            self._note_booster(step, names, is_raw)
        elif "_BaseEncoder" in classes and hasattr(step, "categories_"):
            for name, categories in zip(names, step.categories_, strict=True):
                _note_categories(self._columns, name, categories, is_raw)
        elif "SimpleImputer" in classes and hasattr(step, "statistics_"):
            self._note_imputer(step, names, is_raw)
        elif classes & _SCALERS and is_raw and hasattr(step, "n_features_in_"):
            for name in names:
                self._columns.kinds.setdefault(name, "number")
        elif classes & _OF_TEXTS and is_raw and len(names) == 1:
            self._columns.kinds.setdefault(names[0], "text")

    def _note_imputer(self, step: Any, names: list[str], is_raw: bool) -> None:
        marker = step.missing_values
        for name in names:
            if marker is None:
                self._columns.note(name, is_missing_none=True, holds_objects=True)
            elif is_raw and not pd.isna(marker):
                self._columns.note(name, marker=np.asarray(marker).item())
            if is_raw and step.statistics_.dtype.kind == "f":
                self._columns.kinds.setdefault(name, "number")

    def _note_booster(self, booster: Any, names: list[str], is_raw: bool) -> None:
        try:
            traced = LibraryModel(booster)
            traced.follow()
        except UnclearModelError:
            if is_raw:
                raise
            return
        except Exception:  # It is not fitted, as an ensemble's template is not.
            return
        self._columns.feeds_booster |= is_raw
        for name, source in zip(names, traced.values.sources, strict=False):
            if source.pandas_categories is not None and (
                levels := _plain(source.pandas_categories)
            ):
                self._columns.note(name, levels=levels, values=levels, is_category=True)
            if is_raw:
                self._columns.kinds.setdefault(name, source.kind)


def _passed_on(step: Any, names: list[str] | None) -> list[str] | None:
    """Return the column that each of a step's outputs is, or _MADE for a new value."""
    if not (names and answers_as_library(step)):
        return None
    if "SimpleImputer" in library_classes(step):
        return names
    if not hasattr(step, "output_indices_"):
        return None
    outputs = [_MADE] * max(span.stop for span in step.output_indices_.values())
    for key, part, _ in step.transformers_:
        is_identity = "FunctionTransformer" in library_classes(part) and part.func is None
        if is_identity or part == "passthrough":
            places = step._transformer_to_input_indices[key]
            outputs[step.output_indices_[key]] = [names[place] for place in places]
    return outputs


def _note_categories(columns: FittedColumns, name: str, categories: Any, is_raw: bool) -> None:
    if columns.hints.get(name, ColumnHint()).values:  # An earlier step has seen the column.
        return
    missing = [category for category in categories if pd.isna(category)]
    known = [category for category in categories if not pd.isna(category)]
    values = _plain(known)
    columns.note(name, values=values, is_category=True, holds_objects=categories.dtype == object)
    if missing and all(category is None for category in missing):
        columns.note(name, is_missing_none=True)
    if is_raw and values:
        columns.kinds.setdefault(name, "category" if isinstance(values[0], str) else "number")


def _plain(values: Any) -> tuple[Scalar, ...]:
    """Return values as plain numbers or texts, or none of them if they are anything else."""
    plain = [value.item() if isinstance(value, np.generic) else value for value in values]
    are_texts = all(isinstance(value, str) for value in plain)
    if are_texts or all(isinstance(value, int | float) for value in plain):
        return tuple(plain)
    return ()


def _of_statsmodels(model: Any) -> FittedColumns:
    data = model.data
    frame = getattr(data, "frame", None)
    if not hasattr(model, "formula"):
        names = list(map(str, model.exog_names or ()))
        constant = names.index("const") if "const" in names else None
        names = [name for name in names if name != "const"]
        has_names = "Pandas" in type(data).__name__
        form: Form = "frame" if has_names else "matrix"
        kinds: dict[str, FeatureType] = dict.fromkeys(names, "number")
        return FittedColumns(names or None, has_names, [form], kinds, constant=constant)
    if not isinstance(frame, pd.DataFrame):
        return FittedColumns(None, False, ["frame"])
    terms = str(model.formula).partition("~")[2]
    names = [
        name for name in frame if re.search(rf"(?<![\w.]){re.escape(str(name))}(?![\w(])", terms)
    ]
    # patsy reads strings one at a time, and categories with its own levels all at once.
    columns = FittedColumns(names, True, ["frame"], prefers_levels=True)
    for name in names:
        if pd.api.types.is_numeric_dtype(frame[name]):
            columns.kinds[name] = "number"
            columns.note(name, values=_plain(frame[name].dropna().unique()[:_MOST_SAMPLES]))
        elif levels := _plain(pd.Categorical(frame[name]).categories):
            columns.note(name, values=levels, levels=levels, is_category=True)
    return columns
