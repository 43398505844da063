"""The engine of an imported model, which runs its steps and then its predictor."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU, Device, Placement, cached_engine
from sparkml_infer.engines.native.boosters import Booster, open_booster
from sparkml_infer.engines.native.explainers import Explainer, open_explainer
from sparkml_infer.engines.native.graphs import open_graph
from sparkml_infer.engines.native.links import LINKS
from sparkml_infer.engines.native.steps import Steps
from sparkml_infer.engines.trees.compiled import CompiledForest, lacks_kernel
from sparkml_infer.errors import ModelError
from sparkml_infer.model.forest import Forest
from sparkml_infer.model.native import (
    CONTRIBUTIONS,
    LABEL,
    MARGIN,
    PREDICTION,
    PROBABILITIES,
    NativeModel,
)
from sparkml_infer.model.variables import STRING, tensor_dtype

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class NativeSpec:
    #: The model's own file comes first.
    files: tuple[str, ...]
    size: int
    outputs: tuple[str, ...]
    #: The features whose columns are float32, in which scikit-learn's steps would then compute.
    float32_features: tuple[int, ...]
    #: Whether a booster's own library scores, and not the tree engine.
    uses_library: bool = False
    device: Device = CPU

    def open(self, folder: Path, placement: Placement) -> "NativeEngine":
        def open_engine() -> NativeEngine:
            model = NativeModel.parse((folder / self.files[0]).read_bytes())
            if self.uses_library and model.predictor.booster:
                model = replace(model, predictor=replace(model.predictor, forest=None))
            threads = placement.thread_count
            return NativeEngine(model, folder, self.outputs, self.float32_features, threads)

        return cached_engine((self, placement.threads), self.size, open_engine)


class NativeEngine:
    device = CPU

    def __init__(
        self,
        model: NativeModel,
        folder: Path,
        outputs: Sequence[str],
        float32_features: Sequence[int] = (),
        threads: int = 1,
    ) -> None:
        self.model = model
        self._predictor = model.predictor
        self._folder = folder
        self._threads = threads
        self._steps = Steps(model, folder, float32_features, threads)
        self._outputs = [variable for variable in model.tensors if variable.name in outputs]
        self._wanted = set(outputs)
        classes = model.classes or [0]
        self._classes = np.array(classes, STRING if isinstance(classes[0], str) else None)
        self._texts = {
            position: model.fed.index(position)
            for position in model.text_features
            if position in model.fed
        }
        self._predict = None
        if self._wanted - {CONTRIBUTIONS}:
            self._predict = self._open_predictor()
        if CONTRIBUTIONS in outputs:
            self._explain = open_explainer(model, folder, threads) or self._library_explainer()

    def fed_rows(self, batch: DataBatch) -> Array:
        """Return the rows that the steps make for the predictor."""
        texts = None
        if len(batch.data) > 1:
            texts = batch.data[1]
        rows = self._steps(batch.data[0], texts)
        if texts is not None and self._texts:
            rows = rows.astype(object)
            for feature, position in self._texts.items():
                rows[:, position] = texts[:, self.model.text_features.index(feature)]
        return rows

    def run(self, batch: DataBatch) -> dict[str, Array]:
        rows = self.fed_rows(batch)
        results: dict[str, Array] = {}
        with np.errstate(over="ignore", invalid="ignore"):
            if self._predict is not None:
                results |= self._predict(rows)
            if CONTRIBUTIONS in self._wanted:
                results[CONTRIBUTIONS] = self._explain(rows)
        return {
            variable.name: results[variable.name]
            .astype(tensor_dtype(variable), copy=False)
            .reshape(len(rows), *(int(size or 0) for size in (variable.shape or ())[1:]))
            for variable in self._outputs
        }

    @functools.cached_property
    def _booster(self) -> Booster:
        predictor = self._predictor
        is_classifier = self.model.classes is not None
        assert predictor.library and predictor.booster
        return open_booster(
            predictor.library, self._folder / predictor.booster, self._threads, is_classifier
        )

    def _library_explainer(self) -> Explainer:
        return functools.partial(self._booster.predict, output="contributions")

    def _open_predictor(self) -> Callable[[Array], Mapping[str, Array]]:
        predictor = self._predictor
        if predictor.graph:
            return self._open_graphs()
        if predictor.weights:
            weights = np.array(predictor.weights)
            return lambda rows: self._finish(rows, rows @ weights[:-1] + weights[-1])
        if predictor.forest and predictor.booster and (reason := lacks_kernel()):
            logger.warning(
                "The model is scored by %s, which is slower. %s", predictor.library, reason
            )
        elif predictor.forest:
            forest = CompiledForest(Forest.read(self._folder / predictor.forest), self._threads)
            return lambda rows: self._finish(rows, forest(rows))
        if not predictor.booster:
            return lambda rows: {PREDICTION: rows}
        booster = self._booster
        return lambda rows: self._finish(rows, booster.predict(rows, "margin"))

    def _finish(self, rows: Array, raw: Array) -> dict[str, Array]:
        predictor = self._predictor
        raw = raw.reshape(len(rows), -1)
        if predictor.link == "library":
            scores = self._booster.predict(rows, "result").reshape(len(rows), -1)
        else:
            scores = LINKS[predictor.link](raw if predictor.scale == 1 else raw * predictor.scale)
            if predictor.shift:
                scores = scores - predictor.shift
        if self.model.classes is None:
            return {PREDICTION: scores}
        if predictor.has_probabilities:
            margin = raw
        else:
            margin = scores
        results = {PREDICTION: scores, MARGIN: margin, PROBABILITIES: scores}
        if predictor.rule == "pairs":
            present = scores[:, 1::2]
            return results | {PROBABILITIES: present, LABEL: present > scores[:, ::2]}
        if predictor.rule == "flags":
            return results | {
                LABEL: scores > (0.5 if predictor.has_probabilities else predictor.cut)
            }
        if predictor.rule == "margin":
            deciding = margin
            cut = predictor.cut
        else:
            deciding = scores
            cut = 0.5
        if deciding.shape[1] == 1:
            chosen = (deciding[:, 0].astype(np.float64, copy=False) > cut).view(np.int8)
        else:
            chosen = deciding.argmax(axis=1)
        if scores.shape[1] == 1:
            results[PROBABILITIES] = np.column_stack([1 - scores[:, 0], scores[:, 0]])
        return results | {LABEL: self._classes.take(chosen)}

    def _open_graphs(self) -> Callable[[Array], Mapping[str, Array]]:
        predictor = self._predictor
        assert predictor.graph
        run = open_graph(predictor.graph, self._folder, self._threads)
        run_margins = None
        if predictor.margin_graph and MARGIN in self._wanted:
            run_margins = open_graph(predictor.margin_graph, self._folder, self._threads)

        def predict(rows: Array) -> dict[str, Array]:
            first, *others = run(rows)
            if self.model.classes is None:
                return {PREDICTION: first}
            results = {LABEL: first if self.model.is_multi_label else self._own_labels(first)}
            if others:
                if np.ndim(others[0]) == 3:  # Each of several labels has two probabilities.
                    others[0] = np.asarray(others[0])[..., 1].T
                margins = (run_margins(rows)[1] if run_margins else others[0]).reshape(
                    len(rows), -1
                )
                # The margin of two classes is the second one's, which `scale` may turn round.
                margins = margins[:, -predictor.outputs :] * predictor.scale
                results |= {PROBABILITIES: others[0], MARGIN: margins}
            return results

        return predict

    def _own_labels(self, graph_labels: Array) -> Array:
        """Convert labels to the model's own type. A graph has only integers and text for them."""
        matches = graph_labels.reshape(-1, 1) == self._classes.astype(graph_labels.dtype)
        if not matches.any(axis=1).all():
            raise ModelError("The converted model gave a label that is not among its classes.")
        labels: Array = self._classes[matches.argmax(axis=1)]
        return labels
