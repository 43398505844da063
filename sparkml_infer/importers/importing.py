"""Importing a library's object: the first way to score it that gives the library's answers."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array, Mask
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.native.engine import NativeEngine
from sparkml_infer.engines.python.parts import answers_as_library, library_of, split_pipeline
from sparkml_infer.errors import UnsupportedModelError, first_line
from sparkml_infer.importers.backgrounds import with_background
from sparkml_infer.importers.base import Candidate, Reader, ReferencePredictions, differences
from sparkml_infer.importers.estimators import LastStepReader
from sparkml_infer.importers.from_catboost import CatBoostReader
from sparkml_infer.importers.from_lightgbm import LightGbmReader
from sparkml_infer.importers.from_xgboost import XgBoostReader
from sparkml_infer.importers.pipeline_steps import add_steps, refusals
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.importers.scikit_learn import estimator_reader
from sparkml_infer.importers.trees import TREE_ENGINE
from sparkml_infer.importers.values import PipelineTracer
from sparkml_infer.model.forest import Forest, rows_at_splits
from sparkml_infer.model.native import CONTRIBUTIONS, LABEL, NativeModel, Predictor
from sparkml_infer.storage import store

#: Half of what is promised, since other rows may differ more than the trial rows did.
TRIAL_TOLERANCE = 5e-7
_MOST_TRIAL_ROWS = 2000
_FEWEST_TRIAL_ROWS = 100
_TRIAL_VALUES = 2_000_000

_READERS = {
    "catboost": CatBoostReader,
    "lightgbm": LightGbmReader,
    "xgboost": XgBoostReader,
    "sklearn": estimator_reader,
}


class LibraryModel:
    """The user's model, as its own library runs it."""

    def __init__(self, model: Any, with_none: Collection[str] = ()) -> None:
        """Read a model. `with_none` are the features whose missing values were None, not NaN."""
        self.transformers, last = split_pipeline(model)
        self._reader = None
        if last is not None:
            if not answers_as_library(last):
                raise UnsupportedModelError(f"a {type(last).__name__} predicts in a way of its own")
            self._reader = _READERS[str(library_of(last))](last)
        if self.transformers:
            first = self.transformers[0]
            if not hasattr(first, "n_features_in_"):
                raise UnsupportedModelError(f"its step {type(first).__name__} is not copied")
            names = getattr(first, "feature_names_in_", None)
            self.values = PipelineTracer(
                None if names is None else list(names), first.n_features_in_
            )
        else:
            self.values = PipelineTracer(self.reader.names, self.reader.width)
        for source in self.values.sources:
            if source.name in with_none:
                source.marker = None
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
    model: Any, names: Sequence[str] | None = None, with_none: Collection[str] = ()
) -> tuple[NativeModel, list[str]]:
    """Return the model, and the categorical features of which it knows only the codes.

    `names` are those of the features, for a model that does not know them. An
    UnsupportedModelError says why a model cannot be imported.
    """
    try:
        with quietly():
            imported, coded = _import(model, with_none)
    except UnsupportedModelError:
        raise
    except Exception as error:  # The libraries raise errors of many kinds.
        raise UnsupportedModelError(first_line(error)) from error
    if names and not imported.has_names and len(names) == len(imported.features):
        renamed = [
            replace(feature, name=name)
            for feature, name in zip(imported.features, names, strict=True)
        ]
        imported = replace(imported, features=renamed, has_names=True)
    return imported, [imported.features[position].name for position in coded]


def _import(model: Any, with_none: Collection[str]) -> tuple[NativeModel, list[int]]:
    whole = LibraryModel(model, with_none)
    whole.follow()
    reader = whole.reader
    originals = [whole]
    if whole.transformers and reader.model is not None:
        # The last step is also tried alone, where rows can be put on its thresholds exactly.
        originals.insert(0, LibraryModel(reader.model))
        originals[0].follow()
    if reader.classes is not None and not are_labels(reader.classes):
        raise UnsupportedModelError("its classes are not two or more numbers, texts or booleans")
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


def are_labels(classes: Sequence[Any]) -> bool:
    kinds = {type(label) for label in classes}
    return len(classes) > 1 and len(kinds) == 1 and kinds <= {bool, int, float, str}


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
    return with_background(replace(model, note=note), forest, originals[-1].transformers)


def _model(title: str, original: LibraryModel, predictor: Predictor) -> NativeModel:
    values = original.values
    reader = original.reader
    names = fed_names(original.transformers, reader.names, len(original.fed))
    return NativeModel(
        title=title,
        note="",
        features=values.features(original.fed),
        has_names=values.has_names,
        steps=values.steps,
        fed=original.fed,
        fed_names=names,
        predictor=predictor,
        classes=reader.classes,
        predicts_numbers=reader.classes is None or reader.predicts_scores,
    )


def fed_names(
    transformers: Sequence[Any], own_names: Sequence[str] | None, count: int
) -> list[str]:
    """Return the names of the values that the last step takes, or none if no step comes before."""
    if not transformers:
        return []
    names = None
    for step in transformers:
        try:
            names = step.get_feature_names_out(names)
        except Exception:  # A step of the user's own may raise anything.
            names = None
    if names is None:
        names = own_names
    if names is None or len(names) != count:
        return [f"x{position}" for position in range(count)]
    return list(map(str, names))


def _compare(model: NativeModel, original: LibraryModel, forest: Forest | None) -> int:
    """Compare the model with its library on trial rows, and return their number or raise."""
    count = int(np.clip(_TRIAL_VALUES // model.value_count, _FEWEST_TRIAL_ROWS, _MOST_TRIAL_ROWS))
    if forest:
        wanted = rows_at_splits(forest, count)
    else:
        count = max(count // 4, _FEWEST_TRIAL_ROWS)
        sizes = np.geomspace(0.1, 1000, count)[:, np.newaxis]
        wanted = np.random.RandomState(0).standard_normal((count, len(model.fed))) * sizes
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
            wrong = differences(actual, reference) > TRIAL_TOLERANCE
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
