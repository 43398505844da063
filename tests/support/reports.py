"""Reports that need no Spark."""

import pickle
from dataclasses import replace

import numpy as np
import pyarrow as pa

from sparkml_infer import ScoringReport
from sparkml_infer.inputs.tensors.numbers import all_numbers
from sparkml_infer.monitoring.histogram import Bins, bins_of, finite_span
from sparkml_infer.monitoring.measurements import PartitionTimes
from sparkml_infer.monitoring.sketches import CategorySketch, NumberSketch

TASKS = 3


def report_of(columns, baseline=None, bins=1000, known=None, most_distinct=2048, **fields):
    """`columns` is {name: values}, with None for a null row. Strings are categories."""
    distributions, categories = {}, {}
    for name, values in columns.items():
        array = pa.array(values)
        if pa.types.is_string(array.type):
            sketches = [CategorySketch(known) for _ in range(TASKS)]
            categories[name] = merged(sketches, array, lambda part: part).categories("input")
            continue
        earlier = baseline and baseline.histograms.get(name)
        span = finite_span(all_numbers(array).values)
        edges = bins_of(earlier) if earlier else Bins.over(span, bins)
        sketches = [NumberSketch(edges, most_distinct, seed) for seed in range(TASKS)]
        sketch = merged(sketches, array, all_numbers)
        distributions[name] = sketch.distribution("input", sketch.slot_counter(edges))
    rows = max(map(len, columns.values()))
    usual = {
        "model": "model.onnx",
        "rows_scored": rows,
        "rows_null": 0,
        "rows_invalid": 0,
        "rows_truncated": 0,
        "reasons": (),
        "padding_share": 0.0,
        "partitions": (PartitionTimes(0, "cpu", rows, 1, 0.1, 0.2, 0.3, 0.4),),
        "bottleneck": "The model limits this job.",
    }
    return ScoringReport(
        **usual | fields, distributions=distributions, categories=categories, baseline=baseline
    )


def merged(sketches, array, read):
    """Count a part in each sketch, and merge them as Spark's tasks do."""
    for sketch, rows in zip(sketches, np.array_split(np.arange(len(array)), TASKS), strict=True):
        sketch.add(read(array.slice(rows[0], len(rows)) if len(rows) else array[:0]))
    first, *others = pickle.loads(pickle.dumps(sketches))
    for other in others:
        first.merge(other)
    return first


def in_format_1(report):
    """Return a report as it is loaded from format 1, which has no quantiles or categories."""
    plain = {name: replace(each, quantiles=None) for name, each in report.distributions.items()}
    return replace(report, distributions=plain, categories={})
