"""The functions that turn raw scores into results, in the scores' own precision."""

from collections.abc import Callable, Mapping

import numpy as np

from sparkml_infer.batching.arrays import Array


def _exp(raw: Array) -> Array:
    """Exponentiate and round once, as the libraries do. numpy's float32 is off by a bit or two."""
    return np.asarray(np.exp(raw, dtype=np.float64), raw.dtype)


def softmax(raw: Array) -> Array:
    powers = _exp(raw - raw.max(axis=1, keepdims=True))
    shares: Array = powers / powers.sum(axis=1, keepdims=True, dtype=np.float64).astype(raw.dtype)
    return shares


def sigmoid(raw: Array) -> Array:
    shares: Array = 1 / (1 + _exp(-raw))
    return shares


def _shares(raw: Array) -> Array:
    """Apply a sigmoid to each one-vs-rest score, then normalise each row."""
    probabilities = sigmoid(raw)
    totals = probabilities.sum(axis=1, keepdims=True)
    shares: Array = np.where(totals > 0, probabilities / totals, 1 / raw.shape[1])
    return shares


LINKS: Mapping[str, Callable[[Array], Array]] = {
    "identity": lambda raw: raw,
    "sigmoid": sigmoid,
    "shares": _shares,
    "softmax": softmax,
    "exp": _exp,
    "softplus": lambda raw: np.log1p(np.exp(raw)),
    "signed square": lambda raw: raw * abs(raw),
    "step": lambda raw: (raw > 0).astype(raw.dtype),
    "isolation": lambda raw: -(2.0**-raw),
}
