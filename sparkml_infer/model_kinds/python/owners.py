"""Finding the column that each of a pipeline's features is made from, whatever its steps are.

Columns of made-up rows are shuffled, and the features are watched for changes. Each bit of a
column's position divides the columns in two. A feature that is made from one column changes with
exactly one half in each division, and those halves spell the position.
"""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkml_infer.batching.arrays import Mask
from sparkml_infer.engines.python.frames import model_input
from sparkml_infer.engines.python.parts import library_classes, walk
from sparkml_infer.engines.python.runner import ObjectRunner
from sparkml_infer.importers.quiet import quietly
from sparkml_infer.inputs.features.frame_kind import FrameBinding
from sparkml_infer.model.python_model import FrameLayout
from sparkml_infer.model_kinds.python.trials import Trial, made_up_rows

_FEWEST_ROWS = 128
_MOST_ROWS = 1024
#: Made-up numbers are small and positive, and a step may treat others differently.
_FACTORS = (0.01, 1, 3, 100, 10_000)


def find_owners(model: Any, trial: Trial, frame: FrameBinding, names: Sequence[str]) -> list[str]:
    """Return for each feature its column, or else its own name if it is made from several."""
    layout = trial.layout
    runner = ObjectRunner(model, None)
    columns = list(frame.column_names)
    if len(columns) == 1:
        return columns * len(names)
    bits = np.arange((len(columns) - 1).bit_length())
    halves = np.arange(len(columns)) >> bits[:, np.newaxis] & 1
    changes = np.zeros((len(bits), 2, len(names)), bool)
    for rows in _varied_rows(trial, frame):
        with contextlib.suppress(Exception), quietly():  # A step may refuse some of these rows.
            changes |= _changes(runner.transformed, rows, layout, halves)
    has_one_column = (changes[:, 0] != changes[:, 1]).all(axis=0)
    positions = (1 << bits) @ changes[:, 1]
    known_as = dict(zip((column.name for column in layout.columns), columns, strict=True))
    groups = _single_column_groups(model)
    owners = []
    for feature, name in enumerate(names):
        if has_one_column[feature] and positions[feature] < len(columns):
            owners.append(columns[positions[feature]])
        elif changes[:, :, feature].any():
            owners.append(name)
        else:  # It is for a rare value, such as a word, so only its name shows its column.
            column = groups.get(name.rpartition("__")[0]) or _named_column(name, list(known_as))
            owners.append(known_as.get(str(column), name))
    return owners


def _varied_rows(trial: Trial, frame: FrameBinding) -> Iterator[pa.RecordBatch]:
    most_values = max(len(column.hint.values) for column in trial.layout.columns)
    count = int(np.clip(most_values, _FEWEST_ROWS, _MOST_ROWS))
    rows = made_up_rows(trial.layout, frame.fields, count, trial.guess)
    yield rows
    random = np.random.RandomState(0)
    listed = {column.source for column in trial.layout.columns if column.hint.values}
    for factors in (_FACTORS, (*_FACTORS, -1, 0)):
        arrays = []
        for name, array in zip(rows.schema.names, rows.columns, strict=True):
            is_number = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
            if is_number and name not in listed:
                scaled = array.to_numpy() * random.choice(factors, count)
                array = pa.array(scaled).cast(array.type, safe=False)
            arrays.append(array)
        yield pa.RecordBatch.from_arrays(arrays, rows.schema.names)
    with_nulls = (pa.array(np.arange(count), mask=random.rand(count) < 0.2) for _ in rows.columns)
    yield pa.RecordBatch.from_arrays(list(map(pa.Array.take, rows, with_nulls)), rows.schema.names)


def _changes(
    transform: Callable[[Any], Any], rows: pa.RecordBatch, layout: FrameLayout, halves: Any
) -> Mask:
    """Return whether each feature changes with each half of the columns, for each division."""

    def features(is_shuffled: Mask) -> Any:
        data = model_input(rows, layout)
        order = np.roll(np.arange(len(data)), 1)
        if isinstance(data, pd.DataFrame):
            for name in data.columns[is_shuffled]:
                data[name] = data[name].take(order).reset_index(drop=True)
        else:
            data[:, is_shuffled] = data[order][:, is_shuffled]
        transformed = transform(data)
        return transformed.tocsr() if hasattr(transformed, "tocsr") else pd.DataFrame(transformed)

    def differs(transformed: Any) -> Mask:
        if isinstance(transformed, pd.DataFrame):
            is_equal = transformed.astype(object) == usual.astype(object)
            return ~np.asarray((is_equal | (transformed.isna() & usual.isna())).all())
        return np.asarray((transformed != usual).sum(axis=0)).ravel() > 0

    usual = features(np.zeros(halves.shape[1], bool))
    return np.array([[differs(features(half == side)) for side in (0, 1)] for half in halves])


def _single_column_groups(model: Any) -> dict[str, str]:
    """Return the column of each part of a ColumnTransformer that takes only one, by its name."""
    groups = {}
    for _, part in walk(model):
        if "ColumnTransformer" in library_classes(part) and hasattr(part, "feature_names_in_"):
            for name, positions in part._transformer_to_input_indices.items():
                if len(positions) == 1:
                    groups[name] = part.feature_names_in_[positions[0]]
    return groups


def _named_column(feature: str, columns: Sequence[str]) -> str | None:
    """Return the one column whose name stands in a feature's, as `plan` in `cat__plan_basic`."""
    named = [column for column in columns if re.search(rf"(^|_){re.escape(column)}(_|$)", feature)]
    longest = max(named, key=len, default="")
    if named and all(column in longest for column in named):
        return longest
    return None
