"""Running an ONNX tree ensemble with the tree engine, and the nodes after it with the runtime."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU, Device, Engine, Placement, cached_engine
from sparkml_infer.engines.onnx_runtime.engine import OnnxRuntimeSpec
from sparkml_infer.engines.trees.compiled import CompiledForest, lacks_kernel
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.model.forest import Forest

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class OnnxTreesSpec:
    forest: str
    #: The graph that makes the outputs of the trees' sums, and the one that it stands in for.
    rest: OnnxRuntimeSpec
    whole: OnnxRuntimeSpec
    device: Device = CPU

    @property
    def files(self) -> list[str]:
        return [self.forest, *self.rest.files, *self.whole.files]

    def open(self, folder: Path, placement: Placement) -> Engine:
        if reason := lacks_kernel():
            logger.info("The trees are scored by ONNX Runtime, which is slower. %s", reason)
            return self.whole.open(folder, placement)

        def open_engine() -> OnnxTrees:
            return OnnxTrees(Forest.read(path), self.rest.open(folder, Placement(1)), threads)

        path = folder / self.forest
        threads = placement.thread_count
        key = self.forest, self.rest.bundle, threads
        return cached_engine(key, path.stat().st_size, open_engine)


class OnnxTrees:
    device = CPU

    def __init__(self, forest: Forest, rest: Engine, threads: int) -> None:
        self._forest = CompiledForest(forest, threads)
        self._width = forest.width
        self._rest = rest

    def run(self, batch: DataBatch) -> Mapping[str, Any]:
        (rows,) = batch.data
        if rows.ndim != 2 or rows.shape[1] < self._width:
            raise InvalidRowError(
                f"The model's trees read {self._width} values, but a row has {np.size(rows[0])}.",
                f"The model's trees read {self._width} values, but a row has another number.",
            )
        return self._rest.run(DataBatch(self._forest(rows)))
