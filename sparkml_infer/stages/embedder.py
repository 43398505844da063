"""The stage that embeds texts and images."""

from sparkml_infer.errors import ModelError
from sparkml_infer.model.bundle import ModelReference
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.base import OnnxTaskStage
from sparkml_infer.stages.params import Plain, accessors, declare
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.embedding import EmbeddingTask, choose_tensor


class OnnxEmbedder(OnnxTaskStage):
    """Appends `embedding`: one array of floats for each text, image or row of tensors::

    OnnxEmbedder(model="hf://Xenova/all-MiniLM-L6-v2", inputCol="text").transform(df)
    """

    outputCol: Plain[str] = declare(
        check.name, "the column for the embedding.", default="embedding"
    )
    getOutputCol, setOutputCol = accessors(outputCol)
    pooling: Plain[str | None] = declare(
        check.one_of("mean", "cls", "max", "none"),
        "'mean', 'cls', 'max' or 'none'; if unset, as the model's config says, else the mean.",
    )
    getPooling, setPooling = accessors(pooling)
    normalize: Plain[bool] = declare(
        check.flag, "whether embeddings are scaled to length 1.", default=True
    )
    getNormalize, setNormalize = accessors(normalize)

    def _own_tasks(self, model: ModelReference) -> list[Task]:
        if model.bundle.native is not None:
            raise ModelError(f"OnnxEmbedder takes ONNX, and {model.origin} is not.")
        task = EmbeddingTask(
            tensor=self._chosen_output(model) or choose_tensor(model.bundle, self.getPooling()),
            column=self.getOutputCol(),
            format=self.getOutputFormat(),
            model=model,
            text_configs=self._configs(model),
            pooling=self.getPooling(),
            normalizes=self.getNormalize(),
            has_max_length=self.getMaxLength() is not None,
        )
        return [task]
