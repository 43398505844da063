"""Whether an imported model reads each of its columns as numbers, categories or text."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sparkml_infer.engines.native.boosters import CatBoost
from sparkml_infer.inputs.base import ColumnPlan, ColumnUse
from sparkml_infer.inputs.columns import Columns, holds_numbers
from sparkml_infer.model.native import NativeModel


def feature_uses(
    model: NativeModel, folder: Path, column_plans: Sequence[ColumnPlan | None], columns: Columns
) -> Iterator[tuple[str, ColumnUse]]:
    """Yield the use of each column. Numbered categories count as numbers and as categories."""
    texts = _free_text_features(model, folder)
    levels = _numbered_categories(model)
    for position, (feature, column) in enumerate(zip(model.features, column_plans, strict=True)):
        if column is None:
            continue
        if feature.kind == "number" or holds_numbers(columns.get(column.name).dataType):
            yield column.name, ColumnUse("numbers")
        if position in texts:
            yield column.name, ColumnUse("text")
        elif feature.kind == "category":
            yield column.name, ColumnUse("categories", known=feature.categories)
        elif feature.kind == "text" or position in levels:
            yield column.name, ColumnUse("categories", known=levels.get(position))


def _free_text_features(model: NativeModel, folder: Path) -> set[int]:
    """Return the features that are read as words, and not as categories."""
    texts = {step.inputs[0] for step in model.steps if step.kind == "words"}
    predictor = model.predictor
    if model.text_features and predictor.library == "catboost" and predictor.booster:
        booster = CatBoost(folder / predictor.booster, 1, model.classes is not None)
        texts |= {model.fed[position] for position in booster.text_positions}
    return texts


def _numbered_categories(model: NativeModel) -> dict[int, Sequence[float]]:
    """Return the levels of each feature that a step looks up, as it is or after an imputer."""
    features = {position: position for position in range(len(model.features))}
    levels = {}
    first_made = len(model.features)
    for step in model.steps:
        if step.kind == "fill":
            for value_id, read in enumerate(step.inputs, first_made):
                if read in features:
                    features[value_id] = features[read]
        elif step.kind == "look_up" and step.inputs[0] in features:
            levels[features[step.inputs[0]]] = step.settings["keys"]
        first_made += step.count
    return levels
