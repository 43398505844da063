"""The stage that gives a model's outputs as they are."""

from sparkml_infer.errors import ParamError
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Plain, accessors, declare
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.raw import OutputTask


class OnnxTransformer(OnnxStage):
    """Append a model's outputs as they are, each in a column of its own.

    Parameters
    ----------
    model : str, path, bytes or model object
        An ONNX file, a folder, a URI, or a model of LightGBM, XGBoost, CatBoost or scikit-learn.
    inputCol, inputCols, inputs : optional
        The input columns. By default, columns are matched to the model's inputs by name.
    outputCol : str, optional
        The column for the first output. The other outputs are then left out.
    outputs : dict, optional
        ``{model output or inner tensor: column}``. By default every output keeps its own name.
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

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        self._require_at_most_one("outputCol", "outputs")
        if self.getOutputs() == {}:
            raise ParamError("outputs is empty. Name at least one output, or unset it to get all.")
        if self.getOutputs():
            return []
        names = [variable.name for variable in pinned.model.outputs]
        if first := self.getOutputCol():
            columns = [first]
        else:
            columns = names
        return [
            OutputTask(name, column, self.getOutputFormat())
            for name, column in zip(names, columns, strict=False)
        ]
