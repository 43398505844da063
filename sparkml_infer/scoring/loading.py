"""Cutting an Arrow batch into feeds, so that encoded rows never fill the memory."""

import os
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from sparkml_infer.batching.choosing import windows
from sparkml_infer.batching.staging import StagedLoader
from sparkml_infer.columns.encoders import BUCKET_BYTES, Resources
from sparkml_infer.model.devices import Device
from sparkml_infer.scoring.feed import Feed
from sparkml_infer.scoring.plan import ScoringPlan


def load_feeds(batch: pa.RecordBatch, plan: ScoringPlan, device: Device) -> Iterable[Feed]:
    resources = Resources(plan.bundle.folder, plan.options.num_threads or os.cpu_count() or 1)
    if not plan.encoders:
        return [Feed(batch, plan, resources)]

    def load(rows: range) -> Feed:
        return Feed(batch.slice(rows.start, len(rows)), plan, resources)

    row_bytes = np.sum([encoder.row_bytes(batch) for encoder in plan.encoders], axis=0)
    buckets = windows(row_bytes, BUCKET_BYTES, multiple=plan.batch_size or 1)
    # On a CPU, decoding images beside the model only slows both.
    overlaps = device.kind == "cuda" or plan.has_tokens
    return StagedLoader(buckets, load) if overlaps else map(load, buckets)
