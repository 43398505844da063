"""A stage as a function of columns, for DataFrame expressions and for SQL."""

import contextlib
import logging
import math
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

from sparkml_infer.errors import ModelError, ParamError, SchemaError, listing
from sparkml_infer.inputs.arguments import signatures_text
from sparkml_infer.inputs.columns import array_of, innermost, last_name
from sparkml_infer.pyspark_internals import to_arrow_type
from sparkml_infer.scoring.planner import ScoringRequest
from sparkml_infer.scoring.schemas import column_type
from sparkml_infer.scoring.signatures import Signature, signatures
from sparkml_infer.sessions import running_session
from sparkml_infer.spark.frames import prepare_job
from sparkml_infer.spark.function_task import Overload, row_scorer, run_function, score_arrays
from sparkml_infer.spark.job import Job
from sparkml_infer.spark.pandas_transport import score_series
from sparkml_infer.spark.shipping import Shipment
from sparkml_infer.spark.transports import prefer_row_input, settle_transport

logger = logging.getLogger(__name__)

#: The types whose nulls pandas turns into NaN.
_PLAIN_NUMBERS = r"^(array<)*(tinyint|smallint|int|bigint|float|double)>*$"

_silencing = threading.Lock()


def column_function(request: ScoringRequest) -> Callable[..., Column]:
    _check_keeps_rows(request)

    def score(*columns: Column | str) -> Column:
        if wrong := [each for each in columns if not isinstance(each, Column | str)]:
            raise ParamError(f"The function takes columns or their names, not {wrong[0]!r}.")
        if (spark := running_session()) is None:
            raise ParamError("No SparkSession is running. Start one before calling the function.")
        function = _prepare(spark, request, len(columns))
        _warn_of_other_order(columns, function.overloads[0])
        given = [F.col(each) if isinstance(each, str) else each for each in columns]
        if _has_arrow(spark, request):
            call = function.arrow_udf()(*given)
        elif all(map(_survives_pandas, function.overloads)):
            call = function.pandas_udf()(*given)
        else:
            call = function.pandas_udf(len(given))(*given, *map(_exact_text, given))
        named: Column = call.cast(function.result).alias(function.column)
        return named

    return score


def register_function(spark: SparkSession, name: str, request: ScoringRequest) -> None:
    """SQL hands the arguments over as they are, so no text can go beside them through pandas."""
    _check_keeps_rows(request)
    _check_is_not_built_in(spark, name)
    function = _prepare(spark, request, None)
    if _has_arrow(spark, request):
        udf = function.arrow_udf()
    elif _survives_pandas(function.overloads[0]):
        exact = list(filter(_survives_pandas, function.overloads))
        udf = replace(function, overloads=exact).pandas_udf()
    else:
        logger.warning(
            "The SQL function %s scores one row at a time, since only Arrow UDFs, from Spark 4.1 "
            "on, tell null from NaN in a batch. udf() and transform are much faster here.",
            name,
        )
        udf = function.row_udf()
    spark.udf.register(name, udf)


@dataclass(frozen=True)
class _Function:
    overloads: Sequence[Overload]
    #: The result columns.
    fields: Sequence[T.StructField]
    shipment: Shipment

    @property
    def column(self) -> str:
        return self.fields[0].name if len(self.fields) == 1 else "result"

    @property
    def result(self) -> T.DataType:
        return self.fields[0].dataType if len(self.fields) == 1 else T.StructType([*self.fields])

    @property
    def sent(self) -> T.DataType:
        return _without_null_elements(self.result)

    def arrow_udf(self) -> Any:
        score = self._on_worker(score_arrays)

        def score_onnx(batches: Iterator[tuple[pa.Array, ...]]) -> Iterator[pa.Array]:
            yield from score(batches)

        return F.arrow_udf(score_onnx, self.sent)  # type: ignore[attr-defined]

    def pandas_udf(self, count: int | None = None) -> Any:
        score = self._on_worker(partial(score_series, count))

        def score_onnx(batches: Iterator[tuple[pd.Series, ...]]) -> Iterator[pd.DataFrame]:
            yield from score(batches)

        return F.pandas_udf(score_onnx, self.sent)  # type: ignore[attr-defined]

    def row_udf(self) -> Any:
        quiet = [  # Each row is a batch here, so speed lines would flood the log.
            replace(each, setup=replace(each.setup, plan=replace(each.setup.plan, log_every=0)))
            for each in self.overloads
        ]
        start, started = replace(self, overloads=quiet)._on_worker(row_scorer), list[Any]()

        def score_onnx(*values: Any) -> Any:
            if not started:
                started.append(start())
            return started[0](values)

        return F.udf(score_onnx, self.sent, useArrow=False)

    def _on_worker(self, score: Callable[..., Any]) -> Callable[..., Any]:
        result = to_arrow_type(self.sent)
        return self.shipment.carry(partial(run_function, self.overloads, result, score))


def _prepare(spark: SparkSession, request: ScoringRequest, count: int | None) -> _Function:
    known = signatures(request, count)
    fitting = [each for each in known if count in (None, len(each.arguments))]
    if not fitting:
        raise ParamError(
            f"The function takes {signatures_text([each.arguments for each in known])}, but was "
            f"given {count} argument(s). inputCols or inputs sets their number and order."
        )
    planned = _plan_each(spark, fitting)
    prefer_row_input(spark)
    fields = _result_fields(planned[0][1], request)
    alike = [(each, job) for each, job in planned if _result_fields(job, request) == fields]
    files = list(dict.fromkeys(name for _, job in alike for name in job.shipment.files))
    overloads = [Overload(each.arguments, job.setup) for each, job in alike]
    return _Function(overloads, fields, replace(planned[0][1].shipment, files=files))


def _plan_each(spark: SparkSession, fitting: Sequence[Signature]) -> list[tuple[Signature, Job]]:
    """Those that can be planned. One that the model cannot take is only a wrong guess."""
    planned, failures = list[tuple[Signature, Job]](), []
    for each in fitting:
        try:
            with _without_warnings() if planned else contextlib.nullcontext():
                planned.append((each, prepare_job(spark, each.request, each.columns)))
        except (ModelError, ParamError, SchemaError) as failure:
            if each is fitting[0] and each.decodes:
                raise
            failures.append(failure)
    if not planned:
        raise failures[0]
    return planned


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Each further plan would repeat those of the first."""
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
    return fields if reason is None else [*fields, T.StructField(reason, T.StringType())]


def _without_null_elements(kind: T.DataType) -> T.DataType:
    """That promise spares the JVM a check of each."""
    if isinstance(kind, T.StructType):
        return T.StructType(
            [T.StructField(f.name, _without_null_elements(f.dataType)) for f in kind]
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
    """Newer Sparks would go on calling their own function, and older ones would lose it."""
    if name.lower() in {row[0] for row in spark.sql("SHOW SYSTEM FUNCTIONS").collect()}:
        raise ParamError(f"Spark has a built-in function named {name!r}. Choose another name.")


def _has_arrow(spark: SparkSession, request: ScoringRequest) -> bool:
    """mapInArrow is no function, so it stands for the automatic choice here."""
    asked = "auto" if request.transport == "map" else request.transport
    return settle_transport(asked, spark) == "arrow"


def _survives_pandas(overload: Overload) -> bool:
    """Whether no result changes if a null number arrives as NaN."""
    kinds = {argument.name: argument.kind for argument in overload.arguments}
    return all(
        kinds[column.name] not in ("number", "token")
        or (kinds[column.name] == "number" and _is_nan(column.fill))
        for each in overload.setup.plan.inputs
        for column in each.columns
    )


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _exact_text(column: Column) -> Column:
    """Spark settles the condition as it plans, so other types cost nothing."""
    return F.when(F.typeof(column).rlike(_PLAIN_NUMBERS), column.cast("string"))


def _warn_of_other_order(given: Sequence[Column | str], overload: Overload) -> None:
    names = [last_name(each).lower() for each in given if isinstance(each, str)]
    expected = [last_name(argument.name).lower() for argument in overload.arguments]
    if names != expected and sorted(names) == sorted(expected):
        logger.warning(
            "The function's arguments count by position, and the stage's order is %s, not %s.",
            listing(expected),
            listing(names),
        )
