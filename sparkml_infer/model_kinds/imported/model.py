"""A model from its own library. It was checked when it was imported, so nothing is probed."""

from __future__ import annotations

import functools
import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from pyspark.sql.types import StructType

from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.engines.python.parts import is_booster
from sparkml_infer.errors import (
    DeviceError,
    ModelError,
    ParamError,
    UnclearModelError,
    UnsupportedModelError,
    format_names,
)
from sparkml_infer.importers.from_xgboost import from_spark_model
from sparkml_infer.importers.importing import import_model
from sparkml_infer.importers.python_objects import check_is_fitted
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.features.kind import FeatureKind
from sparkml_infer.inputs.registry import bind_inputs
from sparkml_infer.model import configs
from sparkml_infer.model.native import CONTRIBUTIONS, PREDICTION, NativeModel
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
from sparkml_infer.sources.model_files import ModelObject
from sparkml_infer.storage import store
from sparkml_infer.tasks.base import Task
from sparkml_infer.tasks.classification.native import NativeClassificationTask
from sparkml_infer.tasks.classification.task import ClassifierSettings, ClassifierTask
from sparkml_infer.tasks.regression.task import RegressionTask

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ImportedModel(Model):
    stored_suffix = ".json"

    #: The stored form of `native`.
    file: Path
    native: NativeModel = field(compare=False)
    #: The outputs that a request has selected.
    selected: tuple[Variable, ...] | None = None

    @classmethod
    def from_object(cls, source: ModelObject) -> ModelReference | None:
        """Import a booster. It is data alone, so it needs no pickle."""
        booster = source.value
        columns = None
        if type(booster).__module__.startswith("xgboost.spark") and hasattr(booster, "get_booster"):
            booster, columns = from_spark_model(booster)
        if not is_booster(booster):
            return None
        check_is_fitted(booster, source.origin)
        try:
            native, coded_features = import_model(booster, source.signature)
        except UnsupportedModelError as error:
            if isinstance(error, UnclearModelError) or columns:
                raise unclear_model(source.origin, error) from error
            return None
        if not native.predictor.forest:
            logger.warning("The model %s is scored by %s", source.origin, native.note)
        model = cls.stored(native)
        source.limits.check_model(model.size, source.origin)
        return make_reference(source.origin, model, coded_features_note(coded_features), columns)

    @classmethod
    def stored(cls, native: NativeModel) -> ImportedModel:
        return cls(store.put_bytes(native.to_bytes(), cls.stored_suffix), native)

    @classmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> ImportedModel:
        native = NativeModel.parse(main.read_bytes())
        if not set(native.files) <= set(files):
            raise ValueError("the model names a file that was not saved with it")
        return cls(main, native)

    @property
    def paths(self) -> list[Path]:
        return [self.file, *map(self.file.with_name, self.native.files)]

    @functools.cached_property
    def digest(self) -> str:
        return self.native.digest

    @property
    def explained(self) -> NativeModel | None:
        return self.native if CONTRIBUTIONS in self.inner_tensors else None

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
        check_runtime_params_are_unset(request)
        check_is_for_cpu(request)
        if request.engine == "library" and not self._is_booster:
            raise ParamError(
                "The stage was saved without the model's own object, so engine='library' cannot "
                "run it. Make the stage again, or unset engine."
            )

    @property
    def _is_booster(self) -> bool:
        """Whether the booster's own library can run the whole model."""
        return bool(self.native.predictor.booster) and not self.native.fed_names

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

    def spec_for(self, outputs: Sequence[str], request: ScoringRequest) -> NativeSpec:
        return NativeSpec(
            files=tuple(path.name for path in self.paths),
            size=self.size,
            outputs=tuple(outputs),
            float32_features=(),
            uses_library=request.engine == "library",
        )

    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        spec = self.spec_for([variable.name for variable in self.outputs], analysis.request)
        encoders = analysis.binding.encoders
        inputs = [bound.plan for bound in analysis.binding.inputs]
        spec = with_float32_features(spec, encoders, inputs, StructType(columns.fields))
        return EnginePlan(spec, encoders, for_columns=with_float32_features)

    def describe(self, request: ScoringRequest, analysis: Analysis | None) -> dict[str, str]:
        facts = {"Kind": self.native.title, "Engine": self.native.note, "Device": "cpu"}
        if request.engine == "library":
            facts["Engine"] = f"{self.native.predictor.library} on the workers."
        if CONTRIBUTIONS in request.tensors:
            facts["SHAP"] = explainer_name(self.native, request)
        if self.native.classes:
            facts["Labels"] = format_names(self.native.classes)
        return facts

    def classifier_task(
        self, pinned: ModelReference, settings: ClassifierSettings
    ) -> ClassifierTask:
        native = self.native
        predictor = native.predictor
        return NativeClassificationTask(
            native.title,
            native.classes,
            predictor.has_probabilities,
            predictor.has_margin,
            settings,
        )

    def regressor_task(self, pinned: ModelReference, output: str | None, column: str) -> Task:
        if not (output or self.native.predicts_numbers):
            raise ModelError(f"The {self.native.title} predicts classes. Use OnnxClassifier.")
        return RegressionTask(output or PREDICTION, column)


def explainer_name(model: NativeModel, request: ScoringRequest) -> str:
    """Return what computes a model's SHAP values, for a description."""
    predictor = model.predictor
    if predictor.booster and (model.background is None or request.engine == "library"):
        return f"{predictor.library} on the workers."
    return "the tree engine." if predictor.forest else "its coefficients."


def unclear_model(origin: str, error: UnsupportedModelError) -> ModelError:
    return ModelError(f"The model {origin} cannot be scored exactly as its library does: {error}.")


def coded_features_note(names: Sequence[str]) -> dict[str, Path]:
    """Return the companion that lists the features which a booster takes as codes, if any."""
    if not names:
        return {}
    return {configs.CODED_FEATURES: store.put_bytes(json.dumps(names).encode(), ".json")}


def check_runtime_params_are_unset(request: ScoringRequest) -> None:
    """Refuse the Params that only an ONNX graph can follow."""
    options = request.options
    of_runtime = {
        "engine": request.engine == "onnxruntime",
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


def check_is_for_cpu(request: ScoringRequest) -> None:
    if request.device.kind == "cuda":
        raise DeviceError(
            f"Cannot use {request.device}: only ONNX files and neural models run on a GPU. Unset "
            "device."
        )
