"""Pairing a text with a hypothesis for each candidate label, for a model of entailment."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkml_infer.errors import ParamError
from sparkml_infer.inputs.base import (
    Encoder,
    InputPlan,
    Pieces,
    Resources,
    RowFaults,
    Splitter,
    Splitting,
)
from sparkml_infer.inputs.text.encoder import TextEncoder, as_runs, tokenize
from sparkml_infer.inputs.text.pieces import TOKENS_AT_ONCE
from sparkml_infer.inputs.text.tokenizer import Runs, load_tokenizer


@dataclass(frozen=True)
class HypothesisSplitter(TextEncoder, Splitter):
    """Tokenises a text once for all its pairs. As in transformers, only the text is ever cut."""

    #: The token ids of each hypothesis.
    hypotheses: list[list[int]]

    def split(
        self,
        batch: pa.RecordBatch,
        plans: Mapping[str, InputPlan],
        faults: RowFaults,
        resources: Resources,
    ) -> Iterator[Pieces]:
        (column,) = self.columns
        texts = [self.prompt + text for text in self._read(batch[column.name], column, faults)]
        (premises,), _ = tokenize(self._tokenizer(resources), [texts], self.room, self.keeps_end)
        hypotheses = as_runs(self.hypotheses)
        rows = np.flatnonzero(faults.usable)
        tokens = premises.lengths[rows] * len(self.hypotheses) + hypotheses.lengths.sum()
        groups = np.split(rows, np.flatnonzero(np.diff(tokens.cumsum() // TOKENS_AT_ONCE)) + 1)
        for group in filter(len, groups):
            owners = group.repeat(len(self.hypotheses))
            labels = np.tile(np.arange(len(self.hypotheses)), len(group))
            second = Runs(hypotheses.ids, hypotheses.starts[labels], hypotheses.lengths[labels])
            kept = np.minimum(premises.lengths[owners], self.room - second.lengths)
            lost = premises.lengths[owners] - kept
            first = Runs(premises.ids, premises.starts[owners] + lost * self.keeps_end, kept)
            pair_faults = RowFaults(len(owners))
            pair_faults.truncated |= lost > 0
            yield Pieces(owners, self._inputs([first, second], plans, pair_faults), pair_faults)


@dataclass(frozen=True)
class IntoPairs(Splitting):
    asker = "candidateLabels"

    hypotheses: tuple[str, ...]

    def splitter(self, encoder: Encoder, resources: Resources) -> HypothesisSplitter:
        assert isinstance(encoder, TextEncoder)
        tokenizer = load_tokenizer(resources.folder / encoder.tokenizer_file)
        encoder = replace(encoder, template=tokenizer.template(2))
        ids = tokenizer.encode(list(self.hypotheses))
        if max(map(len, ids)) >= encoder.room:
            raise ParamError(
                f"A label and its template leave no room for text within {encoder.max_length} "
                "tokens. Shorten them, or raise maxLength."
            )
        return HypothesisSplitter(**vars(encoder), hypotheses=ids)
