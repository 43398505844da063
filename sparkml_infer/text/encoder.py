"""A string column, or a pair of them, as the token tensors of a model."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkml_infer.batching.arrays import Indices
from sparkml_infer.columns.arrays import read_array
from sparkml_infer.columns.elements import long_text, null_mask
from sparkml_infer.columns.encoders import Resources
from sparkml_infer.columns.faults import RowFaults
from sparkml_infer.columns.input_plan import ColumnPlan, InputPlan
from sparkml_infer.columns.ragged import ShapedRows, bounds_of, spans
from sparkml_infer.errors import InvalidRowError
from sparkml_infer.model.limits import Limits
from sparkml_infer.text.roles import IDS, MASK, POSITIONS, TYPES
from sparkml_infer.text.template import Template
from sparkml_infer.text.tokenizer import load_tokenizer
from sparkml_infer.text.truncation import characters_read, tokenize

#: The tokens in a batch, padding included. A CPU is fastest while they stay in its cache.
BATCH_TOKENS = {"cpu": 256, "cuda": 16_384}
#: The least that a token counts for in a byte budget. Shape inference cannot tell, since it stops
#: at the reshapes of attention.
WORKING_BYTES_PER_TOKEN = 8 << 10

# These make a bucket of up to 2,048 rows: enough to sort well, and several to an Arrow batch.
_BYTES_PER_ROW = 32 << 10
_BYTES_PER_CHARACTER = 32


@dataclass(frozen=True)
class TextEncoder:
    columns: tuple[ColumnPlan, ...]
    #: {model input: role}
    roles: Mapping[str, str]
    tokenizer_file: str
    template: Template
    max_length: int
    #: Whether a long text loses its start and not its end.
    keeps_end: bool
    prompt: str
    has_types: bool
    limits: Limits

    @property
    def files(self) -> list[str]:
        return [self.tokenizer_file]

    def row_bytes(self, batch: pa.RecordBatch) -> Indices:
        read = self.limits.text_characters if self.keeps_end else characters_read(self.max_length)
        total = np.full(batch.num_rows, _BYTES_PER_ROW)
        for column in self.columns:
            sizes = pc.binary_length(batch.column(column.name)).fill_null(0).to_numpy()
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
        tokenizer = load_tokenizer(resources.folder / self.tokenizer_file)
        tokenizer.use_threads(resources.threads)
        room = self.max_length - self.template.added
        parts, truncated = tokenize(tokenizer, texts, room, self.keeps_end)
        faults.truncated |= truncated

        ids, types, lengths = self.template.join(parts)
        faults.mark_invalid(
            np.flatnonzero(lengths == 0),
            lambda _: (
                f"Column {self.columns[0].name!r} gives no tokens, so the model has no input."
            ),
        )
        values = {
            IDS: ids,
            TYPES: types * self.has_types,
            MASK: np.ones(lengths.sum(), np.int64),
            POSITIONS: spans(np.zeros_like(lengths), lengths),
        }
        # As arrays, they get the same checks as ids that a user made.
        offsets, source = pa.array(bounds_of(lengths)), ColumnPlan(self.columns[0].name)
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
                faults.mark_row_invalid(row, f"Column {column.name!r} {error}")
                texts.append("")
        return texts

    def _decoded(self, data: bytes) -> str:
        try:
            text = data.decode()
        except UnicodeDecodeError:
            raise InvalidRowError(
                "holds bytes that are not UTF-8. Read the source in its own encoding."
            ) from None
        if len(text) > self.limits.text_characters:
            raise InvalidRowError(long_text(len(text), self.limits))
        return text
