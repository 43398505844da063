"""Our copies of the commonest of scikit-learn's transformers, as steps."""

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sparkml_infer.batching.arrays import Array
from sparkml_infer.engines.native import steps
from sparkml_infer.engines.python.parts import package_of, transformers_of
from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.importers.values import PipelineTracer

_UNDO = {"add": np.subtract, "subtract": np.add, "multiply": np.divide, "divide": np.multiply}
#: The library is faster with more categories, since it keeps their columns sparse.
_MOST_CATEGORIES = 1000


def add_step(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    """Return the values that `step` makes of `inputs`."""
    if step is None or isinstance(step, str):
        if step == "drop":
            return []
        return inputs
    name = type(step).__name__
    # A subclass may transform in a way of its own.
    if package_of(type(step)) not in ("sklearn", "imblearn") or name not in _KNOWN:
        raise UnsupportedModelError(f"its step {name} is not one of those that are copied")
    return _KNOWN[name](values, step, inputs)


def add_steps(values: PipelineTracer, transformers: Sequence[Any], inputs: list[int]) -> list[int]:
    for step in transformers:
        inputs = add_step(values, step, inputs)
    return inputs


def _transform(step: Any, rows: Array) -> Any:
    names = getattr(step, "feature_names_in_", None)
    return step.transform(rows if names is None else pd.DataFrame(rows, columns=names))


def _pipeline(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    return add_steps(values, transformers_of(step), inputs)


def _by_columns(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    chosen = step._transformer_to_input_indices
    outputs = []
    for name, part, _ in step.transformers_:
        part_outputs = []
        if part_inputs := [inputs[place] for place in chosen[name]]:
            part_outputs = add_step(values, part, part_inputs)
        if part_outputs and (weight := (step.transformer_weights or {}).get(name)) is not None:
            part_outputs = _arithmetic(
                values, part_outputs, [("multiply", weight)], rounds_values=True
            )
        outputs += part_outputs
    return outputs


def _identity(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    """Import the FunctionTransformer that scikit-learn itself uses to pass columns through."""
    name = getattr(getattr(step.func, "func", step.func), "__name__", "")
    if step.func is not None and name != "check_array":
        raise UnsupportedModelError(f"its FunctionTransformer runs the function {name!r}")
    return inputs


def _scaler(operations: Callable[[Any], list[tuple[str, Any]]]) -> Callable[..., list[int]]:
    def add(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
        values.require(inputs, ["an infinity"], type(step).__name__)
        done = [(name, value) for name, value in operations(step) if value is not None]
        outputs = _arithmetic(values, inputs, done, rounds_values=False)
        # Releases of scikit-learn differ in whether they round their own values for float32 rows.
        rows = np.random.RandomState(0).standard_normal((16, len(inputs))).astype(np.float32)
        last_step = values.steps[-1]
        if not np.array_equal(
            steps.prepare(last_step, Path(), 1)(rows.T).T, _transform(step, rows)
        ):
            values.steps[-1] = replace(
                last_step, settings={**last_step.settings, "rounds_values": True}
            )
        return outputs

    return add


def _arithmetic(
    values: PipelineTracer, inputs: list[int], done: Sequence[tuple[str, Any]], rounds_values: bool
) -> list[int]:
    names = [name for name, _ in done]
    operands = np.array([np.broadcast_to(value, len(inputs)) for _, value in done], np.float64)

    def undo(position: int, results: Array) -> Array:
        for name, operand in reversed(list(zip(names, operands, strict=True))):
            if name in _UNDO:
                results = _UNDO[name](results, operand[position])
        return results

    outputs = [
        values.derived(value_id, functools.partial(undo, place))
        for place, value_id in enumerate(inputs)
    ]
    settings = {"operations": names, "values": operands, "rounds_values": rounds_values}
    return values.add("arithmetic", inputs, outputs, **settings)


def _clipped(step: Any, low: float, high: float) -> list[tuple[str, Any]]:
    if not getattr(step, "clip", False):
        return []
    return [("maximum", low), ("minimum", high)]


def _impute(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    values.require(inputs, ["an infinity"], "SimpleImputer")
    filled_places = [place for place, value in enumerate(step.statistics_) if not pd.isna(value)]
    fills = step.statistics_[filled_places]
    filled = [inputs[place] for place in filled_places]
    # It fills in the type of the rows that it was fitted on.
    fills = fills.astype(getattr(step, "_fill_dtype", fills.dtype))
    numbers = [
        values.number_of(value_id, fill) for value_id, fill in zip(filled, fills, strict=True)
    ]
    outputs = [replace(values.values[value_id], missing_with=frozenset()) for value_id in filled]
    markers = _markers(values, step, filled)
    for place, value_id in enumerate(filled):
        # An imputer that looks for NaN passes None on.
        if values.source_of(value_id).marker is None and step.missing_values is not None:
            numbers[place] = np.nan
            outputs[place] = values.values[value_id]
    results = values.add("fill", filled, outputs, markers=markers, values=numbers)
    return results + (_indicate(values, step.indicator_, inputs) if step.add_indicator else [])


def _indicate(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    chosen = [inputs[place] for place in step.features_]
    outputs = list(map(values.opaque, chosen))
    return values.add("is_missing", chosen, outputs, markers=_markers(values, step, chosen))


def _markers(values: PipelineTracer, step: Any, inputs: list[int]) -> list[float]:
    marker = step.missing_values
    for value_id in inputs:
        if values.values[value_id].is_original and (marker is None or not pd.isna(marker)):
            values.source_of(value_id).marker = marker
    return [
        np.nan if pd.isna(marker) else values.number_of(value_id, marker) for value_id in inputs
    ]


def _encode(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    """Import an encoder by having it encode each category, so that all its options hold."""
    title = type(step).__name__
    if sum(map(len, step.categories_)) > _MOST_CATEGORIES:
        raise UnsupportedModelError(f"its {title} has over {_MOST_CATEGORIES:,} categories")
    step = copy.copy(step)
    is_one_hot = hasattr(step, "drop_idx_")
    step.sparse_output = True
    step._sklearn_output_config = {"transform": "default"}
    usual = np.array([categories[0] for categories in step.categories_], object)

    def encoded(place: int, categories: Sequence[Any]) -> Array:
        rows = np.tile(usual, (len(categories), 1))
        rows[:, place] = categories
        is_numeric = all(categories.dtype.kind in "biuf" for categories in step.categories_)
        results = _transform(step, rows.astype(np.float64) if is_numeric else rows)
        if not is_one_hot:
            return np.asarray(results, np.float64).reshape(len(rows), len(inputs), -1)[:, place]
        start = sum(step._n_features_outs[:place])
        count = step._n_features_outs[place]
        hot: Array = results.tocsr()[:, start : start + count] @ np.arange(1.0, count + 1) - 1
        return hot[:, np.newaxis]

    def if_taken(place: int, category: Any) -> Array | None:
        try:
            return encoded(place, [category])
        except (ValueError, TypeError):
            return None

    outputs = []
    for place, (value_id, categories) in enumerate(zip(inputs, step.categories_, strict=True)):
        known = categories[~pd.isna(categories)]
        lacking = categories[pd.isna(categories)]
        marker = lacking[-1] if len(lacking) else np.nan
        if marker is None and values.values[value_id].missing_with:
            values.source_of(value_id).marker = None
        is_text = any(isinstance(category, str) for category in known)
        other: str | float
        if is_text:
            other = "".join(map(str, known[-2:])) + "\x7f"
        else:
            other = max(known, default=0) + 1.0
        unseen = if_taken(place, other)
        missing = if_taken(place, marker)
        if missing is None:
            values.require([value_id], ["NaN"], title)
        table = encoded(place, [*known, categories[0]])
        table = np.vstack(
            [table[:-1], *(table[-1:] if row is None else row for row in (unseen, missing))]
        )
        looked_up = values.look_up(value_id, known.tolist(), table, unseen is not None, title)
        if is_one_hot:
            outputs += _one_hot(values, looked_up[0], step._n_features_outs[place])
        else:
            outputs += looked_up
    return outputs


def _one_hot(values: PipelineTracer, value_id: int, count: int) -> list[int]:
    return values.add("one_hot", [value_id], [values.opaque(value_id)] * count, count=int(count))


def refusals(run: Callable[[Array], Any], usual: Array) -> list[str]:
    """Return which of "NaN" and "an infinity" a library refuses in place of the usual numbers."""
    refused = []
    for value_kind, value in (("NaN", np.nan), ("an infinity", np.inf)):
        try:
            run(np.full_like(usual, value))
        except Exception:  # Each library has an error class of its own.
            refused.append(value_kind)
    return refused


_KNOWN: dict[str, Callable[[PipelineTracer, Any, list[int]], list[int]]] = {
    "ColumnTransformer": _by_columns,
    "FunctionTransformer": _identity,
    "MaxAbsScaler": _scaler(lambda scaler: [("divide", scaler.scale_), *_clipped(scaler, -1, 1)]),
    "MinMaxScaler": _scaler(
        lambda scaler: [
            ("multiply", scaler.scale_),
            ("add", scaler.min_),
            *_clipped(scaler, *scaler.feature_range),
        ]
    ),
    "OneHotEncoder": _encode,
    "OrdinalEncoder": _encode,
    "Pipeline": _pipeline,
    "RobustScaler": _scaler(
        lambda scaler: [("subtract", scaler.center_), ("divide", scaler.scale_)]
    ),
    "SimpleImputer": _impute,
    "StandardScaler": _scaler(
        lambda scaler: [
            ("subtract", scaler.mean_ if scaler.with_mean else None),
            ("divide", scaler.scale_),
        ]
    ),
    "TargetEncoder": _encode,
}
