"""The stage that gives a model's outputs as they are."""

import pyarrow as pa
from pyspark.errors import PySparkException

from sparkml_infer.errors import ParamError, first_line
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Plain, accessors, declare
from sparkml_infer.pyspark_internals import parse_ddl, to_arrow_type
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.sessions import running_session
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.tasks.base import Task


class OnnxTransformer(OnnxStage):
    """Append a model's outputs as they are, each in a column of its own.

    Parameters
    ----------
    model : str, path, bytes, model object or function
        A file, a folder or a URI, any fitted model, or a function of a pandas DataFrame.
    inputCol, inputCols, inputs : optional
        The input columns. By default, columns are matched to the model's inputs by name.
    outputCol : str, optional
        The column for the first output. The other outputs are then left out.
    outputs : dict, optional
        ``{model output or inner tensor: column}``. By default every output keeps its own name.
    resultType : str, optional
        The Spark type of a Python model's result, as DDL. A struct gives a column for each field.
    **params
        Any of the Params that every stage has. ``explainParams()`` lists them.

    Examples
    --------
    >>> import onnx
    >>> graph = onnx.parser.parse_model(
    ...     '<ir_version: 8, opset_import: ["" : 17]>'
    ...     "negate (float[N,2] x) => (float[N,2] y) { y = Neg(x) }"
    ... )
    >>> from sparkml_infer import OnnxTransformer
    >>> df = spark.createDataFrame([(1, 2.5)], "a int, b double")
    >>> OnnxTransformer(model=graph, inputCols=["a", "b"]).transform(df).first()
    Row(a=1, b=2.5, y=[-1.0, -2.5])
    """

    outputCol: Plain[str | None] = declare(
        check.name, "the column for the model's first output, and no others."
    )
    getOutputCol, setOutputCol = accessors(outputCol)

    resultType: Plain[str | None] = declare(
        check.name, "the Spark type of a Python model's result, as DDL; else it is found by trial."
    )
    getResultType, setResultType = accessors(resultType)

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        self._require_at_most_one("outputCol", "outputs")
        if self.getOutputs() == {}:
            raise ParamError("outputs is empty. Name at least one output, or unset it to get all.")
        if self.getOutputs():
            return []
        return pinned.model.output_tasks(
            self.getOutputCol(), self.getOutputFormat(), self._result_type()
        )

    def _result_type(self) -> pa.DataType | None:
        ddl = self.getResultType()
        if ddl is None:
            return None
        if running_session() is None:
            raise ParamError("Spark reads resultType, so start a SparkSession first.")
        try:
            return to_arrow_type(parse_ddl(ddl))
        except PySparkException as error:
            raise ParamError(
                "resultType must be a Spark type such as 'double' or 'label string, score double', "
                f"not {ddl!r} ({first_line(error)})."
            ) from None
