"""Feeding a model whose batch is not the first axis of its inputs, such as [seq,batch,features]."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import onnx

from sparkml_infer.errors import ModelError, format_names
from sparkml_infer.graph.loading import bundle_graph
from sparkml_infer.graph.nodes import ADDED, NodeBuilder, read_graph, subgraphs, with_nested
from sparkml_infer.graph.trials import load_for_trials, run_trials
from sparkml_infer.model.bundle import ModelBundle
from sparkml_infer.model.variables import Variable, fixed_batch_size, row_shape
from sparkml_infer.storage import store

#: ONNX defines these as taking the steps of a sequence first.
_RECURRENT = ("DynamicQuantizeLSTM", "GRU", "LSTM", "RNN")
# On another axis these may well count something else, such as the points of a cloud.
_SHORT_BATCH_NAMES = ("b", "bs", "n", "rows")


@dataclass(frozen=True)
class BatchFirst:
    #: The first axis of each of its inputs counts the rows.
    bundle: ModelBundle
    #: Where the model itself has its batch, and how that is known. Empty for the first axis.
    explanation: str = ""


@store.cached(lambda result: result.bundle.paths)
def batch_first(bundle: ModelBundle, custom_ops: tuple[str, ...]) -> BatchFirst:
    if all((variable.shape or (None,))[0] == 1 for variable in bundle.inputs):
        return BatchFirst(bundle)  # A run holds one row, whatever its axes are called.
    named_axes = {
        variable.name: axis
        for variable in bundle.inputs
        if (axis := _named_axis(variable)) is not None
    }
    if moved := {name: axis for name, axis in named_axes.items() if axis}:
        places = ", ".join(f"axis {axis} of {name!r}" for name, axis in moved.items())
        return BatchFirst(_transposed(bundle, moved), f"{places}, as the model names it")

    sequences = {variable.name: 1 for variable in bundle.inputs if _may_be_sequence_first(variable)}
    if named_axes or not sequences:
        return BatchFirst(bundle)
    along_first = _try_first_axis(bundle, custom_ops)
    if along_first in ("apart", "unknown"):
        return BatchFirst(bundle)
    transposed = _transposed(bundle, sequences)
    if _try_first_axis(transposed, custom_ops) != "apart":
        return BatchFirst(bundle)
    if along_first == "unfit":
        reason = "only that gives each trial row a result"
    elif not bundle.operators.isdisjoint(_RECURRENT):
        reason = "the model is recurrent, and trial rows affect each other only along axis 0"
    else:
        raise ModelError(
            f"The batch of {format_names(sequences)} could be axis 0, along which trial rows "
            "affect each other, or axis 1, along which they do not. Name the axis 'batch' in the "
            "export, as with dynamic_shapes in torch.onnx.export, or with "
            "`model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = 'batch'`."
        )
    return BatchFirst(transposed, f"axis 1 of {format_names(sequences)}, since {reason}")


def _named_axis(variable: Variable) -> int | None:
    names = [size.lower() if isinstance(size, str) else "" for size in variable.shape or ()]
    named_axis = next((axis for axis, name in enumerate(names) if "batch" in name), None)
    if named_axis is None and names and names[0] in _SHORT_BATCH_NAMES:
        return 0
    return named_axis


def _may_be_sequence_first(variable: Variable) -> bool:
    """Return whether an input could hold features for each step, or token ids."""
    holds_ids = not isinstance(variable.dtype, str) and variable.dtype.kind == "i"
    rank = len(variable.shape or ())
    return rank == 3 or (rank == 2 and holds_ids)


def _try_first_axis(
    bundle: ModelBundle, custom_ops: tuple[str, ...]
) -> Literal["apart", "mixed", "unfit", "unknown"]:
    """Return what becomes of rows along the first axis.

    They stay "apart", or are "mixed", or the model is "unfit" to give a result for each. That is
    "unknown" if it cannot be loaded.
    """
    try:
        model = load_for_trials(bundle, custom_ops)
    except ModelError:
        return "unknown"
    try:
        rows = fixed_batch_size(bundle.inputs) or 3
    except ModelError:
        return "unfit"
    shapes = [row_shape(variable) or () for variable in bundle.inputs]
    trials = run_trials(model, shapes, [rows], stretch=False)
    if not trials.by_rows or trials.length == 1:  # A sequence of one step would show nothing.
        return "unfit"
    if all(trials.unmixed_axes(output.name) for output in bundle.outputs):
        return "apart"
    results = trials.by_rows[rows].values()
    if all(rows in getattr(result, "shape", [rows]) for result in results):
        return "mixed"
    return "unfit"


def _transposed(bundle: ModelBundle, axes: Mapping[str, int]) -> ModelBundle:
    """Return a copy of the model in which each of these inputs takes that axis first."""
    model = read_graph(bundle)
    inner = {name: f"{ADDED}{name}" for name in axes}
    for node in (node for outer in model.graph.node for node in with_nested(outer)):
        node.input[:] = [inner.get(name, name) for name in node.input]
        for info in (info for graph in subgraphs(node) for info in graph.output):
            info.name = inner.get(info.name, info.name)
    for info in model.graph.input:
        if axis := axes.get(info.name):
            shape = info.type.tensor_type.shape
            dims = list(shape.dim)
            shape.CopyFrom(onnx.TensorShapeProto(dim=[dims.pop(axis), *dims]))
            back = [*range(1, axis + 1), 0, *range(axis + 1, len(shape.dim))]
            NodeBuilder(model, 0).add("Transpose", info.name, output=inner[info.name], perm=back)
    return bundle_graph(model, model.SerializeToString())
