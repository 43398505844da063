"""What a worker does with the rows of a text format, whose numbers and arrays may be strings."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Array, Mask, bounds_of, owners
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.inputs.arrow import list_depth, list_lengths, null_mask
from sparkml_infer.scoring.plan import REASON_FIELD
from sparkml_infer.spark.job import TaskScorer

#: Holds every signed and unsigned integer of 64 bits.
WHOLE = pa.decimal128(20, 0)

_WORDS = {"true": 1, "false": 0}
_SHOWN_CHARACTERS = 40
#: {the look of a text that is no number: what to do}
_FIXES = {
    r"[-+\s]*\d+[\s.,][\d\s.,]*": (
        " Thousands separators are not read, and decimal commas only with --decimal-comma."
    ),
    r"(?i)#?N/?A|null|none|\\N|[-?]": " If it means null, add --read-option nullValue=TEXT.",
}

Batches: TypeAlias = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class TextColumnParser:
    name: str
    #: A string, a double or WHOLE.
    element: pa.DataType
    depth: int
    #: Its arrays stand as JSON in one string.
    is_json: bool
    decimal_comma: bool

    @property
    def type(self) -> pa.DataType:
        return _list_of(self.element, self.depth)

    def read(self, texts: pa.Array) -> tuple[pa.Array, Mask]:
        """Return the values, and the rows that hold none that can be read.

        An empty text is null.
        """
        is_wrong = np.zeros(len(texts), bool)
        if self.is_json:
            texts, is_wrong = _from_json(texts, self.depth)
        if self.element == pa.string():
            return texts, is_wrong
        values, has_no_number = self._numbers(texts)
        return values, is_wrong | has_no_number

    def reason(self, text: object) -> str:
        shown = str(text)[:_SHOWN_CHARACTERS]
        if self.depth:
            items = '"a", "b"' if self.element == pa.string() else "1, 2.5"
            wanted = f"array such as {'[' * self.depth}{items}{']' * self.depth}"
            fixes = []
        else:
            wanted = "number"
            if self.element == WHOLE:
                wanted = "whole number of up to 64 bits"
            is_fraction = self.element == WHOLE and any(are_numbers([shown]))
            fixes = [
                fix for form, fix in _FIXES.items() if re.fullmatch(form, shown) and not is_fraction
            ]
        return f"Column {self.name!r} holds '{shown}', which is no {wanted}.{''.join(fixes)}"

    def _numbers(self, texts: pa.Array) -> tuple[pa.Array, Mask]:
        if list_depth(texts.type):
            bounds = bounds_of(list_lengths(texts))
            inner, inner_is_wrong = self._numbers(texts.flatten())
            is_wrong = np.zeros(len(texts), bool)
            is_wrong[owners(bounds, np.flatnonzero(inner_is_wrong))] = True
            offsets = pa.array(bounds, pa.int32())
            nulls = pa.array(null_mask(texts))
            return pa.ListArray.from_arrays(offsets, inner, mask=nulls), is_wrong
        if self.decimal_comma and not self.depth:
            texts = pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")
        return _read_numbers(texts, self.element)


def are_numbers(texts: Sequence[str]) -> list[bool]:
    return [value is not None for value in _each_double(pa.array(texts, pa.string()))]


def _read_numbers(texts: pa.Array, element: pa.DataType) -> tuple[pa.Array, Mask]:
    """Read numbers with one cast, or where that fails, one distinct text at a time."""
    try:
        doubles = texts.cast(pa.float64())  # Unlike the cast to integers, it refuses 0x10.
        if element == WHOLE:
            return texts.cast(pa.int64()).cast(WHOLE), np.zeros(len(texts), bool)
        if not pc.any(pc.is_inf(doubles)).as_py():
            return doubles, np.zeros(len(texts), bool)
    except pa.ArrowInvalid:
        pass
    encoded = pc.utf8_trim_whitespace(texts).dictionary_encode()
    distinct = encoded.dictionary.to_pylist()
    pairs = zip(distinct, _each_double(encoded.dictionary), strict=True)
    read = [_number(text, double, element == WHOLE) for text, double in pairs]
    values = pa.array(read, element).take(encoded.indices)
    is_filled = pc.not_equal(encoded.dictionary, "").take(encoded.indices).fill_null(False)
    return values, null_mask(values) & is_filled.to_numpy(zero_copy_only=False)


def _each_double(texts: pa.Array) -> list[float | None]:
    """Read doubles, halving the texts until those that cannot be cast stand alone."""
    try:
        doubles: list[float | None] = texts.cast(pa.float64()).to_pylist()
    except pa.ArrowInvalid:
        half = len(texts) // 2
        if half:
            return _each_double(texts[:half]) + _each_double(texts[half:])
        return [None]
    return doubles


def _number(text: str, double: float | None, is_whole: bool) -> float | Decimal | None:
    if double is None:
        word = _WORDS.get(text.lower())
        if word is None:
            return None
        if is_whole:
            return Decimal(word)
        return float(word)
    if not is_whole:
        if math.isinf(double) and "inf" not in text.lower():
            return None
        return double
    if not abs(double) < 1e20:
        return None
    try:
        exact = Decimal(text)
    except ArithmeticError:  # Its exponent is absurd.
        return None
    if exact != int(exact):
        return None
    return Decimal(int(exact))


def _list_of(element: pa.DataType, depth: int) -> pa.DataType:
    if depth:
        return pa.list_(_list_of(element, depth - 1))
    return element


def _from_json(texts: pa.Array, depth: int) -> tuple[pa.Array, Array]:
    """Parse JSON arrays. Numbers stay as they are written, so that none is rounded."""
    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)
    rows = []
    is_wrong = np.zeros(len(texts), bool)
    for position, text in enumerate(texts.to_pylist()):
        try:
            rows.append(_as_texts(decoder.decode(text), depth) if text and text.strip() else None)
        except (ValueError, RecursionError):
            rows.append(None)
            is_wrong[position] = True
    return pa.array(rows, _list_of(pa.string(), depth)), is_wrong


def _as_texts(value: Any, depth: int) -> Any:
    if value is None or (not depth and isinstance(value, str)):
        return value
    if depth and isinstance(value, list):
        is_plain = depth == 1 and set(map(type, value)) <= {str}
        if is_plain:
            return value
        return [_as_texts(item, depth - 1) for item in value]
    if not depth and isinstance(value, bool):
        return str(value).lower()
    raise ValueError("It is nested otherwise.")


@dataclass(frozen=True)
class TextTask:
    #: None if the batches hold the columns already.
    parse: Callable[[Batches], Iterator[pa.RecordBatch]] | None
    names: Sequence[str]
    written: Mapping[str, TextColumnParser]

    def score(
        self, kept_names: Sequence[str], scorer: TaskScorer, batches: Batches
    ) -> Iterator[pa.RecordBatch]:
        names = [*kept_names, "results"]
        for columns in self._columns(batches):
            typed, reasons = self._typed(columns, fails=scorer.raises_on_invalid)
            passed = [columns[name] for name in kept_names]
            inputs = scorer.plan.pick_columns(typed)
            if not reasons:
                yield from scorer.score_beside(passed, inputs, names)
                continue
            # The scorer sees nulls there, so that fillNulls could stand in for them.
            unreadable = np.isin(np.arange(len(inputs[0])), list(reasons))
            inputs = [
                array.take(pa.array(np.arange(len(array)), mask=unreadable)) for array in inputs
            ]
            results = _with_unreadable_rows_nulled(
                pa.concat_arrays(list(scorer.score(inputs))), reasons
            )
            yield pa.RecordBatch.from_arrays([*passed, results], names)

    def typed(self, _: Path, batches: Batches) -> Iterator[pa.RecordBatch]:
        for columns in self._columns(batches):
            yield pa.RecordBatch.from_pydict(self._typed(columns, fails=True)[0])

    def _columns(self, batches: Batches) -> Iterator[dict[str, pa.Array]]:
        for batch in self.parse(batches) if self.parse else batches:
            yield dict(zip(self.names, batch.columns, strict=True))

    def _typed(
        self, columns: Mapping[str, pa.Array], *, fails: bool
    ) -> tuple[dict[str, pa.Array], dict[int, str]]:
        """Return the columns in the model's types, and the reason for each unreadable row."""
        typed = dict(columns)
        reasons = dict[int, str]()
        for name, written in self.written.items():
            typed[name], is_wrong = written.read(columns[name])
            for row in np.flatnonzero(is_wrong).tolist():
                reason = reasons.setdefault(row, written.reason(columns[name][row].as_py()))
                if fails:
                    raise InvalidRowError(
                        f"{reason} Correct the row, or set errorCol to go on without it."
                    )
        return typed, reasons


def _with_unreadable_rows_nulled(
    results: pa.StructArray, reasons: Mapping[int, str]
) -> pa.StructArray:
    read_reasons = pa.array([reasons.get(row) for row in range(len(results))], pa.string())
    rows = pa.array(
        np.arange(len(results)), mask=read_reasons.is_valid().to_numpy(zero_copy_only=False)
    )
    fields = {
        field.name: pc.coalesce(read_reasons, array)
        if field.name == REASON_FIELD
        else array.take(rows)
        for field, array in zip(results.type, results.flatten(), strict=True)
    }
    return pa.StructArray.from_arrays(list(fields.values()), list(fields))
