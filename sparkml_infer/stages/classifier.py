"""The stage that predicts classes."""

from collections.abc import Sequence
from functools import partial

from typing_extensions import Unpack

from sparkml_infer.model.classifiers import ClassifierGraph, read_classifier
from sparkml_infer.model.variables import Label
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.request import HeadRequest
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.arguments import StageArguments
from sparkml_infer.stages.classes import ClassifierSettings, make_head, read_config
from sparkml_infer.stages.params import declare
from sparkml_infer.stages.task import OnnxPredictor


class OnnxClassifier(OnnxPredictor):
    """Appends `rawPrediction`, `probability`, `prediction` and `predictedLabel`.

    Spark's evaluators take the first three as they are::

        OnnxClassifier(model="churn.onnx", fillNulls={"age": float("nan")}).transform(df)
    """

    probabilityCol, getProbabilityCol, setProbabilityCol = declare(
        "probabilityCol",
        check.name_or_empty,
        "the column for a Vector of probabilities, in the order of classes; '' for none.",
        default="probability",
    )
    rawPredictionCol, getRawPredictionCol, setRawPredictionCol = declare(
        "rawPredictionCol",
        check.name_or_empty,
        "the column for a Vector of the raw scores, else of the probabilities; '' for none.",
        default="rawPrediction",
    )
    predictedLabelCol, getPredictedLabelCol, setPredictedLabelCol = declare(
        "predictedLabelCol",
        check.name_or_empty,
        "the column for the label in its own type; '' for none.",
        default="predictedLabel",
    )
    scoreType, getScoreType, setScoreType = declare(
        "scoreType",
        check.one_of("auto", "probabilities", "softmax", "sigmoid", "margin"),
        "'auto', 'probabilities', logits for a 'softmax' or 'sigmoid', or 'margin'.",
        default="auto",
    )
    classes, _getClasses, setClasses = declare(
        "classes", check.labels, "the labels in the order of the scores, in place of the model's."
    )
    threshold, getThreshold, setThreshold = declare(
        "threshold", check.number, "what the second class, or each of many labels, must exceed."
    )
    topK, getTopK, setTopK = declare(
        "topK", check.positive, "how many of the best classes to list in topKCol."
    )
    topKCol, getTopKCol, setTopKCol = declare(
        "topKCol", check.name, "the column for topK's labels and scores.", default="topK"
    )

    def __init__(
        self,
        *,
        predictionCol: str | None = None,
        probabilityCol: str | None = None,
        rawPredictionCol: str | None = None,
        predictedLabelCol: str | None = None,
        modelOutput: str | None = None,
        scoreType: str | None = None,
        classes: Sequence[Label] | None = None,
        threshold: float | None = None,
        topK: int | None = None,
        topKCol: str | None = None,
        **params: Unpack[StageArguments],
    ) -> None:
        super().__init__(
            predictionCol=predictionCol,
            probabilityCol=probabilityCol,
            rawPredictionCol=rawPredictionCol,
            predictedLabelCol=predictedLabelCol,
            modelOutput=modelOutput,
            scoreType=scoreType,
            classes=classes,
            threshold=threshold,
            topK=topK,
            topKCol=topKCol,
            **params,
        )

    def getClasses(self) -> list[Label] | None:
        """Get classes, or else those that the model names. None: they are numbered from 0."""
        classes, model = self._getClasses(), self.getModel()
        if classes is None and model is not None:
            named = self._graph(model).classes or read_config(model).classes or ()
            classes = named if len(named) > 1 else None
        return None if classes is None else list(classes)

    def _graph(self, model: ModelReference) -> ClassifierGraph:
        count = len(self._getClasses() or read_config(model).classes or ())
        wants_raw = self.getScoreType() not in ("auto", "probabilities")
        return read_classifier(model.bundle, self._chosen_output(model), count or None, wants_raw)

    def _own_heads(self, model: ModelReference) -> list[HeadRequest]:
        graph = self._graph(model)
        settings = ClassifierSettings(
            chosen_output=self._chosen_output(model),
            classes=self._getClasses(),
            score_type=self.getScoreType(),
            threshold=self.getThreshold(),
            top_k=self.getTopK(),
            names={
                "prediction": self.getPredictionCol(),
                "probability": self.getProbabilityCol(),
                "raw": self.getRawPredictionCol(),
                "label": self.getPredictedLabelCol(),
                "top": self.getTopKCol(),
            },
        )
        make = partial(make_head, graph, read_config(model), settings)
        return [HeadRequest(graph.tensors, make, needs_samples=True)]
