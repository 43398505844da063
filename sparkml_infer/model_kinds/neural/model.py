"""A model of PyTorch, Keras or Hugging Face's libraries. What is scored and saved is its graph."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn

from sparkml_infer.engines.python.adapters import is_pipeline
from sparkml_infer.engines.python.parts import package_of, packages_of
from sparkml_infer.errors import ModelError
from sparkml_infer.importers.fingerprints import fingerprint
from sparkml_infer.inputs.binding import InputKind
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.model.variables import Variable
from sparkml_infer.model_kinds.neural.shape_hints import shape_hints
from sparkml_infer.model_kinds.onnx_graph.model import OnnxModel
from sparkml_infer.scoring.model import (
    Analysis,
    EnginePlan,
    Model,
    ModelReference,
    ScoringRequest,
    StageInputs,
    make_reference,
)
from sparkml_infer.sources.exporting.checked_export import ExportRefused, exporting
from sparkml_infer.sources.mlflow_models import EXPORTED_TASKS
from sparkml_infer.sources.model_files import ModelObject, own_graph
from sparkml_infer.storage import store

#: Writes a graph in a scratch folder, and returns its folder. It is told whether to export.
Writer = Callable[[Path, bool], Path]


@dataclass(frozen=True, eq=False)
class NeuralModel(Model):
    stored_suffix = ".neural"

    #: A stored file that stands for the weights, which are in memory.
    file: Path
    #: Holds the private copy of a module whose inputs are not known.
    source: ModelObject
    #: Writes the graph of a model whose inputs are known.
    write: Writer | None
    #: The graphs that were made, by their inputs and by whether they are exports.
    graphs: dict[object, ModelReference] = field(default_factory=dict)
    #: The inputs that a DataFrame has last shown, by the stage's Params.
    shown: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def from_object(cls, source: ModelObject) -> ModelReference | None:
        packages = packages_of(source.value)
        if not packages & {"keras", "torch", "transformers"}:
            return None
        write: Writer | None = None
        is_copied = False
        digest = ""
        if is_pipeline(source.value) and not _is_read_by_stages(source.value):
            return None
        if "keras" in packages:
            if not hasattr(source.value, "predict"):
                return None
            write = _keras_writer(source)
        elif type(source.value).__name__ == "ExportedProgram":
            write = _program_writer(source)
        elif _is_of_hub(source.value):
            from sparkml_infer.sources.exporting.hub_objects import HubObject

            hub_object = HubObject(source.value, source.origin)
            write = hub_object.exported
            digest = hub_object.digest
            is_copied = True
        elif hasattr(source.value, "forward"):
            from sparkml_infer.sources.exporting import torch_graphs

            with exporting(source.origin):
                source = replace(source, value=torch_graphs.private_copy(source.value))
                code = getattr(source.value, "code", None)  # TorchScript cannot be pickled.
                digest = fingerprint([torch_graphs.weights_hash(source.value), code, source.value])
        else:
            return None
        if write:
            source = replace(source, value=None)
        model = cls(store.put_bytes(digest.encode(), cls.stored_suffix), source, write)
        if write and not is_copied:  # Later training must not reach the stage.
            digest_of_graph = model._graph(None, write, exports=True).model.digest
            model = replace(
                model, file=store.put_bytes(digest_of_graph.encode(), cls.stored_suffix)
            )
        return make_reference(source.origin, model, signature=source.signature)

    def settled(self, pinned: ModelReference, stage: StageInputs) -> ModelReference:
        exports = stage.engine != "library"
        if self.write:
            return self._graph(None, self.write, exports)
        from sparkml_infer.sources.exporting import modules, torch_graphs

        module = self.source.value
        if not (stage.input_columns or stage.inputs):
            stage = replace(stage, input_columns=pinned.signature)
        params = repr((stage.input_columns, stage.inputs, stage.image_config))
        with exporting(pinned.origin), torch_graphs.inference():
            if stage.rows is not None or params not in self.shown:
                self.shown[params] = _find_inputs(module, stage)
            inputs = self.shown[params]

            def write(folder: Path, exports: bool) -> Path:
                modules.export_module(module, inputs, folder, pinned.origin, exports)
                return folder

            return self._graph(tuple(variable for variable, _ in inputs), write, exports)

    def _graph(self, inputs: object, write: Writer, exports: bool) -> ModelReference:
        known = self.graphs.get((inputs, exports))
        if known is None or not all(map(Path.exists, known.model.paths)):
            source = self.source
            with tempfile.TemporaryDirectory() as scratch:
                file = own_graph(write(Path(scratch), exports), source.origin, source.limits)
                known = OnnxModel.from_file(replace(file, logged=source.logged))
            self.graphs[inputs, exports] = known
        return known

    def __deepcopy__(self, _: object) -> NeuralModel:
        return self

    @classmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> Model:
        raise ValueError("it holds no graph")

    def for_saving(self) -> Model:
        self._refuse()

    @property
    def paths(self) -> list[Path]:
        return [self.file]

    @property
    def inputs(self) -> Sequence[Variable]:
        return ()

    @property
    def outputs(self) -> Sequence[Variable]:
        return ()

    @property
    def input_kinds(self) -> Sequence[InputKind]:
        return ()

    def analyse(
        self, request: ScoringRequest, columns: Columns | None, *, checks: bool
    ) -> Analysis:
        self._refuse()

    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise ModelError(
            f"The model {self.source.origin} has no graph yet. Call transform or describe with a "
            "DataFrame first, which shows its inputs or says what is wrong."
        )


def _is_read_by_stages(pipeline: Any) -> bool:
    """Return whether a pipeline only runs its model in the way that the stages do."""
    is_changed = "function_to_apply" in pipeline._postprocess_params
    is_plain = package_of(type(pipeline)) == "transformers" and not is_changed
    return is_plain and pipeline.task in EXPORTED_TASKS


def _is_of_hub(model: Any) -> bool:
    packages = packages_of(model)
    if is_pipeline(model) or "sentence_transformers" in packages:
        return True
    takes = getattr(model, "main_input_name", None)
    return bool(packages & {"peft", "transformers"}) and takes in ("input_ids", "pixel_values")


def _find_inputs(module: Any, stage: StageInputs) -> Any:
    """Find a module's inputs from the schema, or else from a first row, which costs a job."""
    from sparkml_infer.sources.exporting import modules

    names = modules.input_names(module)
    frame = stage.rows() if stage.rows else None
    hints = shape_hints(names, stage, frame)
    try:
        inputs = modules.find_inputs(module, hints)
        if frame is None or not modules.may_be_by_chance(inputs):
            return inputs
    except ExportRefused:
        if frame is None:
            raise
    return modules.find_inputs(module, shape_hints(names, stage, frame, peeks=True))


def _keras_writer(source: ModelObject) -> Writer:
    from sparkml_infer.sources.exporting.keras_models import export_keras

    def write(folder: Path, exports: bool) -> Path:
        with exporting(source.origin):
            export_keras(source.value, folder, source.origin, exports)
        return folder

    return write


def _program_writer(source: ModelObject) -> Writer:
    from sparkml_infer.sources.exporting import modules, torch_graphs

    def write(folder: Path, exports: bool) -> Path:
        with exporting(source.origin), torch_graphs.inference():
            modules.export_program(source.value, folder, source.origin, exports)
        return folder

    return write
