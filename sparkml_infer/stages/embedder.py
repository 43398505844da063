"""The stage that embeds texts and images."""

from dataclasses import replace
from functools import partial

from typing_extensions import Unpack

from sparkml_infer.model.configs import Configs
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.request import HeadRequest
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.arguments import StageArguments
from sparkml_infer.stages.embeddings import EmbeddingSettings, choose_tensor, with_pooling
from sparkml_infer.stages.outputs import output_request
from sparkml_infer.stages.params import declare
from sparkml_infer.stages.task import OnnxTaskStage


class OnnxEmbedder(OnnxTaskStage):
    """Appends `embedding`: one array of floats for each text, image or row of tensors::

    OnnxEmbedder(model="hf://Xenova/all-MiniLM-L6-v2", inputCol="text").transform(df)
    """

    outputCol, getOutputCol, setOutputCol = declare(
        "outputCol", check.name, "the column for the embedding.", default="embedding"
    )
    pooling, getPooling, setPooling = declare(
        "pooling",
        check.one_of("mean", "cls", "max", "none"),
        "'mean', 'cls', 'max' or 'none'; if unset, as the model's config says, else the mean.",
    )
    normalize, getNormalize, setNormalize = declare(
        "normalize", check.flag, "whether embeddings are scaled to length 1.", default=True
    )

    def __init__(
        self,
        *,
        outputCol: str | None = None,
        pooling: str | None = None,
        normalize: bool | None = None,
        modelOutput: str | None = None,
        **params: Unpack[StageArguments],
    ) -> None:
        super().__init__(
            outputCol=outputCol,
            pooling=pooling,
            normalize=normalize,
            modelOutput=modelOutput,
            **params,
        )

    def _own_heads(self, model: ModelReference) -> list[HeadRequest]:
        settings = EmbeddingSettings(
            tensor=self._chosen_output(model) or choose_tensor(model.bundle, self.getPooling()),
            configs=Configs(model.companions),
            pooling=self.getPooling(),
            normalizes=self.getNormalize(),
            column=self.getOutputCol(),
            format=self.getOutputFormat(),
        )
        unpooled = output_request(model.bundle, settings.tensor, settings.column, settings.format)
        return [replace(unpooled, rewrite=partial(with_pooling, settings))]
