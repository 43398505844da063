"""Exporting a module of PyTorch, whose input shapes are found by trial, or an exported program."""

import functools
import inspect
import io
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sparkml_infer.errors import first_line
from sparkml_infer.model.variables import ShapeHint, Variable
from sparkml_infer.sources.exporting import checked_export, torch_graphs
from sparkml_infer.sources.exporting.checked_export import (
    Exportable,
    ExportRefused,
    made_up_answers,
)
from sparkml_infer.sources.exporting.torch_graphs import Run, Tensors

#: A row's dtype and shape.
Guess = tuple[str, tuple[int, ...]]

_WIDTHS = ("in_features", "num_features", "input_size", "embed_dim")
_SEQUENCE_LAYERS = ("GRU", "LSTM", "MultiheadAttention", "RNN")
_SIDES = (224, 32, 28, 64, 96, 128, 256, 299, 384)
_LENGTH = 16
_MOST_SIZES = 4
_MOST_ATTEMPTS = 300
_TRIAL_ROWS = (2, 5)


def input_names(module: Any) -> list[str]:
    """Return the names of the arguments that a module's `forward` needs."""
    if isinstance(module, torch.jit.ScriptModule):
        arguments = module.forward.schema.arguments[1:]
        return [argument.name for argument in arguments if not argument.has_default_value()]
    parameters = list(inspect.signature(module.forward).parameters.values())
    named = [
        parameter for parameter in parameters if parameter.kind == parameter.POSITIONAL_OR_KEYWORD
    ]
    needed = [parameter for parameter in named if parameter.default is parameter.empty]
    return [parameter.name for parameter in needed or named[:1]] or ["input"]


def runner(module: Any) -> Run:
    """Return a function from a module's inputs in order to its output tensors by name."""

    def run(inputs: Tensors) -> Tensors:
        results = module(*inputs.values())
        if isinstance(results, torch.Tensor):
            return {"output": results}
        leaves = torch.utils._pytree.tree_flatten_with_path(results)[0]
        tensors = {}
        for path, leaf in leaves:
            keys = [str(next(iter(vars(key).values()))) for key in path]
            if isinstance(leaf, torch.Tensor):
                tensors["_".join(["output"] * keys[0].isdecimal() + keys)] = leaf
        return tensors

    return run


def find_inputs(
    module: Any, hints: Mapping[str, ShapeHint]
) -> list[tuple[Variable, tuple[int, ...]]]:
    """Return each input with the shape of a row that works.

    An axis is open if another size does.
    """
    names = input_names(module)
    run = runner(module)
    guesses = [
        list(dict.fromkeys(_guesses(module, hints.get(name, ShapeHint())))) for name in names
    ]
    # The likeliest guesses of all inputs are combined first.
    combinations = itertools.product(*(range(len(guessed)) for guessed in guesses))
    places = sorted(itertools.islice(combinations, 10**5), key=sum)
    failure = None
    for chosen in places[:_MOST_ATTEMPTS]:
        inputs = {
            name: guessed[place]
            for name, guessed, place in zip(names, guesses, chosen, strict=True)
        }
        error = _failure(run, inputs)
        if error is None:
            return [(_with_open_axes(run, inputs, name, hints), inputs[name][1]) for name in names]
        failure = failure or f"{[list(shape) for _, shape in inputs.values()]}: {error}"
    raise ExportRefused(
        f"it accepts no rows of the shapes that were tried, such as {failure}. Check the columns, "
        "or give the program that torch.export.export makes of it"
    )


def may_be_by_chance(inputs: Sequence[tuple[Variable, tuple[int, ...]]]) -> bool:
    """Return whether a fixed size is one of our guesses.

    Pooling lets neighbouring sizes pass too.
    """
    shapes = (variable.shape or () for variable, _ in inputs)
    return any(len(shape) > 2 and (_LENGTH in shape or shape[-1] in _SIDES) for shape in shapes)


def _failure(run: Run, inputs: Mapping[str, Guess]) -> str | None:
    """Return why a module gives no result for each of some rows, if it does not."""
    for rows in _TRIAL_ROWS:
        arrays = {name: np.ones((rows, *shape), dtype) for name, (dtype, shape) in inputs.items()}
        try:
            results = run(torch_graphs.as_tensors(arrays))
        except Exception as error:  # The module's own code may raise anything.
            return first_line(error)
        if not results or rows not in next(iter(results.values())).shape[:2]:
            return "it returned no tensor with an entry for each row"
    return None


def _with_open_axes(
    run: Run, inputs: Mapping[str, Guess], name: str, hints: Mapping[str, ShapeHint]
) -> Variable:
    dtype, shape = inputs[name]
    axes: list[int | str] = list(shape)
    for axis, size in enumerate(shape if not hints.get(name, ShapeHint()).is_fixed else ()):
        # An input such as a mask must grow along with it.
        alike = [other for other, guess in inputs.items() if guess[1][axis : axis + 1] == (size,)]
        for grown in ([name], alike):
            longer = {
                other: (kind, (*sizes[:axis], 2 * size + 1, *sizes[axis + 1 :]))
                for other, (kind, sizes) in inputs.items()
                if other in grown
            }
            if _failure(run, {**inputs, **longer}) is None:
                axes[axis] = f"{grown[0]}_{axis + 1}"
                break
    return Variable(name, dtype, ("rows", *axes))


def _guesses(module: Any, hint: ShapeHint) -> Iterator[Guess]:
    layers = [layer for layer in module.modules() if _sizes_of(layer)]
    first = next(iter(module.parameters()), torch.zeros(()))
    floats = "float64" if first.dtype == torch.float64 else "float32"
    dtypes = [floats]
    if hint.may_be_whole:
        dtypes.append("int64")
    if hint.is_whole is not False and layers and _kind(layers[0]).startswith("Embedding"):
        dtypes.reverse()
    shapes = hint.shapes or [shape for layer in layers for shape in _shapes_for(layer)]
    shapes = list(dict.fromkeys([*shapes] if hint.shapes else [*shapes, (_LENGTH,), ()]))
    if hint.depth is not None:  # A flat array can fill a fixed shape of any rank.
        fitting = (shape for shape in shapes if hint.depth in (1, len(shape)))
        shapes = sorted(fitting, key=lambda shape: len(shape) != hint.depth)
    for shape in shapes[: _MOST_SIZES * len(_SIDES)]:
        yield from ((dtype, shape) for dtype in dtypes)


def _kind(layer: Any) -> str:
    return str(getattr(layer, "original_name", type(layer).__name__))


def _sizes_of(layer: Any) -> int | None:
    """Return the width or the channels that a layer takes, if it has weights that show them."""
    for name in (*_WIDTHS, "in_channels"):
        if isinstance(size := getattr(layer, name, None), int):
            return size
    weights = dict(layer.named_parameters(recurse=False))
    # A traced layer keeps only its weights.
    matrix = weights.get("weight_ih_l0", next(iter(weights.values()), None))
    if matrix is None or not matrix.ndim:
        return None
    return int(matrix.shape[min(1, matrix.ndim - 1)])


def _shapes_for(layer: Any) -> list[tuple[int, ...]]:
    kind = _kind(layer)
    size = int(_sizes_of(layer) or 1)
    if kind.startswith("Embedding"):
        return [(_LENGTH,), ()]
    if kind.endswith("2d"):
        return [(size, side, side) for side in _SIDES]
    if kind == "Conv1d":
        return [(size, _LENGTH), (_LENGTH, size)]
    if kind in _SEQUENCE_LAYERS:  # With one axis less, it would take the rows for one sequence.
        return [(_LENGTH, size)]
    return [(size,), (_LENGTH, size)]


def export_module(
    module: Any,
    inputs: Sequence[tuple[Variable, tuple[int, ...]]],
    folder: Path,
    origin: str,
    exports: bool,
) -> None:
    run = runner(module)
    variables = [variable for variable, _ in inputs]
    answers = made_up_answers(functools.partial(torch_graphs.answer, run), inputs)
    model = Exportable(
        variables,
        answers,
        functools.partial(torch_graphs.convert, module, run, variables, answers[0]),
        lambda: torch_graphs.pickled(_loader(module), list(answers[0][0])),
    )
    checked_export.write_graph(model, folder, origin, exports=exports)


def export_program(program: Any, folder: Path, origin: str, exports: bool) -> None:
    """Export what torch.export made, which states its inputs."""
    names = program.graph_signature.user_inputs
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.name in names}
    inputs = []
    for name, value in values.items():
        shape = [size if isinstance(size, int) else str(size) for size in value.shape]
        dtype = torch.empty(0, dtype=value.dtype).numpy().dtype
        usual = tuple(
            size if isinstance(size, int) else size.node.hint or _LENGTH for size in value.shape
        )
        inputs.append((Variable(name, dtype, tuple(shape)), usual[1:]))
    answer = functools.partial(torch_graphs.answer, runner(program.module()))
    answers = made_up_answers(answer, inputs, grows=False)

    def export(path: Path) -> None:
        options = {"output_names": list(answers[0][1]), "opset_version": torch_graphs.OPSET}
        torch_graphs.save_program(torch.onnx.export(program, verbose=False, **options), path)

    model = Exportable(
        [variable for variable, _ in inputs],
        answers,
        export,
        lambda: torch_graphs.pickled(_loader(program), list(values)),
    )
    checked_export.write_graph(model, folder, origin, exports=exports)


def _loader(model: Any) -> Callable[[], tuple[Any, Run]]:
    """Return a function that gives the module on a worker. Only a plain one can be pickled."""
    content = io.BytesIO()
    is_program = isinstance(model, torch.export.ExportedProgram)
    if is_program:
        torch.export.save(model, content)
    elif isinstance(model, torch.jit.ScriptModule):
        torch.jit.save(model, content)
    else:
        run = runner(model)
        return lambda: (model, run)
    data = content.getvalue()
    loaded: list[Any] = []
    run = runner(lambda *tensors: loaded[0](*tensors))

    def load() -> tuple[Any, Run]:
        file = io.BytesIO(data)
        loaded[:] = [torch.export.load(file).module() if is_program else torch.jit.load(file)]
        return loaded[0], run

    return load
