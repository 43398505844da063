"""Following a model's features through its steps: where each value comes from, and what it is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import Inexact
from sparkml_infer.model.native import UNSEEN, Feature, FeatureType, Step, StepKind

_EXACT_INTEGERS = 2**53
_UNSEEN_TEXT = "a category that no model has seen"


@dataclass
class Source:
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
    words: Sequence[str] = ()


@dataclass(frozen=True)
class Value:
    #: The feature that it was made from, or the first of several.
    source: int
    #: The features that make it NaN when they are missing.
    missing_with: frozenset[int]
    #: Roughly the feature's values that lead to these, if it follows from the feature alone.
    inverse: Callable[[Array], Array] | None = None
    #: Whether it is the feature itself, with at most its missing values filled.
    is_original: bool = False


class Values:
    def __init__(self, names: Sequence[str] | None, width: int) -> None:
        self.has_names = names is not None
        self.sources = [Source(str(name)) for name in names or map("x{}".format, range(width))]
        self.values = [Value(at, frozenset([at]), np.asarray, True) for at in range(width)]
        self.steps: list[Step] = []
        #: False once a step is known to differ from scikit-learn's by more than rounding doubles.
        self.are_precise = True

    @property
    def inputs(self) -> list[int]:
        return list(range(len(self.sources)))

    def add(
        self, kind: StepKind, inputs: Sequence[int], made: Sequence[Value], **settings: Any
    ) -> list[int]:
        plain = {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in settings.items()}
        self.steps.append(Step(kind, list(inputs), len(made), plain))
        self.values += made
        return list(range(len(self.values) - len(made), len(self.values)))

    def derived(self, at: int, undo: Callable[[Array], Array] = np.asarray) -> Value:
        """A value that follows from this one alone."""
        value, inverse = self.values[at], self.values[at].inverse
        return replace(value, is_original=False, inverse=inverse and (lambda v: inverse(undo(v))))

    def opaque(self, at: int) -> Value:
        """One that is never missing, and from which the feature cannot be told."""
        return Value(self.values[at].source, frozenset())

    def source_of(self, at: int) -> Source:
        return self.sources[self.values[at].source]

    def require(self, inputs: Sequence[int], refused: Sequence[str], by: str) -> None:
        """A row is invalid if one of these holds "NaN" or "an infinity"."""
        numbers = [at for at in inputs if self.source_of(at).kind != "text"]
        if refused and numbers:
            names = [self.source_of(at).name for at in numbers]
            self.add("require", numbers, [], refused=list(refused), by=by, names=names)
        for at in numbers if "NaN" in refused else ():
            for source in self.values[at].missing_with:
                self.sources[source].takes_missing = False

    def number_of(self, at: int, category: Any) -> float:
        """How a category is written in this value. Text makes its feature one of categories."""
        if isinstance(category, str):
            source = self._claim(at, "category")
            return source.codes.setdefault(category, len(source.codes) + 1)
        if not isinstance(category, bool | int | float | np.bool_ | np.number):
            raise Inexact(f"a category is a {type(category).__name__}, and no text or number")
        if isinstance(category, int | np.integer) and abs(int(category)) >= _EXACT_INTEGERS:
            raise Inexact(f"the category {category} has too many digits. Train on it as text")
        return float(category)

    def keep_as_text(self, at: int, words: Sequence[str] = ()) -> None:
        if at >= len(self.sources):
            raise Inexact(f"a step changes the text of {self.source_of(at).name!r}")
        source = self._claim(at, "text")
        source.takes_missing, source.words = False, words

    def _claim(self, at: int, kind: FeatureType) -> Source:
        source = self.source_of(at)
        if not self.values[at].is_original or source.kind not in ("number", kind):
            raise Inexact(f"the text of {source.name!r} is used in a way that cannot be followed")
        source.kind = kind
        return source

    def look_up(
        self, at: int, categories: Sequence[Any], table: Array, takes_unseen: bool, by: str
    ) -> list[int]:
        """`table` has a line for each category, then one for others and one for a missing value."""
        keys = np.array([self.number_of(at, category) for category in categories], np.float64)
        if len({isinstance(category, str) for category in categories}) > 1:
            raise Inexact(f"the categories of {self.source_of(at).name!r} mix text and numbers")
        value, source = self.values[at], self.source_of(at)
        unseen = UNSEEN if source.kind == "category" else keys.max(initial=0) + 1
        tried = np.append(keys, [unseen] if takes_unseen else [])
        if value.inverse:
            source.samples = value.inverse(tried)

        def undo(codes: Array) -> Array:
            return tried[np.where((codes >= 0) & (codes < len(keys)), codes, -1).astype(np.int64)]

        passes_on = value.missing_with if np.isnan(table[-1]).any() else frozenset()
        is_position = np.array_equal(table[:-2].ravel(), np.arange(len(keys)))
        result = self.derived(at, undo) if is_position else self.opaque(at)
        order = np.argsort(keys)
        return self.add(
            "look_up",
            [at],
            [replace(result, missing_with=passes_on)] * table.shape[1],
            keys=keys[order],
            table=table[np.append(order, [-2, -1])],
            takes_unseen=takes_unseen,
            by=by,
            names=[source.name],
        )

    def code(self, at: int, categories: Any) -> int:
        """A pandas category's code, as a booster takes it. One that it lacks is a missing value."""
        if at < len(self.sources):
            self.sources[at].pandas_categories = categories
        table = np.append(np.arange(len(categories)), [np.nan, np.nan])[:, np.newaxis]
        return self.look_up(at, list(categories), table, True, "")[0]

    def features(self, fed: Sequence[int]) -> list[Feature]:
        read = {*fed, *(at for step in self.steps if step.count for at in step.inputs)}
        return [
            Feature(s.name, s.kind if at in read else "unused", list(s.codes), s.takes_missing)
            for at, s in enumerate(self.sources)
        ]

    def trial_rows(self, fed: Sequence[int], wanted: Array) -> tuple[Array, list[Array]]:
        """Features that lead to about these rows of the `fed` values, as numbers and as columns."""
        random = np.random.RandomState(0)
        rows = random.standard_normal((len(wanted), len(self.sources)))
        last = {value.source: value.inverse for value in self.values if value.inverse}
        with np.errstate(all="ignore"):
            for at, source in enumerate(self.sources):
                samples = source.samples
                if samples is None and source.kind == "category":
                    samples = np.array([UNSEEN, *source.codes.values()])
                own = (
                    last[at](rows[:, at]) if samples is None else random.choice(samples, len(rows))
                )
                rows[:, at] = own
            for value, column in zip((self.values[at] for at in fed), wanted.T, strict=True):
                if value.inverse and not np.isnan(found := value.inverse(column)).all():
                    keeps = np.isnan(found) & (not self.sources[value.source].takes_missing)
                    rows[:, value.source] = np.where(keeps, rows[:, value.source], found)
        may_lack = random.random_sample(rows.shape) < random.choice([0, 0, 0.2], (len(rows), 1))
        rows[may_lack & [source.takes_missing for source in self.sources]] = np.nan
        rows = np.clip(rows, -1e30, 1e30)
        return rows, [_column(s, own, random) for s, own in zip(self.sources, rows.T, strict=True)]

    def frame(self, columns: Sequence[Array]) -> Any:
        """The features as the library takes them."""
        series = {}
        for at, (source, column) in enumerate(zip(self.sources, columns, strict=True)):
            own = pd.Series(column, dtype=column.dtype)
            if source.pandas_categories is not None:
                known = pd.Index(source.pandas_categories)
                flags = known.inferred_type == "boolean"  # These would match no number.
                codes = (
                    known.astype(float).get_indexer(own * 1.0) if flags else known.get_indexer(own)
                )
                series[at] = pd.Categorical.from_codes(codes, known)
            else:
                series[at] = own.mask(own.isna(), pd.Series(np.full(len(own), source.marker)))
        frame = pd.DataFrame(series)
        if self.has_names:
            return frame.set_axis([source.name for source in self.sources], axis=1)
        has_categories = any(source.pandas_categories is not None for source in self.sources)
        return frame if has_categories else frame.to_numpy()


def _column(source: Source, numbers: Array, random: np.random.RandomState) -> Array:
    if source.kind == "text":
        words = np.array([*source.words, "The", "of", "naïve", "1", "2,", "x-ray"], object)
        lengths = random.randint(1, 9, len(numbers))
        return np.array([" ".join(random.choice(words, size)) for size in lengths], object)
    if source.kind != "category":
        return numbers
    texts = np.array([np.nan, *source.codes, _UNSEEN_TEXT], object)
    return texts[np.nan_to_num(numbers).astype(np.int64)]
