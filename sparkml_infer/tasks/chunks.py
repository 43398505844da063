"""The task that gives an output for each chunk of a text, with the chunk's place in that text."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices
from sparkml_infer.inputs.text.pieces import PIECE
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.model.variables import STRING
from sparkml_infer.tasks.base import (
    INT,
    Field,
    NestedValues,
    ResultColumn,
    RunInfo,
    Task,
    joined_lists,
)
from sparkml_infer.tasks.raw import OutputHead, OutputTask

_PLACE = {"start": Field(INT, 1), "end": Field(INT, 1), "text": Field(STRING, 1)}


@dataclass(frozen=True)
class ChunksHead:
    embedding: OutputHead

    @property
    def layouts(self) -> list[OutputLayout]:
        return self.embedding.layouts

    @property
    def fields(self) -> dict[str, Field]:
        (field,) = self.embedding.fields.values()
        return {**_PLACE, "embedding": replace(field, depth=field.depth + 1)}

    @property
    def columns(self) -> list[ResultColumn]:
        return [ResultColumn(self.embedding.column, tuple(self.fields), "records")]

    @property
    def decisions(self) -> dict[str, str]:
        return {}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        chunks = run.extras[PIECE]
        (embedding,) = self.embedding.finish(tensors, run).values()
        ones = np.ones(len(chunks), np.int64)
        places = {
            name: NestedValues(
                np.array([getattr(chunk, name) for chunk in chunks], field.dtype), [ones]
            )
            for name, field in _PLACE.items()
        }
        return {**places, "embedding": NestedValues(embedding.values, [ones, *embedding.lengths])}

    @property
    def piece_fields(self) -> dict[str, Field]:
        return self.fields

    def merge(self, fields: Mapping[str, pa.Array], bounds: Indices) -> dict[str, pa.Array]:
        return {name: joined_lists(lists, bounds) for name, lists in fields.items()}


@dataclass(frozen=True)
class ChunksTask(Task):
    embedding: OutputTask

    @property
    def tensors(self) -> list[str]:
        return self.embedding.tensors

    def make_head(self, probe_result: ProbeResult) -> ChunksHead:
        return ChunksHead(self.embedding.make_head(probe_result))
