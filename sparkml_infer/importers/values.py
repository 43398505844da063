"""Following a model's features through its steps: where each value comes from, and what it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.model.native import UNSEEN, Feature, FeatureType, Step, StepKind

_EXACT_INTEGERS = 2**53
_UNSEEN_TEXT = "a category that no model has seen"


@dataclass
class TracedFeature:
    """A feature, while its uses are being found."""

    name: str
    kind: FeatureType = "number"
    #: The number of each text.
    codes: dict[str, int] = field(default_factory=dict)
    takes_missing: bool = True
    #: What the library takes for a missing value.
    marker: Any = np.nan
    #: If the library wants a pandas column of categories, the ones that it knows.
    pandas_categories: Any = None
    #: Values that are worth trying, or None if any number is.
    samples: Array | None = None


@dataclass(frozen=True)
class TracedValue:
    #: The feature that it was made from, or the first of several.
    source: int
    #: The features that make it NaN when they are missing.
    missing_with: frozenset[int]
    #: Roughly the feature's values that lead to these, if it follows from the feature alone.
    inverse: Callable[[Array], Array] | None = None
    #: Whether it is the feature itself, with at most its missing values filled.
    is_original: bool = False


class PipelineTracer:
    def __init__(self, names: Sequence[str] | None, width: int) -> None:
        self.has_names = names is not None
        self.sources = [
            TracedFeature(str(name)) for name in names or map("x{}".format, range(width))
        ]
        self.values = [
            TracedValue(position, frozenset([position]), np.asarray, True)
            for position in range(width)
        ]
        self.steps: list[Step] = []

    @property
    def inputs(self) -> list[int]:
        return list(range(len(self.sources)))

    def add(
        self,
        kind: StepKind,
        inputs: Sequence[int],
        outputs: Sequence[TracedValue],
        /,
        **settings: Any,
    ) -> list[int]:
        plain = {
            key: value.tolist() if isinstance(value, np.ndarray) else value
            for key, value in settings.items()
        }
        self.steps.append(Step(kind, list(inputs), len(outputs), plain))
        self.values += outputs
        return list(range(len(self.values) - len(outputs), len(self.values)))

    def derived(self, value_id: int, undo: Callable[[Array], Array] = np.asarray) -> TracedValue:
        """Return a value that follows from this one alone."""
        value = self.values[value_id]
        inverse = self.values[value_id].inverse
        return replace(
            value, is_original=False, inverse=inverse and (lambda numbers: inverse(undo(numbers)))
        )

    def opaque(self, value_id: int) -> TracedValue:
        """Return a value that is never missing, and from which the feature cannot be told."""
        return TracedValue(self.values[value_id].source, frozenset())

    def source_of(self, value_id: int) -> TracedFeature:
        return self.sources[self.values[value_id].source]

    def require(self, inputs: Sequence[int], refused: Sequence[str], by: str) -> None:
        """Make a row invalid if one of these values holds "NaN" or "an infinity"."""
        numbers = [value_id for value_id in inputs if self.source_of(value_id).kind != "text"]
        if refused and numbers:
            names = [self.source_of(value_id).name for value_id in numbers]
            self.add("require", numbers, [], refused=list(refused), by=by, names=names)
        for value_id in numbers if "NaN" in refused else ():
            for source in self.values[value_id].missing_with:
                self.sources[source].takes_missing = False

    def number_of(self, value_id: int, category: Any) -> float:
        """Return how a category is written in this value.

        Text makes its feature one of categories.
        """
        if isinstance(category, str):
            source = self._claim(value_id, "category")
            return source.codes.setdefault(category, len(source.codes) + 1)
        if not isinstance(category, bool | int | float | np.bool_ | np.number):
            raise UnsupportedModelError(
                f"a category is a {type(category).__name__}, and no text or number"
            )
        if isinstance(category, int | np.integer) and abs(int(category)) >= _EXACT_INTEGERS:
            raise UnsupportedModelError(
                f"the category {category} has too many digits. Train on it as text"
            )
        return float(category)

    def keep_as_text(self, value_id: int) -> None:
        if value_id >= len(self.sources):
            raise UnsupportedModelError(
                f"a step changes the text of {self.source_of(value_id).name!r}"
            )
        source = self._claim(value_id, "text")
        source.takes_missing = False

    def _claim(self, value_id: int, kind: FeatureType) -> TracedFeature:
        source = self.source_of(value_id)
        if not self.values[value_id].is_original or source.kind not in ("number", kind):
            raise UnsupportedModelError(
                f"the text of {source.name!r} is used in a way that cannot be followed"
            )
        source.kind = kind
        return source

    def look_up(
        self, value_id: int, categories: Sequence[Any], table: Array, takes_unseen: bool, by: str
    ) -> list[int]:
        """Add a step that looks up a category in a table.

        `table` has a line for each category, then one for others and one for a missing value.
        """
        keys = np.array([self.number_of(value_id, category) for category in categories], np.float64)
        if len({isinstance(category, str) for category in categories}) > 1:
            raise UnsupportedModelError(
                f"the categories of {self.source_of(value_id).name!r} mix text and numbers"
            )
        value = self.values[value_id]
        source = self.source_of(value_id)
        if source.kind == "category":
            unseen = UNSEEN
        else:
            unseen = keys.max(initial=0) + 1
        tried = np.append(keys, [unseen] if takes_unseen else [])
        if value.inverse:
            source.samples = value.inverse(tried)

        def undo(codes: Array) -> Array:
            return tried[np.where((codes >= 0) & (codes < len(keys)), codes, -1).astype(np.int64)]

        if np.isnan(table[-1]).any():
            passes_on = value.missing_with
        else:
            passes_on = frozenset()
        is_position = np.array_equal(table[:-2].ravel(), np.arange(len(keys)))
        if is_position:
            result = self.derived(value_id, undo)
        else:
            result = self.opaque(value_id)
        order = np.argsort(keys)
        return self.add(
            "look_up",
            [value_id],
            [replace(result, missing_with=passes_on)] * table.shape[1],
            keys=keys[order],
            table=table[np.append(order, [-2, -1])],
            takes_unseen=takes_unseen,
            by=by,
            names=[source.name],
        )

    def code(self, value_id: int, categories: Any) -> int:
        """Add a step that gives a pandas category's code.

        An unknown category is a missing value.
        """
        if value_id < len(self.sources):
            self.sources[value_id].pandas_categories = categories
        table = np.append(np.arange(len(categories)), [np.nan, np.nan])[:, np.newaxis]
        return self.look_up(value_id, list(categories), table, True, "")[0]

    def features(self, value_ids: Sequence[int]) -> list[Feature]:
        read = {
            *value_ids,
            *(value_id for step in self.steps if step.count for value_id in step.inputs),
        }
        return [
            Feature(
                source.name,
                source.kind if position in read else "unused",
                list(source.codes),
                source.takes_missing,
            )
            for position, source in enumerate(self.sources)
        ]

    def trial_rows(self, value_ids: Sequence[int], wanted: Array) -> tuple[Array, list[Array]]:
        """Return features that lead to about the `wanted` rows, as numbers and as columns."""
        random = np.random.RandomState(0)
        rows = random.standard_normal((len(wanted), len(self.sources)))
        last = {value.source: value.inverse for value in self.values if value.inverse}
        with np.errstate(all="ignore"):
            for position, source in enumerate(self.sources):
                samples = source.samples
                if samples is None and source.kind == "category":
                    samples = np.array([UNSEEN, *source.codes.values()])
                if samples is None:
                    feature_values = last[position](rows[:, position])
                else:
                    feature_values = random.choice(samples, len(rows))
                rows[:, position] = feature_values
            for value, column in zip(
                (self.values[value_id] for value_id in value_ids), wanted.T, strict=True
            ):
                if value.inverse and not np.isnan(inverted := value.inverse(column)).all():
                    keeps = np.isnan(inverted) & (not self.sources[value.source].takes_missing)
                    rows[:, value.source] = np.where(keeps, rows[:, value.source], inverted)
        may_lack = random.random_sample(rows.shape) < random.choice([0, 0, 0.2], (len(rows), 1))
        rows[may_lack & [source.takes_missing for source in self.sources]] = np.nan
        rows = np.clip(rows, -1e30, 1e30)
        return rows, [
            _column(source, column, random)
            for source, column in zip(self.sources, rows.T, strict=True)
        ]

    def frame(self, columns: Sequence[Array]) -> Any:
        """Return the features as the library takes them."""
        is_plain = (
            source.kind == "number" and source.pandas_categories is None and source.marker is np.nan
            for source in self.sources
        )
        if all(is_plain):  # There may be many thousands.
            matrix = np.column_stack(columns)
            if self.has_names:
                return pd.DataFrame(matrix, columns=[source.name for source in self.sources])
            return matrix
        series = {}
        for position, (source, column) in enumerate(zip(self.sources, columns, strict=True)):
            values = pd.Series(column, dtype=column.dtype)
            if source.pandas_categories is not None:
                known = pd.Index(source.pandas_categories)
                flags = known.inferred_type == "boolean"  # These would match no number.
                if flags:
                    codes = known.astype(float).get_indexer(values * 1.0)
                else:
                    codes = known.get_indexer(values)
                series[position] = pd.Categorical.from_codes(codes, known)
            else:
                series[position] = values.mask(
                    values.isna(), pd.Series(np.full(len(values), source.marker))
                )
        frame = pd.DataFrame(series)
        if self.has_names:
            return frame.set_axis([source.name for source in self.sources], axis=1)
        has_categories = any(source.pandas_categories is not None for source in self.sources)
        if has_categories:
            return frame
        return frame.to_numpy()


def _column(source: TracedFeature, numbers: Array, random: np.random.RandomState) -> Array:
    if source.kind == "text":
        words = np.array(["The", "of", "naïve", "1", "2,", "x-ray"], object)
        lengths = random.randint(1, 9, len(numbers))
        return np.array([" ".join(random.choice(words, size)) for size in lengths], object)
    if source.kind != "category":
        return numbers
    texts = np.array([np.nan, *source.codes, _UNSEEN_TEXT], object)
    return texts[np.nan_to_num(numbers).astype(np.int64)]
