"""Comparing a stage's results with those of its original, on the user's own rows."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkml_infer.batching.arrays import Array, Mask
from sparkml_infer.engines.python.parts import is_booster
from sparkml_infer.errors import (
    ParamError,
    UnsupportedModelError,
    format_names,
    raising_worker_errors,
)
from sparkml_infer.importers.base import ReferencePredictions, differences
from sparkml_infer.importers.importing import LibraryModel
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.importers.values import TracedFeature
from sparkml_infer.inputs.columns import Columns, quoted, scratch_name
from sparkml_infer.inputs.matching import candidates_among
from sparkml_infer.model.limits import DEFAULT_LIMITS
from sparkml_infer.model.native import LABEL
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.scoring.planner import make_plan
from sparkml_infer.sources.model_files import ModelObject
from sparkml_infer.spark.frames import score_frame
from sparkml_infer.stages.loaded_tabular import LoadedTabularModel, frame_columns
from sparkml_infer.tasks.base import ResultColumn
from sparkml_infer.tasks.classification.head import ClassifierHead

_MOST_EXAMPLES = 5
_LONGEST_EXAMPLE = 300
_PANDAS_TYPES = {"float": np.float32, "double": np.float64}


@dataclass(frozen=True, repr=False)
class Verification:
    """What `verify` found. It prints a summary with the worst rows.

    Attributes
    ----------
    rows : int
        The rows that were compared, which are those that got a result.
    rows_differing : int
        The rows with another label, or with a value that is further off than the tolerance.
    largest_difference : float
        It is absolute for values up to 1, and relative for larger ones.
    examples : list of dict
        Up to five of the rows that differ most, each with `inputs`, `stage` and `reference`.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from sparkml_infer import OnnxRegressor
    >>> tree = DecisionTreeRegressor().fit([[1], [2]], [100, 250])
    >>> stage = OnnxRegressor(model=tree, inputCol="rooms")
    >>> df = spark.createDataFrame([(1,), (2,)], "rooms int")
    >>> found = stage.verify(df, lambda rows: rows["rooms"] * 100)
    >>> found.ok, found.rows_differing
    (False, 1)
    """

    rows: int
    rows_differing: int
    largest_difference: float
    examples: Sequence[Mapping[str, Any]]
    _summary: str

    @property
    def ok(self) -> bool:
        """Whether some rows were compared, and none differs."""
        return self.rows > 0 and not self.rows_differing

    def __repr__(self) -> str:
        lines = [
            f"  The stage gave {_brief(example['stage'])} and the reference "
            f"{_brief(example['reference'])} for {_brief(example['inputs'])}"
            for example in self.examples
        ]
        return "\n".join([self._summary, *lines])


@dataclass(frozen=True)
class _Pair:
    """One result from both sides, with an entry for each row."""

    name: str
    actual: Sequence[Any]
    expected: Sequence[Any]
    are_labels: bool = False


def verify(
    frame: DataFrame, request: ScoringRequest, reference: Any, count: int, tolerance: float
) -> Verification:
    if frame.isStreaming:
        raise ParamError("A stream has no first rows to compare. Call verify on a DataFrame.")
    if request.members:
        raise ParamError("verify compares one model. Make a stage of one key's model for it.")
    if not (_is_model(reference) or callable(reference)):
        raise ParamError(
            "reference must be a fitted model or a function of a pandas DataFrame, not a "
            f"{type(reference).__name__}."
        )
    request = replace(request, handle_invalid="keep", error_column=scratch_name())
    columns = Columns.of(frame)
    plan = make_plan(request, columns)
    scored = score_frame(frame.limit(count).selectExpr(*map(quoted, plan.top_columns)), request)
    inputs = T.StructType(list(map(columns.get, plan.columns)))
    selected = (f"{columns.spelled(name)} as {quoted(name)}" for name in plan.columns)
    results = map(quoted, scored.columns[len(plan.top_columns) :])
    with raising_worker_errors():
        collected = scored.selectExpr(*selected, *results).collect()
    rows = [row for row in collected if row[-1] is None]
    reasons = [row[-1] for row in collected if row[-1] is not None]
    left_out = ""
    if reasons:
        left_out = f" {len(reasons):,} more got no result, such as: {reasons[0]}"
    if not rows:
        return Verification(0, 0, 0.0, [], f"No row was compared.{left_out}")

    table = {name: [_plain(row[name]) for row in rows] for name in rows[0].__fields__}
    input_frame = pd.DataFrame(
        {field.name: _series(table[field.name], field) for field in inputs.fields}
    )
    pairs = _pairs(plan, table, _answers(reference, input_frame))
    gaps = np.zeros(len(rows))
    relabelled = np.zeros(len(rows), bool)
    for pair in pairs:
        if pair.are_labels:
            relabelled |= _unequal(pair)
        else:
            gaps = np.maximum(gaps, _gaps(pair))
    differing = np.flatnonzero(relabelled | (gaps > tolerance))
    examples = [
        {
            "inputs": {name: _listed(table[name][position]) for name in input_frame},
            "stage": {pair.name: _listed(pair.actual[position]) for pair in pairs},
            "reference": {pair.name: _listed(pair.expected[position]) for pair in pairs},
        }
        for position in differing[np.argsort(-gaps[differing], kind="stable")][:_MOST_EXAMPLES]
    ]
    if len(differing):
        verdict = f"{len(differing):,} of {len(rows):,} rows differ from"
    else:
        verdict = f"All {len(rows):,} rows agree with"
    summary = (
        f"{verdict} the reference, at a tolerance of {tolerance:g}. The largest difference is "
        f"{gaps.max():.3g}.{left_out}"
    )
    return Verification(len(rows), len(differing), float(gaps.max()), examples, summary)


def _plain(value: Any) -> Any:
    if hasattr(value, "toArray"):
        return value.toArray()
    return value


def _listed(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _brief(value: Any) -> str:
    text = repr(value)
    if len(text) <= _LONGEST_EXAMPLE:
        return text
    return f"{text[:_LONGEST_EXAMPLE]}..."


def _series(values: list[Any], field: Any) -> pd.Series:
    """Convert a column as `toPandas` does, but with a numpy array for each Vector."""
    if element := getattr(field.dataType, "elementType", None):
        dtype = _PANDAS_TYPES.get(element.simpleString())
        return pd.Series(
            [value if value is None else np.array(value, dtype) for value in values], dtype=object
        )
    return pd.Series(values, dtype=_PANDAS_TYPES.get(field.dataType.simpleString()))


def _is_model(reference: Any) -> bool:
    methods = ("predict", "predict_proba", "transform")
    return not isinstance(reference, str) and any(hasattr(reference, name) for name in methods)


def _answers_of_object(reference: Any, input_frame: pd.DataFrame) -> ReferencePredictions | Any:
    source = ModelObject(reference, "that is the reference", DEFAULT_LIMITS)
    model = LoadedTabularModel(source, engine="library")
    results = model.run_columns(frame_columns(input_frame), None, by_name=False)
    if LABEL in results:
        return ReferencePredictions(**results)
    return next(iter(results.values()))


def _answers(reference: Any, input_frame: pd.DataFrame) -> ReferencePredictions | Any:
    if not _is_model(reference):
        return reference(input_frame.copy())
    if not is_booster(reference):
        return _answers_of_object(reference, input_frame)
    with quietly():
        original = LibraryModel(reference)
        # This only finds how the booster wants its categories.
        with contextlib.suppress(Exception):
            original.follow()
    sources = original.values.sources
    features = None
    if original.values.has_names:
        matches = [candidates_among(source.name, list(input_frame)) for source in sources]
        if {name for names in matches for name in names[:1]} == set(input_frame):
            unused = pd.Series(np.zeros(len(input_frame)))
            features = [
                _features(input_frame[names[0]] if names else unused)[0] for names in matches
            ]
    features = features or [
        feature for name in input_frame for feature in _features(input_frame[name])
    ]
    if len(features) != len(sources):
        raise ParamError(
            f"The reference takes {len(sources)} features, but the stage's columns "
            f"{format_names(input_frame)} hold {len(features)}. Give a function that prepares them "
            "instead."
        )
    return original.answers([_decoded(*pair) for pair in zip(features, sources, strict=True)])


def _decoded(values: Array, source: TracedFeature) -> Array:
    """Turn codes back into text, since an export takes the codes of a booster's categories."""
    if source.kind != "category" or source.pandas_categories is None or values.dtype == object:
        return values
    texts = np.array([*source.pandas_categories, np.nan], object)
    return texts[np.where((values >= 0) & (values < len(texts)), values, -1).astype(np.int64)]


def _features(column: pd.Series) -> list[Array]:
    present = column.dropna()
    if len(present):
        first = present.iloc[0]
    else:
        first = np.nan
    if isinstance(first, np.ndarray):
        rows = [np.full(first.size, np.nan) if row is None else row.ravel() for row in column]
        return list(np.array(rows).T)
    if isinstance(first, str):
        return [column.astype(object).where(column.notna(), np.nan).to_numpy(object)]
    return [
        column.to_numpy(np.float64, na_value=np.nan)
        if column.dtype == object
        else column.to_numpy()
    ]


def _pairs(plan: ScoringPlan, table: Mapping[str, list[Any]], answers: Any) -> list[_Pair]:
    head = plan.heads[0]
    name = head.columns[0].name
    if isinstance(head, ClassifierHead):
        return _class_pairs(head, table, answers)
    if head.columns[0].form == "records":
        return _record_pairs(head.columns[0], table[name], _by_row(answers, len(table[name])))
    if not isinstance(answers, ReferencePredictions):
        return [_Pair(name, table[name], _by_row(answers, len(table[name])))]
    expected = answers.prediction
    if expected is None or (answers.label is not None and len(plan.heads) > 1):
        is_one = np.size(table[name][0]) == np.size(_by_row(answers.label, len(table[name]))[0])
        if is_one and not isinstance(table[name][0], float):
            return [_Pair(name, table[name], _by_row(answers.label, len(table[name])), True)]
        if answers.probabilities is None:
            expected = answers.margin
        else:
            expected = answers.probabilities
    return [_Pair(name, table[name], _by_row(expected, len(table[name])))]


def _record_pairs(column: ResultColumn, actual: list[Any], expected: list[Any]) -> list[_Pair]:
    """Pair a column of records with the reference's.

    Each row of the reference is a list of dicts, whose keys are some of the column's fields.
    """
    all_records = [record for row in expected for record in row]
    fields = [
        name
        for name in column.fields
        if all(isinstance(record, Mapping) and name in record for record in all_records)
    ]
    if not fields:
        raise ParamError(
            f"For each row, the reference must give a list of dicts with keys among "
            f"{format_names(column.fields)}."
        )
    pairs = [_Pair("count", list(map(len, actual)), list(map(len, expected)), are_labels=True)]
    for name in fields:
        ours, theirs = (
            [[record[name] for record in row] for row in side] for side in (actual, expected)
        )
        is_exact = name not in ("score", "embedding")
        if not is_exact:  # Where the counts differ, there is nothing to subtract.
            theirs = [
                expected_row if len(actual_row) == len(expected_row) else actual_row
                for actual_row, expected_row in zip(ours, theirs, strict=True)
            ]
        pairs.append(_Pair(name, ours, theirs, is_exact))
    return pairs


def _class_pairs(head: ClassifierHead, table: Mapping[str, list[Any]], answers: Any) -> list[_Pair]:
    count = len(next(iter(table.values())))
    if not isinstance(answers, ReferencePredictions):
        values = np.asarray(_by_row(answers, count))
        is_whole = values.dtype.kind != "f" or bool((values == values.round()).all())
        are_labels = is_whole and (values[0].size == 1 or head.multi_label)
        if are_labels:
            answers = ReferencePredictions(label=values)
        else:
            answers = ReferencePredictions(probabilities=values)
    pairs = []
    classes = head.classes
    is_margin = answers.probabilities is None or head.score_type == "margin"
    if is_margin:
        scores = answers.margin
        name = "raw"
    else:
        scores = answers.probabilities
        name = "probability"
    if scores is not None and (column := head.names[name]) in table:
        actual = np.array(table[column])
        expected = np.reshape(scores, (count, -1))
        if classes is not None:  # Back into the model's own order.
            actual = actual[:, np.argsort(classes.positions)]
        is_second = expected.shape[1] == 1 and actual.shape[1] == 2
        pairs.append(_Pair(column, list(actual[:, 1:] if is_second else actual), list(expected)))
    if answers.label is not None and (head.threshold is None or not pairs):
        pairs.append(_label_pair(head, table, np.reshape(answers.label, (count, -1))))
    if not pairs:
        raise ParamError("The reference gives probabilities, and the stage has no such column.")
    return pairs


def _label_pair(head: ClassifierHead, table: Mapping[str, list[Any]], labels: Array) -> _Pair:
    """Pair the predicted classes with the reference's.

    The reference may know a class by the stage's name for it, the model's or its position.
    """
    name = head.names["prediction"]
    classes = head.classes
    if classes is None:
        return _Pair(name, table[name], labels[:, 0].tolist(), True)
    shown = list(classes.shown)
    if head.names["label"] in table:
        name = head.names["label"]
        actual = table[head.names["label"]]
    elif isinstance(shown[0], str):
        actual = [np.array(shown)[np.int64(numbers)].tolist() for numbers in table[name]]
    else:
        actual = table[name]
    if head.multi_label:
        flags = labels[:, list(classes.positions)].astype(bool)
        return _Pair(name, actual, [np.array(shown)[row].tolist() for row in flags], True)
    expected = labels[:, 0].tolist()
    for known in (classes.model_labels, classes.shown, classes.positions):
        if set(expected) <= set(known):
            return _Pair(name, actual, [shown[known.index(label)] for label in expected], True)
    return _Pair(name, actual, expected, True)


def _by_row(results: Any, count: int) -> list[Any]:
    rows = list(results.to_numpy() if isinstance(results, pd.DataFrame | pd.Series) else results)
    if len(rows) != count:
        raise ParamError(f"The reference gave {len(rows):,} results for {count:,} rows.")
    return rows


def _unequal(pair: _Pair) -> Mask:
    rows = zip(pair.actual, pair.expected, strict=True)
    return np.array(
        [np.ravel(actual).tolist() != np.ravel(other).tolist() for actual, other in rows]
    )


def _gaps(pair: _Pair) -> Array:
    if np.ravel(pair.actual[0]).dtype.kind == "U":
        return np.where(_unequal(pair), np.inf, 0)

    def numbers(value: Any) -> Array:
        return np.array([list(value.values()) if isinstance(value, dict) else value], np.float64)

    def gap(actual: Any, expected: Any) -> float:
        if not (np.size(actual) or np.size(expected)):
            return 0.0
        return float(differences(numbers(actual), numbers(expected))[0])

    try:
        return np.array([gap(*row) for row in zip(pair.actual, pair.expected, strict=True)])
    except UnsupportedModelError as error:
        raise ParamError(f"{pair.name!r} cannot be compared with the reference: {error}.") from None
