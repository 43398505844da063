"""Exporting a neural model and checking the graph, or else leaving the model to its library."""

import contextlib
import logging
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.onnx_runtime.internals import reason
from sparkml_infer.errors import ModelError, SparkMLInferError
from sparkml_infer.graph.library_calls import write_library_graph
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.model.variables import Variable, tensor_dtype

logger = logging.getLogger(__name__)

Arrays: TypeAlias = Mapping[str, Array]

GRAPH = "model.onnx"
#: A share of an output's largest value. Rounding alone stays well below it.
_TOLERANCE = 1e-3
_MASK = "attention_mask"
_NOISY = (
    *("torch", "torch.onnx", "torch.export", "onnxscript", "onnx_ir", "timm"),
    *("sentence_transformers", "transformers"),
)


class ExportRefused(Exception):
    """A model cannot be scored. The message says why."""


@dataclass(frozen=True)
class Exportable:
    """A model of any framework, with its answers for some batches."""

    inputs: Sequence[Variable]
    #: Pairs of inputs and the library's outputs. The first is the exporter's example.
    answers: Sequence[tuple[Arrays, Arrays]]
    #: Writes the export to a path.
    export: Callable[[Path], None]
    #: Returns what `engines/library_call.py` runs.
    pickled: Callable[[], bytes]


@contextlib.contextmanager
def exporting(origin: str) -> Iterator[None]:
    """Silence the libraries, and turn their errors into one of ours."""
    try:
        with quietly(), _without_logs():
            yield
    except ExportRefused as refusal:
        raise ModelError(f"The model {origin} cannot be exported: {refusal}.") from None
    except (SparkMLInferError, MemoryError):
        raise
    except Exception as error:  # The libraries raise many kinds.
        if isinstance(error, OSError) and error.errno:
            raise
        raise ModelError(
            f"The model {origin} cannot be exported ({_cause_text(error)})."
        ) from error


def made_up_answers(
    answer: Callable[[Arrays], tuple[Arrays, Arrays]],
    inputs: Sequence[tuple[Variable, tuple[int, ...]]],
    *,
    grows: bool = True,
) -> list[tuple[Arrays, Arrays]]:
    """Run a model on batches of several sizes and scales, given each input and its usual shape."""
    answers = []
    for batch in _made_up_batches(inputs, grows):
        try:
            answers.append(answer(batch))
        except Exception:  # It may take some of its floats for the indices of a table.
            tame = {name: (abs(array) % 2).astype(array.dtype) for name, array in batch.items()}
            answers.append(answer(tame))
    return answers


def _made_up_batches(
    inputs: Sequence[tuple[Variable, tuple[int, ...]]], grows: bool
) -> Iterator[Arrays]:
    random = np.random.default_rng(0)
    for rows, growth, scale in ((2, 1, 1), (1, 2, 0.1), (3, 3, 10)):
        batch = {}
        for variable, usual in inputs:
            first, *axes = variable.shape or ()
            sizes = (
                size + size * (growth - 1) // 2 * (grows and not isinstance(axis, int))
                for axis, size in zip(axes, usual, strict=True)
            )
            shape = (first if isinstance(first, int) else rows, *sizes)
            dtype = tensor_dtype(variable)
            if dtype.kind == "f":
                values = random.standard_normal(shape) * scale
                batch[variable.name] = (abs(values) if growth == 1 else values).astype(dtype)
            else:
                batch[variable.name] = random.integers(0, 2, shape).astype(dtype)
        yield batch


def write_graph(model: Exportable, folder: Path, origin: str, *, exports: bool = True) -> bool:
    """Write an export if it gives the library's answers, or else a call of it. Return which."""
    failure: str | None = "engine is 'library'"
    if exports:
        logger.warning("Exporting %s to ONNX, which may take a minute.", origin)
        failure = _failure_of_export(model, folder / GRAPH)
    if failure:
        for written in list(folder.iterdir()):
            written.unlink()
        write_library_graph(folder / GRAPH, model.pickled(), model.inputs, _outputs(model), failure)
    return not failure


def _failure_of_export(model: Exportable, path: Path) -> str | None:
    try:
        model.export(path)
        session = open_session(path)
    except Exception as error:  # The exporters raise many kinds.
        if isinstance(error, OSError) and error.errno:
            raise
        return f"its export failed ({_cause_text(error)})"
    return next(filter(None, (difference(session, *answer) for answer in model.answers)), None)


def _cause_text(error: BaseException) -> str:
    cause = error.__cause__ or error
    return f"{type(cause).__name__}: {' '.join(str(cause).split())[:300]}"


def _outputs(model: Exportable) -> list[Variable]:
    """Describe the outputs by their shapes in all batches."""
    rows = [len(next(iter(inputs.values()))) for inputs, _ in model.answers]
    variables = []
    for name, first in model.answers[0][1].items():
        shapes = [outputs[name].shape for _, outputs in model.answers]
        if len(set(map(len, shapes))) > 1:  # A squeeze has dropped the axis of a single row.
            shapes = [shape for shape, count in zip(shapes, rows, strict=True) if count > 1]
        shape = [_axis(sizes, rows) for sizes in zip(*shapes, strict=True)]
        variables.append(Variable(name, first.dtype, tuple(shape)))
    return variables


def _axis(sizes: Sequence[int], rows: Sequence[int]) -> int | str | None:
    if len(set(sizes)) == 1:
        return sizes[0]
    if set(sizes) <= set(rows):
        return "rows"
    return None


def open_session(path: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"])


def difference(session: Any, inputs: Arrays, expected_outputs: Arrays) -> str | None:
    """Return how an export's outputs differ from the library's, if they do."""
    shape = list(next(iter(inputs.values())).shape)
    try:
        feed = {graph_input.name: inputs[graph_input.name] for graph_input in session.get_inputs()}
        outputs = session.run(list(expected_outputs), feed)
    except Exception as error:  # The runtime's errors share no base class.
        return f"its export fails for an input of shape {shape} ({reason(error)})"
    for (name, expected), actual in zip(expected_outputs.items(), outputs, strict=True):
        gap = np.inf
        if actual.shape == expected.shape:
            if _MASK in inputs and actual.shape[:2] == inputs[_MASK].shape and actual.ndim > 2:
                actual, expected = (values[inputs[_MASK] > 0] for values in (actual, expected))
            actual, expected = (values.astype(np.float64) for values in (actual, expected))
            are_same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
            gap = np.where(are_same, 0, abs(actual - expected)).max(initial=0)
        if not gap <= _TOLERANCE * abs(expected[np.isfinite(expected)] * 1.0).max(initial=0):
            return f"its export's {name!r} differs by {gap:.3g} for an input of shape {shape}"
    return None


@contextlib.contextmanager
def _without_logs() -> Iterator[None]:
    """Silence the libraries' logs about their insides, which a user can do nothing about."""
    with contextlib.ExitStack() as restoring:
        for noisy in map(logging.getLogger, _NOISY):
            restoring.callback(noisy.setLevel, noisy.level)
            noisy.setLevel(logging.CRITICAL)
        settings = sys.modules.get("transformers.utils.logging")
        if settings and settings.is_progress_bar_enabled():
            settings.disable_progress_bar()
            restoring.callback(settings.enable_progress_bar)
        yield
