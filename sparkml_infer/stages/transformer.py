"""The stage that gives a model's outputs as they are."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark import keyword_only

from sparkml_infer.errors import ParamError
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.sources import ModelSource
from sparkml_infer.spark.request import OneOrEach, OutputRequest
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.base import OnnxStage
from sparkml_infer.stages.params import declare


class OnnxTransformer(OnnxStage):
    """Appends the outputs of an ONNX model to a DataFrame.

    Types, shapes and batch sizes come from the model. `explainParams()` describes each Param::

        OnnxTransformer(model="net.onnx", inputCol="features", outputCol="y").transform(df)
    """

    outputCol, getOutputCol, setOutputCol = declare(
        "outputCol", check.name, "the column for the model's first output, and no others."
    )

    @keyword_only
    def __init__(
        self,
        *,
        model: ModelSource | None = None,
        inputCol: str | None = None,
        inputCols: Sequence[str] | None = None,
        inputs: Mapping[str, str | Sequence[str]] | None = None,
        outputCol: str | None = None,
        outputs: Mapping[str, str] | None = None,
        outputFormat: str | None = None,
        batchSize: int | None = None,
        padValue: OneOrEach = None,
        fillNulls: OneOrEach = None,
        zeroAsMissing: bool | None = None,
        handleInvalid: str | None = None,
        errorCol: str | None = None,
        device: str | Device | None = None,
        transport: str | None = None,
        numThreads: int | None = None,
        sessionOptions: Mapping[str, Any] | None = None,
        providers: Sequence[str] | None = None,
        providerOptions: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> None:
        super().__init__()

    def _wanted_outputs(self, bundle: ModelBundle) -> list[OutputRequest]:
        self._require_at_most_one("outputCol", "outputs")
        columns = self.getOutputs()
        if self.getOutputCol():
            columns = {bundle.outputs[0].name: self.getOutputCol()}
        elif columns is None:
            columns = {variable.name: variable.name for variable in bundle.outputs}
        elif not columns:
            raise ParamError("outputs is empty. Name at least one output, or unset it to get all.")
        return [OutputRequest(key, name, self.getOutputFormat()) for key, name in columns.items()]
