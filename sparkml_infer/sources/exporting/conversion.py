"""Exporting a model of transformers, sentence-transformers or timm, with its configs."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.model import configs
from sparkml_infer.model.variables import Variable
from sparkml_infer.sources.exporting import checked_export, torch_graphs
from sparkml_infer.sources.exporting.checked_export import GRAPH, Arrays, Exportable
from sparkml_infer.sources.exporting.originals import IDS, MASK, PIXELS, TorchModel, save_configs

#: The rows of each batch that is compared, and its tokens. The first is the exporter's example.
_BATCHES = ((2, 11), (1, 3), (3, 37))
_PROMPT_TOKENS = 2


def export(
    load: Callable[[], TorchModel], source: Path, target: Path, origin: str, *, exports: bool = True
) -> bool:
    """Write the graph and the configs of `source` into a new folder.

    Return whether it is an export.
    """
    with checked_export.exporting(origin), torch_graphs.inference():
        original = load()
        # The longest come first, since BigBird keeps the attention that a short text gave it.
        long_answers = list(_long_answers(original)) if exports else []
        answers = [_answer(original, batch) for batch in _short_batches(original)]
        inputs = _inputs(original, answers[0][0])
        module = original.module
        run = original.run
        model = Exportable(
            inputs,
            answers,
            functools.partial(torch_graphs.convert, module, run, inputs, answers[0]),
            functools.partial(torch_graphs.pickled, lambda: (module, run), list(answers[0][0])),
        )
        target.mkdir()
        is_export = checked_export.write_graph(model, target, origin, exports=exports)
        if is_export:
            _note_longest_exact(original, long_answers, target / GRAPH)
        save_configs(original, source, target)
    return is_export


def _inputs(original: TorchModel, example: Arrays) -> list[Variable]:
    inputs = [Variable(name, "int64", ("rows", "tokens")) for name in original.text_inputs]
    if PIXELS in example:
        channels, *sides = example[PIXELS].shape[1:]
        open_sides = ("height", "width") if len(original.picture_shapes) > 1 else sides
        shape = ("pictures" if inputs else "rows", channels, *open_sides)
        inputs.append(Variable(PIXELS, "float32", shape))
    return inputs


def _short_batches(original: TorchModel) -> Iterator[Arrays]:
    for number, (rows, length) in enumerate(_BATCHES):
        if original.vocabulary:  # Some models keep two positions for themselves.
            length = min(length, max(original.vocabulary.most_tokens - 2, 3))
        yield _synthetic_batch(original, number, rows, length)


def _long_answers(original: TorchModel) -> Iterator[tuple[Arrays, Arrays]]:
    """Yield single texts with the library's results, from the longest on, each half of the last."""
    length = original.vocabulary.most_tokens if original.vocabulary else 0
    while length > _BATCHES[-1][1]:
        with contextlib.suppress(IndexError, RuntimeError, ValueError):  # Too long for the library.
            yield _answer(original, _synthetic_batch(original, length, 1, length))
        length //= 2


def _answer(original: TorchModel, batch: Arrays) -> tuple[Arrays, Arrays]:
    return torch_graphs.answer(original.reference or original.run, batch)


def _synthetic_batch(original: TorchModel, number: int, rows: int, length: int) -> Arrays:
    """Return a batch whose rows after the first are shorter, and padded."""
    rng = np.random.default_rng(number)
    arrays: dict[str, Any] = {}
    if vocabulary := original.vocabulary:
        places = np.tile(np.arange(length), (rows, 1))
        lengths = np.maximum(length // np.arange(1, rows + 1), 3)[:, np.newaxis]
        ids = rng.choice(vocabulary.plain_ids, places.shape)
        is_real = places < lengths
        if (last := vocabulary.last_id) is not None:  # Some models read it.
            ids[places == lengths - 1] = last
        batch = {
            IDS: np.where(is_real, ids, vocabulary.pad_id),
            MASK: is_real,
            "token_type_ids": is_real & (places > lengths // 2) & vocabulary.has_types,
            configs.POOLING_MASK: is_real & (places >= _PROMPT_TOKENS),
        }
        arrays = {name: batch[name].astype(np.int64) for name in original.text_inputs}
    if shapes := original.picture_shapes:
        count = rows + 2 if vocabulary else rows  # The exporter must not take the two for one.
        arrays[PIXELS] = rng.standard_normal((count, *shapes[number % len(shapes)]), np.float32)
    return arrays


def _note_longest_exact(
    original: TorchModel, long_answers: list[tuple[Arrays, Arrays]], path: Path
) -> None:
    """Note the length from which an export differs from the library, if it does."""
    session = checked_export.open_session(path)
    longest_exact = _BATCHES[-1][1]
    for batch, expected in reversed(long_answers):
        if checked_export.difference(session, batch, expected):
            original.notes.setdefault(configs.EXPORT_NOTES, {})["longest_exact"] = longest_exact
            return
        longest_exact = batch[IDS].shape[1]
