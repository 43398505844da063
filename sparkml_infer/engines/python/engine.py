"""The engine of a Python model: its own library, and which of its errors are a row's fault."""

import contextlib
import functools
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import pyarrow as pa
from threadpoolctl import ThreadpoolController

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU, Device, Placement, cached_engine
from sparkml_infer.engines.native.engine import NativeSpec
from sparkml_infer.engines.python.adapters import PipelineAdapter, adapted
from sparkml_infer.engines.python.failures import error_text, raise_if_fatal, row_error
from sparkml_infer.engines.python.frames import model_input
from sparkml_infer.engines.python.loading import (
    check_versions,
    limit_threads,
    load_stored,
)
from sparkml_infer.engines.python.nulls import NullRefusals, null_masks
from sparkml_infer.engines.python.parts import walk
from sparkml_infer.engines.python.results import as_arrow
from sparkml_infer.engines.python.runner import ObjectRunner
from sparkml_infer.engines.python.torch_devices import on_device
from sparkml_infer.engines.python.trees import TreeShortcut, tree_inputs
from sparkml_infer.engines.trees.compiled import lacks_kernel
from sparkml_infer.errors import (
    ModelError,
    RefusedNullsError,
)
from sparkml_infer.model.native import NativeModel
from sparkml_infer.model.python_model import RESULT, FrameLayout, ObjectFormat
from sparkml_infer.model.variables import Label

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredObject:
    file: str
    format: ObjectFormat
    size: int
    #: Pairs of a library and its version on the driver.
    versions: tuple[tuple[str, str], ...]
    #: Pairs of a place in the object and the file of the imported trees that stand there.
    trees: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class PythonSpec:
    stored: StoredObject
    files: tuple[str, ...]
    layout: FrameLayout
    outputs: tuple[str, ...]
    classes: tuple[Label, ...] | None
    result_type: pa.DataType | None
    #: The model's imported last part, if it is to give CONTRIBUTIONS.
    explainer: NativeSpec | None
    #: Made-up rows that the model scored on the driver.
    good_rows: pa.RecordBatch | None = field(compare=False)
    device: Device = CPU

    def open(self, folder: Path, placement: Placement) -> "PythonEngine":
        threads = placement.thread_count
        load = functools.partial(LoadedObject, self.stored, folder, self.device, placement)
        loaded = cached_engine((self.stored, self.device, placement), self.stored.size, load)
        return PythonEngine(self, loaded, folder, threads)


class LoadedObject:
    """A worker's own copy of a model, which all of its stages and tasks share."""

    def __init__(
        self, stored: StoredObject, folder: Path, device: Device, placement: Placement
    ) -> None:
        check_versions(dict(stored.versions))
        self.model = adapted(load_stored(folder / stored.file, stored.format))
        self.device = CPU
        if isinstance(self.model, PipelineAdapter):
            self.device = on_device(self.model.move_to, device, placement)[1]
        threads = placement.thread_count
        limit_threads(self.model, threads)
        #: By the id of the tree model that each answers for.
        self.shortcuts: dict[int, TreeShortcut] = {}
        trees = dict(stored.trees)
        if trees and (reason := lacks_kernel()):
            logger.warning("The trees are scored by their library, which is slower. %s", reason)
            trees = {}
        for place, part in list(walk(self.model)):
            if place in trees:
                imported = NativeModel.parse((folder / trees[place]).read_bytes())
                self.shortcuts[id(part)] = TreeShortcut(part, imported, folder, threads)
        self.thread_pools = ThreadpoolController()


class PythonEngine:
    def __init__(self, spec: PythonSpec, loaded: LoadedObject, folder: Path, threads: int) -> None:
        self.device = loaded.device
        self._spec = spec
        self._loaded = loaded
        self._threads = threads
        self._runner = ObjectRunner(loaded.model, spec.classes)
        self._nulls = NullRefusals(self._takes)
        self._good_rows = spec.good_rows
        self._explainer = spec.explainer and spec.explainer.open(folder, Placement(threads))

    def run(self, batch: DataBatch) -> dict[str, Any]:
        tables, positions = batch.data
        rows = tables[0].take(positions)
        if refused := self._nulls.known(rows):
            raise RefusedNullsError(refused)
        with self._loaded.thread_pools.limit(limits=self._threads):
            try:
                return self._score(rows)
            except Exception as error:  # The model's own code may raise anything.
                self._blame(error, rows, is_alone=positions[0] == positions[-1])

    def _score(self, rows: pa.RecordBatch) -> dict[str, Any]:
        spec = self._spec
        data = self._runner.transformed(model_input(rows, spec.layout))
        shortcut = self._loaded.shortcuts.get(id(self._runner.last))
        with shortcut.holding(data) if shortcut else contextlib.nullcontext():
            results = self._runner.answers(data, rows.num_rows, spec.outputs)
        if RESULT in results:
            results[RESULT] = as_arrow(results[RESULT], spec.result_type, spec.layout.time_zone)
        if self._explainer:
            results |= self._explainer.run(tree_inputs(self._explainer.model, data))
        self._nulls.note_scored(rows)
        if self._good_rows is None:
            self._good_rows = rows.take([0, 0])
        return results

    def _takes(self, rows: pa.RecordBatch) -> bool:
        try:
            self._score(rows)
        except Exception as error:
            raise_if_fatal(error)
            return False
        return True

    def _blame(self, error: Exception, rows: pa.RecordBatch, is_alone: bool) -> NoReturn:
        raise_if_fatal(error)
        nulls = null_masks(rows)
        if (is_alone or nulls) and self._good_rows is not None and not self._takes(self._good_rows):
            raise ModelError(
                "The model fails even on rows that it has scored before, so no row is at fault. It "
                f"raised {error_text(error)}. Check that the workers have the files, services and "
                "libraries that it uses."
            ) from error
        if nulls and (refused := self._nulls.find(rows, self._good_rows)):
            raise RefusedNullsError(refused)
        if nulls and is_alone:
            raise RefusedNullsError(nulls)
        raise row_error(error) from error
