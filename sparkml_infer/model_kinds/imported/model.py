"""A model from its own library. It was checked when it was imported, so nothing is probed."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyspark.sql.types import StructType

from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.errors import DeviceError, ModelError, ParamError, format_names
from sparkml_infer.importers.files import NATIVE_SUFFIXES, load_native
from sparkml_infer.importers.importing import import_model, library_of
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.features.kind import FeatureKind
from sparkml_infer.inputs.registry import bind_inputs
from sparkml_infer.model import configs
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.native import PREDICTION, NativeModel
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult, RowCost
from sparkml_infer.model.variables import DOUBLE, Variable, row_shape, tensor_dtype
from sparkml_infer.model_kinds.imported.column_types import with_float32_features
from sparkml_infer.scoring.model import (
    Analysis,
    EnginePlan,
    Model,
    ModelReference,
    ScoringRequest,
    make_reference,
)
from sparkml_infer.sources.model_files import ModelFile
from sparkml_infer.storage import store
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.classification.native import NativeClassificationTask
from sparkml_infer.tasks.classification.task import ClassifierSettings, ClassifierTask
from sparkml_infer.tasks.contributions import ContributionsTask
from sparkml_infer.tasks.regression.task import RegressionTask


@dataclass(frozen=True)
class ImportedModel(Model):
    stored_suffix = ".json"
    file_suffixes = NATIVE_SUFFIXES

    #: The stored form of `native`.
    file: Path
    native: NativeModel = field(compare=False)
    #: The outputs that a request has selected.
    selected: tuple[Variable, ...] | None = None

    @classmethod
    def from_object(cls, source: object, limits: Limits) -> ModelReference | None:
        if not library_of(source):
            return None
        return cls._imported(source, f"<{type(source).__name__}>", limits)

    @classmethod
    def from_file(cls, file: ModelFile) -> ModelReference | None:
        source = load_native(file.content, file.origin, file.limits, file.class_name)
        if source is None:
            return None
        return cls._imported(source, file.origin, file.limits, file.signature)

    @classmethod
    def _imported(
        cls, source: object, origin: str, limits: Limits, names: Sequence[str] | None = None
    ) -> ModelReference:
        native, coded_features = import_model(source, origin, names)
        model = cls(store.put_bytes(native.to_bytes(), cls.stored_suffix), native)
        limits.check_model(model.size, origin)
        notes = {}
        if coded_features:
            content = json.dumps(coded_features).encode()
            notes[configs.CODED_FEATURES] = store.put_bytes(content, ".json")
        return make_reference(origin, model, notes)

    @classmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> ImportedModel:
        native = NativeModel.parse(main.read_bytes())
        if not set(native.files) <= set(files):
            raise ValueError("the model names a file that was not saved with it")
        return cls(main, native)

    @property
    def paths(self) -> list[Path]:
        return [self.file, *map(self.file.with_name, self.native.files)]

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return self.native.inputs

    @property
    def outputs(self) -> tuple[Variable, ...]:
        if self.selected is None:
            return self.native.outputs
        return self.selected

    @property
    def input_kinds(self) -> list[FeatureKind]:
        return [FeatureKind(self.native, self.file.parent)]

    @property
    def inner_tensors(self) -> list[str]:
        return [variable.name for variable in self.native.tensors]

    @property
    def column_order(self) -> list[str]:
        return [feature.name for feature in self.native.features if self.native.has_names]

    def check_request(self, request: ScoringRequest) -> None:
        options = request.options
        of_runtime = {
            "engine": request.engine != "auto",
            "precision": options.precision != "model",
            "providers": options.providers or options.provider_options,
            "sessionOptions": options.session_options,
            "customOps": options.custom_ops,
        }
        unfit = [name for name, is_set in of_runtime.items() if is_set]
        for kind_options in request.kind_options:
            unfit += [name for name in kind_options.set_params if name != "zeroAsMissing"]
        if unfit:
            raise ParamError(
                f"{format_names(unfit)} is for ONNX files, and this model is none. Unset it."
            )
        if request.device.kind == "cuda":
            raise DeviceError(
                f"Cannot use {request.device}: only ONNX files run on a GPU. Unset device."
            )

    def select(self, request: ScoringRequest) -> ImportedModel:
        wanted = request.tensors
        selected = (variable for variable in self.native.tensors if variable.name in wanted)
        return replace(self, selected=tuple(selected))

    def analyse(
        self, request: ScoringRequest, columns: Columns | None, *, checks: bool
    ) -> Analysis:
        model = self.select(request)
        binding = bind_inputs(request, model, columns, checks=checks)
        return Analysis(request, model, binding, binding.refine(model._probe_result()))

    def _probe_result(self) -> ProbeResult:
        layouts = {}
        result_bytes = 0
        for variable in self.outputs:
            shape = tuple(size or 0 for size in row_shape(variable) or ())
            layouts[variable.name] = OutputLayout(
                variable.name, tensor_dtype(variable), shape, follows={}, usual_shape=shape
            )
            result_bytes += math.prod(shape) * DOUBLE.itemsize
        widest = max(self.native.value_count * DOUBLE.itemsize, result_bytes)
        elements = len(self.native.features) + len(self.native.text_features)
        return ProbeResult(layouts, RowCost(elements, widest, result_bytes))

    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        spec = NativeSpec(
            files=tuple(path.name for path in self.paths),
            size=self.size,
            outputs=tuple(variable.name for variable in self.outputs),
            float32_features=(),
        )
        encoders = analysis.binding.encoders
        inputs = [bound.plan for bound in analysis.binding.inputs]
        spec = with_float32_features(spec, encoders, inputs, StructType(columns.fields))
        return EnginePlan(spec, encoders, for_columns=with_float32_features)

    def describe(self, request: ScoringRequest, analysis: Analysis | None) -> dict[str, str]:
        facts = {"Kind": self.native.title, "Engine": self.native.note, "Device": "cpu"}
        if self.native.classes:
            facts["Labels"] = format_names(self.native.classes)
        return facts

    def classifier_task(
        self, pinned: ModelReference, settings: ClassifierSettings
    ) -> ClassifierTask:
        return NativeClassificationTask(self.native, settings)

    def regressor_task(self, pinned: ModelReference, output: str | None, column: str) -> Task:
        if not (output or self.native.predicts_numbers):
            raise ModelError(f"The {self.native.title} predicts classes. Use OnnxClassifier.")
        return RegressionTask(output or PREDICTION, column)

    def contributions_task(self, column: str) -> Task:
        if self.native.predictor.booster is None:
            return super().contributions_task(column)
        return ContributionsTask(column)
