"""A stage as a function of columns, for DataFrame expressions and for SQL."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkml_infer.errors import ModelError, ParamError, SchemaError, format_names
from sparkml_infer.inputs.arguments import order_by_name, signatures_text
from sparkml_infer.inputs.columns import array_of, innermost
from sparkml_infer.inputs.tensors.checks import check_assembled_order
from sparkml_infer.pyspark_internals import column_metadata, column_name, to_arrow_type
from sparkml_infer.scoring.model import ScoringRequest, TransportName
from sparkml_infer.scoring.schemas import column_type
from sparkml_infer.scoring.signatures import Signature, signatures
from sparkml_infer.sessions import running_session
from sparkml_infer.spark.frames import prepare_job
from sparkml_infer.spark.function_task import (
    WRAPPED,
    FunctionSpec,
    Overload,
    batch_scorer,
    run_function,
    score_arrays,
)
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.pandas_transport import score_series
from sparkml_infer.spark.shipping import Shipment
from sparkml_infer.spark.transport_choice import settle_transport
from sparkml_infer.spark.transports import prefer_row_input

#: 10,000 such rows, which is Spark's batch, come near the most that one array holds.
_LARGE_RESULT_BYTES = 64 << 10

_silencing = threading.Lock()


def column_function(request: ScoringRequest) -> Callable[..., Column]:
    _check_keeps_rows(request)

    def score(*columns: Column | str, **keywords: Column | str) -> Column:
        passed = [*columns, *keywords.values()]
        if wrong := [column for column in passed if not isinstance(column, Column | str)]:
            raise ParamError(f"The function takes columns or their names, not {wrong[0]!r}.")
        if (spark := running_session()) is None:
            raise ParamError("No SparkSession is running. Start one before calling the function.")
        names = [column if isinstance(column, str) else column_name(column) for column in columns]
        named = request
        if request.model.takes_any_columns and not (request.input_columns or request.inputs):
            features = [name for name in (*names, *keywords) if name != request.key_column]
            named = replace(request, input_columns=features)
        function = _prepare(spark, named, _fitting(named, [*names, *keywords], not keywords))
        order = function.order(names, list(keywords))
        arguments = [F.col(column) if isinstance(column, str) else column for column in passed]
        arguments = [arguments[position] for position in order]
        has_arrow = _has_arrow(spark, request)
        if len(arguments) == 1 and function.column_order:
            check_assembled_order(column_metadata(spark, arguments[0]), function.column_order)
            if has_arrow:
                arguments = [F.struct(arguments[0].alias(WRAPPED))]
        if has_arrow:
            udf = function.arrow_udf()
        else:
            udf = function.pandas_udf()
        result: Column = udf(*arguments).cast(function.result).alias(function.column)
        return result

    return score


def register_function(spark: SparkSession, name: str, request: ScoringRequest) -> None:
    _check_keeps_rows(request)
    _check_is_not_built_in(spark, name)
    function = _prepare(spark, request, signatures(request, None))
    if not _has_arrow(spark, request):
        udf = function.pandas_udf()
    elif function.has_large_results:
        udf = function.arrow_udf()
    else:
        udf = function.udf_with_names()
    spark.udf.register(name, udf)


@dataclass(frozen=True)
class _Function:
    overloads: Sequence[Overload]
    #: The result columns.
    fields: Sequence[T.StructField]
    shipment: Shipment
    #: The model's columns in order, if it names them.
    column_order: Sequence[str]

    @property
    def column(self) -> str:
        if len(self.fields) != 1:
            return "result"
        return self.fields[0].name

    @property
    def result(self) -> T.DataType:
        if len(self.fields) == 1:
            return self.fields[0].dataType
        return T.StructType([*self.fields])

    @property
    def sent(self) -> T.DataType:
        fields = self.overloads[0].setup.plan.fields.values()
        if any(field.arrow_type is not None for field in fields):
            return self.result
        return _without_null_elements(self.result)

    @property
    def has_large_results(self) -> bool:
        """Whether the results of one batch might not fit one array, and so must leave in pieces."""
        plan = self.overloads[0].setup.plan
        shapes = (layout.row_shape or () for head in plan.heads for layout in head.layouts)
        grows_with_input = plan.decodes and any(None in shape for shape in shapes)
        return grows_with_input or plan.cost.results > _LARGE_RESULT_BYTES

    def order(self, names: Sequence[str], keywords: Sequence[str]) -> list[int]:
        """Return the order in which the model takes some columns, and then some keywords."""
        known = [overload.arguments for overload in self.overloads]
        if (order := order_by_name(known, 0, [*names, *keywords])) is not None:
            return order
        positions = list(range(len(names)))
        if not keywords:
            return positions
        if (order := order_by_name(known, len(names), keywords)) is None:
            raise ParamError(
                f"The function takes {signatures_text(known)}, but was given {len(names)} "
                f"argument(s) and the names {format_names(keywords)}. Give each argument once."
            )
        return positions + [len(names) + position for position in order]

    def arrow_udf(self) -> Any:
        score = self._on_worker(score_arrays)

        def score_onnx(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
            yield from score(batches)

        return F.arrow_udf(score_onnx, self.sent)  # type: ignore[attr-defined]

    def udf_with_names(self) -> Any:
        """Return an Arrow UDF of one batch. Spark gives an iterator no named arguments."""
        start = self._on_worker(batch_scorer)
        started: list[Any] = []

        def score_onnx(*arrays: pa.Array, **keywords: pa.Array) -> pa.Array:
            if not started:
                started.append(start())
            return started[0](arrays, keywords)

        return F.arrow_udf(score_onnx, self.sent)  # type: ignore[attr-defined]

    def pandas_udf(self) -> Any:
        score = self._on_worker(score_series)

        def score_onnx(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
            yield from score(batches)

        return F.pandas_udf(score_onnx, self.sent)  # type: ignore[attr-defined]

    def _on_worker(self, score: Callable[..., Any]) -> Callable[..., Any]:
        spec = FunctionSpec(self.overloads, to_arrow_type(self.sent), self.column_order)
        return self.shipment.carry(partial(run_function, spec, score))


def _fitting(request: ScoringRequest, names: Sequence[str], may_be_struct: bool) -> list[Signature]:
    """Return the signatures that a call with arguments of these names could mean."""
    known = signatures(request, len(names))
    fitting = [signature for signature in known if len(signature.arguments) == len(names)]
    if len(names) == 1 and may_be_struct and not (fitting and fitting[0].decodes):
        # A lone argument may be a struct of them all, unless it is named as one of them.
        others = [signature for signature in known if len(signature.arguments) > 1]
        if not any(
            argument.name == names[0] for signature in others for argument in signature.arguments
        ):
            fitting += others
    if not fitting:
        raise ParamError(
            f"The function takes {signatures_text([signature.arguments for signature in known])}, "
            f"but was given {len(names)} argument(s). inputCols or inputs sets their number and "
            "order."
        )
    return fitting


def _prepare(spark: SparkSession, request: ScoringRequest, fitting: list[Signature]) -> _Function:
    planned = _plan_each(spark, fitting)
    prefer_row_input(spark)
    fields = _result_fields(planned[0][1], request)
    alike = [
        (signature, job) for signature, job in planned if _result_fields(job, request) == fields
    ]
    files = list(dict.fromkeys(name for _, job in alike for name in job.shipment.files))
    overloads = [Overload(signature.arguments, job.setup) for signature, job in alike]
    shipment = replace(planned[0][1].shipment, files=files)
    order = request.model.column_order or request.signature or ()
    return _Function(overloads, fields, shipment, order)


def _plan_each(spark: SparkSession, fitting: Sequence[Signature]) -> list[tuple[Signature, Job]]:
    """Plan each signature, and drop those that the model cannot take, which were wrong guesses."""
    planned = list[tuple[Signature, Job]]()
    failures = []
    for signature in fitting:
        try:
            with _without_warnings() if planned else contextlib.nullcontext():
                planned.append(
                    (signature, prepare_job(spark, signature.request, signature.columns))
                )
        except (ModelError, ParamError, SchemaError) as failure:
            if signature is fitting[0] and signature.decodes:
                raise
            failures.append(failure)
    if not planned:
        raise failures[0]
    return planned


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence the warnings of further plans, which would repeat those of the first."""
    package = logging.getLogger("sparkml_infer")
    with _silencing:
        level = package.level
        package.setLevel(logging.ERROR)
        try:
            yield
        finally:
            package.setLevel(level)


def _result_fields(job: Job, request: ScoringRequest) -> list[T.StructField]:
    fields = [
        T.StructField(
            column.name,
            T.ArrayType(T.DoubleType())
            if column.form == "vector"
            else column_type(column, head.fields),
        )
        for head in job.plan.heads
        for column in head.columns
    ]
    reason = request.error_column
    if reason is None:
        return fields
    return [*fields, T.StructField(reason, T.StringType())]


def _without_null_elements(kind: T.DataType) -> T.DataType:
    """Mark elements as not nullable, which spares the JVM a check of each."""
    if isinstance(kind, T.StructType):
        return T.StructType(
            [T.StructField(field.name, _without_null_elements(field.dataType)) for field in kind]
        )
    element, depth = innermost(kind)
    return array_of(element, depth, nullable=False)


def _check_keeps_rows(request: ScoringRequest) -> None:
    if request.handle_invalid == "skip":
        raise ParamError(
            "A function cannot drop rows, so handleInvalid='skip' does not work with it. Use "
            "'keep', and filter out the null results."
        )


def _check_is_not_built_in(spark: SparkSession, name: str) -> None:
    """Refuse a built-in function's name.

    Newer Sparks would ignore ours, and older ones lose theirs.
    """
    if name.lower() in {row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect()}:
        raise ParamError(f"Spark has a built-in function named {name!r}. Choose another name.")


def _has_arrow(spark: SparkSession, request: ScoringRequest) -> bool:
    """Return whether Spark has Arrow UDFs, which a function then takes whatever the transport."""
    transport: TransportName = "arrow" if request.transport == "arrow" else "auto"
    return settle_transport(transport, spark) == "arrow"
