"""The stage that predicts classes."""

import functools
from collections.abc import Sequence
from typing import Literal, get_args

from sparkml_infer.errors import ParamError
from sparkml_infer.model.variables import Label
from sparkml_infer.model_kinds.keyed import models_in
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Declared, Plain, accessors, declare
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.stages.label_embeddings import embed_labels
from sparkml_infer.stages.task_stages import OnnxPredictor
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.classification.head import ScoreType
from sparkml_infer.tasks.classification.task import ClassifierSettings, ClassifierTask
from sparkml_infer.tasks.classification.zero_shot import EntailmentTask, SimilarityTask


class OnnxClassifier(OnnxPredictor):
    """Predict classes.

    It appends `rawPrediction`, `probability`, `prediction` and `predictedLabel`. Spark's evaluators
    take the first three as they are.

    Parameters
    ----------
    model : str, path, bytes, model object or function
        A file, a folder or a URI, any fitted model, or a function of a pandas DataFrame.
    inputCol, inputCols, inputs : optional
        The input columns. By default, columns are matched to the model's inputs by name.
    predictionCol, predictedLabelCol, probabilityCol, rawPredictionCol : str, optional
        Other names for the results. An empty name leaves out any of the last three.
    classes : list, optional
        The labels in the order of the scores, in place of the model's own.
    candidateLabels : list of str, optional
        Zero-shot classes, in this order, for a model of entailment or one like CLIP.
    labelTemplate : str, optional
        A sentence in which ``{}`` stands for a label. By default it is that of transformers.
    threshold : float, optional
        What the second class of two, or each label of a multi-label model, must exceed.
    topK, topKCol : optional
        How many of the best classes to list, and the column for that list.
    contributionsCol : str, optional
        A column for each feature's SHAP value.
    reasonsCol, numReasons : optional
        A column for the input columns with the largest SHAP values, and how many. The default is 3.
    scoreType : str, default "auto"
        What the scores are: "probabilities", logits for "softmax" or "sigmoid", or "margin".
    modelOutput : str, optional
        The output to read, if the model has several that fit.
    **params
        Any of the Params that every stage has. ``explainParams()`` lists them.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeClassifier
    >>> from sparkml_infer import OnnxClassifier
    >>> tree = DecisionTreeClassifier().fit([[20], [60]], ["leaves", "stays"])
    >>> df = spark.createDataFrame([(65,)], "age int")
    >>> row = OnnxClassifier(model=tree, inputCol="age").transform(df).first()
    >>> row.predictedLabel, row.probability
    ('stays', DenseVector([0.0, 1.0]))
    """

    probabilityCol: Plain[str] = declare(
        check.name_or_empty,
        "the column for a Vector of probabilities, in the order of classes; '' for none.",
        default="probability",
    )
    getProbabilityCol, setProbabilityCol = accessors(probabilityCol)
    rawPredictionCol: Plain[str] = declare(
        check.name_or_empty,
        "the column for a Vector of the raw scores, else of the probabilities; '' for none.",
        default="rawPrediction",
    )
    getRawPredictionCol, setRawPredictionCol = accessors(rawPredictionCol)
    predictedLabelCol: Plain[str] = declare(
        check.name_or_empty,
        "the column for the label in its own type; '' for none.",
        default="predictedLabel",
    )
    getPredictedLabelCol, setPredictedLabelCol = accessors(predictedLabelCol)
    scoreType: Declared[ScoreType | Literal["auto"], str] = declare(
        check.one_of("auto", *get_args(ScoreType)),
        "'auto', 'probabilities', logits for a 'softmax' or 'sigmoid', or 'margin'.",
        default="auto",
    )
    getScoreType, setScoreType = accessors(scoreType)
    classes: Declared[list[Label] | None, Sequence[Label]] = declare(
        check.labels, "the labels in the order of the scores, in place of the model's."
    )
    _getClasses, setClasses = accessors(classes)
    candidateLabels: Declared[list[str] | None, Sequence[str]] = declare(
        check.distinct_texts, "zero-shot classes, for a model of entailment or one like CLIP."
    )
    getCandidateLabels, setCandidateLabels = accessors(candidateLabels)
    labelTemplate: Plain[str | None] = declare(
        check.template, "a sentence with {} for a candidate label; else that of transformers."
    )
    getLabelTemplate, setLabelTemplate = accessors(labelTemplate)
    threshold: Plain[float | None] = declare(
        check.number, "what the second class, or each of many labels, must exceed."
    )
    getThreshold, setThreshold = accessors(threshold)
    topK: Plain[int | None] = declare(
        check.positive, "how many of the best classes to list in topKCol."
    )
    getTopK, setTopK = accessors(topK)
    topKCol: Plain[str] = declare(
        check.name, "the column for topK's labels and scores.", default="topK"
    )
    getTopKCol, setTopKCol = accessors(topKCol)

    def getClasses(self) -> list[Label] | None:
        """Get classes, or else those that the model names. None: they are numbered from 0."""
        model = self.getModel()
        classes = self._getClasses() or (
            self._task(models_in(self._pinned_model())[0]).named_classes if model else None
        )
        if classes is None:
            return None
        return list(classes)

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        return [self._task(pinned), *self._explaining_tasks(pinned)]

    def _task(self, pinned: ModelReference) -> ClassifierTask:
        settings = ClassifierSettings(
            chosen_output=self._chosen_output(pinned),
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
        labels = self.getCandidateLabels()
        template = self.getLabelTemplate()
        if labels is None:
            if template is not None:
                raise ParamError("labelTemplate is set, but candidateLabels is not.")
            return pinned.model.classifier_task(pinned, settings)
        self._require_at_most_one("classes", "candidateLabels")
        graph = pinned.model.as_graph(pinned, "candidateLabels")
        if SimilarityTask.suits(graph):
            embed = functools.partial(embed_labels, pinned, self._configs(pinned))
            return SimilarityTask(
                graph, settings, tuple(labels), template, embed, self.getImageConfig()
            )
        return EntailmentTask(graph, settings, tuple(labels), template)
