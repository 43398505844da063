"""A string column, or a pair of them, as token tensors, cut as transformers would cut them."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Indices, Mask, ShapedRows, bounds_of, spans
from sparkml_infer.engines.base import Device
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.inputs.arrow import null_mask
from sparkml_infer.inputs.base import (
    TRUNCATED,
    ColumnPlan,
    Encoder,
    InputPlan,
    Resources,
    RowFaults,
)
from sparkml_infer.inputs.tensors.encoder import TEXT_CHARACTERS, long_text, read_array
from sparkml_infer.inputs.text.tokenizer import Runs, Template, Tokenizer, load_tokenizer
from sparkml_infer.model.limits import Limits
from sparkml_infer.model.roles import IDS, MASK, POOLED, POSITIONS, TYPES, Role

#: The tokens in a batch, padding included. A CPU is fastest while they stay in its cache.
BATCH_TOKENS = {"cpu": 256, "cuda": 16_384}
#: The least that a token counts for in a byte budget. Shape inference cannot tell, since it stops
#: at the reshapes of attention.
WORKING_BYTES_PER_TOKEN = 8 << 10

# These make a bucket of up to 2,048 rows: enough to sort well, and several to an Arrow batch.
_BYTES_PER_ROW = 32 << 10
_BYTES_PER_CHARACTER = 32

# Tokenising a whole book for its first page would take longer than the model. So only the start
# of a text is read, with enough spare tokens that where it breaks off cannot change those kept.
_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 8
_STRETCH = 2048


@dataclass(frozen=True)
class TextEncoder(Encoder):
    advice = "tokenising needs CPUs, so run more tasks at once, or lower maxLength"
    merges_equal_rows = True
    extras: ClassVar[Sequence[str]] = (TRUNCATED,)

    columns: tuple[ColumnPlan, ...]
    #: {model input: role}
    roles: Mapping[str, Role]
    tokenizer_file: str
    template: Template
    max_length: int
    #: Whether a long text loses its start and not its end.
    keeps_end: bool
    prompt: str
    #: The number of tokens in the prompt, with any special ones before it.
    prompt_tokens: int
    has_types: bool
    limits: Limits

    @property
    def files(self) -> list[str]:
        return [self.tokenizer_file]

    @property
    def room(self) -> int:
        """The tokens that a row's text may have."""
        return self.max_length - self.template.added

    def batch_bytes(self, device: Device) -> int:
        return BATCH_TOKENS[device.kind] * WORKING_BYTES_PER_TOKEN

    def loads_ahead(self, device: Device) -> bool:
        return True

    def row_bytes(self, batch: pa.RecordBatch) -> Indices:
        read = self._characters_held()
        total = np.full(batch.num_rows, _BYTES_PER_ROW)
        for column in self.columns:
            texts = batch.column(column.name).cast(pa.large_binary())
            sizes = pc.binary_length(texts).fill_null(0).to_numpy()
            total += sizes + np.minimum(sizes.astype(np.int64), read) * _BYTES_PER_CHARACTER
        return total

    def encode(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> dict[str, ShapedRows]:
        texts = [self._read(batch.column(column.name), column, faults) for column in self.columns]
        texts[0] = [self.prompt + text for text in texts[0]]
        parts, truncated = tokenize(self._tokenizer(resources), texts, self.room, self.keeps_end)
        faults.truncated |= truncated
        return self._inputs(parts, plans, faults)

    def _characters_held(self) -> int:
        if self.keeps_end:
            return self.limits[TEXT_CHARACTERS]
        return characters_read(self.max_length)

    def _tokenizer(self, resources: Resources) -> Tokenizer:
        tokenizer = load_tokenizer(resources.folder / self.tokenizer_file)
        tokenizer.use_threads(resources.threads)
        return tokenizer

    def _inputs(
        self, parts: Sequence[Runs], plans: Mapping[str, InputPlan], faults: RowFaults
    ) -> dict[str, ShapedRows]:
        ids, types, lengths = self.template.join(parts)
        faults.mark_invalid(
            np.flatnonzero(lengths == 0),
            f"Column {self.columns[0].name!r} gives no tokens, so the model has no input.",
        )
        positions = spans(np.zeros_like(lengths), lengths)
        values = {
            IDS: ids,
            TYPES: types * self.has_types,
            MASK: np.ones(lengths.sum(), np.int64),
            POSITIONS: positions,
            POOLED: (positions >= self.prompt_tokens).astype(np.int64),
        }
        # As arrays, they get the same checks as ids that a user made.
        offsets = pa.array(bounds_of(lengths))
        source = ColumnPlan(self.columns[0].name)
        return {
            name: read_array(
                pa.LargeListArray.from_arrays(offsets, values[role]), source, plans[name], faults
            )
            for name, role in self.roles.items()
        }

    def _read(self, array: pa.Array, column: ColumnPlan, faults: RowFaults) -> list[str]:
        if column.fill is None:
            nulls = np.flatnonzero(null_mask(array))
            faults.mark_missing(nulls, f"Column {column.name!r} holds a null.")
        texts = []
        for row, data in enumerate(array.cast(pa.large_binary()).to_pylist()):
            try:
                texts.append(str(column.fill or "") if data is None else self._decoded(data))
            except InvalidRowError as error:
                faults.mark_unreadable(row, column.name, error)
                texts.append("")
        return texts

    def _decoded(self, data: bytes) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise InvalidRowError(
                "holds bytes that are not UTF-8. Read the source in its own encoding."
            ) from None
        if len(text) > self.limits[TEXT_CHARACTERS]:
            raise long_text(len(text), self.limits)
        return text


def characters_read(room: int) -> int:
    return (room + _SPARE_TOKENS) * _CHARACTERS_PER_TOKEN


def tokenize(
    tokenizer: Tokenizer, columns: Sequence[list[str]], room: int, keeps_end: bool
) -> tuple[list[Runs], Mask]:
    """Return the ids of each column, `room` to a row at most, and the rows that were cut."""
    encoded = [
        as_runs(tokenizer.encode(texts) if keeps_end else encode_starts(tokenizer, texts, room))
        for texts in columns
    ]
    lengths = np.array([runs.lengths for runs in encoded])
    if len(columns) == 2 and room % 2:  # The longer gets the odd token, so both are read whole.
        for row in np.flatnonzero(lengths.min(axis=0) > room):
            lengths[:, row] = list(map(len, tokenizer.encode([texts[row] for texts in columns])))
    cut = [
        Runs(runs.ids, runs.starts + (runs.lengths - kept_lengths) * keeps_end, kept_lengths)
        for runs, kept_lengths in zip(encoded, _shares(lengths, room), strict=True)
    ]
    return cut, lengths.sum(axis=0) > room


def as_runs(rows: list[list[int]]) -> Runs:
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    bounds = bounds_of(lengths)
    ids = np.fromiter(itertools.chain.from_iterable(rows), np.int64, bounds[-1])
    return Runs(ids, bounds[:-1], lengths)


def encode_starts(tokenizer: Tokenizer, texts: list[str], room: int) -> list[list[int]]:
    """Return the ids of each text, or of a start that has well over `room` of them."""
    first_read = characters_read(room)
    encoded = tokenizer.encode([text[:first_read] for text in texts])
    for row, text in enumerate(texts):
        if first_read < len(text) and len(encoded[row]) < room + _SPARE_TOKENS:
            encoded[row] = _sparse_start(tokenizer, text, first_read, room + _SPARE_TOKENS)
    return encoded


def _sparse_start(tokenizer: Tokenizer, text: str, read: int, wanted: int) -> list[int]:
    """Tokenise the start of a text with few tokens to its length, such as one endless word.

    A stretch is left out if the text before it, followed by a letter, has the same tokens with it
    and without it. So the tokenizer never holds more than the stretches that matter.
    """
    start_text = text[:read]
    goal = read * 2
    for start in range(read, len(text), _STRETCH):
        before = start_text[-_STRETCH // 2 :]
        stretch = text[start : start + _STRETCH]
        without, within = tokenizer.encode([f"{before}a", f"{before}{stretch}a"])
        if without != within or start + _STRETCH >= len(text):
            start_text += stretch
        if len(start_text) >= goal:
            goal *= 2
            if len(ids := tokenizer.encode([start_text])[0]) >= wanted:
                return ids
    return tokenizer.encode([start_text])[0]


def _shares(lengths: Indices, room: int) -> Indices:
    """Share `room` between two texts, of which the longer is cut first."""
    if len(lengths) == 1:
        return np.minimum(lengths, room)
    shorter = np.minimum(lengths.min(axis=0), room // 2)
    longer = np.minimum(lengths.max(axis=0), room - shorter)
    return np.where(lengths[0] > lengths[1], [longer, shorter], [shorter, longer])
