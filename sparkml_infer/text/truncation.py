"""Tokenising as much of each row as fits, with the result that transformers would give."""

import itertools
from collections.abc import Sequence

import numpy as np

from sparkml_infer.batching.arrays import Indices, Mask
from sparkml_infer.columns.ragged import bounds_of
from sparkml_infer.text.template import Runs
from sparkml_infer.text.tokenizer import Tokenizer

# Tokenising a whole book for its first page would take longer than the model. So only the start
# of a text is read, with enough spare tokens that where it breaks off cannot change those kept.
_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 8
_STRETCH = 2048


def characters_read(room: int) -> int:
    return (room + _SPARE_TOKENS) * _CHARACTERS_PER_TOKEN


def tokenize(
    tokenizer: Tokenizer, columns: Sequence[list[str]], room: int, keeps_end: bool
) -> tuple[list[Runs], Mask]:
    """The ids of each column, `room` to a row at most, and the rows that were cut."""
    encoded = [
        _as_runs(tokenizer.encode(texts) if keeps_end else _starts(tokenizer, texts, room))
        for texts in columns
    ]
    lengths = np.array([runs.lengths for runs in encoded])
    if len(columns) == 2 and room % 2:  # The longer gets the odd token, so both are read whole.
        for row in np.flatnonzero(lengths.min(axis=0) > room):
            lengths[:, row] = list(map(len, tokenizer.encode([texts[row] for texts in columns])))
    cut = [
        Runs(runs.ids, runs.starts + (runs.lengths - kept) * keeps_end, kept)
        for runs, kept in zip(encoded, _shares(lengths, room), strict=True)
    ]
    return cut, lengths.sum(axis=0) > room


def _as_runs(rows: list[list[int]]) -> Runs:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    bounds = bounds_of(lengths)
    ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64, bounds[-1])
    return Runs(ids, bounds[:-1], lengths)


def _starts(tokenizer: Tokenizer, texts: list[str], room: int) -> list[list[int]]:
    first_read = characters_read(room)
    encoded = tokenizer.encode([text[:first_read] for text in texts])
    for row, text in enumerate(texts):
        if first_read < len(text) and len(encoded[row]) < room + _SPARE_TOKENS:
            encoded[row] = _sparse_start(tokenizer, text, first_read, room + _SPARE_TOKENS)
    return encoded


def _sparse_start(tokenizer: Tokenizer, text: str, read: int, wanted: int) -> list[int]:
    """For a text with few tokens to its length, such as one endless unknown word.

    A stretch is left out if the text before it, followed by a letter, has the same tokens with it
    and without it. So the tokenizer never holds more than the stretches that matter.
    """
    kept, goal = text[:read], read * 2
    for start in range(read, len(text), _STRETCH):
        before, stretch = kept[-_STRETCH // 2 :], text[start : start + _STRETCH]
        without, within = tokenizer.encode([f"{before}a", f"{before}{stretch}a"])
        if without != within or start + _STRETCH >= len(text):
            kept += stretch
        if len(kept) >= goal:
            goal *= 2
            if len(ids := tokenizer.encode([kept])[0]) >= wanted:
                return ids
    return tokenizer.encode([kept])[0]


def _shares(lengths: Indices, room: int) -> Indices:
    """Of two texts, the longer is cut first."""
    if len(lengths) == 1:
        return np.minimum(lengths, room)
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    longer = np.minimum(lengths.max(axis=0), room - shorter)
    return np.where(lengths[0] > lengths[1], [longer, shorter], [shorter, longer])
