"""Choosing the output that holds a regressor's prediction."""

from dataclasses import dataclass, replace

from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.graph.predictions import Choice, explain_choice, read_classifier, read_regressor
from sparkml_infer.model import configs, roles
from sparkml_infer.model.bundle import PinnedGraph
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.model.variables import STRING
from sparkml_infer.tasks.base import Task, values_per_row
from sparkml_infer.tasks.regression.head import ACTIVATIONS, RegressorHead


@dataclass(frozen=True)
class RegressionTask(Task):
    """A prediction that is one of the model's outputs as it is."""

    output: str
    column: str

    @property
    def tensors(self) -> list[str]:
        return [self.output]

    def make_head(self, probe_result: ProbeResult) -> RegressorHead:
        layout = probe_result.outputs[self.output]
        if layout.dtype == STRING:
            raise ModelError(f"The output {layout.name!r} holds text. Use OnnxClassifier.")
        return RegressorHead(layout, self.column, values_per_row(layout), {})


@dataclass(frozen=True)
class GraphRegressionTask(RegressionTask):
    """The prediction of an ONNX graph, which may lack the activation of a cross-encoder."""

    model: PinnedGraph
    choice: Choice
    #: False if the user named the output, which is then given as it is.
    applies_activation: bool

    @classmethod
    def of(cls, model: PinnedGraph, output: str | None, column: str) -> "GraphRegressionTask":
        if output:
            choice = Choice.named(output)
        else:
            choice = read_regressor(model.bundle)
        return cls(str(choice.name), column, model, choice, applies_activation=output is None)

    def make_head(self, probe_result: ProbeResult) -> RegressorHead:
        decisions = {"Output": explain_choice(self.choice)}
        head = super().make_head(probe_result)
        activation = None
        if self.applies_activation:
            activation = _missing_activation(self.model, head.layout, probe_result.reads_pairs)
        if activation:
            decisions["Scores"] = f"{activation} is applied, as CrossEncoder.predict does"
        return replace(head, decisions=decisions, activation=activation)


def _missing_activation(model: PinnedGraph, layout: OutputLayout, reads_pairs: bool) -> str | None:
    """Return what CrossEncoder.predict applies to the logits, unless the graph has it already."""
    if configs.TOKENIZER not in model.companions and not any(
        map(roles.role_of, model.bundle.inputs)
    ):
        return None
    files = Configs(model.companions)
    activation = _named_activation(files)
    if activation is None and values_per_row(layout) == 1 and _is_cross_encoder(files, reads_pairs):
        activation = "Sigmoid"
    if activation in (None, "Identity"):
        return None
    origin = read_classifier(model.bundle, layout.name).origin
    if origin is not None and str(activation).lower() in map(str.lower, origin.makers):
        return None
    if activation not in ACTIVATIONS:
        raise ModelError(
            f"The model's config names the activation {activation}, and only "
            f"{format_names(ACTIVATIONS)} are supported. Set modelOutput={layout.name!r} to get "
            "the logit, and apply it yourself."
        )
    return activation


def _named_activation(files: Configs) -> str | None:
    model = files.read(configs.MODEL)
    activation = (
        files.read(configs.SENTENCE_SETTINGS).get("activation_fn")
        or (model.get("sentence_transformers") or {}).get("activation_fn")
        or model.get("sbert_ce_default_activation_function")
    )
    if not activation:
        return None
    return str(activation).rpartition(".")[2]


def _is_cross_encoder(files: Configs, reads_pairs: bool) -> bool:
    """Return whether the model was saved as one, or scores pairs and is no stated regressor."""
    model = files.read(configs.MODEL)
    kind = files.read(configs.SENTENCE_SETTINGS).get("model_type")
    if kind == "CrossEncoder" or "sentence_transformers" in model:
        return True
    return reads_pairs and bool(model) and model.get("problem_type") != "regression"
