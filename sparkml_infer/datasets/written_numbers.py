"""Numbers and arrays that a text file holds as strings.

Each column is read in the type that its input takes. A guess from the values could round a long id,
and would change the columns that the model does not use.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.model import configs
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.model.variables import Variable, row_shape, tensor_dtype
from sparkml_infer.spark.binding import assign_columns
from sparkml_infer.spark.column_types import array_of, innermost, is_text
from sparkml_infer.spark.names import Columns, column
from sparkml_infer.spark.planning import select_for
from sparkml_infer.spark.request import ScoringRequest

#: Spark's own cast would also take `1d` for 1.
NUMBER = r"[-+]?(?:(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
#: Holds every 64-bit integer, and enough of a fraction to refuse it.
_EXACT = "decimal(38,18)"
#: A text that opens more arrays than this is taken for no array.
_DEEPEST = 6
_SAMPLED_ROWS, _SAMPLED_CHARACTERS, _SHOWN_CHARACTERS = 1000, 64, 40
_ARRAY_OF_NUMBERS = re.compile(
    r"\s*\[[][\s]*(?:$|[-+.\d]|null|\"?-?(?:NaN|Infinity))[][\s\w\",.+-]*"
)
#: {the look of a text that is no number: what to do}
_FIXES = {
    r"^[-+\s]*\d+[\s.,][\d\s.,]*$": (
        " Thousands separators are not read, and decimal commas only with --decimal-comma."
    ),
    r"(?i)^(#?N/?A|null|none|\\N|[-?])$": " If it means null, add --read-option nullValue=TEXT.",
}


@dataclass(frozen=True)
class WrittenColumn:
    name: str
    #: "string", "double" or _EXACT.
    element: str
    depth: int
    #: Its arrays stand as JSON in one string.
    is_json: bool


def written_columns(frame: DataFrame, request: ScoringRequest) -> list[WrittenColumn]:
    """Those that the model needs in another type than they have."""
    strings = [field.name for field in frame.schema.fields if is_text(field.dataType)]
    starts = (F.substring(column(name), 1, _SAMPLED_CHARACTERS) for name in strings)
    rows = frame.select(*starts).head(_SAMPLED_ROWS) if strings else []
    samples = {
        name: [row[at] for row in rows if (row[at] or "").strip()]
        for at, name in enumerate(strings)
    }

    columns, has_tokenizer = Columns.of(frame), configs.TOKENIZER in request.configs
    likely = [
        T.StructField(field.name, T.DoubleType())
        if field.name in samples and _holds_no_text(samples[field.name], has_tokenizer)
        else field
        for field in columns.fields
    ]
    *_, names = assign_columns(request, select_for(request).bundle, columns.retyped(likely))
    found: dict[str, WrittenColumn] = {}
    for variable, own in names.items():
        for field in map(columns.get, own):
            written = _as_needed(
                field, variable, samples.get(field.name, ()), is_alone=len(own) == 1
            )
            if written and (field.name not in found or written.element == _EXACT):
                found[field.name] = written
    return list(found.values())


def parse(written: WrittenColumn, source: Column, *, decimal_comma: bool) -> tuple[Column, Column]:
    """The value, and why it is null where the text is not."""
    strings, depth = source, written.depth
    if written.is_json:
        strings = F.from_json(source, array_of(T.StringType(), depth).simpleString())
    elif decimal_comma and not depth:
        strings = F.translate(source, ",.", ".,")
    value, is_wrong = strings, F.lit(False)
    if written.element != "string":
        value = _numbers(strings, written.element, depth)
        is_wrong = _holds_no_number(strings, written.element, depth)
    if written.is_json:
        # from_json ignores what follows the array.
        is_wrong |= _is_filled(source) & (strings.isNull() | ~source.rlike(r"\]\s*$"))
    shown = F.substring(source.cast("string"), 1, _SHOWN_CHARACTERS)
    parts = [F.lit(f"Column {written.name!r} holds '"), shown, _advice(written, shown)]
    return F.when(~is_wrong.eqNullSafe(True), value), F.when(is_wrong, F.concat(*parts))


def _holds_no_text(sample: Sequence[str], has_tokenizer: bool) -> bool:
    """Whether it is kept from a tokenizer, should its input be one that could take token ids."""
    if sample and all(map(_ARRAY_OF_NUMBERS.fullmatch, sample)):
        return True
    return not has_tokenizer and (
        not sample or any(re.fullmatch(NUMBER, s.strip()) for s in sample)
    )


def _as_needed(
    field: T.StructField, variable: Variable, sample: Sequence[str], *, is_alone: bool
) -> WrittenColumn | None:
    own_element, own_depth = innermost(field.dataType)
    if not is_text(own_element):
        return None
    dtype, shape = tensor_dtype(variable), row_shape(variable)
    takes_several = shape is None or any(size != 1 for size in shape)
    openings = [text.removesuffix(text.lstrip("[ \t\r\n")).count("[") for text in sample]
    depth = max(set(openings), key=openings.count, default=int(is_alone and takes_several))
    if dtype == STRING:
        is_array = takes_several and not own_depth and sample and all(map(_starts_strings, sample))
        return WrittenColumn(field.name, "string", depth, is_json=True) if is_array else None
    element = "double" if dtype.kind == "f" else _EXACT
    return WrittenColumn(
        field.name, element, own_depth or min(depth, _DEEPEST), bool(depth and not own_depth)
    )


def _starts_strings(text: str) -> bool:
    return re.match(r'\s*\[[\s[]*(?:"|\]|null)', text) is not None


def _numbers(strings: Column, element: str, depth: int) -> Column:
    if depth:
        return F.transform(strings, lambda inner: _numbers(inner, element, depth - 1))
    digits = (
        F.when(strings.rlike(rf"^\s*{NUMBER}\s*$"), strings)
        .when(strings.rlike(r"(?i)^\s*true\s*$"), "1")
        .when(strings.rlike(r"(?i)^\s*false\s*$"), "0")
    )
    return digits.cast(element) if element == "double" else _exactly(digits)


def _holds_no_number(strings: Column, element: str, depth: int) -> Column:
    if depth:
        return F.exists(strings, lambda inner: _holds_no_number(inner, element, depth - 1))
    return _numbers(strings, element, 0).isNull() & _is_filled(strings)


def _exactly(digits: Column) -> Column:
    return F.when(F.abs(digits.cast("double")) < 1e20, digits).cast(_EXACT)


def _is_filled(text: Column) -> Column:
    return text.rlike(r"\S")


def _advice(written: WrittenColumn, shown: Column) -> Column:
    wanted = "number" if written.element == "double" else "whole number of up to 64 bits"
    if written.depth:
        example = (
            "[" * written.depth
            + ('"a", "b"' if written.element == "string" else "1, 2.5")
            + "]" * written.depth
        )
        return F.lit(f"', which is no array such as {example}.")
    return F.concat_ws(
        "",
        F.lit(f"', which is no {wanted}."),
        *(F.when(shown.rlike(form), fix) for form, fix in _FIXES.items()),
    )
