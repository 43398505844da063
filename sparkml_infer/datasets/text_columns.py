"""Scoring the rows of a text format, whose numbers and arrays may be strings.

Each column is read in the type that its input takes. A guess from the values could round a long id,
and would change the columns that the model does not use. One function on the workers parses,
converts and scores, so the plan that Spark handles does not grow with the columns.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.datasets.reading import ReadContext, TextRows
from sparkml_infer.datasets.text_values import WHOLE, TextColumnParser, TextTask, are_numbers
from sparkml_infer.errors import DataError
from sparkml_infer.inputs.columns import NUMBER_TYPE, Columns, innermost, is_text, quoted
from sparkml_infer.inputs.images.kind import ImageOptions
from sparkml_infer.inputs.registry import claim_inputs
from sparkml_infer.model import configs
from sparkml_infer.model.variables import STRING, Variable, row_shape, tensor_dtype
from sparkml_infer.pyspark_internals import from_arrow_type as from_arrow_type
from sparkml_infer.scoring.model import ScoringRequest
from sparkml_infer.spark.frames import ScoredBatches, prepare_job
from sparkml_infer.spark.transport_choice import choose_transport

#: A text that opens more arrays than this is taken for no array.
_DEEPEST = 6
SAMPLED_CHARACTERS = 64
_COMMAS = "--where reads numbers that have commas. If those are decimal, add --decimal-comma."
_ARRAY_OF_NUMBERS = re.compile(
    r"\s*\[[][\s]*(?:$|[-+.\d]|null|\"?-?(?:NaN|Infinity))[][\s\w\",.+-]*"
)


def needed_columns(request: ScoringRequest) -> list[str]:
    """Return the names of the columns that a request reads, as far as no schema is needed."""
    if request.input_columns is not None:
        return list(request.input_columns)
    by_kind = claim_inputs(request, request.model.select(request), None).values()
    used = [claim for claims in by_kind for claim in claims if claim.is_used]
    # An input without a named column is matched by its own name.
    return [name for claim in used for name in claim.names or [claim.lead.name]]


class TextColumns:
    """The columns of a text input, as one request needs them."""

    def __init__(
        self, text: TextRows, columns: Columns, request: ScoringRequest, decimal_comma: bool
    ) -> None:
        self._text = text
        self._request = request
        self._samples = samples = _Samples(text.samples)
        has_paths = request.options_of(ImageOptions).path_root is not None
        takes_text = has_paths or configs.TOKENIZER in request.configs
        may_be_text = has_paths or any(
            str(variable.dtype).startswith("int") for variable in request.model.inputs
        )

        def with_likely_type(field: T.StructField) -> T.StructField:
            if not is_text(field.dataType):
                return field
            if may_be_text and not _holds_no_text(samples[field.name], takes_text):
                return field
            return T.StructField(field.name, T.DoubleType())

        likely = list(map(with_likely_type, columns.fields))
        claims = claim_inputs(request, request.model.select(request), columns.retyped(likely))
        self._fed = {
            claim.lead: claim.names for kind in claims if not kind.decodes for claim in claims[kind]
        }
        self.written: dict[str, TextColumnParser] = {}
        for variable, names in self._fed.items():
            for field in (columns.get(name) for name in names if name in columns):
                parser = _parsed_field(
                    field, variable, samples[field.name], len(names) == 1, decimal_comma
                )
                if parser and (field.name not in self.written or parser.element == WHOLE):
                    self.written[field.name] = parser
        self.typed_columns = columns.retyped(list(map(self._with_parsed_type, columns.fields)))

    def _with_parsed_type(self, field: T.StructField) -> T.StructField:
        if field.name not in self.written:
            return field
        kind = from_arrow_type(self.written[field.name].type)
        metadata = {NUMBER_TYPE: _number_type(self._samples[field.name])}
        return T.StructField(field.name, kind, metadata=metadata)

    def check_exact(self, kept_names: Iterable[str]) -> None:
        """Refuse numbers that were rounded on reading, unless they only feed a float input."""
        exact = (
            name
            for variable, names in self._fed.items()
            if tensor_dtype(variable).kind != "f"
            for name in names
        )
        for name in (*kept_names, *(self.typed_columns.path(name)[0] for name in exact)):
            if name in self._text.inexact:
                raise DataError(self._text.inexact[name])

    def score(self, frame: DataFrame, kept_fields: Sequence[T.StructField]) -> ScoredBatches:
        """Score the rows.

        The result has the kept columns as they were written, then the results.
        """
        spark = frame.sparkSession
        request = self._request
        choose_transport(request.transport, spark)  # One that cannot work fails for any format.
        job = prepare_job(spark, request, self.typed_columns, sends_inputs=False)
        score = partial(self._task().score, [field.name for field in kept_fields])
        return ScoredBatches(_plain(frame), score, kept_fields, job, request)

    def typed(self, frame: DataFrame, reading: ReadContext) -> DataFrame:
        """Cast the model's columns to their types. A value that cannot be read fails the job."""
        return reading.map(
            _plain(frame), self._task().typed, T.StructType(self.typed_columns.fields)
        )

    def _task(self) -> TextTask:
        return TextTask(self._text.parse, self._text.schema.names, self.written)


def parsed_rows(text: TextRows, frame: DataFrame, reading: ReadContext) -> DataFrame:
    """Return the rows of a text input, with their values as they were written."""
    if text.parse is None:
        return frame
    return reading.map(
        _plain(frame), TextTask(text.parse, text.schema.names, {}).typed, text.schema
    )


def comparable(text: TextRows, decimal_comma: bool) -> Iterator[Column]:
    """Yield the columns for a condition. Spark would compare the text 30.5 as an integer."""
    point = "," if decimal_comma else "."
    for field in text.schema:
        sample = [value.strip() for value in text.samples.get(field.name, ()) if value.strip()]
        value = quoted(field.name)
        if is_text(field.dataType) and _are_fractions(sample, point):
            value = f"double(nullif(trim(replace({value}, '{point}', '.')), ''))"
        elif is_text(field.dataType) and _are_fractions(sample, ","):
            value = f"string(raise_error('{_COMMAS}'))"  # Only if the condition reads it.
        yield F.expr(value).alias(field.name)


def _are_fractions(sample: Sequence[str], point: str) -> bool:
    has_point = any(point in value for value in sample)
    return has_point and all(are_numbers([value.replace(point, ".") for value in sample]))


def _plain(frame: DataFrame) -> DataFrame:
    """Give the columns plain names, since mapInArrow fails on names with dots."""
    return frame.toDF(*(f"column{position}" for position in range(len(frame.columns))))


class _Samples(dict[str, list[str]]):
    def __init__(self, values: Mapping[str, Sequence[str]]) -> None:
        super().__init__()
        self._values = values

    def __missing__(self, name: str) -> list[str]:
        self[name] = [
            text[:SAMPLED_CHARACTERS] for text in self._values.get(name, ()) if text.strip()
        ]
        return self[name]


def _holds_no_text(sample: Sequence[str], takes_text: bool) -> bool:
    """Return whether a column is read as numbers although its input could take a text or a path."""
    if sample and all(map(_ARRAY_OF_NUMBERS.fullmatch, sample)):
        return True
    if not takes_text and _number_type(sample) == "bool":
        return True
    return not takes_text and (
        not sample or any(are_numbers([text.strip() for text in sample[:50]]))
    )


def _parsed_field(
    field: T.StructField,
    variable: Variable,
    sample: Sequence[str],
    is_alone: bool,
    decimal_comma: bool,
) -> TextColumnParser | None:
    own_element, own_depth = innermost(field.dataType)
    if not is_text(own_element):
        return None
    dtype = tensor_dtype(variable)
    shape = row_shape(variable)
    takes_several = shape is None or any(size != 1 for size in shape)
    openings = [text.removesuffix(text.lstrip("[ \t\r\n")).count("[") for text in sample]
    depth = max(set(openings), key=openings.count, default=int(is_alone and takes_several))
    if dtype == STRING:
        is_array = takes_several and not own_depth and sample and all(map(_starts_strings, sample))
        if not is_array:
            return None
        return TextColumnParser(field.name, pa.string(), depth, True, False)
    if dtype.kind == "f":
        element = pa.float64()
    else:
        element = WHOLE
    is_json = bool(depth and not own_depth)
    depth = own_depth or min(depth, _DEEPEST)
    return TextColumnParser(field.name, element, depth, is_json, decimal_comma)


def _starts_strings(text: str) -> bool:
    return re.match(r'\s*\[[\s[]*(?:"|\]|null)', text) is not None


def _number_type(sample: Sequence[str]) -> str:
    """Return the type that pandas would give the numbers, which a Python model may tell apart."""
    for kind, pattern in (("bool", r"(?i)true|false"), ("int64", r"[-+]?\d+")):
        if sample and all(re.fullmatch(pattern, text.strip()) for text in sample):
            return kind
    return "double"
