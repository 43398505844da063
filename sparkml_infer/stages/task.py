"""What the stages that read one output for one task share."""

from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.stages.outputs import tensor_name
from sparkml_infer.stages.params import declare


class OnnxTaskStage(OnnxStage):
    modelOutput, getModelOutput, setModelOutput = declare(
        "modelOutput", check.name, "the output or inner tensor to read; else the one that fits."
    )

    def _chosen_output(self, model: ModelReference) -> str | None:
        key = self.getModelOutput()
        return None if key is None else tensor_name(model.bundle, key)


class OnnxPredictor(OnnxTaskStage):
    predictionCol, getPredictionCol, setPredictionCol = declare(
        "predictionCol", check.name, "the column for the prediction.", default="prediction"
    )
