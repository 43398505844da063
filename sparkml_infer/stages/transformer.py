"""The stage that gives a model's outputs as they are."""

from sparkml_infer.errors import ParamError
from sparkml_infer.model.bundle import ModelReference
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.stages.params import Plain, accessors, declare
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.raw import OutputTask


class OnnxTransformer(OnnxStage):
    """Appends the outputs of an ONNX model to a DataFrame.

    Types, shapes and batch sizes come from the model. `explainParams()` describes each Param::

        OnnxTransformer(model="net.onnx", inputCol="features", outputCol="y").transform(df)
    """

    outputCol: Plain[str | None] = declare(
        check.name, "the column for the model's first output, and no others."
    )
    getOutputCol, setOutputCol = accessors(outputCol)

    def _own_tasks(self, model: ModelReference) -> list[Task]:
        self._require_at_most_one("outputCol", "outputs")
        if self.getOutputs() == {}:
            raise ParamError("outputs is empty. Name at least one output, or unset it to get all.")
        if self.getOutputs():
            return []
        names = [variable.name for variable in model.bundle.outputs]
        columns = [first] if (first := self.getOutputCol()) else names
        return [
            OutputTask(name, column, self.getOutputFormat())
            for name, column in zip(names, columns, strict=False)
        ]
