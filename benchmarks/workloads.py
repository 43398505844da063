"""The models and data that are timed."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx
import pyarrow as pa
import pyarrow.parquet as pq
from onnx import helper, numpy_helper

HIDDEN_WIDTH = 128


@dataclass(frozen=True)
class Workload:
    """A float array in, an MLP, a float array out."""

    name: str
    rows: int
    width_in: int
    width_out: int
    keeps_input: bool

    def write_model(self, folder: Path) -> Path:
        rng = np.random.default_rng(0)
        weights = []
        for layer, shape in enumerate(pairwise([self.width_in, HIDDEN_WIDTH, self.width_out])):
            matrix = rng.standard_normal(shape) / np.sqrt(shape[0])
            weights.append(numpy_helper.from_array(matrix.astype(np.float32), f"w{layer}"))
        nodes = [
            helper.make_node("MatMul", ["x", "w0"], ["hidden"]),
            helper.make_node("Relu", ["hidden"], ["active"]),
            helper.make_node("MatMul", ["active", "w1"], ["y"]),
        ]
        x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["N", self.width_in])
        y = helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["N", self.width_out])
        graph = helper.make_graph(nodes, self.name, [x], [y], weights)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)])
        path = folder / f"{self.name}.onnx"
        onnx.save(model, path)
        return path

    def write_data(self, folder: Path, files: int) -> Path:
        """Uncompressed Parquet in equal files, so that every core gets the same work."""
        rng = np.random.default_rng(1)
        path = folder / self.name
        path.mkdir()
        for part, ids in enumerate(np.array_split(np.arange(self.rows), files)):
            values = rng.standard_normal(len(ids) * self.width_in, dtype=np.float32)
            offsets = np.arange(len(ids) + 1, dtype=np.int32) * self.width_in
            table = pa.table({"id": ids, "x": pa.ListArray.from_arrays(offsets, values)})
            pq.write_table(
                table,
                path / f"{part}.parquet",
                compression="none",
                use_dictionary=False,
                row_group_size=20_000,
            )
        return path


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("wide-out", rows=200_000, width_in=32, width_out=128, keeps_input=True),
        Workload("wide-in", rows=400_000, width_in=384, width_out=10, keeps_input=False),
    ]
}
