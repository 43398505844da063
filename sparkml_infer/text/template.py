"""Putting a tokenizer's special tokens around texts, for all rows at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.columns.ragged import bounds_of, spans


@dataclass(frozen=True)
class Runs:
    """For each row, a stretch of `ids`."""

    ids: Indices
    starts: Indices
    lengths: Indices


@dataclass(frozen=True)
class Template:
    """The special tokens that go around one text, or around and between two."""

    #: One run of ids before each text, and one after the last.
    specials: tuple[list[int], ...]
    special_types: tuple[list[int], ...]
    text_types: tuple[int, ...]

    @property
    def added(self) -> int:
        return sum(map(len, self.specials))

    def join(self, texts: Sequence[Runs]) -> tuple[Indices, Indices, Indices]:
        """The ids and the type ids of all rows, end to end, and the length of each row."""
        zeros = np.zeros_like(texts[0].lengths)
        parts, types = [], []
        for position, special in enumerate(self.specials):
            parts.append(Runs(np.array(special, np.int64), zeros, zeros + len(special)))
            types.append(np.array(self.special_types[position], np.int64))
            if position < len(texts):
                parts.append(texts[position])
                types.append(np.full_like(texts[position].ids, self.text_types[position]))
        offsets = bounds_of(np.array([len(part.ids) for part in parts]))[:-1]
        starts = np.column_stack([part.starts for part in parts]) + offsets
        lengths = np.column_stack([part.lengths for part in parts])
        order = spans(starts.ravel(), lengths.ravel())
        ids = np.concatenate([part.ids for part in parts])
        return ids[order], np.concatenate(types)[order], lengths.sum(axis=1)
