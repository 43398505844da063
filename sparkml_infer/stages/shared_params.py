"""The Params that every stage has, and the scoring request that they make."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from pyspark.ml.param import Param
from typing_extensions import Self

from sparkml_infer.engines.base import Device
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import ModelError, ParamError, listing
from sparkml_infer.graph.selection import tensor_name
from sparkml_infer.inputs.base import Splitting
from sparkml_infer.inputs.binding import OneOrEach
from sparkml_infer.inputs.text.roles import ids_input
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import (
    ModelBundle,
    ModelReference,
    TokenizerReference,
    with_companions,
)
from sparkml_infer.model.configs import Configs
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.variables import OUTPUT_PREFIX, find_variable
from sparkml_infer.pyspark_internals import set_defaults, set_value
from sparkml_infer.redaction import redacted
from sparkml_infer.scoring.planner import ScoringRequest
from sparkml_infer.sources.base_models import with_base_configs
from sparkml_infer.sources.pinning import ModelSource, pin_model
from sparkml_infer.sources.preprocessors import pin_image_config, pin_tokenizer
from sparkml_infer.spark.transports import TRANSPORTS
from sparkml_infer.stages import converters as check
from sparkml_infer.stages.params import Declared, DeclaredParams, Plain, accessors, declare
from sparkml_infer.stages.persistence import risky_params
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.raw import OutputTask
from sparkml_infer.tasks.truncation import TruncationTask

LocalPath: TypeAlias = str | os.PathLike[str]


class SharedParams(DeclaredParams):
    model: Declared[ModelReference | None, ModelSource] = declare(
        pin_model,
        "a path, URI, bytes, ModelProto or library's model; its content is pinned when set.",
    )
    getModel, setModel = accessors(model)
    inputCol: Plain[str | None] = declare(check.name, "the column for a model with one input.")
    getInputCol, setInputCol = accessors(inputCol)
    inputCols: Declared[list[str] | None, Sequence[str]] = declare(
        check.names, "columns joined in order, for a model with one input."
    )
    _getInputCols, setInputCols = accessors(inputCols)
    inputs: Plain[Mapping[str, str | Sequence[str]] | None] = declare(
        check.dict_of(check.name_or_names),
        "{model input: column or [columns]}; other inputs are matched by name.",
    )
    getInputs, setInputs = accessors(inputs)
    outputs: Plain[Mapping[str, str] | None] = declare(
        check.dict_of(check.name), "{model output or inner tensor: column}."
    )
    getOutputs, setOutputs = accessors(outputs)
    outputShapes: Plain[Mapping[str, Sequence[int | None]] | None] = declare(
        check.dict_of(check.shape),
        "{model output: shape of one row}, for a model that the driver cannot run.",
    )
    getOutputShapes, setOutputShapes = accessors(outputShapes)
    outputFormat: Plain[str] = declare(
        check.one_of("nested", "flat", "vector"),
        "'nested' (one array level for each axis), 'flat' or 'vector'.",
        default="nested",
    )
    getOutputFormat, setOutputFormat = accessors(outputFormat)
    batchSize: Plain[int | None] = declare(
        check.positive, "rows in a run; automatic if unset. A fixed batch size wins."
    )
    getBatchSize, setBatchSize = accessors(batchSize)
    padValue: Plain[OneOrEach] = declare(
        check.one_or_each,
        "a value, or {model input: value}, to pad short rows with; if unset they are grouped.",
    )
    getPadValue, setPadValue = accessors(padValue)
    fillNulls: Plain[OneOrEach] = declare(
        check.one_or_each, "a value, or {column or model input: value}, that stands in for null."
    )
    getFillNulls, setFillNulls = accessors(fillNulls)
    zeroAsMissing: Plain[bool] = declare(
        check.flag, "whether zeros reach the model as NaN.", default=False
    )
    getZeroAsMissing, setZeroAsMissing = accessors(zeroAsMissing)
    handleInvalid: Plain[str] = declare(
        check.one_of("error", "keep", "skip"),
        "'error', 'keep' (null results) or 'skip' (drop every row that got no result).",
        default="error",
    )
    _getHandleInvalid, setHandleInvalid = accessors(handleInvalid)
    errorCol: Plain[str | None] = declare(
        check.name, "a column for why a row got no result; makes the default 'keep'."
    )
    getErrorCol, setErrorCol = accessors(errorCol)
    device: Declared[str, str | Device] = declare(
        check.device, "'auto', 'cpu', 'cuda' or 'cuda:N'.", default="auto"
    )
    getDevice, setDevice = accessors(device)
    engine: Plain[str] = declare(
        check.one_of("auto", "onnxruntime"),
        "'auto', or 'onnxruntime' to keep an ONNX file's trees from the tree engine.",
        default="auto",
    )
    getEngine, setEngine = accessors(engine)
    shareModel: Plain[bool | None] = declare(
        check.flag, "whether one process holds the model for all of an executor's workers."
    )
    getShareModel, setShareModel = accessors(shareModel)
    precision: Plain[str] = declare(
        check.one_of("model", "int8", "tf32", "fp16"),
        "'model', or a faster and less exact one: 'int8' on a CPU, 'tf32' or 'fp16' on a GPU.",
        default="model",
    )
    getPrecision, setPrecision = accessors(precision)
    transport: Plain[str] = declare(
        check.one_of("auto", *TRANSPORTS),
        "how rows reach Python: 'auto', 'arrow', 'pandas' or 'map'.",
        default="auto",
    )
    getTransport, setTransport = accessors(transport)
    numThreads: Plain[int | None] = declare(
        check.positive, "the runtime's threads; the task's CPUs if unset."
    )
    getNumThreads, setNumThreads = accessors(numThreads)
    sessionOptions: Plain[Mapping[str, Any] | None] = declare(
        check.dict_of(check.scalar),
        "{attribute of onnxruntime.SessionOptions, or config key: value}.",
    )
    getSessionOptions, setSessionOptions = accessors(sessionOptions)
    providers: Declared[list[str] | None, Sequence[str]] = declare(
        check.names, "the runtime's execution providers, in order."
    )
    getProviders, setProviders = accessors(providers)
    providerOptions: Plain[Mapping[str, Mapping[str, Any]] | None] = declare(
        check.dict_of(check.dict_of(check.scalar)), "{provider: {option: value}}."
    )
    getProviderOptions, setProviderOptions = accessors(providerOptions)
    tokenizer: Declared[TokenizerReference | None, Any] = declare(
        pin_tokenizer, "a tokenizer.json, its folder or URI; else the model's own."
    )
    getTokenizer, setTokenizer = accessors(tokenizer)
    maxLength: Plain[int | None] = declare(
        check.positive, "the most tokens in a row; from the model's configs if unset."
    )
    getMaxLength, setMaxLength = accessors(maxLength)
    prompt: Plain[str | None] = declare(
        check.text, "text put before each text; from the model's configs if unset."
    )
    getPrompt, setPrompt = accessors(prompt)
    promptName: Plain[str | None] = declare(
        check.name, "in place of prompt, the name of one of the prompts in the model's config."
    )
    getPromptName, setPromptName = accessors(promptName)
    truncatedCol: Plain[str | None] = declare(
        check.name, "a column for whether the row's text was cut to maxLength."
    )
    getTruncatedCol, setTruncatedCol = accessors(truncatedCol)
    pathRoot: Declared[str | None, LocalPath] = declare(
        check.root, "a folder or URI; the input column then holds paths of image files within it."
    )
    getPathRoot, setPathRoot = accessors(pathRoot)
    imageConfig: Declared[dict[str, Any] | None, Mapping[str, Any] | LocalPath] = declare(
        pin_image_config, "a dict or preprocessor_config.json; else the model's own."
    )
    getImageConfig, setImageConfig = accessors(imageConfig)
    limits: Plain[Mapping[str, int] | None] = declare(
        check.limits, "{'modelBytes', 'rowElements', 'textCharacters' or 'imagePixels': the most}."
    )
    getLimits, setLimits = accessors(limits)
    locale: Plain[str | None] = declare(
        check.name, "the locale of string operators, in place of the model's."
    )
    getLocale, setLocale = accessors(locale)
    logEvery: Plain[int] = declare(
        check.count, "batches between speed lines in the executor's log; 0 is off.", default=50
    )
    getLogEvery, setLogEvery = accessors(logEvery)
    customOps: Declared[list[str] | None, LocalPath | Sequence[LocalPath]] = declare(
        check.paths, "libraries of custom operators, as paths on the workers."
    )
    getCustomOps, setCustomOps = accessors(customOps)
    stagingDir: Declared[str | None, LocalPath] = declare(
        check.folder, "a folder that driver and workers share, for the model's files."
    )
    getStagingDir, setStagingDir = accessors(stagingDir)

    #: Loaded Params that could run code or write files, until the user sets them again.
    _unconfirmed = frozenset[str]()

    def setParams(self, **params: Any) -> Self:
        """Set several Params at once.

        Parameters
        ----------
        **params
            Values by the names of the Params. None unsets a Param.

        Returns
        -------
        The stage itself.

        Examples
        --------
        >>> from sparkml_infer import OnnxRegressor
        >>> OnnxRegressor().setParams(inputCol="rooms", batchSize=64).getBatchSize()
        64
        """
        self._check_names(params)
        if params.get("model") is not None:  # Its converter could not see the limits.
            given = params.get("limits", self.getLimits())
            limits = Limits.of(None if given is None else self.limits.typeConverter(given))
            params["model"] = pin_model(params["model"], limits)
        super().setParams(**params)
        self._unconfirmed -= frozenset(params)
        return self

    def copy(self, extra: dict[Param[Any], Any] | None = None) -> Self:
        """Copy the stage. The copy shares the model's files.

        Parameters
        ----------
        extra : dict, optional
            Params that the copy has in place of the stage's own.

        Returns
        -------
        The copy.

        Examples
        --------
        >>> from sparkml_infer import OnnxRegressor
        >>> stage = OnnxRegressor(batchSize=64)
        >>> stage.copy({stage.batchSize: 8}).getBatchSize()
        8
        """
        copied = super().copy(extra)
        copied._unconfirmed -= {param.name for param in extra or () if param.parent == self.uid}
        return copied

    def getInputCols(self) -> list[str] | None:
        """Get inputCols. With no columns named, a model's MLflow signature supplies them."""
        model, columns = self.getModel(), self._getInputCols()
        named = columns or self.getInputCol() or self.getInputs()
        if not named and model and model.signature and len(model.bundle.inputs) == 1:
            return list(model.signature)
        return None if columns is None else list(columns)

    def getHandleInvalid(self) -> str:
        """Get handleInvalid. Setting errorCol makes its default 'keep'."""
        keeps = self.getErrorCol() is not None and not self.isSet(self.handleInvalid)
        return "keep" if keeps else self._getHandleInvalid()

    def _restore(self, saved_defaults: Mapping[str, Any], params: Mapping[str, Any]) -> None:
        set_defaults(self, saved_defaults)
        # The release that saved the stage may have allowed credentials in pathRoot.
        self.setParams(**{**params, "pathRoot": redacted(params.get("pathRoot"))})
        self._unconfirmed = risky_params({**saved_defaults, **params})

    @abstractmethod
    def _own_tasks(self, model: ModelReference) -> list[Task]:
        """The results that this kind of stage appends, before those named in `outputs`."""

    def _splitting(self) -> Splitting | None:
        """How this kind of stage reads a text in pieces, if it does."""
        return None

    def _reads_past_positions(self) -> bool:
        """Return whether this kind of stage reads a text as transformers does. See InputRequest."""
        return True

    def _pinned_model(self) -> ModelReference:
        model = self.getModel()
        if model is None:
            raise ParamError("No model is set. Give model= a path, a URI, bytes or an object.")
        if configs.BASE_MODELS in model.companions and (needed := self._stand_ins(model)):
            advice = f"Set {listing(needed)}, as the model's makers state."
            model = with_base_configs(model, advice)
            set_value(self, "model", model)
        return model

    def _stand_ins(self, model: ModelReference) -> list[str]:
        """Return the unset Params that would have to stand in for configs that the model lacks."""
        files = self._configs(model)
        takes_pixels = any(len(variable.shape or ()) == 4 for variable in model.bundle.inputs)
        needed = []
        if ids_input(model.bundle.inputs):
            if configs.TOKENIZER not in files:
                needed.append("tokenizer")
            if configs.MODEL not in files:
                needed.append("maxLength")
            if self.getPromptName() and configs.SENTENCE_SETTINGS not in files:
                needed.append("prompt")
        elif takes_pixels and files.image_settings() is None:
            needed.append("imageConfig")
        return [name for name in needed if not self.isDefined(name)]

    def _keep_earlier_defaults(self) -> None:
        """Score as release 0.2 did, so that a job of that release ends as it began."""
        model = self.getModel()
        assert model is not None
        files = model.companions.items()
        kept = {name: path for name, path in files if not name.startswith(configs.NOTE_PREFIX)}
        set_value(self, "model", with_companions(model, kept))

    def _prompt(self, model: ModelReference) -> str | None:
        """Return the text before each text, or None for the model's default prompt."""
        self._require_at_most_one("prompt", "promptName")
        name = self.getPromptName()
        return self.getPrompt() if name is None else self._configs(model).named_prompt(name)

    def _request(self) -> ScoringRequest:
        model, column = self._pinned_model(), self.getInputCol()
        if pending := [name for name in sorted(self._unconfirmed) if self.isDefined(name)]:
            values = ", ".join(f"{name}={redacted(self.getOrDefault(name))!r}" for name in pending)
            raise ParamError(
                f"The stage was loaded with {values}. That may run a library, write files or call "
                f"a server, so it must be set again before use: check the value, then pass it to "
                "setParams."
            )
        self._require_at_most_one("inputCol", "inputCols", "inputs")
        bundle, limits = model.bundle, Limits.of(self.getLimits())
        limits.check_model(bundle.size, model.origin)
        if not bundle.graph_path.exists():
            raise ModelError(
                f"The stage's copy of the model {model} is gone, or is on the machine that pickled "
                "the stage. Set model again, or move the stage with save() and load()."
            )
        asked: list[Task] = [
            OutputTask(_output_named(bundle, key, result), result, self.getOutputFormat())
            for key, result in (self.getOutputs() or {}).items()
        ]
        if (truncated := self.getTruncatedCol()) is not None:
            asked.append(TruncationTask(truncated))
        return ScoringRequest(
            stage=self.uid,
            bundle=bundle,
            device=Device.parse(self.getDevice()),
            engine=self.getEngine(),
            shares_model=bool(self.getShareModel()),
            options=RuntimeOptions(
                self.getNumThreads(),
                self.getSessionOptions() or {},
                tuple(self.getProviders() or ()),
                self.getProviderOptions() or {},
                tuple(self.getCustomOps() or ()),
                self.getPrecision(),
            ),
            locale=self.getLocale(),
            input_columns=[column] if column else self.getInputCols(),
            inputs={
                key: [columns] if isinstance(columns, str) else columns
                for key, columns in (self.getInputs() or {}).items()
            },
            signature=model.signature,
            configs=self._configs(model),
            max_length=self.getMaxLength(),
            reads_past_positions=self._reads_past_positions(),
            prompt=self._prompt(model),
            splitting=self._splitting(),
            image_config=self.getImageConfig(),
            path_root=self.getPathRoot(),
            limits=limits,
            tasks=[*self._own_tasks(model), *asked],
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


def _output_named(bundle: ModelBundle, key: str, column: str) -> str:
    is_reversed = find_variable(column, bundle.outputs, OUTPUT_PREFIX) is not None
    advice = " outputs is {model output: column}, so this entry looks reversed."
    return tensor_name(bundle, key, advice if is_reversed else "")
