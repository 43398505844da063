"""The Params that every stage has for its results, its engine and its job."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from sparkml_infer.engines.base import Device, Precision
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.model.variables import OUTPUT_PREFIX, RowShape, find_variable
from sparkml_infer.params import converters as check
from sparkml_infer.params.declaration import (
    Declared,
    DeclaredParams,
    LocalPath,
    Plain,
    accessors,
    declare,
)
from sparkml_infer.scoring.model import (
    EngineChoice,
    HandleInvalid,
    Model,
    TransportName,
    tensor_name,
)
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.raw import OutputFormat, OutputTask
from sparkml_infer.tasks.truncation import TruncationTask


class OutputParams(DeclaredParams):
    outputs: Plain[Mapping[str, str] | None] = declare(
        check.dict_of(check.name), "{model output or inner tensor: column}."
    )
    getOutputs, setOutputs = accessors(outputs)
    outputShapes: Plain[Mapping[str, Sequence[int | None]] | None] = declare(
        check.dict_of(check.shape),
        "{model output: shape of one row}, for a model that the driver cannot run.",
    )
    getOutputShapes, setOutputShapes = accessors(outputShapes)
    outputFormat: Declared[OutputFormat, str] = declare(
        check.one_of(*get_args(OutputFormat)),
        "'nested' (one array level for each axis), 'flat' or 'vector'.",
        default="nested",
    )
    getOutputFormat, setOutputFormat = accessors(outputFormat)
    truncatedCol: Plain[str | None] = declare(
        check.name, "a column for whether the row's text was cut to maxLength."
    )
    getTruncatedCol, setTruncatedCol = accessors(truncatedCol)

    def _extra_tasks(self, model: Model) -> list[Task]:
        """Return the tasks for the columns that follow the stage's own."""
        tasks: list[Task] = []
        for key, column in (self.getOutputs() or {}).items():
            advice = ""
            if find_variable(column, model.outputs, OUTPUT_PREFIX):
                advice = " outputs is {model output: column}, so this entry looks reversed."
            tasks.append(
                OutputTask(tensor_name(model, key, advice), column, self.getOutputFormat())
            )
        if truncated := self.getTruncatedCol():
            tasks.append(TruncationTask(truncated))
        return tasks

    def _output_shapes(self, model: Model) -> dict[str, RowShape]:
        shapes = self.getOutputShapes() or {}
        return {tensor_name(model, key): tuple(shape) for key, shape in shapes.items()}


class EngineParams(DeclaredParams):
    device: Declared[str, str | Device] = declare(
        check.device, "'auto', 'cpu', 'cuda' or 'cuda:N'.", default="auto"
    )
    getDevice, setDevice = accessors(device)
    engine: Declared[EngineChoice, str] = declare(
        check.one_of(*get_args(EngineChoice)),
        "'auto', or 'library' to turn every shortcut off; 'onnxruntime' does so for ONNX files.",
        default="auto",
    )
    getEngine, setEngine = accessors(engine)
    shareModel: Plain[bool | None] = declare(
        check.flag, "whether one process holds the model for all of an executor's workers."
    )
    getShareModel, setShareModel = accessors(shareModel)
    precision: Declared[Precision, str] = declare(
        check.one_of(*get_args(Precision)),
        "'model', or a faster and less exact one: 'int8' on a CPU, 'tf32' or 'fp16' on a GPU.",
        default="model",
    )
    getPrecision, setPrecision = accessors(precision)
    batchSize: Plain[int | None] = declare(
        check.positive, "rows in a run; automatic if unset. A fixed batch size wins."
    )
    getBatchSize, setBatchSize = accessors(batchSize)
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
    customOps: Declared[list[str] | None, LocalPath | Sequence[LocalPath]] = declare(
        check.paths, "libraries of custom operators, as paths on the workers."
    )
    getCustomOps, setCustomOps = accessors(customOps)
    locale: Plain[str | None] = declare(
        check.name, "the locale of string operators, in place of the model's."
    )
    getLocale, setLocale = accessors(locale)

    def _runtime_options(self) -> RuntimeOptions:
        return RuntimeOptions(
            self.getNumThreads(),
            self.getSessionOptions() or {},
            tuple(self.getProviders() or ()),
            self.getProviderOptions() or {},
            tuple(self.getCustomOps() or ()),
            self.getPrecision(),
        )


class JobParams(DeclaredParams):
    handleInvalid: Declared[HandleInvalid, str] = declare(
        check.one_of(*get_args(HandleInvalid)),
        "'error', 'keep' (null results) or 'skip' (drop every row that got no result).",
        default="error",
    )
    _getHandleInvalid, setHandleInvalid = accessors(handleInvalid)
    errorCol: Plain[str | None] = declare(
        check.name, "a column for why a row got no result; makes the default 'keep'."
    )
    getErrorCol, setErrorCol = accessors(errorCol)
    transport: Declared[TransportName, str] = declare(
        check.one_of(*get_args(TransportName)),
        "how rows reach Python: 'auto', 'arrow', 'pandas' or 'map'.",
        default="auto",
    )
    getTransport, setTransport = accessors(transport)
    logEvery: Plain[int] = declare(
        check.count, "batches between speed lines in the executor's log; 0 is off.", default=50
    )
    getLogEvery, setLogEvery = accessors(logEvery)
    stagingDir: Declared[str | None, LocalPath] = declare(
        check.folder, "a folder that driver and workers share, for the model's files."
    )
    getStagingDir, setStagingDir = accessors(stagingDir)

    def getHandleInvalid(self) -> HandleInvalid:
        """Get handleInvalid. Setting errorCol makes its default 'keep'."""
        keeps = self.getErrorCol() is not None and not self.isSet(self.handleInvalid)
        if keeps:
            return "keep"
        return self._getHandleInvalid()
