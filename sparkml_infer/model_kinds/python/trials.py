"""Running a Python model on made-up rows, to learn how it takes them and what it returns."""

import datetime
import io
import itertools
import re
import wave
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import types as T

from sparkml_infer.engines.python.failures import error_text, raise_if_fatal
from sparkml_infer.engines.python.frames import model_input
from sparkml_infer.engines.python.results import WrongLengthError
from sparkml_infer.engines.python.runner import ObjectRunner
from sparkml_infer.errors import ModelError
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.inputs.columns import Columns, innermost, is_vector
from sparkml_infer.inputs.features.frame_kind import ask_for_columns
from sparkml_infer.model.probe_result import black_picture
from sparkml_infer.model.python_model import (
    RESULT,
    ColumnHint,
    FrameColumn,
    FrameLayout,
    PythonManifest,
)
from sparkml_infer.pyspark_internals import to_arrow_type

_ROWS = 7
_USUAL_LENGTH = 3
_SECOND_OF_SOUND = 16_000
#: For each attempt: texts, the largest number, and the type of a column whose type is not known.
_GUESSES = [
    (["a", "b"], 50, pa.float64()),
    (["2020-01-15", "2021-06-30"], 1, pa.float64()),
    (["1", "2"], 50, pa.string()),
    (["a [MASK]", "b [MASK]"], 50, pa.string()),  # For a pipeline that fills a gap.
    (["a <mask>", "b <mask>"], 50, pa.string()),
    (["2020-01-15", "2021-06-30"], 1, pa.timestamp("us")),
]


@dataclass(frozen=True)
class Trial:
    #: The layout that worked, or else the likeliest.
    layout: FrameLayout
    #: None if no made-up rows were scored.
    rows: pa.RecordBatch | None
    results: Mapping[str, Any]
    #: What a row takes once it is transformed.
    row_bytes: int = 0
    errors: Sequence[Exception] = ()
    #: Which kind of made-up values it took.
    guess: int = 0


def run_trial(
    runner: ObjectRunner,
    manifest: PythonManifest,
    layout: FrameLayout,
    fields: Mapping[str, T.StructField],
    outputs: Collection[str],
) -> Trial:
    """Try made-up rows in each way that the model may take them, until one works."""
    layouts = list(_variations(manifest, layout, fields))
    count = _ROWS + (len(layout.columns) == _ROWS)  # A loop over a frame gives its column names.
    if manifest.is_heavy:
        count = 2
    errors = []
    tried: list[tuple[pa.RecordBatch, FrameLayout]] = []
    for guess, variation in itertools.product(range(len(_GUESSES)), layouts):
        rows = made_up_rows(layout, fields, count, guess)
        if any(rows.equals(earlier) and variation == way for earlier, way in tried):
            continue
        tried.append((rows, variation))
        try:
            with quietly():
                data = runner.transformed(model_input(rows, variation))
                results = runner.answers(data, count, outputs)
        except Exception as error:  # The model's own code may raise anything.
            raise_if_fatal(error)
            errors.append(error)
        else:
            return Trial(variation, rows, results, _dense_bytes(data) // count, guess=guess)
    return Trial(layouts[0], None, {}, errors=errors)


def check_can_score(trial: Trial, title: str) -> None:
    """Refuse a model whose errors on made-up rows cannot have been about their values."""
    for error in trial.errors:
        if type(error).__name__ == "NotFittedError":
            raise ModelError(f"The {title} is not fitted yet. Call its `fit` first.") from error
    if trial.errors and all(isinstance(error, WrongLengthError) for error in trial.errors):
        raise ModelError(f"The {title} must return a result for each row, but {trial.errors[0]}.")
    if trial.errors and all(type(error) is NameError for error in trial.errors):
        raise ModelError(f"The {title} raised {error_text(trial.errors[0])}.") from trial.errors[0]


def _variations(
    manifest: PythonManifest, layout: FrameLayout, fields: Mapping[str, T.StructField]
) -> Iterator[FrameLayout]:
    uses_levels = [False]
    if any(column.hint.levels for column in layout.columns):
        uses_levels = [manifest.prefers_levels, not manifest.prefers_levels]
    dates_as_objects = [False]
    if any(isinstance(field.dataType, T.DateType) for field in fields.values()):
        dates_as_objects.append(True)
    forms = [form for form in manifest.forms if form != "series" or len(layout.columns) == 1]
    for form, levels, dates in itertools.product(forms, uses_levels, dates_as_objects):
        yield replace(
            layout,
            form=form,
            uses_levels=levels,
            keeps_unseen=not manifest.feeds_booster,
            dates_as_objects=dates,
        )


def _dense_bytes(data: Any) -> int:
    if isinstance(data, np.ndarray | pd.DataFrame):
        return int(data.size) * 8
    return 0


def made_up_rows(
    layout: FrameLayout, fields: Mapping[str, T.StructField], count: int, guess: int = 0
) -> pa.RecordBatch:
    """Make rows of the columns' real types, with values that the model knows where it shows any."""
    hints = {column.source: column.hint for column in layout.columns}
    types = {name: _arrow_type(field, hints.get(name), guess) for name, field in fields.items()}
    usual_length = _SECOND_OF_SOUND if guess == len(_GUESSES) - 1 else _USUAL_LENGTH
    lengths = {name: _vector_size(field) or usual_length for name, field in fields.items()}
    if layout.joined:
        arrays = [name for name in types if pa.types.is_list(types[name])] or [layout.joined[0]]
        if not pa.types.is_list(types[arrays[0]]):
            types[arrays[0]] = pa.list_(pa.float64())
        others = sum(lengths[name] if name in arrays else 1 for name in types if name != arrays[0])
        lengths[arrays[0]] = max(len(layout.columns) - others, 0)
    random = np.random.RandomState(0)
    columns = {
        name: pa.array(
            _values(kind, hints.get(name, ColumnHint()), count, lengths[name], guess, random), kind
        )
        for name, kind in types.items()
    }
    return pa.RecordBatch.from_pydict(columns)


def _vector_size(field: T.StructField) -> int | None:
    size: int | None = (field.metadata or {}).get("ml_attr", {}).get("num_attrs")
    return size


def _arrow_type(field: T.StructField, hint: ColumnHint | None, guess: int) -> pa.DataType:
    kind = field.dataType
    if is_vector(kind):
        return pa.list_(pa.float64())
    if isinstance(kind, T.CharType | T.VarcharType):
        return pa.string()
    if not isinstance(kind, T.NullType):
        return to_arrow_type(kind)
    if hint and hint.values:
        return pa.array(hint.values).type
    if hint and hint.number_type:
        return pa.float64()
    return _GUESSES[guess][2]


def _values(
    kind: pa.DataType,
    hint: ColumnHint,
    count: int,
    length: int,
    guess: int,
    random: np.random.RandomState,
) -> list[Any]:
    def inner(inner_kind: pa.DataType, size: int) -> list[Any]:
        return _values(inner_kind, ColumnHint(), size, _USUAL_LENGTH, guess, random)

    texts, largest, _ = _GUESSES[guess]
    if pa.types.is_map(kind):
        keys = inner(kind.key_type, count)
        return [[pair] for pair in zip(keys, inner(kind.item_type, count), strict=True)]
    if pa.types.is_list(kind):
        return [inner(kind.value_type, length) for _ in range(count)]
    if pa.types.is_struct(kind):
        return list(zip(*(inner(field.type, count) for field in kind), strict=True))
    if pa.types.is_binary(kind):
        return [(_silence, black_picture)[guess % 2]()] * count
    known: Sequence[Any] = hint.values
    if pa.types.is_string(kind):
        known = [value for value in known if isinstance(value, str)] or texts
    elif not known or isinstance(known[0], str):
        known = random.uniform(largest > 1, largest, count).tolist()
    convert = _converter(kind)
    return [convert(known[place]) for place in random.permutation(count) % len(known)]


def _silence() -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, _SECOND_OF_SOUND, 0, "NONE", ""))
        file.writeframes(bytes(2 * _SECOND_OF_SOUND))
    return content.getvalue()


def _converter(kind: pa.DataType) -> Callable[[Any], Any]:
    """Return the function that makes a value of a type from a number, or from a text."""
    start = datetime.datetime(2020, 1, 1)
    if pa.types.is_boolean(kind):
        return lambda number: int(number) % 2 == 1
    if pa.types.is_integer(kind):
        return lambda number: int(number) % 2 ** (kind.bit_width - 1) if number > 0 else int(number)
    if pa.types.is_floating(kind):
        return float
    if pa.types.is_decimal(kind):
        return lambda number: round(
            Decimal(number) % 10 ** (kind.precision - kind.scale) / 2, kind.scale
        )
    if pa.types.is_date(kind):
        return lambda number: start.date() + datetime.timedelta(int(number))
    if pa.types.is_timestamp(kind):
        return lambda number: start + datetime.timedelta(number)
    if pa.types.is_duration(kind):
        return datetime.timedelta
    if pa.types.is_string(kind):
        return str
    return lambda _: None


def find_columns(runner: ObjectRunner, manifest: PythonManifest, columns: Columns) -> list[str]:
    """Find the columns that a model asks for by name, from the errors that it raises without them.

    They count only if neither their order nor the other columns change its results.
    """
    fields = {field.name: field for field in columns.fields if _can_be_tried(field)}
    frames_only = replace(manifest, forms=["frame"])

    def layout_of(names: Sequence[str]) -> FrameLayout:
        hints = manifest.hints
        return FrameLayout(
            tuple(FrameColumn(name, name, hints.get(name, ColumnHint())) for name in names)
        )

    def attempt(names: Sequence[str]) -> Trial:
        return run_trial(runner, frames_only, layout_of(names), fields, [RESULT])

    chosen = [name for name in manifest.later_names if name in fields]
    while (trial := attempt(chosen)).rows is None:
        text = " ".join(map(str, trial.errors))
        named = [name for name in fields if _is_named_in(name, text) and name not in chosen]
        if not named:
            break
        chosen += named
    if trial.rows is None:  # A later step may check their order.
        chosen = [name for name in fields if name in chosen]
        trial = attempt(chosen)
    if trial.rows is None or not chosen:
        raise ask_for_columns(manifest)
    others = [name for name in fields if name not in chosen]
    for names in (chosen[::-1], [*others, *chosen], [*chosen, *others]):
        rival = attempt(names)
        is_same_input = rival.rows is not None and rival.rows.equals(trial.rows)
        if is_same_input and repr(rival.results[RESULT]) != repr(trial.results[RESULT]):
            raise ask_for_columns(manifest, ", and its results depend on their order or number")
    return chosen


def _is_named_in(name: str, message: str) -> bool:
    """Return whether a message quotes a column, or lists it as scikit-learn does."""
    escaped = re.escape(name)
    return re.search(rf"""['"`]{escaped}['"`]|^- {escaped}$""", message, re.MULTILINE) is not None


def _can_be_tried(field: T.StructField) -> bool:
    element = innermost(field.dataType)[0]
    return is_vector(element) or isinstance(element, T.AtomicType | T.NullType)
