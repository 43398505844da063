"""The stage that predicts numbers."""

import logging

from typing_extensions import Unpack

from sparkml_infer.errors import ModelError
from sparkml_infer.model import configs
from sparkml_infer.model.behaviour import Behaviour
from sparkml_infer.model.classifiers import Choice, read_classifier, read_regressor
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.dtypes import STRING
from sparkml_infer.scoring.regressor_head import RegressorHead
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.request import HeadRequest
from sparkml_infer.stages.arguments import StageArguments
from sparkml_infer.stages.outputs import explain_choice, values_per_row
from sparkml_infer.stages.sentence_models import cross_encoder_activation
from sparkml_infer.stages.task import OnnxPredictor
from sparkml_infer.text import roles

logger = logging.getLogger(__name__)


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
        chosen = self._chosen_output(model)
        choice = Choice.named(chosen) if chosen else read_regressor(model.bundle)
        name = str(choice.name)

        def make(behaviour: Behaviour) -> RegressorHead:
            layout = behaviour.outputs[name]
            if layout.dtype == STRING:
                raise ModelError(f"The output {name!r} holds text. Use OnnxClassifier.")
            _warn_of_activation(model, name)
            reading = {"Output": explain_choice(choice)}
            return RegressorHead(layout, self.getPredictionCol(), values_per_row(layout), reading)

        return [HeadRequest([name], make)]


def _warn_of_activation(model: ModelReference, output: str) -> None:
    is_of_text = configs.TOKENIZER in model.companions or any(
        map(roles.role_of, model.bundle.inputs)
    )
    activation = cross_encoder_activation(Configs(model.companions)) if is_of_text else None
    if activation in (None, "Identity"):
        return
    origin = read_classifier(model.bundle, output).origin
    if origin is None or activation not in origin.makers:
        fix = f"apply {activation} to the prediction"
        if activation == "Sigmoid":
            fix = "use OnnxClassifier with scoreType='sigmoid', and take the second probability"
        logger.warning(
            "The model's config names the activation %s, which CrossEncoder.predict applies, but "
            "the prediction is the logit. For the value of predict, %s.",
            activation,
            fix,
        )
