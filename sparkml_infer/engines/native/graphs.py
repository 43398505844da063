"""Running the parts of an imported model that were converted to ONNX."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sparkml_infer.batching.arrays import Array
from sparkml_infer.batching.data_batch import DataBatch
from sparkml_infer.engines.base import CPU
from sparkml_infer.engines.onnx_runtime.engine import LoadedModel
from sparkml_infer.engines.onnx_runtime.options import RuntimeOptions
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import Variable, tensor_dtype


def graph_entry(bundle: ModelBundle) -> dict[str, Any]:
    """Return the entry that describes a graph of one input in a model's file."""
    (features,) = bundle.inputs
    return {
        "file": bundle.graph_path.name,
        "input": features.name,
        "dtype": tensor_dtype(features).name,
        "outputs": [variable.name for variable in bundle.outputs],
        "operators": sorted(bundle.operators),
    }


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
