"""Appending a model's results to a DataFrame."""

from pyspark.ml.functions import array_to_vector
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql.types import StringType, StructField, StructType

from sparkml_infer.scoring.plan import REASON_FIELD, OutputPlan, ScoringPlan
from sparkml_infer.spark.names import Columns, scratch_name
from sparkml_infer.spark.planning import make_plan
from sparkml_infer.spark.request import OutputRequest, ScoringRequest
from sparkml_infer.spark.schemas import nested_type
from sparkml_infer.spark.shipping import ship
from sparkml_infer.spark.transports import choose_transport


def score_frame(frame: DataFrame, request: ScoringRequest) -> DataFrame:
    spark = frame.sparkSession
    transport = choose_transport(request.transport)
    case_sensitive = str(spark.conf.get("spark.sql.caseSensitive")).lower() == "true"
    plan = make_plan(request, Columns(frame.schema, case_sensitive))
    ship(plan.bundle, spark)

    name = scratch_name()
    scored, results = transport(frame, plan, result_type(plan), name), F.col(name)
    if request.handle_invalid == "skip":
        scored = scored.where(results[REASON_FIELD].isNull())
    finished = [
        _finished(results[field], wanted, output)
        for field, wanted, output in zip(
            plan.result_fields, request.outputs, plan.outputs, strict=False
        )
    ]
    if request.error_column is not None:
        finished.append(results[REASON_FIELD].alias(request.error_column))
    return scored.select("*", *finished).drop(name)


def result_type(plan: ScoringPlan) -> StructType:
    """Promising that no element is null spares the JVM a check of each."""
    types = [nested_type(out.layout.dtype, out.depth, nullable=False) for out in plan.outputs]
    pairs = zip(plan.result_fields, [*types, StringType()], strict=False)
    return StructType([StructField(field, data_type) for field, data_type in pairs])


def _finished(result: Column, wanted: OutputRequest, output: OutputPlan) -> Column:
    if wanted.format != "vector":
        # Costs nothing, and gives the type that `variable_to_schema` does.
        return result.cast(nested_type(output.layout.dtype, output.depth)).alias(wanted.column)
    vector = F.when(result.isNotNull(), array_to_vector(result.cast("array<double>")))
    metadata = {} if output.size is None else {"ml_attr": {"num_attrs": output.size}}
    return vector.alias(wanted.column, metadata=metadata)
