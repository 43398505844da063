"""Working out an output's layout from what was declared, inferred and seen in trial runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.trials import Trials, close, is_unchanged, stretched_length
from sparkml_infer.model.probe_result import OutputLayout, SequenceLayout, Spread
from sparkml_infer.model.variables import (
    RowShape,
    Variable,
    element_dtype,
    is_sequence,
    tensor_dtype,
)


@dataclass(frozen=True)
class ShapeEvidence:
    inputs: Sequence[Variable]
    fixed_batch_size: int | None
    trials: Trials
    #: What shape inference proves for runs of so many rows, whatever the dynamic axes' lengths.
    inferred: Mapping[int, Mapping[str, Variable]]
    sized_by_values: set[str]

    def seen(self, name: str) -> dict[int, Array]:
        return {rows: run[name] for rows, run in self.trials.by_rows.items()}

    def proven_size(self, name: str, rows: int, axis: int) -> int | None:
        variable = self.inferred.get(rows, {}).get(name)
        if not variable:
            return None
        return _fixed_size(variable, axis)


def stated_layout(output: Variable, shape: RowShape, evidence: ShapeEvidence) -> OutputLayout:
    """Return the layout of an output whose row shape the user gave."""
    dtype = tensor_dtype(_typed(output, evidence))
    grows = (
        axis
        for axis in range(len(shape) + 1)
        if all(evidence.proven_size(output.name, rows, axis) == rows for rows in (2, 3))
    )
    layout = OutputLayout(
        output.name, dtype, shape, next(grows, 0), usual_shape=_if_fixed(shape), stated=True
    )
    return replace(layout, follows=_declared_followed_axes(output, layout, evidence.inputs))


def find_layout(output: Variable, evidence: ShapeEvidence) -> OutputLayout:
    seen = evidence.seen(output.name)
    output = _typed(output, evidence)
    if is_sequence(output):
        sequences = {rows: list(run) for rows, run in seen.items()}
        return find_sequence_layout(output, sequences, output.name in evidence.sized_by_values)
    if not _first_axis_is_reliable(output, evidence):
        layout = _without_batch_axis(output, evidence, keeps_first_axis=True)
    elif not seen:
        layout = _declared_layout(output, evidence)
    elif evidence.fixed_batch_size is None:
        layout = _growing_layout(output, evidence)
    elif evidence.fixed_batch_size > 1 and (axes := evidence.trials.unmixed_axes(output.name)):
        layout = _with_batch_axis(output, evidence, axes[0])
    elif seen[evidence.fixed_batch_size].shape[:1] == (evidence.fixed_batch_size,):
        layout = _with_batch_axis(output, evidence, 0)
    else:
        layout = _without_batch_axis(output, evidence, keeps_first_axis=True)
    rows = 1
    if not layout.mixes_rows:
        rows = max(seen, default=0)
    usual: tuple[int, ...] | None
    if rows in seen:
        usual = layout.by_row(seen[rows], rows).shape[1:]
    else:
        usual = _if_fixed(layout.row_shape)
    return replace(layout, usual_shape=usual, follows=_followed_axes(output, layout, evidence))


def _typed(output: Variable, evidence: ShapeEvidence) -> Variable:
    """Complete an output's type from the trial runs.

    An inner tensor after an operator that onnx does not know has no type until it is run.
    """
    results = [run for run in evidence.seen(output.name).values() if isinstance(run, np.ndarray)]
    if results:
        return replace(output, dtype=results[0].dtype)
    return output


def _if_fixed(shape: RowShape | None) -> tuple[int, ...] | None:
    if shape is None or None in shape:
        return None
    return tuple(size or 0 for size in shape)


def _first_axis_is_reliable(output: Variable, evidence: ShapeEvidence) -> bool:
    """Return whether an output's first axis can be taken for the batch axis.

    A list of boxes may have as many entries as there are rows by chance, so no trial tells.
    """
    if output.name not in evidence.sized_by_values:
        return True
    if evidence.fixed_batch_size and _fixed_size(output, 0) == evidence.fixed_batch_size:
        return True
    return all(evidence.proven_size(output.name, rows, 0) for rows in evidence.inferred)


def _growing_layout(output: Variable, evidence: ShapeEvidence) -> OutputLayout:
    """Return the layout whose batch axis is the one axis that grows with the rows."""
    seen = evidence.seen(output.name)
    two = seen[2].shape
    three = seen[3].shape
    grown = [
        axis
        for axis, (size_of_two, size_of_three) in enumerate(zip(two, three, strict=False))
        if size_of_two != size_of_three
    ]
    if len(two) == len(three) and len(grown) == 1:
        if (two[grown[0]], three[grown[0]]) == (2, 3):
            return _with_batch_axis(output, evidence, grown[0])
        if grown == [0] and two[0] * 3 == three[0] * 2 and _is_folded_row_by_row(seen):
            inner: RowShape = ()
            if two[1:] != (1,):
                inner = _row_shape(output, evidence, 0)
            per_row = None
            if not _has_dynamic_rows(evidence.inputs):
                per_row = two[0] // 2
            return OutputLayout(output.name, tensor_dtype(output), (per_row, *inner), folded=True)
    leading_one = 1 in seen and seen[1].shape[:1] == (1,)
    return _without_batch_axis(output, evidence, keeps_first_axis=not leading_one)


def _is_folded_row_by_row(seen: Mapping[int, Array]) -> bool:
    """Return whether [kN,...] holds row after row, and cannot also hold k blocks of N rows."""
    if 1 not in seen or seen[1].size * 3 != seen[3].size:
        return False
    alone = seen[1].ravel()
    together = seen[3]
    in_turn = together[: len(together) // 3]
    in_blocks = together[::3]
    return close(alone, in_turn.ravel(), 1e-4) and not close(alone, in_blocks.ravel(), 1e-4)


def depends_on_neighbours(layout: OutputLayout, evidence: ShapeEvidence) -> bool:
    """Return whether a row's results changed with the other rows' values or their number."""
    seen = evidence.seen(layout.name)
    trials = evidence.trials
    if layout.mixes_rows or layout.stated or not seen:
        return False
    rows = max(seen)
    try:
        usual = layout.by_row(seen[rows], rows)
        for kept_row, run in trials.among_others:
            if not is_unchanged(usual[kept_row], layout.by_row(run[layout.name], rows)[kept_row]):
                return True
        fewer = [layout.by_row(seen[count], count)[0] for count in seen if count < rows]
    except ModelError:  # Workers refuse such a batch, with the cause.
        return False
    # Another batch size rounds differently, which may flip a label, so only floats are compared.
    is_plain = type(layout) is OutputLayout and layout.dtype.kind == "f"
    return is_plain and not all(close(np.ravel(usual[0]), np.ravel(row), 0.05) for row in fewer)


def _declared_layout(output: Variable, evidence: ShapeEvidence) -> OutputLayout:
    if output.shape is None:
        return _with_batch_axis(output, evidence, 0)
    batch_names = {
        variable.shape[0]
        for variable in evidence.inputs
        if variable.shape and isinstance(variable.shape[0], str)
    }
    named_axes = [axis for axis, size in enumerate(output.shape) if size in batch_names]
    # A declared 1 is often untrue, and a run of several rows cannot match it by chance.
    if len(named_axes) == 1 or (
        output.shape
        and not named_axes
        and _fixed_size(output, 0) in (None, 1, evidence.fixed_batch_size)
    ):
        return _with_batch_axis(output, evidence, named_axes[0] if named_axes else 0)
    return _without_batch_axis(output, evidence, keeps_first_axis=True)


def _with_batch_axis(output: Variable, evidence: ShapeEvidence, axis: int) -> OutputLayout:
    known_rank = output.shape is not None or evidence.trials.by_rows
    shape = None
    if known_rank:
        shape = _row_shape(output, evidence, axis)
    return OutputLayout(output.name, tensor_dtype(output), shape, axis)


def _without_batch_axis(
    output: Variable, evidence: ShapeEvidence, *, keeps_first_axis: bool
) -> OutputLayout:
    seen = evidence.seen(output.name)
    shape: Sequence[int | str | None] | None
    if seen:
        shape = seen[min(seen)].shape
    else:
        shape = output.shape
    axes = None
    if shape is not None:
        axes = (None,) * len(shape[0 if keeps_first_axis else 1 :])
    batch_axis = None if keeps_first_axis else 0
    return OutputLayout(output.name, tensor_dtype(output), axes, batch_axis, mixes_rows=True)


def _row_shape(output: Variable, evidence: ShapeEvidence, batch_axis: int) -> RowShape:
    """Return the shape of a row as seen. A size is fixed only if the graph says so."""
    seen = evidence.seen(output.name)
    if not seen:
        sizes = [_fixed_size(output, axis) for axis in range(len(output.shape or ()))]
    else:
        rows = max(seen)
        sizes = [
            size
            if _fixed_size(output, axis) or evidence.proven_size(output.name, rows, axis)
            else None
            for axis, size in enumerate(seen[rows].shape)
        ]
    return (*sizes[:batch_axis], *sizes[batch_axis + 1 :])


def _followed_axes(
    output: Variable, layout: OutputLayout, evidence: ShapeEvidence
) -> dict[int, int] | None:
    trials = evidence.trials
    if layout.mixes_rows or layout.row_shape is None:
        return None
    if trials.stretched is None:
        return _declared_followed_axes(output, layout, evidence.inputs)
    rows = max(trials.by_rows)
    short = layout.by_row(trials.by_rows[rows][output.name], rows).shape[1:]
    long = layout.by_row(trials.stretched[output.name], rows).shape[1:]
    rank = max(len(variable.shape or ()) for variable in evidence.inputs) or len(short)
    by_sizes = {
        (trials.length, stretched_length(trials.length, axis)): axis for axis in range(rank)
    }
    changed = {
        i: pair for i, pair in enumerate(zip(short, long, strict=True)) if pair[0] != pair[1]
    }
    if not all(pair in by_sizes for pair in changed.values()):
        return None
    return {axis: by_sizes[pair] for axis, pair in changed.items()}


def _declared_followed_axes(
    output: Variable, layout: OutputLayout, inputs: Sequence[Variable]
) -> dict[int, int] | None:
    by_name = {
        size: axis
        for variable in inputs
        for axis, size in enumerate((variable.shape or ())[1:])
        if isinstance(size, str)
    }
    names = [size for axis, size in enumerate(output.shape or ()) if axis != layout.batch_axis]
    declared = dict(enumerate(names))
    dynamic = {
        axis: str(declared.get(axis))
        for axis, size in enumerate(layout.row_shape or ())
        if size is None
    }
    if not all(name in by_name for name in dynamic.values()):
        return None
    return {axis: by_name[name] for axis, name in dynamic.items()}


def _has_dynamic_rows(inputs: Sequence[Variable]) -> bool:
    return any(
        variable.shape is None or not all(isinstance(size, int) for size in variable.shape[1:])
        for variable in inputs
    )


def _fixed_size(variable: Variable, axis: int) -> int | None:
    size = dict(enumerate(variable.shape or ())).get(axis)
    if not isinstance(size, int):
        return None
    return size


def find_sequence_layout(
    output: Variable, seen: Mapping[int, Sequence[Array]], sized_by_values: bool
) -> SequenceLayout:
    """Return the layout of a sequence. `seen` holds it from runs of so many rows."""
    items = [(rows, item) for rows, run in seen.items() for item in run]
    if len({item.ndim for _, item in items}) != 1:
        raise ModelError(
            f"Trial runs did not show one rank for the tensors in the sequence {output}. "
            "Leave it out with `outputs`, or pick an inner tensor in its place."
        )
    spread: Spread = "whole"
    batched = False
    same_length = len({len(run) for run in seen.values()}) == 1
    if (
        not sized_by_values
        and same_length
        and all(i.shape[:1] == (row_count,) for row_count, i in items)
    ):
        spread = "items"
        batched = True
    elif (
        not sized_by_values
        and max(seen) > 1
        and all(len(run) == row_count for row_count, run in seen.items())
    ):
        spread = "rows"
        batched = all(item.shape[:1] == (1,) for _, item in items)
    depth = items[0][1].ndim - batched + (spread != "rows")
    return SequenceLayout(
        output.name,
        element_dtype(output),
        (None,) * depth,
        mixes_rows=spread == "whole",
        spread=spread,
        items_have_batch_axis=batched,
    )
