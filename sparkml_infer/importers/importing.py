"""Importing a library's object: the first way to score it that gives the library's answers."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array, Mask
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.native.engine import NativeEngine
from sparkml_infer.errors import ModelError, UnsupportedModelError
from sparkml_infer.importers.base import Candidate, Reader, ReferencePredictions, differences
from sparkml_infer.importers.estimators import LastStepReader
from sparkml_infer.importers.from_catboost import CatBoostReader
from sparkml_infer.importers.from_lightgbm import LightGbmReader
from sparkml_infer.importers.from_xgboost import XgBoostReader
from sparkml_infer.importers.pipeline_steps import add_steps, first_line, refusals, transformers_of
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.importers.scikit_learn import estimator_reader
from sparkml_infer.importers.trees import TREE_ENGINE
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import Forest, rows_at_splits
from sparkml_infer.model.native import CONTRIBUTIONS, LABEL, NativeModel, Predictor
from sparkml_infer.storage import store

logger = logging.getLogger(__name__)

#: Half of what is promised, since other rows may differ more than the trial rows did.
_TRIAL_TOLERANCE = 5e-7
_MOST_TRIAL_ROWS = 2000
_FEWEST_TRIAL_ROWS = 100
_TRIAL_VALUES = 2_000_000

#: A pipeline or a search is taken apart, so these methods of it are never compared.
_ANSWERING = {"decision_function", "predict", "predict_proba", "transform"}
_KNOWN_HOMES = ("sklearn.", "imblearn.")
_READERS = {
    "catboost": CatBoostReader,
    "lightgbm": LightGbmReader,
    "xgboost": XgBoostReader,
    "sklearn": estimator_reader,
}


def library_of(model: object) -> str | None:
    """Return a model's library from the names of its classes, so that none is imported to ask."""
    homes = {kind.__module__.partition(".")[0] for kind in type(model).__mro__}
    return next((name for name in _READERS if name in homes), None)


class LibraryModel:
    """The user's model, as its own library runs it."""

    def __init__(self, model: Any) -> None:
        self.transformers, last = _parts(model)
        self._reader = None
        if last is not None:
            self._reader = _READERS[library_of(last) or "sklearn"](last)
        if self.transformers:
            first = self.transformers[0]
            names = getattr(first, "feature_names_in_", None)
            self._takes_texts = hasattr(first, "vocabulary_")
            width = 1
            if not self._takes_texts:
                width = first.n_features_in_
            self.values = PipelineTracer(None if names is None else list(names), width)
        else:
            self._takes_texts = False
            self.values = PipelineTracer(self.reader.names, self.reader.width)
        self.fed: list[int] = []

    @property
    def reader(self) -> Reader:
        return self._reader or LastStepReader(len(self.fed))

    def follow(self) -> None:
        """Find out what becomes of each feature."""
        self.fed = add_steps(self.values, self.transformers, self.values.inputs)
        self.fed = self.reader.take(self.values, self.fed, self._is_sparse)

    def _is_sparse(self) -> bool:
        """Return whether the last step is given a sparse matrix."""
        return bool(self.transformers) and hasattr(
            self.transformed(self._usual_columns()), "toarray"
        )

    def _usual_columns(self) -> list[Array]:
        columns = self.values.trial_rows([], np.empty((50, 0)))[1]
        complete = ~np.array([column != column for column in columns]).any(axis=0)
        return [column[complete][:1] for column in columns]

    def transformed(self, columns: Sequence[Array]) -> Any:
        if self._takes_texts:
            data = columns[0]
        else:
            data = self.values.frame(columns)
        return functools.reduce(lambda rows, step: step.transform(rows), self.transformers, data)

    def answers(self, columns: Sequence[Array]) -> ReferencePredictions:
        """Return the library's predictions, given a column for each feature."""
        with quietly():
            return self.reader.answers(self.transformed(columns))

    def refused_numbers(self) -> list[str]:
        usual = self._usual_columns()
        is_plain = [
            source.kind == "number" and source.samples is None for source in self.values.sources
        ]

        def run(value: Array) -> None:
            self.answers(
                [value if plain else column for column, plain in zip(usual, is_plain, strict=True)]
            )

        return refusals(run, np.ones(1))


def import_model(
    model: Any, origin: str, names: Sequence[str] | None = None
) -> tuple[NativeModel, list[str]]:
    """Return the model, and the categorical features of which it knows only the codes.

    `names` are those of the features, for a model that does not know them.
    """
    try:
        with quietly():
            imported, coded = _import(model)
    except ModelError:
        raise
    except Exception as error:  # The libraries raise errors of many kinds.
        raise ModelError(
            f"The model {origin} cannot be scored exactly as its library does: "
            f"{error if isinstance(error, UnsupportedModelError) else first_line(error)}. To "
            "accept some difference, export it to ONNX yourself, and measure that with verify()."
        ) from error
    if names and not imported.has_names and len(names) == len(imported.features):
        renamed = [
            replace(feature, name=name)
            for feature, name in zip(imported.features, names, strict=True)
        ]
        imported = replace(imported, features=renamed, has_names=True)
    if imported.predictor.booster and not imported.predictor.forest:
        logger.warning("The model %s is scored by %s", origin, imported.note)
    return imported, [imported.features[position].name for position in coded]


def _parts(model: Any) -> tuple[list[Any], Any]:
    """Return the transformers, and the estimator after them if there is one."""
    if model is None or isinstance(model, str):
        return [], None
    is_search = hasattr(model, "best_estimator_")
    if is_search or (library_of(model) == "sklearn" and hasattr(model, "steps")):
        own_kinds = (
            base for base in type(model).__mro__ if not base.__module__.startswith(_KNOWN_HOMES)
        )
        if any(_ANSWERING & vars(kind).keys() for kind in own_kinds):
            raise UnsupportedModelError(f"a {type(model).__name__} predicts in a way of its own")
        if is_search:
            return _parts(model.best_estimator_)
        parts = [_parts(step) for step in transformers_of(model)]
        before = [
            step
            for transformers, last in parts[:-1]
            for step in (*transformers, last)
            if step is not None
        ]
        return [*before, *parts[-1][0]], parts[-1][1]
    if not hasattr(model, "predict") and not hasattr(model, "transform"):
        raise UnsupportedModelError(f"a {type(model).__name__} does not predict")
    if hasattr(model, "predict"):
        return ([], model)
    return ([model], None)


def _import(model: Any) -> tuple[NativeModel, list[int]]:
    whole = LibraryModel(model)
    whole.follow()
    reader = whole.reader
    originals = [whole]
    if whole.transformers and reader.model is not None:
        # The last step is also tried alone, where rows can be put on its thresholds exactly.
        originals.insert(0, LibraryModel(reader.model))
        originals[0].follow()
    if reader.has_splits and not whole.values.are_precise:
        raise UnsupportedModelError(
            "one of its steps can be converted only to float32, which would cross splits"
        )
    if reader.classes is not None:
        _check_classes(reader.classes)
    refused = []
    if reader.model is not None:
        refused = originals[0].refused_numbers()
    for original in originals:
        original.values.require(original.fed, refused, type(reader.model).__name__)

    # A step before the booster, such as an encoder, makes the codes itself.
    coded_values = [
        whole.values.values[whole.fed[position]] for position in reader.coded_features()
    ]
    coded = [value.source for value in coded_values if value.is_original]
    failures: dict[str, str] = {}
    for candidate in reader.candidates():
        try:
            return _checked(type(model).__name__, candidate, originals, failures), coded
        except Exception as error:
            failures[candidate.title] = first_line(error)
    first = {reason: title for title, reason in reversed(failures.items())}
    raise UnsupportedModelError(
        "; ".join(f"with {first[reason]}, {reason}" for reason in reversed(first))
    )


def _check_classes(classes: Sequence[Any]) -> None:
    kinds = {type(label) for label in classes}
    if len(classes) < 2 or len(kinds) > 1 or not kinds <= {bool, int, float, str}:
        raise UnsupportedModelError("its classes are not two or more numbers, texts or booleans")


def _checked(
    title: str, candidate: Candidate, originals: Sequence[LibraryModel], failures: dict[str, str]
) -> NativeModel:
    predictor, forest = candidate.make()
    if forest is not None:
        predictor = replace(predictor, forest=store.put_bytes(forest.to_bytes(), ".npz").name)
    for original in originals:
        model = _model(title, original, predictor)
        count = _compare(model, original, forest)
    note = f"{candidate.title}, which gave the library's answers on {count:,} trial rows."
    if reason := failures.get(TREE_ENGINE):
        note += f" The tree engine is not used: {reason}."
    return replace(model, note=note)


def _model(title: str, original: LibraryModel, predictor: Predictor) -> NativeModel:
    values = original.values
    reader = original.reader
    return NativeModel(
        title=title,
        note="",
        features=values.features(original.fed),
        has_names=values.has_names,
        steps=values.steps,
        fed=original.fed,
        fed_names=_fed_names(original) if predictor.booster else [],
        predictor=predictor,
        classes=reader.classes,
        predicts_numbers=reader.classes is None or reader.predicts_scores,
    )


def _fed_names(original: LibraryModel) -> list[str]:
    """Return the names of the predictor's values, or none if they are the features' own."""
    if not original.transformers:
        return []
    names = None
    try:
        for step in original.transformers:
            names = step.get_feature_names_out(names)
    except (AttributeError, ValueError):
        names = original.reader.names
    if names is None:
        return [f"x{position}" for position in range(len(original.fed))]
    return list(map(str, names))


def _compare(model: NativeModel, original: LibraryModel, forest: Forest | None) -> int:
    """Compare the model with its library on trial rows, and return their number or raise."""
    count = int(np.clip(_TRIAL_VALUES // model.value_count, _FEWEST_TRIAL_ROWS, _MOST_TRIAL_ROWS))
    if forest is None:
        count = max(count // 4, _FEWEST_TRIAL_ROWS)
    if forest:
        wanted = rows_at_splits(forest, count)
    else:
        wanted = original.reader.rows(len(model.fed), count)
    rows, columns = original.values.trial_rows(model.fed, wanted)
    texts = []
    if model.text_features:
        texts = [np.column_stack([columns[position] for position in model.text_features])]
    expected = original.answers(columns)
    outputs = [variable.name for variable in model.tensors if variable.name != CONTRIBUTIONS]
    results = NativeEngine(model, store.own_folder(), outputs).run(DataBatch([rows, *texts]))
    for name, actual in results.items():
        if (reference := getattr(expected, name)) is None:
            continue
        if name == LABEL:
            wrong = (actual.reshape(count, -1) != np.reshape(reference, (count, -1))).any(axis=1)
            wrong &= ~_are_ties(original.reader.model, expected.probabilities, count)
        else:
            wrong = differences(actual, reference) > _TRIAL_TOLERANCE
        if wrong.any():
            raise UnsupportedModelError(
                f"the output {name!r} differs on {wrong.sum():,} of {count:,} trial rows"
            )
    return count


def _are_ties(model: Any, shares: Array | None, count: int) -> Mask:
    """Return which rows have tied classes.

    A forest that predicts in threads adds its trees in any order, which decides its ties.
    """
    if (
        shares is None
        or not hasattr(model, "estimators_")
        or getattr(model, "n_jobs", 1) in (None, 1)
    ):
        return np.zeros(count, bool)
    best = np.sort(shares, axis=1)
    ties: Mask = best[:, -1] - best[:, -2] < 1e-12
    return ties
