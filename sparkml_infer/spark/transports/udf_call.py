"""What the two UDF transports share."""

from typing import TypeVar

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkml_infer.scoring.plan import ScoringPlan
from sparkml_infer.spark.names import column

Part = TypeVar("Part")

COLUMNAR_INPUT = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"


def arguments(received: Part | tuple[Part, ...]) -> list[Part]:
    """Spark passes a UDF's only argument bare, and several as a tuple."""
    return list(received) if isinstance(received, tuple) else [received]


def append_once(frame: DataFrame, plan: ScoringPlan, call: Column, name: str) -> DataFrame:
    """Append a UDF's result so that each row is scored once.

    Spark would copy a plain UDF into every filter on its result. Marking it nondeterministic stops
    that, but also keeps filters on the inputs from being applied first. A generator allows those.
    """
    return _read_by_rows(frame, plan.columns[0]).select("*", F.explode(F.array(call)).alias(name))


def _read_by_rows(frame: DataFrame, name: str) -> DataFrame:
    """Keep a file scan from feeding the UDF directly, through a filter that passes every row.

    Newer Sparks would then convert the results to columns and back, element by element, which
    costs more than scoring with a light model does.
    """
    if not frame.sparkSession.conf.isModifiable(COLUMNAR_INPUT):
        return frame
    either = column(name)
    return frame.where(either.isNull() | either.isNotNull())
