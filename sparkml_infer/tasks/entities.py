"""The task that groups labelled tokens into entities.

It follows transformers' pipeline with aggregation_strategy="first", overlapping windows included.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.arrays import Array, Indices, bounds_of
from sparkml_infer.engines.native.links import softmax
from sparkml_infer.errors import InvalidRowError, ModelError, format_names
from sparkml_infer.inputs.text.pieces import PIECE, IntoWindows, Window
from sparkml_infer.model import configs
from sparkml_infer.model.bundle import PinnedGraph
from sparkml_infer.model.encoder_outputs import head_outputs
from sparkml_infer.model.probe_result import OutputLayout, ProbeResult
from sparkml_infer.model.variables import DOUBLE, STRING, shape_text
from sparkml_infer.tasks.base import (
    INT,
    Field,
    NestedValues,
    RecordsHead,
    RunInfo,
    Task,
    joined_lists,
)

_TYPES = {"label": STRING, "text": STRING, "start": INT, "end": INT, "score": DOUBLE}
_OUTSIDE = "O"


@dataclass(frozen=True)
class EntityHead(RecordsHead):
    types = _TYPES

    layout: OutputLayout
    #: The labels as the config has them, such as "B-PER".
    labels: tuple[str, ...]

    @property
    def layouts(self) -> list[OutputLayout]:
        return [self.layout]

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._names[self._names != _OUTSIDE]))

    @property
    def decisions(self) -> dict[str, str]:
        return {"Labels": ", ".join(self.label_names)}

    def finish(self, tensors: Mapping[str, Array], run: RunInfo) -> dict[str, NestedValues]:
        rows = map(self._entities, tensors[self.layout.name], run.extras[PIECE])
        return self._as_fields(list(rows))

    @property
    def piece_fields(self) -> dict[str, Field]:
        return self.fields

    def merge(self, fields: Mapping[str, pa.Array], bounds: Indices) -> dict[str, pa.Array]:
        whole = {name: joined_lists(lists, bounds) for name, lists in fields.items()}
        starts, ends, scores = (whole[name].values.to_numpy() for name in ("start", "end", "score"))
        edges = whole["start"].offsets.to_numpy()
        rows = [
            _without_overlaps(entities, starts, ends, scores) if windows > 1 else entities
            for entities, windows in zip(map(range, edges, edges[1:]), np.diff(bounds), strict=True)
        ]
        offsets = pa.array(bounds_of(np.array(list(map(len, rows)), np.int64)), pa.int32())
        kept_entities = pa.array([entity for row in rows for entity in row], pa.int64())
        return {
            name: pa.ListArray.from_arrays(offsets, lists.values.take(kept_entities), lists.type)
            for name, lists in whole.items()
        }

    def _entities(self, logits: Array, window: Window) -> list[Array]:
        tokens = window.tokens
        if not len(tokens):
            return [np.empty(0, dtype) for dtype in _TYPES.values()]
        words = np.flatnonzero(np.r_[True, ~window.continues_word[1:]])
        probabilities = softmax(logits[window.position + words].astype(np.float64))
        if np.isnan(probabilities).any():
            raise InvalidRowError("The model gives NaN or an infinity for a token.")
        best = probabilities.argmax(axis=1)
        tags = self._tags[best]
        firsts = np.flatnonzero(np.r_[True, (tags[1:] != tags[:-1]) | self._begins[best[1:]]])
        sizes = np.diff(np.r_[firsts, len(words)])
        scores = np.add.reduceat(probabilities.max(axis=1), firsts) / sizes
        starts = tokens.starts[words[firsts]]
        ends = tokens.ends[np.r_[words[firsts[1:]], 0] - 1]
        names = self._names[best[firsts]]
        is_entity = names != _OUTSIDE
        texts = [
            window.text[start:end]
            for start, end in zip(starts[is_entity], ends[is_entity], strict=True)
        ]
        return [
            names[is_entity],
            np.array(texts, object),
            starts[is_entity],
            ends[is_entity],
            scores[is_entity],
        ]

    @cached_property
    def _names(self) -> Array:
        return np.array([label.split("-", 1)[-1] for label in self.labels], object)

    @cached_property
    def _tags(self) -> Array:
        """The tag of each label.

        Neighbours with the same tag are one entity, unless the second begins a new one.
        """
        return np.array(
            [name[2:] if name.startswith(("B-", "I-")) else name for name in self.labels]
        )

    @cached_property
    def _begins(self) -> Array:
        return np.array([label.startswith("B-") for label in self.labels])


def _without_overlaps(entities: range, starts: Array, ends: Array, scores: Array) -> list[int]:
    """Keep the longer of the entities that two windows found in one place, or else the surer."""
    survivors: list[int] = []
    for entity in sorted(entities, key=starts.__getitem__):
        if survivors and starts[entity] < ends[survivors[-1]]:
            survivors[-1] = max(
                survivors[-1],
                entity,
                key=lambda entity: (ends[entity] - starts[entity], scores[entity]),
            )
        else:
            survivors.append(entity)
    return survivors


@dataclass(frozen=True)
class EntityTask(Task):
    tensor: str
    column: str
    labels: tuple[str, ...]
    windows: IntoWindows

    @classmethod
    def of(
        cls, model: PinnedGraph, chosen: str | None, column: str, windows: IntoWindows
    ) -> "EntityTask":
        names = [variable.name for variable in model.bundle.outputs]
        labels = configs.Configs(model.companions).labels(model.origin)
        if not labels:
            raise ModelError(
                f"OnnxEntityExtractor needs a model that labels tokens, with an id2label in the "
                f"{configs.MODEL} beside it, and {model.origin} has none."
            )
        if chosen is None and "logits" not in names:
            chosen, *others = head_outputs(names)
            if others:
                raise ModelError(
                    f"The model gives {format_names(names)}. Choose one with modelOutput."
                )
        return cls(chosen or "logits", column, labels, windows)

    @property
    def splitting(self) -> IntoWindows:
        return self.windows

    @property
    def tensors(self) -> list[str]:
        return [self.tensor]

    def make_head(self, probe_result: ProbeResult) -> EntityHead:
        layout = probe_result.outputs[self.tensor]
        shape = layout.row_shape or ()
        width = (layout.usual_shape or shape)[1:]
        if layout.dtype.kind != "f" or shape[:1] != (None,) or width != (len(self.labels),):
            raise ModelError(
                f"The output {layout.name!r} has the shape {shape_text(layout.row_shape)} for a "
                f"row, and not a score of each of the {len(self.labels)} labels for each token. "
                "Use a model for token classification, or choose another output with modelOutput."
            )
        return EntityHead(self.column, layout, self.labels)
