"""Reading a text of any length in overlapping pieces, each of which is a row for the model."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Mask
from sparkml_infer.errors import ParamError
from sparkml_infer.inputs.base import (
    TRUNCATED,
    Encoder,
    InputPlan,
    Pieces,
    Resources,
    RowFaults,
    Splitter,
    Splitting,
)
from sparkml_infer.inputs.tensors.encoder import TEXT_CHARACTERS
from sparkml_infer.inputs.text.encoder import TextEncoder, as_runs, encode_starts
from sparkml_infer.inputs.text.tokenizer import Tokenizer, Tokens, load_tokenizer

#: The extra that holds each piece's Chunk or Window.
PIECE = "piece"

#: Pieces are encoded about this many tokens at a time.
TOKENS_AT_ONCE = 1 << 17
#: A chunk gives up at most this share of its tokens to end between two words.
_MOST_GIVEN_UP = 0.25


class Chunk(NamedTuple):
    start: int
    end: int
    text: str


class Window(NamedTuple):
    #: The whole text.
    text: str
    tokens: Tokens
    continues_word: Mask
    #: Where the first of `tokens` stands in the model's row.
    position: int


@dataclass(frozen=True)
class TextSplitter(TextEncoder, Splitter):
    extras = (TRUNCATED, PIECE)

    #: In tokens.
    overlap: int

    def split(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> Iterator[Pieces]:
        (column,) = self.columns
        tokenizer = self._tokenizer(resources)
        tokenizer.require_offsets()
        texts = self._read(batch.column(column.name), column, faults)
        rows = np.flatnonzero(faults.usable).tolist()
        pieces = ((row, *piece) for row in rows for piece in self._pieces(tokenizer, texts[row]))
        while group := list(itertools.islice(pieces, max(TOKENS_AT_ONCE // self.max_length, 1))):
            owners, ids, described = zip(*group, strict=True)
            piece_faults = RowFaults(len(group))
            piece_faults.truncated |= [len(row) > self.room for row in ids]
            piece_faults.extras[PIECE] = np.fromiter(described, object)
            values = self._inputs([as_runs([row[: self.room] for row in ids])], plans, piece_faults)
            yield Pieces(np.array(owners), values, piece_faults)

    def _characters_held(self) -> int:
        return self.limits[TEXT_CHARACTERS]

    @abstractmethod
    def _pieces(self, tokenizer: Tokenizer, text: str) -> Iterator[tuple[list[int], object]]:
        """Yield the ids of each piece, and what its head is told about it."""


@dataclass(frozen=True)
class ChunkSplitter(TextSplitter):
    """Cuts a text into chunks. Each is tokenised again, so the model sees it as it would a row."""

    #: The tokens that the prompt leaves to a chunk.
    length: int

    def _pieces(self, tokenizer: Tokenizer, text: str) -> Iterator[tuple[list[int], Chunk]]:
        tokens = tokenizer.with_offsets(text)
        first = 0
        start = 0
        wanted = self.length
        while True:
            stop = self._cut(text, tokens, first, first + wanted)
            if is_last := stop == len(tokens):
                following = stop
                end = len(text)
            else:
                earlier = max(stop - self.overlap, first + 1)
                if self.overlap:
                    following = self._cut(text, tokens, first, earlier)
                else:
                    following = stop
                # Chunks that share no token also hold what lies between theirs.
                ends = tokens.starts[following], min(tokens.ends[stop - 1], tokens.starts[stop])
                end = int(max(ends))
            (ids,) = encode_starts(tokenizer, [self.prompt + text[start:end]], self.room)
            if len(ids) > self.room and wanted > 1:
                wanted = max(min(wanted, stop - first) - (len(ids) - self.room), 1)
                continue
            yield ids, Chunk(start, end, text[start:end])
            if is_last:
                return
            first = following
            start = int(tokens.starts[following])
            wanted = self.length

    def _cut(self, text: str, tokens: Tokens, first: int, wanted: int) -> int:
        """Return a token after `first` to cut before: near `wanted`, and best after a space."""
        if wanted >= len(tokens):
            return len(tokens)
        starts = tokens.starts
        for token in range(wanted, max(first, wanted - int(self.length * _MOST_GIVEN_UP) - 1), -1):
            around = text[max(starts[token] - 1, 0) : starts[token] + 1]
            if starts[token] > starts[token - 1] and any(map(str.isspace, around)):
                return token
        # Several tokens may stand for one character, which cannot be cut.
        token = int(np.searchsorted(starts, starts[wanted]))
        if token > first:
            return token
        return int(np.searchsorted(starts, starts[first], "right"))


@dataclass(frozen=True)
class WindowSplitter(TextSplitter):
    """Cuts a text into the windows of transformers' pipeline. A prompt is part of the template."""

    def _pieces(self, tokenizer: Tokenizer, text: str) -> Iterator[tuple[list[int], Window]]:
        tokens = tokenizer.with_offsets(text)
        position = len(self.template.specials[0])
        for first in range(0, max(len(tokens) - self.overlap, 1), self.room - self.overlap):
            piece_tokens = tokens[first : first + self.room]
            yield (
                piece_tokens.ids.tolist(),
                Window(
                    text, piece_tokens, _continue_words(tokenizer, text, piece_tokens), position
                ),
            )


def _continue_words(tokenizer: Tokenizer, text: str, tokens: Tokens) -> Mask:
    """Return which tokens continue a word.

    The rules are the pipeline's own, which only guess without a subword prefix.
    """
    continues: Mask
    if tokenizer.marks_subwords:
        continues = tokens.spellings != tokens.ends - tokens.starts
    else:
        starts = tokens.starts.tolist()
        continues = np.array(
            [start > 0 and " " not in text[start - 1 : start + 1] for start in starts], bool
        )
    continues[tokens.ids == tokenizer.unknown_id] = False
    return continues


@dataclass(frozen=True)
class TextSplitting(Splitting):
    """A request to read a text of any length in pieces that share `overlap` tokens."""

    overlap: int
    #: Whether the user left `overlap` at its default, which is lowered where it does not fit.
    is_default: bool

    def splitter(self, encoder: Encoder, resources: Resources) -> TextSplitter:
        assert isinstance(encoder, TextEncoder)
        tokenizer = load_tokenizer(resources.folder / encoder.tokenizer_file)
        tokenizer.require_offsets()
        (prompt,) = tokenizer.encode([encoder.prompt])
        length = encoder.room - len(prompt)
        overlap = self.overlap
        if overlap >= length and self.is_default:
            overlap = max(length // 2, 0)
        if overlap >= length:
            raise ParamError(
                f"overlap={overlap} must be less than the {length} tokens of text that fit the "
                "model at once. Lower it, or raise maxLength."
            )
        return self._text_splitter(encoder, prompt, overlap)

    @abstractmethod
    def _text_splitter(self, encoder: TextEncoder, prompt: list[int], overlap: int) -> TextSplitter:
        """Return the splitter, given the token ids of the prompt."""


class IntoChunks(TextSplitting):
    """A splitting in which each piece is a text of its own."""

    asker = "chunksCol"

    def _text_splitter(self, encoder: TextEncoder, prompt: list[int], overlap: int) -> TextSplitter:
        return ChunkSplitter(**vars(encoder), overlap=overlap, length=encoder.room - len(prompt))


class IntoWindows(TextSplitting):
    """A splitting in which each piece is a stretch of the whole text's tokens."""

    asker = "OnnxEntityExtractor"

    def _text_splitter(self, encoder: TextEncoder, prompt: list[int], overlap: int) -> TextSplitter:
        before, after = encoder.template.specials
        types_before, types_after = encoder.template.special_types
        prompt_types = list(encoder.template.text_types) * len(prompt)
        template = replace(
            encoder.template,
            specials=(before + prompt, after),
            special_types=(types_before + prompt_types, types_after),
        )
        return WindowSplitter(**vars(replace(encoder, template=template)), overlap=overlap)
