"""What this package uses of PySpark beyond its documented API.

The tests check all of it on PySpark 3.5 and 4.3, and the parts for Spark Connect on 4.3. Two more
cannot stand here: `spark/bootstrap.py` may import nothing of this package, and `FinishedColumn` in
`spark/pandas_transport.py` needs pandas.
"""

import contextlib
import importlib.util
import inspect
import json
import logging
import re
import threading
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from pyspark import cloudpickle as cloudpickle
from pyspark.sql import Column, SparkSession, types
from pyspark.sql.pandas import types as pandas_types
from pyspark.sql.pandas.types import from_arrow_schema as from_arrow_schema
from pyspark.sql.pandas.types import from_arrow_type as from_arrow_type

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark.ml.param import Param, Params

#: With these, PySpark 4 logs some errors whole before it raises them.
ERROR_LOGGERS = ("SQLQueryContextLogger", "DataFrameQueryContextLogger")


def to_arrow_type(kind: types.DataType) -> "pa.DataType":
    """Convert a type, with timestamps in UTC. Newer Sparks ask for their zone."""
    convert: Any = pandas_types.to_arrow_type
    if "timezone" in inspect.signature(convert).parameters:
        return convert(kind, timezone="UTC")
    return convert(kind)


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def jvm_of(spark: SparkSession) -> Any:
    return spark.sparkContext._jvm


def hadoop_settings(spark: SparkSession) -> Any:
    """Return Hadoop's settings, with those that were set on the session."""
    return spark._jsparkSession.sessionState().newHadoopConf()


def delete_over_connect(spark: SparkSession, uri: str) -> None:
    """Delete a path as pyspark.ml's writers do, but in this session and not the thread's."""
    from pyspark.ml.connect.serialize import serialize
    from pyspark.ml.util import ML_CONNECT_HELPER_ID
    from pyspark.sql.connect import proto

    client = spark.client
    command = proto.Command()
    call = proto.Fetch.Method(method="handleOverwrite", args=serialize(client, uri, True))
    helper = proto.ObjectRef(id=ML_CONNECT_HELPER_ID)
    command.ml_command.fetch.CopyFrom(proto.Fetch(obj_ref=helper, methods=[call]))
    client.execute_command(command)


@contextlib.contextmanager
def unlogged_errors() -> Iterator[None]:
    """Keep an error that this thread expects out of the log. Other threads' are still logged."""
    if importlib.util.find_spec("pyspark.logger") is None:
        yield
        return
    from pyspark.logger import PySparkLogger

    def is_of_another_thread(_: logging.LogRecord) -> bool:
        return threading.get_ident() != thread

    thread = threading.get_ident()
    loggers = list(map(PySparkLogger.getLogger, ERROR_LOGGERS))
    for logger in loggers:
        logger.addFilter(is_of_another_thread)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_of_another_thread)


def parse_ddl(text: str) -> types.DataType:
    """Parse a type with the running session. `DataType.fromDDL` came only with Spark 4."""
    return types._parse_datatype_string(text)


def column_name(column: Column) -> str:
    """Return a column's name or alias. For any other expression, the text is no column's name."""
    text = repr(column).removeprefix("Column<'").removesuffix("'>")
    text = re.sub(r"^[^(]*\[[\"']?([^][\"']*)[\"']?\]$", r"\1", text)  # A field, as in user['age'].
    if text.endswith(")"):
        return text
    return text.rpartition(" AS ")[2]


def column_metadata(spark: SparkSession, column: Column) -> dict[str, Any]:
    """Return the metadata of a column that was taken from a DataFrame in a classic session."""
    if is_connect(spark):
        return {}
    is_spark_3 = spark.version.startswith("3.")
    in_jvm: Any = column._jc
    if is_spark_3:
        expression = in_jvm.expr()
    else:
        expression = spark._jsparkSession.expression(in_jvm)
    if expression.getClass().getSimpleName() != "AttributeReference":
        return {}
    return dict(json.loads(expression.metadata().json()))


def field_metadata(field: "pa.Field") -> dict[str, Any]:
    """Return the metadata that newer Sparks send with a field of a struct."""
    return dict(json.loads((field.metadata or {}).get(b"SPARK::metadata::json", b"{}")))


@contextlib.contextmanager
def arrow_originals() -> Iterator[list[tuple[Any, "pa.ChunkedArray"]]]:
    """Record each column that a worker converts to pandas meanwhile, beside its Arrow original.

    This is for Spark 3.5 and 4.0, which have no Arrow UDFs. The conversion itself is unchanged.
    """
    serializers = importlib.import_module("pyspark.sql.pandas.serializers")
    serializer = serializers.ArrowStreamPandasUDFSerializer
    convert = serializer.arrow_to_pandas
    originals = []

    def convert_and_record(self: Any, column: Any, *more: Any, **options: Any) -> Any:
        converted = convert(self, column, *more, **options)
        originals.append((converted, column))
        return converted

    serializer.arrow_to_pandas = convert_and_record
    try:
        yield originals
    finally:
        serializer.arrow_to_pandas = convert


def stream_to_jvm() -> Any:
    """Return the buffered socket on which this worker sends results, if its thread is calling."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "pyspark.worker" and "outfile" in frame.f_locals:
            return frame.f_locals["outfile"]
        frame = frame.f_back
    return None


def spark_refusal() -> str | None:
    """Return why Spark would refuse this machine's pandas or pyarrow."""
    from pyspark.sql.pandas import utils

    try:
        utils.require_minimum_pandas_version()
        utils.require_minimum_pyarrow_version()
    except Exception as error:  # A wheel built for another numpy raises a ValueError.
        return str(error)
    return None


def unowned() -> "Params":
    """Return the parent of a Param that is declared on a class."""
    from pyspark.ml.param import Params

    return Params._dummy()


def own_param(stage: "Params", param: "str | Param[Any]") -> "Param[Any]":
    """Return the stage's own Param, or raise if it belongs to another stage."""
    return stage._resolveParam(param)


def set_value(stage: "Params", name: str, value: object) -> None:
    stage._set(**{name: value})


def set_defaults(stage: "Params", defaults: Mapping[str, object]) -> None:
    stage._setDefault(**defaults)


def given_values(stage: "Params") -> dict[str, Any]:
    return {param.name: value for param, value in stage._paramMap.items()}


def default_values(stage: "Params") -> dict[str, Any]:
    return {param.name: value for param, value in stage._defaultParamMap.items()}


def reset_uid(stage: "Params", uid: str) -> None:
    stage._resetUid(uid)
