"""What every stage shares: the model, its inputs, bad rows and the runtime."""

from abc import abstractmethod
from typing import Any, TypeVar

from pyspark.ml import Model
from pyspark.sql import DataFrame

from sparkml_infer.errors import ParamError, listing
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.devices import Device
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.model.sources import pin_model
from sparkml_infer.spark.frames import score_frame
from sparkml_infer.spark.request import OutputRequest, ScoringRequest
from sparkml_infer.spark.transports import TRANSPORT_MODULES
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.params import declare

Stage = TypeVar("Stage", bound="OnnxStage")


class OnnxStage(Model):
    model, getModel, setModel = declare(
        "model", pin_model, "a path, bytes or an onnx.ModelProto; the content is pinned when set."
    )
    inputCol, getInputCol, setInputCol = declare(
        "inputCol", check.name, "the column for a model with one input."
    )
    inputCols, getInputCols, setInputCols = declare(
        "inputCols", check.names, "columns joined in order, for a model with one input."
    )
    inputs, getInputs, setInputs = declare(
        "inputs",
        check.dict_of(check.name_or_names),
        "{model input: column or [columns]}; other inputs are matched by name.",
    )
    outputs, getOutputs, setOutputs = declare(
        "outputs", check.dict_of(check.name), "{model output: column}."
    )
    outputFormat, getOutputFormat, setOutputFormat = declare(
        "outputFormat",
        check.one_of("nested", "flat", "vector"),
        "'nested' (one array level for each axis), 'flat' or 'vector'.",
    )
    batchSize, getBatchSize, setBatchSize = declare(
        "batchSize", check.positive, "rows in a run; automatic if unset. A fixed batch size wins."
    )
    padValue, getPadValue, setPadValue = declare(
        "padValue",
        check.one_or_each,
        "a value, or {model input: value}, to pad short rows with; if unset they are grouped.",
    )
    fillNulls, getFillNulls, setFillNulls = declare(
        "fillNulls",
        check.one_or_each,
        "a value, or {column or model input: value}, that stands in for null.",
    )
    zeroAsMissing, getZeroAsMissing, setZeroAsMissing = declare(
        "zeroAsMissing", check.flag, "whether zeros reach the model as NaN."
    )
    handleInvalid, _getHandleInvalid, setHandleInvalid = declare(
        "handleInvalid",
        check.one_of("error", "keep", "skip"),
        "'error', 'keep' (null results) or 'skip' (drop every row that got no result).",
    )
    errorCol, getErrorCol, setErrorCol = declare(
        "errorCol", check.name, "a column for why a row got no result; makes the default 'keep'."
    )
    device, getDevice, setDevice = declare(
        "device", check.device, "'auto', 'cpu', 'cuda' or 'cuda:N'."
    )
    transport, getTransport, setTransport = declare(
        "transport",
        check.one_of("auto", *TRANSPORT_MODULES),
        "how rows reach Python: 'auto', 'arrow', 'pandas' or 'map'.",
    )
    numThreads, getNumThreads, setNumThreads = declare(
        "numThreads", check.positive, "the runtime's threads; the task's CPUs if unset."
    )
    sessionOptions, getSessionOptions, setSessionOptions = declare(
        "sessionOptions",
        check.dict_of(check.scalar),
        "{attribute of onnxruntime.SessionOptions, or config key: value}.",
    )
    providers, getProviders, setProviders = declare(
        "providers", check.names, "the runtime's execution providers, in order."
    )
    providerOptions, getProviderOptions, setProviderOptions = declare(
        "providerOptions",
        check.dict_of(check.dict_of(check.scalar)),
        "{provider: {option: value}}.",
    )

    def __init__(self) -> None:
        """Takes the arguments that a subclass's `@keyword_only` constructor was given."""
        super().__init__()
        self._setDefault(
            outputFormat="nested",
            zeroAsMissing=False,
            handleInvalid="error",
            device="auto",
            transport="auto",
        )
        # Popped, or the stage would hold on to a model given as bytes.
        self.setParams(**vars(self).pop("_input_kwargs"))

    def setParams(self: Stage, **params: Any) -> Stage:
        """Set several Params by name. None unsets one."""
        if unknown := [name for name in params if not self.hasParam(name)]:
            known = listing(param.name for param in self.params)
            raise ParamError(
                f"{type(self).__name__} has no Param {listing(unknown)}, only {known}."
            )
        for name, value in params.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        return self

    def getHandleInvalid(self) -> str:
        """Get handleInvalid. Setting errorCol makes its default 'keep'."""
        keeps = self.getErrorCol() is not None and not self.isSet(self.handleInvalid)
        return "keep" if keeps else str(self._getHandleInvalid())

    @abstractmethod
    def _wanted_outputs(self, bundle: ModelBundle) -> list[OutputRequest]:
        """The results that this stage appends."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return score_frame(dataset, self._request())

    def _request(self) -> ScoringRequest:
        if self.getModel() is None:
            raise ParamError("No model is set. Give model= a path, bytes or an onnx.ModelProto.")
        self._require_at_most_one("inputCol", "inputCols", "inputs")
        bundle = self.getModel().bundle
        return ScoringRequest(
            bundle=bundle,
            device=Device.parse(self.getDevice()),
            options=RuntimeOptions(
                self.getNumThreads(),
                self.getSessionOptions() or {},
                tuple(self.getProviders() or ()),
                self.getProviderOptions() or {},
            ),
            input_columns=[self.getInputCol()] if self.getInputCol() else self.getInputCols(),
            inputs={
                key: [columns] if isinstance(columns, str) else columns
                for key, columns in (self.getInputs() or {}).items()
            },
            outputs=self._wanted_outputs(bundle),
            batch_size=self.getBatchSize(),
            pad_value=self.getPadValue(),
            fill_nulls=self.getFillNulls(),
            zero_as_missing=self.getZeroAsMissing(),
            handle_invalid=self.getHandleInvalid(),
            error_column=self.getErrorCol(),
            transport=self.getTransport(),
        )

    def _require_at_most_one(self, *names: str) -> None:
        given = [name for name in names if self.isSet(name) and self.getOrDefault(name) is not None]
        if len(given) > 1:
            raise ParamError(f"Only one of {listing(given)} can be set. Unset the others.")
