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
from sparkml_infer.errors import Inexact
from sparkml_infer.importers.base import dense, differences
from sparkml_infer.importers.estimators import converted
from sparkml_infer.importers.trial_rows import rows_near
from sparkml_infer.importers.values import Value, Values
from sparkml_infer.model.native import Step
from sparkml_infer.storage import store

_UNDO = {"add": np.subtract, "subtract": np.add, "multiply": np.divide, "divide": np.multiply}
_PRECISE, _CLOSE = 1e-9, 1e-6
_TRIAL_ROWS = 256


def add_step(values: Values, step: Any, inputs: list[int]) -> list[int]:
    """The values that `step` makes of `inputs`."""
    if step is None or isinstance(step, str):
        return [] if step == "drop" else inputs
    # A subclass that transforms in a way of its own is not what it derives from.
    for kind in type(step).__mro__:
        if kind.__module__.startswith("sklearn.") and kind.__name__ in _KNOWN:
            return _KNOWN[kind.__name__](values, step, inputs)
        if "transform" in vars(kind) and not kind.__module__.startswith("sklearn."):
            break
    return _converted(values, step, inputs)


def add_steps(values: Values, transformers: Sequence[Any], inputs: list[int]) -> list[int]:
    for step in transformers:
        inputs = add_step(values, step, inputs)
    return inputs


def transformers_of(pipeline: Any) -> list[Any]:
    """imbalanced-learn's samplers act only while a pipeline is fitted."""
    return [step for _, step in pipeline.steps if not hasattr(step, "fit_resample")]


def _transform(step: Any, rows: Array) -> Any:
    names = getattr(step, "feature_names_in_", None)
    return step.transform(rows if names is None else pd.DataFrame(rows, columns=names))


def _pipeline(values: Values, step: Any, inputs: list[int]) -> list[int]:
    return add_steps(values, transformers_of(step), inputs)


def _by_columns(values: Values, step: Any, inputs: list[int]) -> list[int]:
    chosen = step._transformer_to_input_indices
    parts = [
        (name, part, [inputs[at] for at in chosen[name]]) for name, part, _ in step.transformers_
    ]
    return _side_by_side(values, step, parts)


def _union(values: Values, step: Any, inputs: list[int]) -> list[int]:
    return _side_by_side(values, step, [(*named, inputs) for named in step.transformer_list])


def _side_by_side(values: Values, step: Any, parts: Sequence[tuple[Any, ...]]) -> list[int]:
    made = []
    for name, part, inputs in parts:
        own = add_step(values, part, inputs) if inputs else []
        if own and (weight := (step.transformer_weights or {}).get(name)) is not None:
            own = _arithmetic(values, own, [("multiply", weight)], rounds_values=True)
        made += own
    return made


def _select(values: Values, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    return [inputs[at] for at in step.get_support(indices=True)]


def _function(values: Values, step: Any, inputs: list[int]) -> list[int]:
    function = step.func
    name = getattr(getattr(function, "func", function), "__name__", "")
    if function is None or name == "check_array":
        return inputs
    if name not in steps.FUNCTIONS or function is not getattr(np, name) or step.kw_args:
        raise Inexact(
            f"its FunctionTransformer runs the Python function {name!r}. Do that step in Spark, "
            "and give the steps after it as the model"
        )
    made = [values.derived(at, lambda v: np.minimum(abs(v), 10) + 0.5) for at in inputs]
    return values.add("function", inputs, made, name=name)


def _scaler(operations: Callable[[Any], list[tuple[str, Any]]]) -> Callable[..., list[int]]:
    def add(values: Values, step: Any, inputs: list[int]) -> list[int]:
        values.require(inputs, ["an infinity"], type(step).__name__)
        done = [(name, value) for name, value in operations(step) if value is not None]
        made = _arithmetic(values, inputs, done, rounds_values=False)
        # Releases of scikit-learn differ in whether they round their own values for float32 rows.
        rows = np.random.RandomState(0).standard_normal((16, len(inputs))).astype(np.float32)
        own = values.steps[-1]
        if not np.array_equal(steps.prepare(own, Path(), 1)(rows.T).T, _transform(step, rows)):
            values.steps[-1] = replace(own, settings={**own.settings, "rounds_values": True})
        return made

    return add


def _arithmetic(
    values: Values, inputs: list[int], done: Sequence[tuple[str, Any]], rounds_values: bool
) -> list[int]:
    names = [name for name, _ in done]
    operands = np.array([np.broadcast_to(value, len(inputs)) for _, value in done], np.float64)

    def undo(position: int, results: Array) -> Array:
        for name, operand in reversed(list(zip(names, operands, strict=True))):
            results = _UNDO[name](results, operand[position]) if name in _UNDO else results
        return results

    made = [values.derived(at, functools.partial(undo, place)) for place, at in enumerate(inputs)]
    settings = {"operations": names, "values": operands, "rounds_values": rounds_values}
    return values.add("arithmetic", inputs, made, **settings)


def _clipped(step: Any, low: float, high: float) -> list[tuple[str, Any]]:
    return [("maximum", low), ("minimum", high)] if getattr(step, "clip", False) else []


def _impute(values: Values, step: Any, inputs: list[int]) -> list[int]:
    values.require(inputs, ["an infinity"], "SimpleImputer")
    kept = [place for place, value in enumerate(step.statistics_) if not pd.isna(value)]
    fills, filled = step.statistics_[kept], [inputs[place] for place in kept]
    # It fills in the type of the rows that it was fitted on.
    fills = fills.astype(getattr(step, "_fill_dtype", fills.dtype))
    numbers = [values.number_of(at, fill) for at, fill in zip(filled, fills, strict=True)]
    made = [replace(values.values[at], missing_with=frozenset()) for at in filled]
    markers = _markers(values, step, filled)
    results = values.add("fill", filled, made, markers=markers, values=numbers)
    return results + (_indicate(values, step.indicator_, inputs) if step.add_indicator else [])


def _indicate(values: Values, step: Any, inputs: list[int]) -> list[int]:
    chosen = [inputs[place] for place in step.features_]
    made = list(map(values.opaque, chosen))
    return values.add("is_missing", chosen, made, markers=_markers(values, step, chosen))


def _markers(values: Values, step: Any, inputs: list[int]) -> list[float]:
    marker = step.missing_values
    for at in inputs:
        if values.values[at].is_original and (marker is None or not pd.isna(marker)):
            values.source_of(at).marker = marker
    return [np.nan if pd.isna(marker) else values.number_of(at, marker) for at in inputs]


def _encode(values: Values, step: Any, inputs: list[int]) -> list[int]:
    """The encoder itself is asked what it makes of each category, so that its options all hold."""
    title, step = type(step).__name__, copy.copy(step)
    is_one_hot = hasattr(step, "drop_idx_")
    step.sparse_output, step._sklearn_output_config = True, {"transform": "default"}
    usual = np.array([categories[0] for categories in step.categories_], object)

    def encoded(place: int, categories: Sequence[Any]) -> Array:
        rows = np.tile(usual, (len(categories), 1))
        rows[:, place] = categories
        is_numeric = all(own.dtype.kind in "biuf" for own in step.categories_)
        results = _transform(step, rows.astype(np.float64) if is_numeric else rows)
        if not is_one_hot:
            return np.asarray(results, np.float64).reshape(len(rows), len(inputs), -1)[:, place]
        start, count = sum(step._n_features_outs[:place]), step._n_features_outs[place]
        hot: Array = results.tocsr()[:, start : start + count] @ np.arange(1.0, count + 1) - 1
        return hot[:, np.newaxis]

    def if_taken(place: int, category: Any) -> Array | None:
        try:
            return encoded(place, [category])
        except (ValueError, TypeError):
            return None

    made = []
    for place, (at, categories) in enumerate(zip(inputs, step.categories_, strict=True)):
        known, lacking = categories[~pd.isna(categories)], categories[pd.isna(categories)]
        marker = lacking[-1] if len(lacking) else np.nan
        if marker is None and values.values[at].missing_with:
            values.source_of(at).marker = None
        is_text = any(isinstance(category, str) for category in known)
        other = "".join(map(str, known[-2:])) + "\x7f" if is_text else max(known, default=0) + 1.0
        unseen, missing = if_taken(place, other), if_taken(place, marker)
        if missing is None:
            values.require([at], ["NaN"], title)
        table = encoded(place, [*known, categories[0]])
        table = np.vstack(
            [table[:-1], *(table[-1:] if e is None else e for e in (unseen, missing))]
        )
        own = values.look_up(at, known.tolist(), table, unseen is not None, title)
        made += _one_hot(values, own[0], step._n_features_outs[place]) if is_one_hot else own
    return made


def _one_hot(values: Values, at: int, count: int) -> list[int]:
    return values.add("one_hot", [at], [values.opaque(at)] * count, count=int(count))


def _discretise(values: Values, step: Any, inputs: list[int]) -> list[int]:
    values.require(inputs, ["NaN", "an infinity"], "KBinsDiscretizer")
    made = []
    for at, edges in zip(inputs, step.bin_edges_, strict=True):
        if inverse := values.values[at].inverse:
            values.source_of(at).samples = inverse(np.append(np.nan_to_num(edges), edges[1:-1] / 2))
        own = values.add("bins", [at], [values.opaque(at)], edges=edges[1:-1])
        made += own if step.encode == "ordinal" else _one_hot(values, own[0], len(edges) - 1)
    return made


def _binarise(values: Values, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    edges = [float(np.nextafter(step.threshold, np.inf))]
    return values.add("bins", inputs, list(map(values.opaque, inputs)), edges=edges)


def _power(values: Values, step: Any, inputs: list[int]) -> list[int]:
    if step.method != "yeo-johnson":
        return _converted(values, step, inputs)
    _require_as(values, step, inputs)
    made = [replace(values.derived(at), inverse=None) for at in inputs]
    results = values.add("yeo_johnson", inputs, made, powers=step.lambdas_)
    return add_step(values, step._scaler, results) if step.standardize else results


def _multiply(values: Values, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    made = [values.opaque(inputs[0])] * len(step.powers_)
    return values.add("products", inputs, made, powers=step.powers_)


def _normalise(values: Values, step: Any, inputs: list[int]) -> list[int]:
    _require_as(values, step, inputs)
    return values.add("normalise", inputs, list(map(values.opaque, inputs)), norm=step.norm)


def _vectorise(values: Values, step: Any, inputs: list[int]) -> list[int]:
    given = {"norm": None, "use_idf": False, **step.get_params()}
    if any(callable(given[key]) for key in ("analyzer", "preprocessor", "tokenizer")):
        raise Inexact(f"its {type(step).__name__} runs a Python function of your own")
    vocabulary = step.get_feature_names_out().tolist()
    stop_words = sorted(step.get_stop_words() or ()) or None
    values.keep_as_text(inputs[0], vocabulary)
    settings = {key: given[key] for key in steps.WORD_SETTINGS if key in given}
    settings |= {"vocabulary": vocabulary, "stop_words": stop_words}
    settings |= {"idf": step.idf_} if given["use_idf"] else {}
    return values.add("words", inputs, [values.opaque(inputs[0])] * len(vocabulary), **settings)


def _weigh_words(values: Values, step: Any, inputs: list[int]) -> list[int]:
    """A TfidfTransformer joins the CountVectorizer before it."""
    if not values.steps or values.steps[-1].kind != "words":
        return _converted(values, step, inputs)
    last = values.steps[-1]
    if last.settings["norm"] or last.settings["use_idf"] or len(inputs) != last.count:
        return _converted(values, step, inputs)
    settings = {key: getattr(step, key) for key in ("norm", "sublinear_tf", "use_idf")}
    settings |= {"idf": step.idf_.tolist()} if step.use_idf else {}
    values.steps[-1] = replace(last, settings={**last.settings, **settings})
    return inputs


def _converted(values: Values, step: Any, inputs: list[int]) -> list[int]:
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
            got = steps.prepare(Step("graph", [], 0, entry), store.own_folder(), 1)(rows.T).T
            if (gap := differences(got, expected).max()) > _CLOSE:
                raise Inexact(f"its results differ by {gap:.2g}")
        except Exception as error:
            failure = failure or error
            continue
        values.are_precise &= bool(gap < _PRECISE) and dtype is np.float64
        passed = frozenset[int]().union(*(values.values[at].missing_with for at in inputs))
        made = Value(values.values[inputs[0]].source, frozenset() if "Imputer" in title else passed)
        return values.add("graph", inputs, [made] * expected.shape[1], **entry)
    raise Inexact(f"skl2onnx cannot convert its step {title} exactly: {first_line(failure)}")


def _require_as(values: Values, step: Any, inputs: list[int]) -> None:
    refused = refusals(functools.partial(_transform, step), np.ones((1, len(inputs))))
    values.require(inputs, refused, type(step).__name__)


def refusals(run: Callable[[Array], Any], usual: Array) -> list[str]:
    """Which of "NaN" and "an infinity" a library refuses in place of the usual numbers."""
    refused = []
    for what, value in (("NaN", np.nan), ("an infinity", np.inf)):
        try:
            run(np.full_like(usual, value))
        except Exception:  # Each library has an error class of its own.
            refused.append(what)
    return refused


def first_line(error: object) -> str:
    return str(error).strip().partition("\n")[0][:300].rstrip(".") or repr(error)


_KNOWN: dict[str, Callable[[Values, Any, list[int]], list[int]]] = {
    "Binarizer": _binarise,
    "ColumnTransformer": _by_columns,
    "CountVectorizer": _vectorise,
    "FeatureUnion": _union,
    "FunctionTransformer": _function,
    "KBinsDiscretizer": _discretise,
    "MaxAbsScaler": _scaler(lambda s: [("divide", s.scale_), *_clipped(s, -1, 1)]),
    "MinMaxScaler": _scaler(
        lambda s: [("multiply", s.scale_), ("add", s.min_), *_clipped(s, *s.feature_range)]
    ),
    "MissingIndicator": _indicate,
    "Normalizer": _normalise,
    "OneHotEncoder": _encode,
    "OrdinalEncoder": _encode,
    "Pipeline": _pipeline,
    "PolynomialFeatures": _multiply,
    "PowerTransformer": _power,
    "RobustScaler": _scaler(lambda s: [("subtract", s.center_), ("divide", s.scale_)]),
    "SelectorMixin": _select,
    "SimpleImputer": _impute,
    "StandardScaler": _scaler(
        lambda s: [("subtract", s.mean_ if s.with_mean else None), ("divide", s.scale_)]
    ),
    "TargetEncoder": _encode,
    "TfidfTransformer": _weigh_words,
}
