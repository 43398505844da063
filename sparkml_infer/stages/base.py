"""What every stage shares: the model, its inputs, bad rows and the runtime."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pyspark.ml import Model
from pyspark.ml.param import Param
from pyspark.ml.util import MLReadable, MLWritable
from pyspark.sql import DataFrame, SparkSession

from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.devices import Device
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.options import RuntimeOptions
from sparkml_infer.monitoring.report import ScoringReport
from sparkml_infer.sources.pinning import pin_model
from sparkml_infer.sources.preprocessors import pin_image_config, pin_tokenizer
from sparkml_infer.sources.reference import ModelReference
from sparkml_infer.spark.frames import score_frame
from sparkml_infer.spark.names import Columns
from sparkml_infer.spark.parquet.route import score_parquet
from sparkml_infer.spark.profile import profile_frame
from sparkml_infer.spark.request import HeadRequest, ScoringRequest
from sparkml_infer.spark.transports import TRANSPORT_MODULES
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.description import Description, describe
from sparkml_infer.stages.outputs import output_request, tensor_name
from sparkml_infer.stages.params import checked, declare, defaults
from sparkml_infer.stages.persistence import StageReader, StageWriter
from sparkml_infer.stages.profiling import profile_request
from sparkml_infer.stages.trust import risky_params

Stage = TypeVar("Stage", bound="OnnxStage")


class OnnxStage(Model, MLWritable, MLReadable[Any]):
    model, getModel, setModel = declare(
        "model", pin_model, "a path, URI, bytes or onnx.ModelProto; its content is pinned when set."
    )
    inputCol, getInputCol, setInputCol = declare(
        "inputCol", check.name, "the column for a model with one input."
    )
    inputCols, _getInputCols, setInputCols = declare(
        "inputCols", check.names, "columns joined in order, for a model with one input."
    )
    inputs, getInputs, setInputs = declare(
        "inputs",
        check.dict_of(check.name_or_names),
        "{model input: column or [columns]}; other inputs are matched by name.",
    )
    outputs, getOutputs, setOutputs = declare(
        "outputs", check.dict_of(check.name), "{model output or inner tensor: column}."
    )
    outputShapes, getOutputShapes, setOutputShapes = declare(
        "outputShapes",
        check.dict_of(check.shape),
        "{model output: shape of one row}, for a model that the driver cannot run.",
    )
    outputFormat, getOutputFormat, setOutputFormat = declare(
        "outputFormat",
        check.one_of("nested", "flat", "vector"),
        "'nested' (one array level for each axis), 'flat' or 'vector'.",
        default="nested",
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
        "zeroAsMissing", check.flag, "whether zeros reach the model as NaN.", default=False
    )
    handleInvalid, _getHandleInvalid, setHandleInvalid = declare(
        "handleInvalid",
        check.one_of("error", "keep", "skip"),
        "'error', 'keep' (null results) or 'skip' (drop every row that got no result).",
        default="error",
    )
    errorCol, getErrorCol, setErrorCol = declare(
        "errorCol", check.name, "a column for why a row got no result; makes the default 'keep'."
    )
    device, getDevice, setDevice = declare(
        "device", check.device, "'auto', 'cpu', 'cuda' or 'cuda:N'.", default="auto"
    )
    precision, getPrecision, setPrecision = declare(
        "precision",
        check.one_of("model", "int8", "tf32", "fp16"),
        "'model', or a faster and less exact one: 'int8' on a CPU, 'tf32' or 'fp16' on a GPU.",
        default="model",
    )
    transport, getTransport, setTransport = declare(
        "transport",
        check.one_of("auto", *TRANSPORT_MODULES),
        "how rows reach Python: 'auto', 'arrow', 'pandas' or 'map'.",
        default="auto",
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
    tokenizer, getTokenizer, setTokenizer = declare(
        "tokenizer", pin_tokenizer, "a tokenizer.json, its folder or URI; else the model's own."
    )
    maxLength, getMaxLength, setMaxLength = declare(
        "maxLength", check.positive, "the most tokens in a row; from the model's configs if unset."
    )
    imageConfig, getImageConfig, setImageConfig = declare(
        "imageConfig", pin_image_config, "a dict or preprocessor_config.json; else the model's own."
    )
    limits, getLimits, setLimits = declare(
        "limits",
        check.limits,
        "{'modelBytes', 'rowElements', 'textCharacters' or 'imagePixels': the most}.",
    )
    locale, getLocale, setLocale = declare(
        "locale", check.name, "the locale of string operators, in place of the model's."
    )
    logEvery, getLogEvery, setLogEvery = declare(
        "logEvery", check.count, "batches between speed lines in the executor's log; 0 is off.", 50
    )
    customOps, getCustomOps, setCustomOps = declare(
        "customOps", check.paths, "libraries of custom operators, as paths on the workers."
    )
    stagingDir, getStagingDir, setStagingDir = declare(
        "stagingDir", check.folder, "a folder that driver and workers share, for the model's files."
    )

    def __init__(self, **params: Any) -> None:
        super().__init__()
        #: Loaded Params that could run code or write files, until the user sets them again.
        self._unconfirmed: frozenset[str] = frozenset()
        self._setDefault(**defaults(self))
        self.setParams(**params)

    def setParams(self: Stage, **params: Any) -> Stage:
        """Set several Params by name. None unsets one."""
        if unknown := [name for name in params if not self.hasParam(name)]:
            known = listing(param.name for param in self.params)
            raise ParamError(
                f"{type(self).__name__} has no Param {listing(unknown)}, only {known}."
            )
        if params.get("model") is not None:  # Its converter could not see the limits.
            given = params.get("limits", self.getLimits())
            limits = Limits.of(None if given is None else self.limits.typeConverter(given))
            params["model"] = pin_model(params["model"], limits)
        for name, value in params.items():
            if value is None:
                self.clear(self.getParam(name))
            else:
                self._set(**{name: value})
        self._unconfirmed -= frozenset(params)
        return self

    def set(self, param: Param[Any], value: Any) -> None:
        self.setParams(**{self._resolveParam(param).name: value})

    def copy(self: Stage, extra: dict[Param[Any], Any] | None = None) -> Stage:
        copied = super().copy(extra)
        copied._unconfirmed -= {param.name for param in extra or () if param.parent == self.uid}
        return copied

    def getInputCols(self) -> list[str] | None:
        """Get inputCols. With no columns named, a model's MLflow signature supplies them."""
        model, columns = self.getModel(), self._getInputCols()
        named = columns or self.getInputCol() or self.getInputs()
        if not named and model and model.signature and len(model.bundle.inputs) == 1:
            columns = model.signature
        return None if columns is None else list(columns)

    def getHandleInvalid(self) -> str:
        """Get handleInvalid. Setting errorCol makes its default 'keep'."""
        keeps = self.getErrorCol() is not None and not self.isSet(self.handleInvalid)
        return "keep" if keeps else str(self._getHandleInvalid())

    def describe(self, dataset: DataFrame | None = None) -> Description:
        """The model's inputs and outputs, with their Spark types and columns.

        Given a DataFrame, it also shows which of its columns are matched by name.
        """
        request = self._request()
        return describe(self.getModel(), request, None if dataset is None else Columns.of(dataset))

    def transformParquet(
        self,
        spark: SparkSession,
        path: str | os.PathLike[str],
        keepCols: Sequence[str] | None = None,
    ) -> DataFrame:
        """`transform(spark.read.parquet(path))`, but faster, since workers read the files.

        `keepCols` names the columns that stand before the results. By default all do.
        """
        if not isinstance(path, str | os.PathLike):
            raise ParamError(f"path must be one file, folder or pattern, not {path!r}.")
        kept = None if keepCols is None else checked("keepCols", check.names_or_empty, keepCols)
        return score_parquet(spark, os.fspath(path), kept, self._request())

    def profile(
        self,
        dataset: DataFrame,
        baseline: ScoringReport | None = None,
        *,
        tensors: Sequence[str] = (),
        weights: bool = False,
        bins: int = 1000,
    ) -> ScoringReport:
        """Score every row now, and report on the rows, the time and the distributions.

        Histograms take their edges from `baseline`, or else have `bins` over the range that a first
        pass finds. `tensors` names inner tensors to count too. Invalid rows are counted, whatever
        `handleInvalid` says.
        """
        request = self._request()
        asked = profile_request(self.getModel(), baseline, tensors, weights, bins)
        return profile_frame(dataset, request, asked)

    def write(self) -> StageWriter:
        return StageWriter(self)

    @classmethod
    def read(cls) -> StageReader:
        return StageReader(cls)

    def _restore(self, saved_defaults: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        self._setDefault(**saved_defaults)
        self.setParams(**params)
        self._unconfirmed = risky_params({**saved_defaults, **params})

    @abstractmethod
    def _own_heads(self, model: ModelReference) -> list[HeadRequest]:
        """The results that this kind of stage appends, before those named in `outputs`."""

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return score_frame(dataset, self._request())

    def _request(self) -> ScoringRequest:
        model = self.getModel()
        if model is None:
            raise ParamError("No model is set. Give model= a path, URI, bytes or onnx.ModelProto.")
        if pending := [name for name in sorted(self._unconfirmed) if self.isDefined(name)]:
            values = ", ".join(f"{name}={self.getOrDefault(name)!r}" for name in pending)
            raise ParamError(
                f"The stage was loaded with {values}. That may run a library or write files, so it "
                f"must be set again before use: check the value, then pass it to setParams."
            )
        self._require_at_most_one("inputCol", "inputCols", "inputs")
        bundle, limits = model.bundle, Limits.of(self.getLimits())
        limits.check_model(bundle.size, model.origin)
        if not bundle.graph_path.exists():
            raise ModelError(
                f"The stage's copy of the model {model} is gone, or is on the machine that pickled "
                "the stage. Set model again, or move the stage with save() and load()."
            )
        asked = [
            output_request(bundle, key, column, self.getOutputFormat())
            for key, column in (self.getOutputs() or {}).items()
        ]
        return ScoringRequest(
            stage=self.uid,
            bundle=bundle,
            device=Device.parse(self.getDevice()),
            options=RuntimeOptions(
                self.getNumThreads(),
                self.getSessionOptions() or {},
                tuple(self.getProviders() or ()),
                self.getProviderOptions() or {},
                tuple(self.getCustomOps() or ()),
                self.getPrecision(),
            ),
            locale=self.getLocale(),
            input_columns=[self.getInputCol()] if self.getInputCol() else self.getInputCols(),
            inputs={
                key: [columns] if isinstance(columns, str) else columns
                for key, columns in (self.getInputs() or {}).items()
            },
            signature=model.signature,
            configs=self._configs(model),
            max_length=self.getMaxLength(),
            image_config=self.getImageConfig(),
            limits=limits,
            heads=[*self._own_heads(model), *asked],
            output_shapes={
                tensor_name(bundle, key): tuple(shape)
                for key, shape in (self.getOutputShapes() or {}).items()
            },
            batch_size=self.getBatchSize(),
            pad_value=self.getPadValue(),
            fill_nulls=self.getFillNulls(),
            zero_as_missing=self.getZeroAsMissing(),
            handle_invalid=self.getHandleInvalid(),
            error_column=self.getErrorCol(),
            transport=self.getTransport(),
            staging_dir=self.getStagingDir(),
            log_every=self.getLogEvery(),
        )

    def _configs(self, model: ModelReference) -> Configs:
        own, tokenizer = Configs(model.companions), self.getTokenizer()
        return own.with_tokenizer(tokenizer.companions) if tokenizer else own

    def _require_at_most_one(self, *names: str) -> None:
        given = [name for name in names if self.isSet(name) and self.getOrDefault(name) is not None]
        if len(given) > 1:
            raise ParamError(f"Only one of {listing(given)} can be set. Unset the others.")
