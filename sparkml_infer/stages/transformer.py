"""The stage that gives a model's outputs as they are."""

from typing_extensions import Unpack

from sparkml_infer.errors import ParamError
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.request import HeadRequest
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.arguments import StageArguments
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.stages.outputs import output_request
from sparkml_infer.stages.params import declare


class OnnxTransformer(OnnxStage):
    """Appends the outputs of an ONNX model to a DataFrame.

    Types, shapes and batch sizes come from the model. `explainParams()` describes each Param::

        OnnxTransformer(model="net.onnx", inputCol="features", outputCol="y").transform(df)
    """

    outputCol, getOutputCol, setOutputCol = declare(
        "outputCol", check.name, "the column for the model's first output, and no others."
    )

    def __init__(self, *, outputCol: str | None = None, **params: Unpack[StageArguments]) -> None:
        super().__init__(outputCol=outputCol, **params)

    def _own_heads(self, model: ModelReference) -> list[HeadRequest]:
        self._require_at_most_one("outputCol", "outputs")
        if self.getOutputs() == {}:
            raise ParamError("outputs is empty. Name at least one output, or unset it to get all.")
        if self.getOutputs():
            return []
        names = [variable.name for variable in model.bundle.outputs]
        columns = [self.getOutputCol()] if self.getOutputCol() else names
        return [
            output_request(model.bundle, name, column, self.getOutputFormat())
            for name, column in zip(names, columns, strict=False)
        ]
