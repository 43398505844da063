"""Working out an output's layout from what was declared, inferred and seen in trial runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from sparkml_infer.batching.arrays import Array
from sparkml_infer.errors import ModelError
from sparkml_infer.graph.trials import Trials, close, is_unchanged, stretched_length
from sparkml_infer.model.behaviour import OutputLayout, SequenceLayout, Spread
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
        return _fixed_size(variable, axis) if variable else None


def stated_layout(output: Variable, shape: RowShape, evidence: ShapeEvidence) -> OutputLayout:
    """For an output whose row shape the user gave."""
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
    seen, output = evidence.seen(output.name), _typed(output, evidence)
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
    rows = 1 if layout.mixes_rows else max(seen, default=0)
    usual = (
        layout.by_row(seen[rows], rows).shape[1:] if rows in seen else _if_fixed(layout.row_shape)
    )
    return replace(layout, usual_shape=usual, follows=_followed_axes(output, layout, evidence))


def _typed(output: Variable, evidence: ShapeEvidence) -> Variable:
    """An inner tensor after an operator that onnx does not know has no type until it is run."""
    results = [run for run in evidence.seen(output.name).values() if isinstance(run, np.ndarray)]
    return replace(output, dtype=results[0].dtype) if results else output


def _if_fixed(shape: RowShape | None) -> tuple[int, ...] | None:
    return None if shape is None or None in shape else tuple(size or 0 for size in shape)


def _first_axis_is_reliable(output: Variable, evidence: ShapeEvidence) -> bool:
    """A list of boxes may have as many entries as there are rows by chance, so no trial tells."""
    if output.name not in evidence.sized_by_values:
        return True
    if evidence.fixed_batch_size and _fixed_size(output, 0) == evidence.fixed_batch_size:
        return True
    return all(evidence.proven_size(output.name, rows, 0) for rows in evidence.inferred)


def _growing_layout(output: Variable, evidence: ShapeEvidence) -> OutputLayout:
    """The batch axis is the one axis that grows with the rows."""
    seen = evidence.seen(output.name)
    two, three = seen[2].shape, seen[3].shape
    grown = [axis for axis, (a, b) in enumerate(zip(two, three, strict=False)) if a != b]
    if len(two) == len(three) and len(grown) == 1:
        if (two[grown[0]], three[grown[0]]) == (2, 3):
            return _with_batch_axis(output, evidence, grown[0])
        if grown == [0] and two[0] * 3 == three[0] * 2 and _is_folded_row_by_row(seen):
            inner = () if two[1:] == (1,) else _row_shape(output, evidence, 0)
            per_row = None if _has_dynamic_rows(evidence.inputs) else two[0] // 2
            return OutputLayout(output.name, tensor_dtype(output), (per_row, *inner), folded=True)
    leading_one = 1 in seen and seen[1].shape[:1] == (1,)
    return _without_batch_axis(output, evidence, keeps_first_axis=not leading_one)


def _is_folded_row_by_row(seen: Mapping[int, Array]) -> bool:
    """Whether [kN,...] holds row after row, and could not as well hold k blocks of N rows."""
    if 1 not in seen or seen[1].size * 3 != seen[3].size:
        return False
    alone, together = seen[1].ravel(), seen[3]
    in_turn, in_blocks = together[: len(together) // 3], together[::3]
    return close(alone, in_turn.ravel(), 1e-4) and not close(alone, in_blocks.ravel(), 1e-4)


def depends_on_neighbours(layout: OutputLayout, evidence: ShapeEvidence) -> bool:
    """Whether a row's results changed with the values of the other rows, or with their number."""
    seen, trials = evidence.seen(layout.name), evidence.trials
    if layout.mixes_rows or layout.stated or not seen:
        return False
    rows = max(seen)
    try:
        usual = layout.by_row(seen[rows], rows)
        for kept, run in trials.among_others:
            if not is_unchanged(usual[kept], layout.by_row(run[layout.name], rows)[kept]):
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
    batch_names = {v.shape[0] for v in evidence.inputs if v.shape and isinstance(v.shape[0], str)}
    named = [axis for axis, size in enumerate(output.shape) if size in batch_names]
    # A declared 1 is often untrue, and a run of several rows cannot match it by chance.
    if len(named) == 1 or (
        output.shape
        and not named
        and _fixed_size(output, 0) in (None, 1, evidence.fixed_batch_size)
    ):
        return _with_batch_axis(output, evidence, named[0] if named else 0)
    return _without_batch_axis(output, evidence, keeps_first_axis=True)


def _with_batch_axis(output: Variable, evidence: ShapeEvidence, axis: int) -> OutputLayout:
    known_rank = output.shape is not None or evidence.trials.by_rows
    shape = _row_shape(output, evidence, axis) if known_rank else None
    return OutputLayout(output.name, tensor_dtype(output), shape, axis)


def _without_batch_axis(
    output: Variable, evidence: ShapeEvidence, *, keeps_first_axis: bool
) -> OutputLayout:
    seen = evidence.seen(output.name)
    shape = seen[min(seen)].shape if seen else output.shape
    axes = None if shape is None else (None,) * len(shape[0 if keeps_first_axis else 1 :])
    batch_axis = None if keeps_first_axis else 0
    return OutputLayout(output.name, tensor_dtype(output), axes, batch_axis, mixes_rows=True)


def _row_shape(output: Variable, evidence: ShapeEvidence, batch_axis: int) -> RowShape:
    """Sizes as seen. One counts as fixed only if the graph says that it is fixed."""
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
    by_sizes = {(trials.length, stretched_length(trials.length, a)): a for a in range(rank)}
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
    dynamic = {a: str(declared.get(a)) for a, n in enumerate(layout.row_shape or ()) if n is None}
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
    return size if isinstance(size, int) else None


def find_sequence_layout(
    output: Variable, seen: Mapping[int, Sequence[Array]], sized_by_values: bool
) -> SequenceLayout:
    """`seen` holds the sequence from runs of so many rows."""
    items = [(rows, item) for rows, run in seen.items() for item in run]
    if len({item.ndim for _, item in items}) != 1:
        raise ModelError(
            f"Trial runs did not show one rank for the tensors in the sequence {output}. "
            "Leave it out with `outputs`, or pick an inner tensor in its place."
        )
    spread: Spread = "whole"
    batched = False
    same_length = len({len(run) for run in seen.values()}) == 1
    if not sized_by_values and same_length and all(i.shape[:1] == (n,) for n, i in items):
        spread, batched = "items", True
    elif not sized_by_values and max(seen) > 1 and all(len(run) == n for n, run in seen.items()):
        spread, batched = "rows", all(item.shape[:1] == (1,) for _, item in items)
    depth = items[0][1].ndim - batched + (spread != "rows")
    return SequenceLayout(
        output.name,
        element_dtype(output),
        (None,) * depth,
        mixes_rows=spread == "whole",
        spread=spread,
        items_have_batch_axis=batched,
    )
