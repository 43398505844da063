"""A Python object as a kind of model. Its library is the floor, and our engines are shortcuts."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from sparkml_infer.engines.base import CPU
from sparkml_infer.engines.python.engine import PythonSpec, StoredObject
from sparkml_infer.engines.python.loading import library_versions
from sparkml_infer.engines.python.runner import ObjectRunner
from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.importers.files import as_skops, needs_permission
from sparkml_infer.inputs.binding import InputRequest
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.features.frame_kind import FrameBinding, FrameKind
from sparkml_infer.inputs.registry import bind_inputs
from sparkml_infer.model.native import (
    CONTRIBUTIONS,
    LABEL,
    MARGIN,
    PREDICTION,
    PROBABILITIES,
    NativeModel,
)
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult, RowCost
from sparkml_infer.model.python_model import POSITIONS, RESULT, SCORES, TABLE, PythonManifest
from sparkml_infer.model.variables import DOUBLE, Variable
from sparkml_infer.model_kinds.imported.model import (
    ImportedModel,
    check_is_for_cpu,
    check_runtime_params_are_unset,
    coded_features_note,
    explainer_name,
)
from sparkml_infer.model_kinds.python import copy_trial, trials
from sparkml_infer.model_kinds.python.outputs import result_layout, tensor_layout
from sparkml_infer.model_kinds.python.owners import find_owners
from sparkml_infer.model_kinds.python.pinning import (
    OpenedObject,
    is_python_model,
    open_object,
    pin_object,
)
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
from sparkml_infer.tasks.classification.native import (
    NativeClassificationTask,
    ScoresClassificationTask,
)
from sparkml_infer.tasks.classification.task import ClassifierSettings, ClassifierTask
from sparkml_infer.tasks.contributions import ReasonsTask
from sparkml_infer.tasks.raw import OutputFormat
from sparkml_infer.tasks.regression.task import RegressionTask
from sparkml_infer.tasks.typed_results import TypedResultTask

logger = logging.getLogger(__name__)

#: A model holds several copies of a row at once, and this keeps a batch to about 30,000 rows.
_COPIES_OF_A_ROW = 2
_LEAST_ROW_BYTES = 2048
#: This keeps a batch to 8 rows.
_HEAVY_ROW_BYTES = 4 << 20


@dataclass(frozen=True)
class PythonModel(Model):
    stored_suffix = ".python"

    #: The stored form of `manifest`.
    file: Path
    manifest: PythonManifest = field(compare=False)
    #: The parts that were imported, by their files.
    imported: Mapping[str, ImportedModel] = field(compare=False)
    #: False for a pickle that came with a saved stage, which only allowPickle opens.
    is_trusted: bool
    #: The outputs that a request has selected, and then the engine that gives them.
    selected: tuple[Variable, ...] | None = None
    spec: PythonSpec | None = None

    @classmethod
    def from_object(cls, source: ModelObject) -> ModelReference | None:
        if not is_python_model(source):
            return None
        manifest, coded_features = pin_object(source)
        model = cls._stored(manifest)
        return make_reference(source.origin, model, coded_features_note(coded_features))

    @classmethod
    def _stored(cls, manifest: PythonManifest) -> PythonModel:
        main = store.put_bytes(manifest.to_bytes(), cls.stored_suffix)
        parts = {name: main.with_name(name) for name in manifest.imported}
        imported = {
            name: ImportedModel(path, NativeModel.parse(path.read_bytes()))
            for name, path in parts.items()
        }
        return cls(main, PythonManifest.parse(main.read_bytes()), imported, is_trusted=True)

    @classmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> PythonModel:
        manifest = PythonManifest.parse(main.read_bytes())
        if manifest.file not in files:
            raise ValueError("the model names a file that was not saved with it")
        imported = {
            name: ImportedModel.from_saved(files[name], files, origin) for name in manifest.imported
        }
        return cls(main, manifest, imported, is_trusted=manifest.format == "skops")

    def for_saving(self) -> PythonModel:
        if self.manifest.format != "pickle" or not self.is_trusted:
            return self
        data = as_skops(self._open(allows_pickle=False).model)
        if data is None:
            return self
        file = store.put_bytes(data, ".skops").name
        return self._stored(replace(self.manifest, file=file, format="skops"))

    @property
    def paths(self) -> list[Path]:
        of_parts = (path for part in self.imported.values() for path in part.paths)
        return list(dict.fromkeys([self.file, self.file.with_name(self.manifest.file), *of_parts]))

    @property
    def digest(self) -> str:
        return self.manifest.digest

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return (TABLE, POSITIONS)

    @property
    def outputs(self) -> tuple[Variable, ...]:
        if self.selected is not None:
            return self.selected
        names = (LABEL, PROBABILITIES, MARGIN) if self.manifest.classes else (PREDICTION,)
        return tuple(variable for variable in self._tensors if variable.name in names)

    @property
    def input_kinds(self) -> list[FrameKind]:
        copy = self._copy
        return [FrameKind(self.manifest, copy.native if copy else None, self._find_columns)]

    @property
    def inner_tensors(self) -> list[str]:
        return [
            variable.name for variable in self._tensors if variable.name not in (SCORES, RESULT)
        ]

    @property
    def column_order(self) -> list[str]:
        return [feature.name for feature in self.manifest.features if self.manifest.has_names]

    @property
    def takes_any_columns(self) -> bool:
        return not self.manifest.features

    def check_request(self, request: ScoringRequest) -> None:
        check_runtime_params_are_unset(request)
        if not self.manifest.is_heavy:
            check_is_for_cpu(request)

    def select(self, request: ScoringRequest) -> PythonModel:
        wanted = request.tensors
        selected = (variable for variable in self._tensors if variable.name in wanted)
        return replace(self, selected=tuple(selected))

    def analyse(
        self, request: ScoringRequest, columns: Columns | None, *, checks: bool
    ) -> Analysis:
        manifest = self.manifest
        model = self.select(request)
        binding = bind_inputs(request, model, columns, checks=columns is not None)
        (frame,) = binding.parts
        assert isinstance(frame, FrameBinding)
        if by_copy := self._analyse_copy(request, columns, frame, checks):
            return by_copy
        opened = self._open(request.allows_pickle)
        trial = self._trial(request, frame, opened)
        trials.check_can_score(trial, self.manifest.title)
        layouts = {
            variable.name: self._layout(variable, request, trial) for variable in model.outputs
        }
        result_bytes = sum(
            math.prod(layout.usual_shape or ()) * DOUBLE.itemsize for layout in layouts.values()
        )
        widest = max(trial.row_bytes, len(frame.layout.columns) * DOUBLE.itemsize, result_bytes)
        if self.manifest.is_heavy:
            widest = _HEAVY_ROW_BYTES
        cost = RowCost(
            len(self.inputs), max(widest * _COPIES_OF_A_ROW, _LEAST_ROW_BYTES), result_bytes
        )
        # Many models return a scalar, or drop an axis, when they are given one row.
        probe_result = ProbeResult(layouts, cost, fails_on_one_row=True)
        model = replace(model, spec=self._spec(request, opened, trial, layouts))
        if manifest.fed_names and any(isinstance(task, ReasonsTask) for task in request.tasks):
            owners = find_owners(opened.model, trial, frame, manifest.fed_names)
            frame = replace(frame, owners=owners)
        return Analysis(request, model, binding, frame.refine(probe_result))

    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        assert self.spec is not None
        return EnginePlan(
            self.spec, analysis.binding.encoders, speed_advice={"cpu": ["more cores"]}
        )

    def describe(self, request: ScoringRequest, analysis: Analysis | None) -> dict[str, str]:
        manifest = self.manifest
        facts = {"Kind": manifest.title, "Engine": "Python on the workers.", "Device": "cpu"}
        if analysis and isinstance(analysis.model, ImportedModel):
            facts["Engine"] = analysis.model.native.note
            if analysis.model.native.fed_names:
                facts["Steps"] = "this package's copies of them."
        elif request.engine != "library":
            titles = [self.imported[name].native.title for name in manifest.trees.values()]
            if titles:
                facts["Engine"] = (
                    f"the tree engine for {', '.join(dict.fromkeys(titles))}, and Python on the "
                    "workers for the rest."
                )
            reason = manifest.refusal or "it is not proved equal for the types of these columns"
            facts["Copy"] = f"none is used, since {reason}."
        if manifest.is_heavy:
            facts = {**facts, "Device": str(request.device)}
            facts.pop("Copy", None)
        if self.explained and CONTRIBUTIONS in request.tensors:
            facts["SHAP"] = explainer_name(self.explained, request)
        if manifest.classes:
            facts["Labels"] = format_names(manifest.classes)
        return facts

    def output_tasks(
        self, column: str | None, format: OutputFormat, result_type: pa.DataType | None
    ) -> list[Task]:
        manifest = self.manifest
        gives_tensors = manifest.classes or manifest.is_regressor or manifest.copy
        if result_type is None and (gives_tensors or format != "nested"):
            return super().output_tasks(column, format, None)
        return [TypedResultTask(column, result_type)]

    def classifier_task(
        self, pinned: ModelReference, settings: ClassifierSettings
    ) -> ClassifierTask:
        manifest = self.manifest
        if manifest.classes is None and not manifest.is_regressor:
            return ScoresClassificationTask(settings)
        return NativeClassificationTask(
            manifest.title,
            manifest.classes,
            manifest.has_probabilities,
            manifest.has_margin,
            settings,
        )

    def regressor_task(self, pinned: ModelReference, output: str | None, column: str) -> Task:
        if self.manifest.classes and not output:
            raise ModelError(f"The {self.manifest.title} predicts classes. Use OnnxClassifier.")
        return RegressionTask(output or PREDICTION, column)

    @property
    def explained(self) -> NativeModel | None:
        return self._explained.native if self._explained else None

    @property
    def _explained(self) -> ImportedModel | None:
        return self.imported.get(str(self.manifest.explained))

    @property
    def _copy(self) -> ImportedModel | None:
        return self.imported.get(str(self.manifest.copy))

    @property
    def _last_trees(self) -> ImportedModel | None:
        return self.imported.get(str(self.manifest.last_trees))

    @property
    def _tensors(self) -> list[Variable]:
        """All that it can be asked for, in the shapes that hold unless a trial shows others."""
        manifest = self.manifest
        variables = [Variable(RESULT, "any", None)]
        if manifest.classes:
            count = len(manifest.classes)
            shape = ("N", count) if manifest.is_multi_label else ("N",)
            variables.append(Variable(LABEL, np.array(manifest.classes[:1]).dtype, shape))
            if manifest.has_probabilities:
                variables.append(Variable(PROBABILITIES, DOUBLE, ("N", count)))
            if manifest.has_margin:
                variables.append(Variable(MARGIN, DOUBLE, ("N",) if count == 2 else ("N", count)))
        else:
            variables += [Variable(PREDICTION, DOUBLE, None), Variable(SCORES, DOUBLE, None)]
        parts = filter(None, (self._explained, self._last_trees, self._copy))
        known = {variable.name: variable for part in parts for variable in part.native.tensors}
        return list(({variable.name: variable for variable in variables} | known).values())

    def _open(self, allows_pickle: bool) -> OpenedObject:
        if not (self.is_trusted or allows_pickle):
            raise needs_permission("of this saved stage", "is a Python pickle or holds code")
        return open_object(self.file.with_name(self.manifest.file), self.manifest.format)

    def _find_columns(self, request: InputRequest, columns: Columns) -> list[str]:
        assert isinstance(request, ScoringRequest)
        runner = ObjectRunner(self._open(request.allows_pickle).model, self.manifest.classes)
        return trials.find_columns(runner, self.manifest, columns)

    def _trial(
        self, request: ScoringRequest, frame: FrameBinding, opened: OpenedObject
    ) -> trials.Trial:
        layout = replace(frame.layout, time_zone=request.time_zone)
        if not layout.columns:  # A description may have no columns to go by.
            return trials.Trial(layout, None, {})
        runner = ObjectRunner(opened.model, self.manifest.classes)
        outputs = request.tensors - {CONTRIBUTIONS}
        key = (layout, outputs, *(field.json() for field in frame.fields.values()))
        if key not in opened.trials:
            opened.trials[key] = trials.run_trial(
                runner, self.manifest, layout, frame.fields, outputs
            )
        trial: trials.Trial = opened.trials[key]
        return trial

    def _analyse_copy(
        self, request: ScoringRequest, columns: Columns | None, frame: FrameBinding, checks: bool
    ) -> Analysis | None:
        """Return the analysis of our copy of the model, if that is proved equal for the columns."""
        copy = self._copy
        if (
            copy is None
            or request.engine != "auto"
            or not request.tensors <= set(copy.inner_tensors)
        ):
            return None
        if not frame.has_known_types and columns is not None:
            return None
        analysis = copy.analyse(replace(request, model=copy), columns, checks=checks)
        if columns is None or copy_trial.was_tried_on_import(copy.native, frame.fields):
            return analysis
        checked = copy.analyse(replace(request, model=copy), columns, checks=True)
        opened = self._open(request.allows_pickle)
        runner = ObjectRunner(opened.model, self.manifest.classes)
        layout = self._trial(request, frame, opened).layout
        trees = self._last_trees.native if self._last_trees else None
        if not copy_trial.copy_agrees(checked, runner, layout, frame.fields, trees):
            return None
        return analysis

    def _layout(
        self, variable: Variable, request: ScoringRequest, trial: trials.Trial
    ) -> OutputLayout:
        if variable.name != RESULT:
            return tensor_layout(variable, trial, request.output_shapes.get(variable.name))
        (task,) = (task for task in request.tasks if isinstance(task, TypedResultTask))
        return result_layout(trial, task.result_type, self.manifest.logged_outputs)

    def _spec(
        self,
        request: ScoringRequest,
        opened: OpenedObject,
        trial: trials.Trial,
        layouts: Mapping[str, OutputLayout],
    ) -> PythonSpec:
        manifest = self.manifest
        versions = library_versions(opened.model)
        if versions != manifest.versions:
            logger.warning(
                "The model was saved with %s, and runs with %s.", manifest.versions, versions
            )
        trees = manifest.trees if request.engine == "auto" else {}
        parts = [self.imported[name] for name in trees.values()]
        explainer = None
        if self._explained and CONTRIBUTIONS in layouts:
            parts.append(self._explained)
            explainer = self._explained.spec_for([CONTRIBUTIONS], request)
        paths = dict.fromkeys([opened.shipped, *(path for part in parts for path in part.paths)])
        stored = StoredObject(
            opened.shipped.name,
            "mlflow" if manifest.format == "mlflow" else "pickle",
            sum(path.stat().st_size for path in paths),
            tuple(versions.items()),
            tuple(trees.items()),
        )
        # The known values served the trial alone, and may be many.
        columns = tuple(
            replace(column, hint=replace(column.hint, values=column.hint.values[:1]))
            for column in trial.layout.columns
        )
        return PythonSpec(
            stored=stored,
            files=tuple(path.name for path in paths),
            layout=replace(trial.layout, columns=columns),
            outputs=tuple(layouts),
            classes=tuple(manifest.classes) if manifest.classes else None,
            result_type=getattr(layouts.get(RESULT), "arrow_type", None),
            explainer=explainer,
            good_rows=None if trial.rows is None else trial.rows.take([0, 1]),
            device=request.device if manifest.is_heavy else CPU,
        )
