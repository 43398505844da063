"""Reports that need no Spark."""

import numpy as np

from sparkml_infer import Histogram, ScoringReport, StatsType
from sparkml_infer.monitoring.measurements import Distribution, PartitionTimes


def report_of(columns, baseline=None, bins=1000, **fields):
    """`columns` is {name: values}, with None for a null row."""
    distributions = {}
    for name, values in columns.items():
        earlier = baseline and baseline.histograms.get(name)
        present = np.array([value for value in values if value is not None], float)
        span = earlier and (earlier.min_value, earlier.max_value)
        histogram = Histogram.of(StatsType.ACTIVATIONS, present, bins, span)
        distributions[name] = Distribution("input", histogram, len(values) - len(present))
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
    return ScoringReport(**usual | fields, distributions=distributions, baseline=baseline)
