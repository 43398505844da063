"""The stage that predicts numbers."""

from collections.abc import Mapping

from typing_extensions import Unpack

from sparkml_infer.errors import ModelError
from sparkml_infer.model.behaviour import OutputLayout
from sparkml_infer.model.classifiers import read_classifier
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.scoring.regressor_head import RegressorHead
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.request import HeadRequest
from sparkml_infer.stages.arguments import StageArguments
from sparkml_infer.stages.outputs import values_per_row
from sparkml_infer.stages.task import OnnxPredictor


class OnnxRegressor(OnnxPredictor):
    """Appends `prediction`: a double, or an array of doubles for several targets::

    OnnxRegressor(model="price.onnx", inputCols=["rooms", "area"]).transform(df)
    """

    def __init__(
        self,
        *,
        predictionCol: str | None = None,
        modelOutput: str | None = None,
        **params: Unpack[StageArguments],
    ) -> None:
        super().__init__(predictionCol=predictionCol, modelOutput=modelOutput, **params)

    def _own_heads(self, model: ModelReference) -> list[HeadRequest]:
        name = self._chosen_output(model) or _first_numbers(model)

        def make(layouts: Mapping[str, OutputLayout]) -> RegressorHead:
            if layouts[name].dtype == STRING:
                raise ModelError(f"The output {name!r} holds text. Use OnnxClassifier.")
            return RegressorHead(
                layouts[name], self.getPredictionCol(), values_per_row(layouts[name])
            )

        return [HeadRequest([name], make)]


def _first_numbers(model: ModelReference) -> str:
    graph = read_classifier(model.bundle, None)
    if graph.classes is not None:
        raise ModelError(
            "The model is a classifier. Use OnnxClassifier, or name an output with modelOutput."
        )
    return str(graph.scores or graph.label)
