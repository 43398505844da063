"""Running the parts of a model that a stage of format 2 holds as ONNX graphs."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import Variable


def open_graph(
    entry: Mapping[str, Any], folder: Path, threads: int
) -> Callable[[Array], list[Array]]:
    bundle = ModelBundle(
        digest=Path(entry["file"]).stem,
        folder=folder,
        weight_files=(),
        size=0,
        inputs=(Variable(entry["input"], entry["dtype"], None),),
        outputs=tuple(Variable(name, "undeclared", None) for name in entry["outputs"]),
        opsets=(),
        operators=frozenset(entry["operators"]),
    )
    model = LoadedModel(bundle, CPU, RuntimeOptions(threads))
    return lambda rows: list(model.run(DataBatch(rows)).values())
