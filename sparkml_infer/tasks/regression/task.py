"""Choosing the output that holds a regressor's prediction."""

import logging
from dataclasses import dataclass

from sparkml_infer.errors import ModelError
from sparkml_infer.graph.predictions import Choice, explain_choice, read_classifier, read_regressor
from sparkml_infer.inputs.text import roles
from sparkml_infer.model import configs
from sparkml_infer.model.behaviour import Behaviour
from sparkml_infer.model.bundle import ModelReference
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.native import PREDICTION
from sparkml_infer.model.variables import STRING
from sparkml_infer.tasks.base import Task, values_per_row
from sparkml_infer.tasks.regression.head import RegressorHead

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RegressionTask(Task):
    model: ModelReference
    choice: Choice
    column: str

    @classmethod
    def of(cls, model: ModelReference, chosen: str | None, column: str) -> "RegressionTask":
        if (native := model.bundle.native) is not None and not chosen:
            if not native.predicts_numbers:
                raise ModelError(f"The {native.title} predicts classes. Use OnnxClassifier.")
            chosen = PREDICTION
        return cls(model, Choice.named(chosen) if chosen else read_regressor(model.bundle), column)

    @property
    def tensors(self) -> list[str]:
        return [str(self.choice.name)]

    def make_head(self, behaviour: Behaviour) -> RegressorHead:
        layout = behaviour.outputs[self.tensors[0]]
        if layout.dtype == STRING:
            raise ModelError(f"The output {layout.name!r} holds text. Use OnnxClassifier.")
        if self.model.bundle.native is not None:
            return RegressorHead(layout, self.column, values_per_row(layout), {})
        _warn_of_activation(self.model, layout.name)
        reading = {"Output": explain_choice(self.choice)}
        return RegressorHead(layout, self.column, values_per_row(layout), reading)


def _warn_of_activation(model: ModelReference, output: str) -> None:
    is_of_text = configs.TOKENIZER in model.companions or any(
        map(roles.role_of, model.bundle.inputs)
    )
    activation = _cross_encoder_activation(Configs(model.companions)) if is_of_text else None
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


def _cross_encoder_activation(files: Configs) -> str | None:
    """What CrossEncoder.predict applies to the logits, if a config says."""
    model = files.read(configs.MODEL)
    named = (
        files.read(configs.SENTENCE_SETTINGS).get("activation_fn")
        or (model.get("sentence_transformers") or {}).get("activation_fn")
        or model.get("sbert_ce_default_activation_function")
    )
    return str(named).rpartition(".")[2] if named else None
