"""scikit-learn's transformers as steps. Any that is not known here is converted to ONNX."""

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
from sparkml_infer.errors import UnsupportedModelError
from sparkml_infer.importers.base import dense, differences
from sparkml_infer.importers.estimators import converted
from sparkml_infer.importers.trial_rows import rows_near
from sparkml_infer.importers.values import PipelineTracer, TracedValue
from sparkml_infer.model.native import Step
from sparkml_infer.storage import store

_UNDO = {"add": np.subtract, "subtract": np.add, "multiply": np.divide, "divide": np.multiply}
_PRECISE = 1e-9
_CLOSE = 1e-6
_TRIAL_ROWS = 256


def add_step(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    """Return the values that `step` makes of `inputs`."""
    if step is None or isinstance(step, str):
        if step == "drop":
            return []
        return inputs
    # A subclass that transforms in a way of its own is not what it derives from.
    for kind in type(step).__mro__:
        if kind.__module__.startswith("sklearn.") and kind.__name__ in _KNOWN:
            return _KNOWN[kind.__name__](values, step, inputs)
        if "transform" in vars(kind) and not kind.__module__.startswith("sklearn."):
            break
    return _convert_to_onnx(values, step, inputs)


def add_steps(values: PipelineTracer, transformers: Sequence[Any], inputs: list[int]) -> list[int]:
    for step in transformers:
        inputs = add_step(values, step, inputs)
    return inputs


def transformers_of(pipeline: Any) -> list[Any]:
    """Return a pipeline's transformers, without the samplers that act only while it is fitted."""
    return [step for _, step in pipeline.steps if not hasattr(step, "fit_resample")]


def _transform(step: Any, rows: Array) -> Any:
    names = getattr(step, "feature_names_in_", None)
    return step.transform(rows if names is None else pd.DataFrame(rows, columns=names))


def _pipeline(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    return add_steps(values, transformers_of(step), inputs)


def _by_columns(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    chosen = step._transformer_to_input_indices
    parts = [
        (name, part, [inputs[value_id] for value_id in chosen[name]])
        for name, part, _ in step.transformers_
    ]
    return _side_by_side(values, step, parts)


def _union(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    return _side_by_side(values, step, [(*entry, inputs) for entry in step.transformer_list])


def _side_by_side(values: PipelineTracer, step: Any, parts: Sequence[tuple[Any, ...]]) -> list[int]:
    outputs = []
    for name, part, inputs in parts:
        part_outputs = []
        if inputs:
            part_outputs = add_step(values, part, inputs)
        if part_outputs and (weight := (step.transformer_weights or {}).get(name)) is not None:
            part_outputs = _arithmetic(
                values, part_outputs, [("multiply", weight)], rounds_values=True
            )
        outputs += part_outputs
    return outputs


def _select(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    return [inputs[value_id] for value_id in step.get_support(indices=True)]


def _function(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    function = step.func
    name = getattr(getattr(function, "func", function), "__name__", "")
    if function is None or name == "check_array":
        return inputs
    if name not in steps.FUNCTIONS or function is not getattr(np, name) or step.kw_args:
        raise UnsupportedModelError(
            f"its FunctionTransformer runs the Python function {name!r}. Do that step in Spark, "
            "and give the steps after it as the model"
        )
    outputs = [
        values.derived(value_id, lambda numbers: np.minimum(abs(numbers), 10) + 0.5)
        for value_id in inputs
    ]
    return values.add("function", inputs, outputs, name=name)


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


def _discretise(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    values.require(inputs, ["NaN", "an infinity"], "KBinsDiscretizer")
    outputs = []
    for value_id, edges in zip(inputs, step.bin_edges_, strict=True):
        if inverse := values.values[value_id].inverse:
            values.source_of(value_id).samples = inverse(
                np.append(np.nan_to_num(edges), edges[1:-1] / 2)
            )
        bin_numbers = values.add("bins", [value_id], [values.opaque(value_id)], edges=edges[1:-1])
        if step.encode == "ordinal":
            outputs += bin_numbers
        else:
            outputs += _one_hot(values, bin_numbers[0], len(edges) - 1)
    return outputs


def _binarise(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    edges = [float(np.nextafter(step.threshold, np.inf))]
    return values.add("bins", inputs, list(map(values.opaque, inputs)), edges=edges)


def _power(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    if step.method != "yeo-johnson":
        return _convert_to_onnx(values, step, inputs)
    _require_as(values, step, inputs)
    outputs = [replace(values.derived(value_id), inverse=None) for value_id in inputs]
    results = values.add("yeo_johnson", inputs, outputs, powers=step.lambdas_)
    if step.standardize:
        return add_step(values, step._scaler, results)
    return results


def _multiply(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    outputs = [values.opaque(inputs[0])] * len(step.powers_)
    return values.add("products", inputs, outputs, powers=step.powers_)


def _normalise(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    return values.add("normalise", inputs, list(map(values.opaque, inputs)), norm=step.norm)


def _vectorise(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    params = {"norm": None, "use_idf": False, **step.get_params()}
    if any(callable(params[key]) for key in ("analyzer", "preprocessor", "tokenizer")):
        raise UnsupportedModelError(f"its {type(step).__name__} runs a Python function of your own")
    vocabulary = step.get_feature_names_out().tolist()
    stop_words = sorted(step.get_stop_words() or ()) or None
    values.keep_as_text(inputs[0], vocabulary)
    settings = {key: params[key] for key in steps.WORD_SETTINGS if key in params}
    settings |= {"vocabulary": vocabulary, "stop_words": stop_words}
    settings |= {"idf": step.idf_} if params["use_idf"] else {}
    return values.add("words", inputs, [values.opaque(inputs[0])] * len(vocabulary), **settings)


def _weigh_words(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    """Join a TfidfTransformer to the CountVectorizer before it."""
    if not values.steps or values.steps[-1].kind != "words":
        return _convert_to_onnx(values, step, inputs)
    last = values.steps[-1]
    if last.settings["norm"] or last.settings["use_idf"] or len(inputs) != last.count:
        return _convert_to_onnx(values, step, inputs)
    settings = {key: getattr(step, key) for key in ("norm", "sublinear_tf", "use_idf")}
    settings |= {"idf": step.idf_.tolist()} if step.use_idf else {}
    values.steps[-1] = replace(last, settings={**last.settings, **settings})
    return inputs


def _convert_to_onnx(values: PipelineTracer, step: Any, inputs: list[int]) -> list[int]:
    title = type(step).__name__
    _require_as(values, step, inputs)
    rows = rows_near(step, len(inputs), _TRIAL_ROWS, None)
    if getattr(step, "method", None) == "box-cox":
        rows = abs(rows) + 1
    failure = None
    for dtype in (np.float64, np.float32):
        try:
            entry = converted(step, len(inputs), dtype)
            expected = dense(_transform(step, rows))
            actual = steps.prepare(Step("graph", [], 0, entry), store.own_folder(), 1)(rows.T).T
            if (gap := differences(actual, expected).max()) > _CLOSE:
                raise UnsupportedModelError(f"its results differ by {gap:.2g}")
        except Exception as error:
            failure = failure or error
            continue
        values.are_precise &= bool(gap < _PRECISE) and dtype is np.float64
        passed = frozenset[int]().union(
            *(values.values[value_id].missing_with for value_id in inputs)
        )
        output_value = TracedValue(
            values.values[inputs[0]].source, frozenset() if "Imputer" in title else passed
        )
        return values.add("graph", inputs, [output_value] * expected.shape[1], **entry)
    raise UnsupportedModelError(
        f"skl2onnx cannot convert its step {title} exactly: {first_line(failure)}"
    )


def _require_as(values: PipelineTracer, step: Any, inputs: list[int]) -> None:
    refused = refusals(functools.partial(_transform, step), np.ones((1, len(inputs))))
    values.require(inputs, refused, type(step).__name__)


def refusals(run: Callable[[Array], Any], usual: Array) -> list[str]:
    """Return which of "NaN" and "an infinity" a library refuses in place of the usual numbers."""
    refused = []
    for value_kind, value in (("NaN", np.nan), ("an infinity", np.inf)):
        try:
            run(np.full_like(usual, value))
        except Exception:  # Each library has an error class of its own.
            refused.append(value_kind)
    return refused


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or repr(error)


_KNOWN: dict[str, Callable[[PipelineTracer, Any, list[int]], list[int]]] = {
    "Binarizer": _binarise,
    "ColumnTransformer": _by_columns,
    "CountVectorizer": _vectorise,
    "FeatureUnion": _union,
    "FunctionTransformer": _function,
    "KBinsDiscretizer": _discretise,
    "MaxAbsScaler": _scaler(lambda scaler: [("divide", scaler.scale_), *_clipped(scaler, -1, 1)]),
    "MinMaxScaler": _scaler(
        lambda scaler: [
            ("multiply", scaler.scale_),
            ("add", scaler.min_),
            *_clipped(scaler, *scaler.feature_range),
        ]
    ),
    "MissingIndicator": _indicate,
    "Normalizer": _normalise,
    "OneHotEncoder": _encode,
    "OrdinalEncoder": _encode,
    "Pipeline": _pipeline,
    "PolynomialFeatures": _multiply,
    "PowerTransformer": _power,
    "RobustScaler": _scaler(
        lambda scaler: [("subtract", scaler.center_), ("divide", scaler.scale_)]
    ),
    "SelectorMixin": _select,
    "SimpleImputer": _impute,
    "StandardScaler": _scaler(
        lambda scaler: [
            ("subtract", scaler.mean_ if scaler.with_mean else None),
            ("divide", scaler.scale_),
        ]
    ),
    "TargetEncoder": _encode,
    "TfidfTransformer": _weigh_words,
}
