"""The model seam: what a kind of model provides, and the request that it is planned for."""

from __future__ import annotations

import difflib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

import pyarrow as pa
from pyspark.sql import DataFrame

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.base import Device, EngineSpec
from sparkml_infer.errors import ModelError, ParamError, SchemaError, format_names
from sparkml_infer.inputs.base import Encoder
from sparkml_infer.inputs.binding import InputKind, InputRequest
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.registry import JoinedBinding
from sparkml_infer.model.bundle import PinnedGraph
from sparkml_infer.model.native import NativeModel
from sparkml_infer.model.probe_result import KnownGoodBatch, ProbeResult
from sparkml_infer.model.variables import (
    OUTPUT_PREFIX,
    RowShape,
    Variable,
    find_variable,
    names_text,
)
from sparkml_infer.scoring.plan import EngineForColumns
from sparkml_infer.sources.model_files import ModelFile, ModelObject
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.classification.task import ClassifierSettings, ClassifierTask
from sparkml_infer.tasks.raw import OutputFormat, OutputTask

HandleInvalid = Literal["error", "keep", "skip"]
EngineChoice = Literal["auto", "library", "onnxruntime"]
TransportName = Literal["auto", "arrow", "pandas", "map"]


@dataclass(frozen=True)
class ScoringRequest(InputRequest):
    """A stage's request, before it has met a DataFrame."""

    model: Model
    stage_uid: str
    device: Device
    engine: EngineChoice
    shares_model: bool
    locale: str | None
    tasks: Sequence[Task]
    output_shapes: Mapping[str, RowShape]
    batch_size: int | None
    handle_invalid: HandleInvalid
    error_column: str | None
    transport: TransportName
    staging_dir: str | None
    log_every: int
    #: A column for each row's device, which only the command line asks for.
    device_column: str | None = None
    #: Whether the results join the input's columns, so that their names must be free.
    appends_results: bool = True
    #: Whether a pickle that came with a saved stage may be opened.
    allows_pickle: bool = False
    #: The session's, in which a Python model reads timestamps.
    time_zone: str = "UTC"
    #: With a model for each key, the column of keys and each one's request. This is the first's.
    key_column: str | None = None
    members: Mapping[Any, ScoringRequest] = field(default_factory=dict, repr=False)

    def by_key(self) -> Iterator[tuple[Any, ScoringRequest]]:
        """Yield each key's request, with whatever a route has changed in this one."""
        first = next(iter(self.members.values()))
        has_other_columns = self.input_columns != first.input_columns
        for key, member in self.members.items():
            yield (
                key,
                replace(
                    self,
                    model=member.model,
                    input_columns=self.input_columns if has_other_columns else member.input_columns,
                    signature=member.signature,
                    configs=member.configs,
                    kind_options=member.kind_options,
                    splitting=member.splitting,
                    tasks=[*member.tasks, *self.tasks[len(first.tasks) :]],
                    output_shapes=member.output_shapes,
                    shares_model=False,
                    key_column=None,
                    members={},
                ),
            )

    @property
    def tensors(self) -> frozenset[str]:
        """The outputs and inner tensors that the tasks read."""
        return frozenset(name for task in self.tasks for name in task.tensors)


@dataclass(frozen=True)
class Analysis:
    """A model's bindings, and how it treats rows."""

    #: The request, which its first task may have rewritten.
    request: ScoringRequest
    #: The part of the model that is run.
    model: Model
    binding: JoinedBinding
    probe_result: ProbeResult
    #: Further facts for a description, by topic.
    facts: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class EnginePlan:
    """The engine that runs a model on the workers."""

    spec: EngineSpec
    #: The binding's encoders, unless the model was tuned for a device.
    encoders: Sequence[Encoder]
    good_batch: KnownGoodBatch | None = None
    #: Whether the engine is slow on each new size of batch.
    has_convolutions: bool = False
    #: What a report advises if the model limits a job, by the kind of device.
    speed_advice: Mapping[str, Sequence[str]] = field(default_factory=dict)
    #: For an engine that depends on the types of columns, which a function learns on the worker.
    for_columns: EngineForColumns | None = None


@dataclass(frozen=True)
class StageInputs:
    """What a stage knows about its inputs before it makes a request."""

    input_columns: Sequence[str] | None
    inputs: Mapping[str, Sequence[str]]
    image_config: Mapping[str, Any] | None
    engine: EngineChoice
    #: Returns the DataFrame that is to be scored, if there is one yet.
    rows: Callable[[], DataFrame] | None = None


class Model(Protocol):
    """A pinned model of some kind. `model_kinds/registry.py` lists the kinds.

    A kind subclasses this, and overrides the abstract members and one way to be made.
    """

    #: The suffix of its main stored file, by which a saved stage tells its kind.
    stored_suffix: ClassVar[str]

    @classmethod
    def from_object(cls, source: ModelObject) -> ModelReference | None:
        """Pin a Python object, or return None if it is not of this kind."""
        return None

    @classmethod
    def from_file(cls, file: ModelFile) -> ModelReference | None:
        """Pin a file, or return None if it is not of this kind."""
        return None

    @classmethod
    @abstractmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> Model:
        """Make the model from its stored files, or raise ValueError if they are damaged."""

    @property
    @abstractmethod
    def paths(self) -> Sequence[Path]:
        """The model's stored files. The first is the main one, whose hash covers the others."""

    @property
    @abstractmethod
    def inputs(self) -> Sequence[Variable]: ...

    @property
    @abstractmethod
    def outputs(self) -> Sequence[Variable]:
        """The outputs that a stage gives unless it is asked for others."""

    @property
    @abstractmethod
    def input_kinds(self) -> Sequence[InputKind]:
        """The input kinds that can feed it, in the order in which they claim its inputs."""

    @abstractmethod
    def analyse(
        self, request: ScoringRequest, columns: Columns | None, *, checks: bool
    ) -> Analysis:
        """Bind the inputs, and find the layout of each output. A description asks no `checks`."""

    @abstractmethod
    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        """Choose the engine for the part of the model that is run."""

    @property
    def digest(self) -> str:
        return self.paths[0].stem

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.paths)

    @property
    def inner_tensors(self) -> Sequence[str]:
        """The names of what a stage can ask for beside the outputs."""
        return ()

    @property
    def column_order(self) -> Sequence[str]:
        """The columns that it was fitted on, in order, if it names them."""
        return ()

    @property
    def takes_any_columns(self) -> bool:
        """Whether it knows its columns only by the names that it is given."""
        return False

    @property
    def explained(self) -> NativeModel | None:
        """The part of it that has SHAP values, if it has any."""
        return None

    def settled(self, pinned: ModelReference, stage: StageInputs) -> ModelReference:
        """Return the model that is scored, for a kind that depends on the stage's inputs."""
        return pinned

    def for_saving(self) -> Model:
        """Return the model in the form that a saved stage holds."""
        return self

    def check_request(self, request: ScoringRequest) -> None:
        """Refuse Params that this kind of model cannot follow."""
        return

    def select(self, request: ScoringRequest) -> Model:
        """Return the part of the model that gives the tensors of a request."""
        return self

    def describe(self, request: ScoringRequest, analysis: Analysis | None) -> Mapping[str, str]:
        """Return facts for a description, by topic. There is no analysis if that has failed."""
        return {}

    def output_tasks(
        self, column: str | None, format: OutputFormat, result_type: pa.DataType | None
    ) -> list[Task]:
        """Return the tasks that give its outputs as they are, or only the first one in `column`."""
        if result_type is not None:
            raise ParamError("resultType is for Python models, and this model states its types.")
        names = [variable.name for variable in self.outputs]
        columns = names if column is None else [column]
        return [OutputTask(*pair, format) for pair in zip(names, columns, strict=False)]

    def classifier_task(
        self, pinned: ModelReference, settings: ClassifierSettings
    ) -> ClassifierTask:
        raise ModelError(f"The model {pinned.origin} has no classes. Use OnnxTransformer.")

    def regressor_task(self, pinned: ModelReference, output: str | None, column: str) -> Task:
        raise ModelError(f"The model {pinned.origin} is no regressor. Use OnnxTransformer.")

    def as_graph(self, pinned: ModelReference, asker: str) -> PinnedGraph:
        """Return the model's ONNX graph, for a stage or a function that needs one."""
        raise ModelError(f"{asker} takes ONNX, and {pinned.origin} is not.")

    def read_weights(self) -> Iterator[tuple[str, Array]]:
        """Return each weight tensor by name, for a report."""
        raise ParamError("weights=True reads an ONNX file's tensors, and this model is none.")


class ModelReference(str):
    """The value of the Param `model`: its origin and hash as text, which carries the model."""

    origin: str
    model: Model
    #: Stored copies of the files found beside the model, by their own names.
    companions: Mapping[str, Path]
    #: The columns of the model's MLflow signature, in order.
    signature: Sequence[str] | None


def make_reference(
    origin: str,
    model: Model,
    companions: Mapping[str, Path] | None = None,
    signature: Sequence[str] | None = None,
) -> ModelReference:
    reference = ModelReference(f"{origin} (sha256:{model.digest[:12]})")
    reference.origin = origin
    reference.model = model
    reference.companions = companions or {}
    reference.signature = signature
    return reference


def with_companions(pinned: ModelReference, companions: Mapping[str, Path]) -> ModelReference:
    """Return the same model with other files beside it."""
    return make_reference(pinned.origin, pinned.model, companions, pinned.signature)


def tensor_name(model: Model, key: str, advice: str = "") -> str:
    """Return the name of the output or inner tensor that `key` picks."""
    if variable := find_variable(key, model.outputs, OUTPUT_PREFIX):
        return variable.name
    if key in model.inner_tensors:
        return key
    message = f"The model has no output {key!r}. Its outputs are {names_text(model.outputs)}"
    if similar := difflib.get_close_matches(key, model.inner_tensors):
        message += f", and it has inner tensors such as {format_names(similar)}"
    raise SchemaError(f"{message}.{advice}")
