"""Embedding the candidate labels of a model like CLIP, once and on the driver."""

import functools
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql.types import StringType, StructField, StructType

from sparkml_infer.batching.arrays import Array
from sparkml_infer.inputs.columns import Columns
from sparkml_infer.model.configs import Configs
from sparkml_infer.scoring.model import ModelReference, with_companions
from sparkml_infer.scoring.planner import make_plan
from sparkml_infer.scoring.scorer import Scorer
from sparkml_infer.stages.embedder import OnnxEmbedder
from sparkml_infer.tasks.classification.zero_shot import TEXT_EMBEDS

_COLUMN = "label"


def embed_labels(pinned: ModelReference, configs: Configs, texts: tuple[str, ...]) -> Array:
    return _embed(pinned, tuple(configs.files.items()), texts)


@functools.lru_cache(maxsize=16)
def _embed(
    pinned: ModelReference, companions: tuple[tuple[str, Path], ...], texts: tuple[str, ...]
) -> Array:
    embedder = OnnxEmbedder(
        model=with_companions(pinned, dict(companions)),
        inputCol=_COLUMN,
        modelOutput=TEXT_EMBEDS,
        normalize=True,
        device="cpu",
    )
    columns = Columns(StructType([StructField(_COLUMN, StringType())]))
    scorer = Scorer(make_plan(embedder._request(), columns))
    pieces = scorer.score(pa.record_batch([pa.array(texts)], [_COLUMN]))
    return np.array([row for piece in pieces for row in piece.column(0).to_pylist()])
