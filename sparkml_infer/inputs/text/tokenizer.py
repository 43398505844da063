"""Putting a tokenizer's special tokens around texts, for all rows at once."""

import functools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparkml_infer.batching.arrays import Array, Indices, bounds_of, spans
from sparkml_infer.errors import ModelError, require
from sparkml_infer.model import configs

_SAMPLES = ("a b c", "d e")
# The library takes about 100 bytes for each character, so a long text is read in stretches. The
# margins give the tokens near a stretch's ends the context that they have in the whole text.
_STRETCH = 100_000
_MARGIN = 1000


@dataclass(frozen=True)
class Runs:
    """A stretch of `ids` for each row."""

    ids: Indices
    starts: Indices
    lengths: Indices


@dataclass(frozen=True)
class Tokens:
    """The tokens of one text, and the characters that each stands for."""

    ids: Array
    starts: Array
    ends: Array
    #: The characters in each token's own spelling, with any prefix such as "##".
    spellings: Array

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, chosen: slice) -> "Tokens":
        return Tokens(
            self.ids[chosen], self.starts[chosen], self.ends[chosen], self.spellings[chosen]
        )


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
        """Return the ids and the type ids of all rows, end to end, and the length of each row."""
        zeros = np.zeros_like(texts[0].lengths)
        parts = []
        types = []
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


class Tokenizer:
    def __init__(self, path: Path) -> None:
        self._library = require("tokenizers", "text", "Scoring text")
        stored = configs.read_json(path, configs.TOKENIZER, dict)
        self.stored_pad_id: int | None = (stored.get("padding") or {}).get("pad_id")
        self.stored_sides = {
            step: str((stored.get(step) or {}).get("direction")).lower()
            for step in ("padding", "truncation")
        }
        model = stored.get("model") or {}
        #: Whether a token's spelling shows that it continues a word.
        self.marks_subwords = bool(model.get("continuing_subword_prefix"))
        self._unknown: str | int | None = model.get("unk_token", model.get("unk_id"))
        plain = {**stored, "padding": None, "truncation": None}
        try:
            loaded = self._library.Tokenizer.from_str(json.dumps(plain))
            self._inner: Any = loaded.compile() if hasattr(loaded, "compile") else loaded
        except Exception as error:  # 0.x raises a bare Exception.
            raise ModelError(
                f"tokenizers {self._library.__version__} cannot load {configs.TOKENIZER}: {error}. "
                "Save the tokenizer again, or upgrade that library."
            ) from None

    def use_threads(self, count: int) -> None:
        """Limit the library's threads. Left alone, it would take every core in every task."""
        if hasattr(self._library, "set_max_threads"):
            self._library.set_max_threads(count)
        else:
            os.environ.setdefault("RAYON_NUM_THREADS", str(count))

    def id_of(self, token: str) -> int | None:
        token_id: int | None = self._inner.token_to_id(token)
        return token_id

    def encode(self, texts: list[str]) -> list[list[int]]:
        """Return the ids of each text, without special tokens."""
        # The fast form of later 0.x releases skips the offsets, which 1.x never works out.
        encode = getattr(self._inner, "encode_batch_fast", self._inner.encode_batch)
        return [encoding.ids for encoding in encode(texts, add_special_tokens=False)]

    @property
    def unknown_id(self) -> int | None:
        if isinstance(self._unknown, str):
            return self.id_of(self._unknown)
        return self._unknown

    def require_offsets(self) -> None:
        if not hasattr(self._inner.encode(_SAMPLES[0]), "offsets"):
            raise ModelError(
                f"Chunks and entities need the offsets of tokens, which tokenizers "
                f"{self._library.__version__} does not give. Run `pip install 'tokenizers<1'` on "
                "the driver and every worker."
            )

    def with_offsets(self, text: str) -> Tokens:
        """Return all of a text's tokens with their offsets, without special tokens."""
        parts: list[Array] = [np.empty((4, 0), np.int32)]
        for start in range(0, len(text), _STRETCH):
            stop = start + _STRETCH
            first = max(start - _MARGIN, 0)
            encoding = self._inner.encode(text[first : stop + _MARGIN], add_special_tokens=False)
            starts, ends = np.array(encoding.offsets, np.int32).reshape(-1, 2).T + first
            part = np.array([encoding.ids, starts, ends, list(map(len, encoding.tokens))], np.int32)
            if parts[-1].size:  # An unknown word may be longer than the margin.
                parts[-1][2, -1] = ends[starts < start].max(initial=parts[-1][2, -1])
            if (is_own := (starts >= start) & ((starts < stop) | (stop >= len(text)))).any():
                parts.append(part[:, is_own])
        return Tokens(*np.hstack(parts))

    def sample(self) -> list[int]:
        ids: list[int] = self._inner.encode(_SAMPLES[0]).ids
        return ids

    def template(self, count: int) -> Template:
        """Learn the template from a sample, so that rows can be cut before they are joined.

        The library's own truncation will not do: 0.x builds every pairing of the two texts'
        leftovers, which takes gigabytes for long ones, and 1.x does not say when it has cut.
        """
        samples = _SAMPLES[:count]
        pair: Sequence[Any]
        if hasattr(self._library, "CompiledTokenizer") and count > 1:
            pair = (samples,)
        else:
            pair = samples
        whole = self._inner.encode(*pair)
        ids = whole.ids
        types = whole.type_ids
        edges = [0]
        for sample in samples:
            sample_ids = self._inner.encode(sample, add_special_tokens=False).ids
            places = (
                position
                for position in range(edges[-1], len(ids))
                if ids[position : position + len(sample_ids)] == sample_ids
            )
            start = next(places, None)
            if start is None or not sample_ids:
                raise ModelError(
                    f"The tokenizer does not keep {count} text(s) whole and in order. Tokenise "
                    "them yourself, and give the ids as arrays."
                )
            edges += [start, start + len(sample_ids)]
        gaps = list(map(slice, edges[::2], [*edges[1::2], len(ids)]))
        return Template(
            tuple(ids[gap] for gap in gaps),
            tuple(types[gap] for gap in gaps),
            tuple(types[start] for start in edges[1::2]),
        )


@functools.lru_cache(maxsize=8)
def load_tokenizer(path: Path) -> Tokenizer:
    return Tokenizer(path)
