"""The stage that embeds texts and images."""

from collections.abc import Sequence
from typing import get_args

from sparkml_infer.errors import ParamError
from sparkml_infer.graph.pooling import PoolingMode
from sparkml_infer.inputs.text.pieces import IntoChunks
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.roles import ids_input
from sparkml_infer.model.variables import Variable
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import Declared, Plain, accessors, declare
from sparkml_infer.pyspark_internals import set_defaults
from sparkml_infer.scoring.model import ModelReference
from sparkml_infer.stages.task_stages import OnnxLongTextStage
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.embedding import FINISHED, EmbeddingTask, choose_tensor


class OnnxEmbedder(OnnxLongTextStage):
    """Embed texts, pictures or tensors.

    It appends `embedding`, which is one array of floats for each row.

    Parameters
    ----------
    model : str, path or bytes
        An ONNX file, a model's folder, a URI or ``hf://owner/repo``.
    inputCol : str
        The column of strings, image files or tensors.
    outputCol : str, default "embedding"
        The column for the result.
    chunksCol : str, optional
        In place of `outputCol`, a column for the chunks of a text of any length. Each chunk has
        `start`, `end`, `text` and `embedding`.
    overlap : int, default 32
        The number of tokens that two chunks share.
    pooling : str, optional
        "mean", "cls", "max" or "none". By default the model's config decides.
    normalize : bool, optional
        Whether each embedding is scaled to length 1. By default it is if the model's own `encode`
        does that.
    modelOutput : str, optional
        The output or inner tensor to read.
    **params
        Any of the Params that every stage has. ``explainParams()`` lists them.

    Examples
    --------
    >>> from sparkml_infer import OnnxEmbedder
    >>> stage = OnnxEmbedder(model="hf://Xenova/all-MiniLM-L6-v2", inputCol="text")
    >>> df = spark.createDataFrame([("Where is my parcel?",)], "text string")
    >>> len(stage.transform(df).first().embedding)
    384
    """

    outputCol: Plain[str] = declare(
        check.name, "the column for the embedding.", default="embedding"
    )
    getOutputCol, setOutputCol = accessors(outputCol)
    chunksCol: Plain[str | None] = declare(
        check.name,
        "in place of outputCol, a column of start, end, text and embedding for each chunk.",
    )
    getChunksCol, setChunksCol = accessors(chunksCol)
    pooling: Declared[PoolingMode | None, str] = declare(
        check.one_of(*get_args(PoolingMode)),
        "'mean', 'cls', 'max' or 'none'; if unset, as the model's config says, else the mean.",
    )
    getPooling, setPooling = accessors(pooling)
    normalize: Plain[bool | None] = declare(
        check.flag, "whether embeddings are scaled to length 1; if unset, as the model does."
    )
    getNormalize, setNormalize = accessors(normalize)

    def _own_tasks(self, pinned: ModelReference) -> list[Task]:
        model = pinned.model.as_graph(pinned, "OnnxEmbedder")
        chunks = self._chunks()
        task = EmbeddingTask(
            tensor=self._chosen_output(pinned) or choose_tensor(model, self.getPooling()),
            column=self.getChunksCol() or self.getOutputCol(),
            format=self.getOutputFormat(),
            model=model,
            text_configs=self._configs(pinned),
            pooling=self.getPooling(),
            normalizes=self.getNormalize(),
            prompt=self._prompt(self._configs(pinned)),
            chunks=chunks,
        )
        return [task]

    def _stand_ins(self, inputs: Sequence[Variable], configs: Configs) -> list[str]:
        needed = super()._stand_ins(inputs, configs)
        pinned = self.getModel()
        if pinned and ids_input(inputs):
            if not any(output.name in FINISHED for output in pinned.model.outputs):
                needed.append("pooling")
            needed += ["maxLength", "normalize"]
        return needed

    def _keep_earlier_defaults(self) -> None:
        super()._keep_earlier_defaults()
        set_defaults(self, {"normalize": True})

    def _chunks(self) -> IntoChunks | None:
        self._require_at_most_one("outputCol", "chunksCol")
        is_default = not self.isSet(self.overlap)
        if self.getChunksCol() is None:
            if not is_default:
                raise ParamError("overlap is set, but chunksCol is not. Set both or neither.")
            return None
        if self.getOutputFormat() == "vector":
            raise ParamError("The embeddings of chunks are arrays. Unset outputFormat.")
        return IntoChunks(self.getOverlap(), is_default)
