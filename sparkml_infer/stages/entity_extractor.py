"""The stage that finds named entities in texts."""

from sparkml_infer.inputs.text.pieces import IntoWindows
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Plain, accessors, declare
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.stages.task_stages import OnnxLongTextStage
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.entities import EntityTask


class OnnxEntityExtractor(OnnxLongTextStage):
    """Find named entities in texts of any length.

    It appends `entities`, which is an array of `label`, `text`, `start`, `end` and `score` in the
    order of the text. A word takes the label of its first token.

    Parameters
    ----------
    model : str, path or bytes
        An ONNX file, a model's folder, a URI or ``hf://owner/repo``.
    inputCol : str
        The column of strings.
    outputCol : str, default "entities"
        The column for the result.
    overlap : int, default 32
        The number of tokens that two windows of a long text share.
    modelOutput : str, optional
        The output to read. By default it is `logits`, or else the only one.
    **params
        Any of the Params that every stage has. ``explainParams()`` lists them.

    Examples
    --------
    >>> from sparkml_infer import OnnxEntityExtractor
    >>> stage = OnnxEntityExtractor(model="hf://dslim/bert-base-NER", inputCol="text")
    >>> df = spark.createDataFrame([("The train goes to Lisbon.",)], "text string")
    >>> [(each.label, each.text) for each in stage.transform(df).first().entities]
    [('LOC', 'Lisbon')]
    """

    outputCol: Plain[str] = declare(check.name, "the column for the entities.", default="entities")
    getOutputCol, setOutputCol = accessors(outputCol)

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        graph = pinned.model.as_graph(pinned, "OnnxEntityExtractor")
        windows = IntoWindows(self.getOverlap(), is_default=not self.isSet(self.overlap))
        return [EntityTask.of(graph, self._chosen_output(pinned), self.getOutputCol(), windows)]
