"""An ONNX graph as a kind of model."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.errors import ParamError
from sparkml_infer.graph.batch_axis import batch_first
from sparkml_infer.graph.library_calls import why_not_exported
from sparkml_infer.graph.loading import bundle_file
from sparkml_infer.graph.nodes import read_weights
from sparkml_infer.graph.selection import inner_tensors, select
from sparkml_infer.importers.files import needs_permission
from sparkml_infer.inputs import registry
from sparkml_infer.inputs.binding import InputKind
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.inputs.tensors.kind import TensorOptions
from sparkml_infer.model.bundle import ModelBundle, PinnedGraph
from sparkml_infer.model.variables import Variable
from sparkml_infer.model_kinds.onnx_graph import planning
from sparkml_infer.scoring.model import (
    Analysis,
    EnginePlan,
    Model,
    ModelReference,
    ScoringRequest,
    make_reference,
)
from sparkml_infer.sources.model_files import ModelFile
from sparkml_infer.tasks.base import RewritingTask, Task
from sparkml_infer.tasks.classification.task import (
    ClassificationTask,
    ClassifierSettings,
    ClassifierTask,
)
from sparkml_infer.tasks.regression.task import GraphRegressionTask

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnnxModel(Model):
    stored_suffix = ".onnx"

    bundle: ModelBundle
    #: False if it came with a saved stage. Only allowPickle then opens a pickle that it holds.
    is_trusted: bool = True

    @classmethod
    def from_file(cls, file: ModelFile) -> ModelReference:
        model = cls(bundle_file(file.content, file.origin, file.fetch))
        if model.bundle.calls_library:
            if not file.allows_pickle:
                raise needs_permission(file.origin, "holds a Python pickle")
            reason = why_not_exported(model.bundle)
            logger.warning("The model %s is run by its own library, since %s.", file.origin, reason)
        return make_reference(file.origin, model, file.pin_companions(), file.signature)

    @classmethod
    def from_saved(cls, main: Path, files: Mapping[str, Path], origin: str) -> OnnxModel:
        return cls(bundle_file(main.read_bytes(), origin, files.__getitem__), is_trusted=False)

    @property
    def paths(self) -> list[Path]:
        return self.bundle.paths

    @property
    def inputs(self) -> tuple[Variable, ...]:
        return self.bundle.inputs

    @property
    def outputs(self) -> tuple[Variable, ...]:
        return self.bundle.outputs

    @property
    def input_kinds(self) -> Sequence[InputKind]:
        return registry.INPUT_KINDS

    @property
    def inner_tensors(self) -> tuple[str, ...]:
        return inner_tensors(self.bundle)

    def check_request(self, request: ScoringRequest) -> None:
        if self.bundle.calls_library and request.options != RuntimeOptions(
            request.options.num_threads
        ):
            raise ParamError(
                "The model's own library runs it, so the Params for ONNX Runtime, such as "
                "precision and providers, do not apply. Unset them."
            )

    def select(self, request: ScoringRequest) -> OnnxModel:
        return OnnxModel(select(self.bundle, request.tensors, request.locale).bundle)

    def analyse(
        self, request: ScoringRequest, columns: Columns | None, *, checks: bool
    ) -> Analysis:
        if self.bundle.calls_library and not (self.is_trusted or request.allows_pickle):
            raise needs_permission("of this saved stage", "is a Python pickle")
        selection = select(self.bundle, request.tensors, request.locale)
        transposed = batch_first(selection.bundle, planning.load_options(request).custom_ops)
        selection = replace(selection, bundle=transposed.bundle)
        model = OnnxModel(selection.bundle)
        binding = registry.bind_inputs(request, model, columns, checks=checks, graph=model.bundle)
        probe_result = planning.probe_selection(request, selection, binding)
        first, *others = request.tasks
        if not isinstance(first, RewritingTask):
            facts = {}
            if transposed.explanation:
                facts = {"Batch": transposed.explanation}
            return Analysis(request, model, binding, binding.refine(probe_result), facts)

        rewrite = first.rewrite([bound.plan for bound in binding.inputs], probe_result)
        request = replace(
            request,
            model=OnnxModel(rewrite.bundle),
            tasks=[rewrite.task, *others],
            output_shapes={**request.output_shapes, **rewrite.output_shapes},
        )
        if not rewrite.allows_padding:
            unpadded = replace(request.options_of(TensorOptions), pad_value=None)
            request = replace(request, kind_options=[unpadded, *request.kind_options])
        return request.model.analyse(request, columns, checks=checks)

    def plan_engine(self, analysis: Analysis, columns: Columns, has_gpus: bool) -> EnginePlan:
        return planning.plan_engine(self.bundle, analysis, has_gpus)

    def describe(self, request: ScoringRequest, analysis: Analysis | None) -> dict[str, str]:
        if self.bundle.calls_library:
            engine = f"its own library on the workers, since {why_not_exported(self.bundle)}."
            return {"Engine": engine, "Device": planning.device_text(request)}
        run = analysis and analysis.model
        opsets = ", ".join(f"{domain} {version}" for domain, version in self.bundle.opsets)
        if isinstance(run, OnnxModel) and planning.uses_tree_engine(request, run.bundle):
            engine = "the tree engine, on workers with Numba."
            return {"Opsets": opsets, "Engine": engine, "Device": "cpu"}
        return {"Opsets": opsets, "Device": planning.device_text(request)}

    def classifier_task(
        self, pinned: ModelReference, settings: ClassifierSettings
    ) -> ClassifierTask:
        return ClassificationTask.of(self.as_graph(pinned, "OnnxClassifier"), settings)

    def regressor_task(self, pinned: ModelReference, output: str | None, column: str) -> Task:
        return GraphRegressionTask.of(self.as_graph(pinned, "OnnxRegressor"), output, column)

    def as_graph(self, pinned: ModelReference, asker: str) -> PinnedGraph:
        return PinnedGraph(pinned.origin, self.bundle, pinned.companions)

    def read_weights(self) -> Iterator[tuple[str, Array]]:
        return read_weights(self.bundle)
