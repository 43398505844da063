"""The steps of a pipeline, with the arithmetic that scikit-learn does for them.

Only `arithmetic`, `blank`, `fill`, `is_missing`, `look_up`, `one_hot` and `require` are still
imported. Stages of format 2 hold the others too. A block holds a line for each value, with an entry
for each row.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from sparkml_infer.batching.arrays import Array, Mask
from sparkml_infer.engines.native.graphs import open_graph
from sparkml_infer.errors import InvalidRowError, UnseenCategoryError, require
from sparkml_infer.model.native import NativeModel, Step

Settings: TypeAlias = Mapping[str, Any]
Function: TypeAlias = Callable[[Array], Array]

ARITHMETIC = ("add", "subtract", "multiply", "divide", "maximum", "minimum")
FUNCTIONS = ("absolute", "cbrt", "exp", "expm1", "log", "log10", "log1p", "log2", "sqrt", "square")
KERNELS = ("linear", "poly", "rbf", "sigmoid")
#: The settings of a text vectorizer that are passed on. Others could name files or code.
WORD_SETTINGS = (
    *("analyzer", "binary", "lowercase", "ngram_range", "norm", "stop_words", "strip_accents"),
    *("sublinear_tf", "token_pattern", "use_idf", "vocabulary"),
)
#: scikit-learn does these in float32 if all their inputs are.
_KEEP_FLOAT32 = ("arithmetic", "fill", "function", "normalise", "products")


class Steps:
    def __init__(
        self, model: NativeModel, folder: Path, float32_features: Sequence[int], threads: int
    ) -> None:
        self._count = model.value_count
        self._fed = _picker(model.fed)
        self._texts = model.text_features
        self._steps: list[tuple[Step, Any, bool, Function]] = []
        is_float32 = np.zeros(self._count, bool)
        is_float32[list(float32_features)] = True
        value_count = len(model.features)
        for step in model.steps:
            narrow = step.kind in _KEEP_FLOAT32 and bool(is_float32[list(step.inputs)].all())
            is_float32[value_count : value_count + step.count] = narrow
            value_count += step.count
            self._steps.append((step, _picker(step.inputs), narrow, prepare(step, folder, threads)))

    def __call__(self, features: Array, texts: Array | None) -> Array:
        """Apply the steps, and return the predictor's rows apart from any that stay text."""
        table = features.T
        value_count = features.shape[1]
        if self._count > value_count:
            table = np.empty((self._count, len(features)))
            table[:value_count] = features.T
        with np.errstate(all="ignore"):
            for step, inputs, narrow, function in self._steps:
                if texts is not None and step.kind == "words":
                    block = texts[:, self._texts.index(step.inputs[0])]
                else:
                    if narrow:
                        block = table[inputs].astype(np.float32)
                    else:
                        block = table[inputs]
                results = function(block)
                if step.count:
                    table[value_count : value_count + step.count] = results
                    value_count += step.count
        predictor_rows: Array = table[self._fed].T
        return predictor_rows


def prepare(step: Step, folder: Path, threads: int) -> Function:
    if step.kind == "graph":
        run = open_graph(step.settings, folder, threads)
        return lambda block: run(block.T)[0].reshape(block.shape[1], -1).T
    if step.kind == "words":
        return _words(step.settings)
    settings = {
        key: np.array(value) if isinstance(value, list) else value
        for key, value in step.settings.items()
    }
    return partial(_KINDS[step.kind], settings)


def _picker(positions: Sequence[int]) -> Any:
    """Return an index for the positions: a slice where that will do, since it copies nothing."""
    if positions:
        run = range(positions[0], positions[-1] + 1)
    else:
        run = range(0)
    if list(run) == list(positions):
        return slice(run.start, run.stop)
    return np.array(positions)


def _require(settings: Settings, block: Array) -> Array:
    for test, value_kind in ((np.isnan, "NaN"), (np.isinf, "an infinity")):
        if value_kind in settings["refused"]:
            _refuse(test(block), settings, f"{value_kind}, which {settings['by']} does not take")
    return block


def _refuse(wrong: Mask, settings: Settings, value_kind: str) -> None:
    if wrong.any():
        name = str(settings["names"][wrong.any(axis=1).argmax()])
        raise InvalidRowError(f"The feature {name!r} holds {value_kind}.")


def _arithmetic(settings: Settings, block: Array) -> Array:
    block = block.copy()
    for name, values in zip(settings["operations"], settings["values"], strict=True):
        if settings["rounds_values"]:
            operand = values.astype(block.dtype)
        else:
            operand = values
        _numpy_function(name, ARITHMETIC)(block, operand[:, np.newaxis], out=block)
    return block


def _function(settings: Settings, block: Array) -> Array:
    results: Array = _numpy_function(settings["name"], FUNCTIONS)(block)
    return results


def _numpy_function(name: str, known: Sequence[str]) -> Any:
    return getattr(np, known[known.index(name)])


def _is_missing(settings: Settings, block: Array) -> Mask:
    mask: Mask = np.isnan(block) | (block == settings["markers"].astype(block.dtype)[:, np.newaxis])
    return mask


def _fill(settings: Settings, block: Array) -> Array:
    values = settings["values"].astype(block.dtype)[:, np.newaxis]
    return np.where(_is_missing(settings, block), values, block)


def _blank(settings: Settings, block: Array) -> Array:
    return np.where(block.astype(np.float32) == np.float32(settings["marker"]), np.nan, block)


def _look_up(settings: Settings, block: Array) -> Array:
    """Replace each key by its line of a table.

    The table has a line for each sorted key, then one for others and one for a missing value.
    """
    keys = np.append(settings["keys"], np.nan)
    values = block[0]
    if np.array_equal(keys[:-1], np.arange(1, len(keys))):  # As texts are numbered.
        lines = np.clip(values.astype(np.int64) - 1, 0, len(keys) - 1)
    else:
        lines = np.searchsorted(keys, values)
    lines[keys[lines] != values] = len(keys) - 1
    lines[np.isnan(values)] = len(keys)
    if not settings["takes_unseen"] and (lines == len(keys) - 1).any():
        name = str(settings["names"][0])
        raise UnseenCategoryError(
            f"The feature {name!r} holds a category that {settings['by']} was not fitted on.", name
        )
    results: Array = settings["table"][lines].T
    return results


def _one_hot(settings: Settings, block: Array) -> Array:
    flags: Mask = block == np.arange(settings["count"])[:, np.newaxis]
    return flags


def _bins(settings: Settings, block: Array) -> Array:
    return np.searchsorted(settings["edges"], block, side="right")


def _products(settings: Settings, block: Array) -> Array:
    """Compute a product for each line of `powers`, multiplying the last factors first."""
    products = np.ones((len(settings["powers"]), block.shape[1]), block.dtype)
    for product, powers in zip(products, settings["powers"], strict=True):
        for factor in np.arange(len(block)).repeat(powers)[::-1]:
            product *= block[factor]
    return products


def _yeo_johnson(settings: Settings, block: Array) -> Array:
    exponents = settings["powers"][:, np.newaxis]
    powers = np.where(block >= 0, exponents, 2 - exponents)
    logarithms = np.log1p(abs(block))
    is_zero = abs(powers) < np.spacing(1.0)
    sizes = np.where(is_zero, logarithms, np.expm1(powers * logarithms) / powers)
    return np.asarray(np.sign(block) * sizes)


def _normalise(settings: Settings, block: Array) -> Array:
    norms = np.linalg.norm(block, {"l1": 1, "l2": 2, "max": np.inf}[settings["norm"]], axis=0)
    return np.asarray(block / np.where(norms < 10 * np.finfo(block.dtype).eps, 1, norms))


def _kernel(settings: Settings, block: Array) -> Array:
    name = settings["name"]
    vectors = settings["vectors"]
    gamma = settings["gamma"]
    if name == "rbf":  # Around their centre, the squares lose the fewest digits.
        centre = vectors.mean(axis=0)
        vectors = vectors - centre
        block = block - centre[:, np.newaxis]
        squares = (vectors**2).sum(axis=1, keepdims=True) + (block**2).sum(axis=0)
        return np.asarray(np.exp(-gamma * (squares - 2 * vectors @ block)))
    products: Array = vectors @ block
    if name == "linear":
        return products
    products = gamma * products + settings["coef0"]
    return np.asarray(np.tanh(products) if name == "sigmoid" else products ** settings["degree"])


def _words(settings: Settings) -> Function:
    text = require("sklearn.feature_extraction.text", "trees", "A text vectorizer")
    word_settings = {key: value for key, value in settings.items() if key in WORD_SETTINGS}
    word_settings["ngram_range"] = tuple(word_settings["ngram_range"])
    vectorizer = text.TfidfVectorizer(**word_settings).fit([""])
    if vectorizer.use_idf:
        vectorizer.idf_ = np.array(settings["idf"])
    return lambda texts: vectorizer.transform(texts).toarray().T


_KINDS: Mapping[str, Callable[[Settings, Array], Array]] = {
    "arithmetic": _arithmetic,
    "bins": _bins,
    "blank": _blank,
    "fill": _fill,
    "function": _function,
    "is_missing": _is_missing,
    "kernel": _kernel,
    "look_up": _look_up,
    "normalise": _normalise,
    "one_hot": _one_hot,
    "products": _products,
    "require": _require,
    "yeo_johnson": _yeo_johnson,
}
